package sandbox

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// group is a set of system calls that a node adds or takes away by name.
type group struct {
	name string
	// standard groups are given to every step, and the rest to steps that run a toolchain.
	standard bool
	calls    string
}

const (
	groupCore    = "core"
	groupSockets = "sockets"
)

// groups lists every call that a step can be allowed. Names that an
// architecture lacks are passed over. A call that is neither here nor in
// forbiddenCalls fails with ENOSYS, as on an older kernel: that covers clone3,
// whose flags a filter cannot see, io_uring, and whatever Linux adds next.
var groups = []group{
	{groupCore, true, `read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek
		open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2 fcntl flock ioctl
		stat fstat lstat newfstatat fstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
		getdents getdents64 getcwd chdir fchdir umask getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
		fsync fdatasync sync syncfs sync_file_range fadvise64 readahead ftruncate fallocate
		sendfile splice tee copy_file_range memfd_create
		mmap munmap mremap mprotect madvise msync mincore brk membarrier mlock mlock2 munlock mlockall munlockall
		mseal map_shadow_stack pkey_alloc pkey_free pkey_mprotect get_mempolicy
		clone fork vfork execve execveat exit exit_group wait4 waitid pidfd_open
		futex futex_waitv futex_wait futex_wake futex_requeue set_robust_list set_tid_address rseq arch_prctl prctl
		rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
		signalfd signalfd4 tgkill pause restart_syscall
		poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2
		nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times alarm getitimer setitimer
		timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create timerfd_settime timerfd_gettime
		getpid getppid gettid getpgrp getpgid setpgid getsid setsid getuid geteuid getgid getegid getresuid getresgid getgroups
		capget capset setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid setgroups
		getrlimit setrlimit prlimit64 getrusage getpriority ioprio_get getcpu getrandom uname sysinfo personality
		sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_getattr
		sched_get_priority_max sched_get_priority_min sched_rr_get_interval
		socket socketpair getsockname getpeername getsockopt setsockopt shutdown
		sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
		seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self uretprobe`},
	{"files", true, `mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
		mknod mknodat truncate utime utimes utimensat futimesat`},
	{"permissions", true, `chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat
		setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr`},
	{"signals", true, `kill tkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal`},
	{"scheduling", true, `setpriority ioprio_set sched_setaffinity sched_setparam sched_setscheduler sched_setattr
		mbind set_mempolicy`},
	{"watch", true, `inotify_init inotify_init1 inotify_add_watch inotify_rm_watch`},
	{groupSockets, false, `connect bind listen accept accept4`},
	{"ipc", false, `shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
		mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
		io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`},
}

// forbiddenCalls end the step, whatever its node says.
const forbiddenCalls = `ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd
	mount umount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick mount_setattr
	unshare setns open_by_handle_at swapon swapoff quotactl quotactl_fd acct
	reboot kexec_load kexec_file_load init_module finit_module delete_module iopl ioperm modify_ldt
	bpf perf_event_open userfaultfd fanotify_init add_key request_key syslog vhangup
	settimeofday clock_settime sethostname setdomainname`

// toolchains are the programs that use sockets in ordinary work: to talk to
// their own workers, to serve tests, or because they run the project's code.
const toolchains = `git gh make gmake cmake ctest ninja meson bazel bazelisk just task
	cc c++ gcc g++ clang clang++ zig go gofmt gopls golangci-lint gotestsum staticcheck
	cargo rustc rustup rustdoc node nodejs npm npx yarn pnpm corepack bun bunx deno tsc tsx jest vitest mocha eslint vite playwright
	python pypy pip pipx uv uvx poetry pdm hatch tox nox pytest py.test mypy coverage conda mamba micromamba
	java javac mvn mvnw gradle gradlew ant sbt scala kotlin kotlinc lein clojure
	ruby bundle gem rake rspec rails perl prove php composer phpunit dotnet swift dart flutter
	ghc cabal stack mix elixir erl rebar dune julia Rscript terraform pre-commit`

// SyscallGroups returns the names that Policy.Syscalls takes.
func SyscallGroups() []string {
	var names []string
	for _, g := range groups[1:] {
		names = append(names, g.name)
	}
	return names
}

// ValidateSyscalls checks the spelling of an entry of Policy.Syscalls.
func ValidateSyscalls(entry string) error {
	name := strings.TrimPrefix(entry, "-")
	if slices.Contains(SyscallGroups(), name) {
		return nil
	}
	if slices.Contains(strings.Fields(forbiddenCalls), name) {
		return fmt.Errorf("the system call %q is never allowed in the seccomp sandbox; a step that needs it must run at another level", name)
	}
	if owner := groupOf(name); owner != "" && owner != groupCore {
		return fmt.Errorf("%q is a system call, not a group; its group is %q", name, owner)
	}
	return fmt.Errorf("unknown syscall group %q; the groups are %s", name, strings.Join(SyscallGroups(), ", "))
}

// allowedGroups works out a policy's groups from its programs, grants and own list.
func allowedGroups(p Policy) []string {
	toolchain := slices.ContainsFunc(p.Programs, isToolchain)
	var names []string
	for _, g := range groups {
		wanted := g.standard || toolchain || slices.Contains(p.Syscalls, g.name) || g.name == groupSockets && len(p.Network) > 0
		if wanted && !slices.Contains(p.Syscalls, "-"+g.name) {
			names = append(names, g.name)
		}
	}
	return names
}

// isToolchain also knows a program by a versioned name, such as python3.12 or gcc-14.
func isToolchain(program string) bool {
	name := strings.TrimRight(path.Base(program), "0123456789.-")
	for known := range strings.FieldsSeq(toolchains) {
		if name == known {
			return true
		}
	}
	return false
}

func groupOf(call string) string {
	for _, g := range groups {
		if slices.Contains(strings.Fields(g.calls), call) {
			return g.name
		}
	}
	return ""
}
