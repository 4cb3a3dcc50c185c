package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox"
	"autonomic/sandbox/sandboxtest"
	"autonomic/test/need"
)

func confined(t *testing.T) *sandboxtest.Fixture {
	t.Parallel()
	return sandboxtest.NewFixture(t, sandbox.Seccomp, nil)
}

// call is a script that makes a system call and prints its error number. The
// tests give arguments that the kernel rejects, so a call that got through would do nothing.
func call(number int, arguments string) string {
	return fmt.Sprintf(`perl -e 'syscall(%d, %s); print $!+0'`, number, arguments)
}

func TestSeccompEndsTheStepAtAForbiddenCall(t *testing.T) {
	need.Program(t, "perl")
	for cause, script := range map[string]string{
		"ptrace":      call(unix.SYS_PTRACE, "-1, -1, 0, 0"),
		"mount":       call(unix.SYS_MOUNT, "0, 0, 0, 0, 0"),
		"umount2":     call(unix.SYS_UMOUNT2, "0, -1"),
		"unshare":     call(unix.SYS_UNSHARE, "0"),
		"bpf":         call(unix.SYS_BPF, "-1, 0, 0"),
		"a namespace": call(unix.SYS_CLONE, fmt.Sprint(unix.CLONE_NEWNS|unix.CLONE_FS, ", 0")),
		"a terminal":  call(unix.SYS_IOCTL, fmt.Sprint("-1, ", 1<<32|unix.TIOCSTI, ", 0")),
		"another ABI": call(0x40000000|unix.SYS_GETPID, "0"),
		"[sockets]":   call(unix.SYS_BIND, "-1, 0, 0"),
		"[ipc]":       call(unix.SYS_SHMCTL, "-1, -1, 0"),
	} {
		t.Run(cause, func(t *testing.T) {
			f := confined(t)
			// The shell ignores what becomes of its grandchild.
			outcome := f.Blocked("rm -f after; (" + script + " || true) | cat; touch after")
			f.Equal(outcome.ExitCode, sandbox.ExitViolation)
			f.Contains(outcome.Violation, "SIGSYS", `"perl"`, cause)
			f.Equal(exists(f.Path("work/after")), false)
			f.Succeeds("true")
		})
	}
}

func TestSeccompStops32BitCalls(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program is x86 assembly")
	}
	need.Program(t, "gcc")
	f := confined(t)
	f.Write("work/getpid.c", `int main(void) { long r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return 0; }`)
	if f.Unconfined("gcc -o getpid getpid.c; ./getpid && echo runs || true") != "runs" {
		t.Skip("this kernel has no 32-bit calls")
	}
	f.Contains(f.Try("./getpid").Violation, "another ABI")
}

func TestSeccompFailsSomeCallsSoftly(t *testing.T) {
	f := confined(t)
	for _, number := range []int{unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_KEYCTL} {
		f.Equal(f.Succeeds(call(number, "-1, 0")), fmt.Sprint(int(unix.ENOSYS)))
	}
	f.Succeeds("id; ls -l /; getent passwd no-such-user || true")
	f.Policy.Syscalls = []string{"sockets"}
	f.Equal(f.Succeeds(call(unix.SYS_SOCKET, fmt.Sprint(unix.AF_VSOCK, ", 1, 0"))), fmt.Sprint(int(unix.EAFNOSUPPORT)))
}

func TestSeccompFilterFollowsTheScript(t *testing.T) {
	f := confined(t)
	const serve = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "localhost", Listen => 1) or die;
		IO::Socket::INET->new("localhost:" . $s->sockport) or die'`
	f.Policy.Programs = []string{"cat"}
	f.Contains(f.Blocked(serve).Violation, "syscalls: [sockets]")
	f.Policy.Programs = []string{"perl5.36"}
	f.Succeeds(serve)
	f.Policy.Syscalls = []string{"-sockets", "-files"}
	f.Contains(f.Blocked(serve).Violation, "syscalls: [-sockets]")
	f.Contains(f.Blocked("mkdir made; rmdir made").Violation, "mkdir", "syscalls: [-files]")
}

func TestSeccompNamesTheGrantForAConnection(t *testing.T) {
	f := confined(t)
	port, _ := f.Listen()
	f.Contains(f.Blocked(sandboxtest.Ask("127.0.0.1", port)).Violation, fmt.Sprintf(`network: ["127.0.0.1:%d"]`, port))
}

func TestSeccompKeepsAStepFromHostSockets(t *testing.T) {
	f := confined(t)
	f.Policy.Programs = []string{"perl"}
	for _, name := range []string{f.Path("work/s"), fmt.Sprint("@sandbox-test-", os.Getpid())} {
		listener, err := net.Listen("unix", name)
		f.Must(err)
		defer listener.Close()
		for _, f.Policy.ReadOnlyWorkspace = range []bool{true, false} {
			f.Blocked(fmt.Sprintf(`perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new("%s") or die'`, strings.Replace(name, "@", `\0`, 1)))
		}
	}
	f.Succeeds(`perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new(Local => "own", Listen => 1); IO::Socket::UNIX->new("own") or die'`)
}

func TestSeccompHidesItsFirstProcess(t *testing.T) {
	f := confined(t)
	f.Succeeds("! cat /proc/1/environ && ! ls /proc/1/fd/0 && ! ls /proc/1/root/")
	f.Equal(f.Succeeds("ls /proc/$$/fd; true"), "0\n1\n2")
}

func TestSeccompShowsToolchainsWithoutTheirCredentials(t *testing.T) {
	f := confined(t)
	f.Write("user/.cargo/bin/first", "#!/bin/sh\necho first\n")
	f.Write("user/.local/share/pipx/venvs/tool/pyvenv.cfg", "second\n")
	tool := f.Write("user/.local/share/pipx/venvs/tool/bin/second", "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../pyvenv.cfg\"\n")
	f.Write("user/.local/bin/other", "")
	f.Must(os.Symlink(tool, f.Path("user/.local/bin/second")))
	f.Write("user/.npmrc", "registry=https://me:word@npm.example/\r\n//npm.example/:_authToken=token\r\n")
	f.Write("user/.cargo/config.toml", "[registries.own]\nindex = 'sparse+https://crates.example/'\ntoken = 'token'\n")
	f.Policy.CallerEnv = []string{"HOME=" + f.Path("user"), "PATH=" + f.Path("user/.cargo/bin") + ":" + f.Path("user/.local/bin") + ":" + f.Path("user") + ":/usr/bin:/bin"}
	f.Equal(f.Succeeds("first; second; cat ~/.npmrc"), "first\nsecond\nregistry=https://npm.example/")
	f.Succeeds("grep crates.example ~/.cargo/config.toml; ! grep token ~/.cargo/config.toml")
	for _, name := range []string{".cargo/credentials.toml", ".local/share/keyrings/login", ".netrc"} {
		f.Blocked("cat " + f.Write("user/"+name, "private"))
	}
	f.Blocked("touch " + f.Path("user/.cargo/bin/first"))
}

func TestSeccompFollowsNoLinkThatAStepPutOnThePath(t *testing.T) {
	f := confined(t)
	key := f.Write("user/keys/key", "private")
	f.Policy.CallerEnv[1] = "PATH=" + f.Path("work/bin") + ":/usr/bin:/bin"
	f.Policy.Reuse = ""
	f.Succeeds("ln -s ../user/keys bin")
	f.Blocked("cat " + key)
}

func TestSeccompExplainsPaths(t *testing.T) {
	f := confined(t)
	data := f.Write("user/data/table.csv", "1")
	f.Denied(f.Blocked("cat "+data), fmt.Sprintf("read: [%q]", data))
	f.Denied(f.Blocked("touch "+data+".new; rm "+data+".new"), fmt.Sprintf("write: [%q]", f.Path("user/data")))
	f.Policy.Read = []string{"~/data"}
	f.Denied(f.Blocked("touch "+data), fmt.Sprintf("write: [%q]", data))
	f.Policy.Protect = []string{"rules"}
	f.Denied(f.Blocked("touch rules"), `"rules" is protected`)
	f.Policy.ReadOnlyWorkspace = true
	f.Denied(f.Blocked("touch file"), "read_only")
}

func TestSeccompServesRootWithoutItsPowers(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	f := confined(t)
	f.Unconfined("mkdir theirs; chown 4321 theirs; tar cf archive theirs")
	f.Succeeds("tar xf archive -C /tmp")
	f.Denied(f.Blocked("touch theirs/file; rm theirs/file"), "belongs to user 4321")
}

func TestSeccompKeepsACacheForEachProject(t *testing.T) {
	f := confined(t)
	f.Policy.Cache, f.Policy.Reuse = f.Path("state/one"), ""
	f.Succeeds("touch $XDG_CACHE_HOME/built ~/.cargo/registry/crate")
	f.Succeeds("test -e $XDG_CACHE_HOME/built -a -e ~/.cargo/registry/crate")
	f.Policy.Cache = f.Path("state/two")
	f.Succeeds("test ! -e $XDG_CACHE_HOME/built -a ! -e " + f.Path("state/one"))
}

func TestSeccompNoticesWhenTheHostReplacesAProtectedFile(t *testing.T) {
	f := confined(t)
	f.Unconfined("git init -q")
	for i := range 3 {
		f.Unconfined(fmt.Sprint("git config user.name name", i))
		f.Succeeds(fmt.Sprintf("grep name%d .git/config; ! echo >>.git/config", i))
	}
}

func TestSeccompNoticesWhenTheHostReplacesAFolder(t *testing.T) {
	f := confined(t)
	f.Policy.Read = []string{"~/data"}
	for i := range 3 {
		f.Policy.Reuse = fmt.Sprint("run", i)
		f.Must(errors.Join(os.RemoveAll(f.Path("work")), os.RemoveAll(f.Path("user/data"))))
		f.Write("work/file", f.Policy.Reuse)
		f.Write("user/data/file", f.Policy.Reuse)
		f.Equal(f.Succeeds("cat file ~/data/file"), f.Policy.Reuse+f.Policy.Reuse)
	}
}

func TestSeccompLeavesOtherWorktreesAlone(t *testing.T) {
	f := confined(t)
	f.Unconfined("git init -q; git commit -q --allow-empty -m one; git worktree add -q ../other")
	f.Try("git worktree prune")
	f.Unconfined("git -C ../other status")
}

func TestSeccompFindsARepositoryInAClosedFolder(t *testing.T) {
	f := confined(t)
	f.Succeeds("git init -q a/b; touch a/b/.git/hooks/pre-commit; chmod 0 a/b/.git/hooks a")
	f.Unconfined("chmod 700 a a/b/.git/hooks; test ! -e a/b/.git/hooks/pre-commit")
}

// A step that began while another was planting something must not end up vouching for it.
func TestSeccompOverlappingStepsCannotVouchForEachOther(t *testing.T) {
	f := confined(t)
	f.Policy.Protect = []string{"rules"}
	const await = "until test -e %s; do sleep 0.01; done; "
	var first sync.WaitGroup
	first.Go(func() {
		f.Try("git init -q sub; touch rules planted; " + fmt.Sprintf(await, "second-began"))
		f.Write("work/first-ended", "")
	})
	eventually(t, "the first step", func() bool { return exists(f.Path("work/planted")) })
	f.Try("touch second-began; " + fmt.Sprintf(await, "first-ended") + "touch rules sub/.git/hooks/pre-commit")
	first.Wait()
	f.Equal(exists(f.Path("work/rules")) || exists(f.Path("work/sub/.git/hooks/pre-commit")), false)
	f.Succeeds("rm -r sub")
}

func TestSeccompReadOnlyStepTakesNothingAway(t *testing.T) {
	f := confined(t)
	f.Policy.ReadOnlyWorkspace, f.Policy.Protect = true, []string{"rules"}
	cmd := sandbox.Bash("echo ready; until test -e rules; do sleep 0.01; done")
	cmd.Stdout = sandboxtest.OnWrite(func() { f.Write("work/rules", "the user's") })
	f.Equal(f.Exec(t.Context(), cmd).ExitCode, 0)
	f.Equal(f.Read("work/rules"), "the user's")
}

func TestSeccompOffersPseudoTerminals(t *testing.T) {
	need.Program(t, "script")
	f := confined(t)
	f.Equal(f.Succeeds("script -qec 'test -t 1 && echo terminal' /dev/null"), "terminal")
}

func TestLimitThatWasHitIsNamed(t *testing.T) {
	for _, level := range []sandbox.Level{sandbox.None, sandbox.Seccomp} {
		for _, c := range []struct {
			name   string
			limits sandbox.Limits
			script string
		}{
			{sandbox.LimitMemory, sandbox.Limits{MemoryMB: 32}, `perl -e '$x = "x" x 1e8' || true`},
			{sandbox.LimitProcesses, sandbox.Limits{Processes: 8}, `perl -e 'for (1..16) { defined($p = fork) or exit 1; $p or sleep(100), exit }'`},
			{sandbox.LimitCPU, sandbox.Limits{CPUs: 0.01}, "while :; do :; done"},
		} {
			t.Run(string(level)+"/"+c.name, func(t *testing.T) {
				f := confined(t)
				f.Policy.Level, f.Policy.Limits = level, c.limits
				if err := f.Runner().Check(f.Policy); err != nil {
					// A limit that cannot be enforced is refused, and nothing runs.
					_, err := f.Runner().Run(t.Context(), f.Policy, sandbox.Bash("touch ran"))
					_, refused := errors.AsType[*sandbox.UnavailableError](err)
					f.Equal(refused && !exists(f.Path("work/ran")), true)
					t.Skip(err)
				}
				f.Equal(f.Try("true").Limit, "")
				ctx := t.Context()
				if c.name == sandbox.LimitCPU {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, 2*time.Second)
					defer cancel()
				}
				outcome := f.Exec(ctx, sandbox.Bash(c.script))
				f.Equal(outcome.Limit, c.name)
				f.Equal(outcome.ExitCode != 0, true)
			})
		}
	}
}

func TestCloseKillsRunningSteps(t *testing.T) {
	f := confined(t)
	cmd := sandbox.Bash("echo ready; sleep 200")
	cmd.Stdout = sandboxtest.OnWrite(func() { go f.Runner().Close() })
	_, err := f.Runner().Run(t.Context(), f.Policy, cmd)
	f.Contains(fmt.Sprint(err), "shut down")
}

func TestManyRunsAtOnce(t *testing.T) {
	f := confined(t)
	var runs sync.WaitGroup
	for i := range 200 {
		runs.Go(func() {
			p := f.Policy
			p.Reuse, p.Home = fmt.Sprint(i), f.Path(fmt.Sprint("state/", i))
			f.Runner().Prepare(p)
			defer f.Runner().Release(p.Reuse)
			for _, script := range []string{"test ! -e ~/run; echo %d >~/run", "test $(<~/run) = %d"} {
				if result, err := f.Runner().Run(t.Context(), p, sandbox.Bash(fmt.Sprintf(script, i))); err != nil || result.ExitCode != 0 {
					t.Errorf("run %d: %+v, %v", i, result, err)
				}
			}
		})
	}
	runs.Wait()
}
