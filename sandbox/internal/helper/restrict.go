package helper

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// minLandlock is the first version that lets a file move between folders, as builds need.
const minLandlock = 2

// Sets of Landlock rights.
const (
	readRights   = landlock.AccessFSExecute | landlock.AccessFSReadFile | landlock.AccessFSReadDir
	deviceRights = landlock.AccessFSReadFile | landlock.AccessFSWriteFile | landlock.AccessFSTruncate | landlock.AccessFSIoctlDev
	fileRights   = deviceRights | landlock.AccessFSExecute
	// No rule gives the right to make devices, or to reach a Unix socket that was made outside the sandbox.
	writeRights = (landlock.AccessFSResolveUnix - 1) &^ (landlock.AccessFSMakeChar | landlock.AccessFSMakeBlock | landlock.AccessFSIoctlDev)
)

func landlockVersion() int {
	version, err := landlock.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	return version
}

// ruleset repeats in Landlock what the mounts say, so that a fault in one does
// not open the host. It applies to one thread, which go-landlock's own API does not do.
type ruleset struct {
	fd      int
	handled uint64
}

func newRuleset() (*ruleset, error) {
	r := &ruleset{handled: landlock.AccessFSRefer<<1 - 1}
	version := landlockVersion()
	for since, right := range map[int]uint64{3: landlock.AccessFSTruncate, 5: landlock.AccessFSIoctlDev, 9: landlock.AccessFSResolveUnix} {
		if version >= since {
			r.handled |= right
		}
	}
	var err error
	if r.fd, err = landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: r.handled}, 0); err != nil {
		return nil, fmt.Errorf("create Landlock rules: %w", err)
	}
	return r, nil
}

// allow gives rights on what an open descriptor names, and all beneath it.
func (r *ruleset) allow(fd int, rights uint64) error {
	if !isFolder(fd) {
		rights &= fileRights
	}
	return landlock.LandlockAddPathBeneathRule(r.fd, &landlock.PathBeneathAttr{AllowedAccess: rights & r.handled, ParentFd: fd}, 0)
}

func (r *ruleset) enforce() error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return fmt.Errorf("enforce Landlock rules: %w", errno)
	}
	return nil
}

// dropPrivileges leaves the calling thread no capabilities and no way to get any.
func dropPrivileges() error {
	// With no_new_privs, even root's exec grants nothing beyond the empty permitted set.
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	for capability := uintptr(0); err == nil; capability++ {
		err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
	}
	if errors.Is(err, unix.EINVAL) { // past the last capability
		var none [2]unix.CapUserData
		err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
	}
	if err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}

// loadFilter puts the calling thread under a filter, and returns the descriptor that reports its calls.
func loadFilter(filter []unix.SockFilter) (int, error) {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, fmt.Errorf("cannot install a seccomp listener: %w", errno)
	}
	return int(fd), nil
}

// notification is struct seccomp_notif.
type notification struct {
	_         uint64
	pid       uint32
	_         uint32
	number    int32
	arch      uint32
	_         uint64
	arguments [6]uint64
}

// watchCalls convicts the step when the filter reports a call, until the listener is closed.
func (c *cell) watchCalls(listener *os.File) {
	raw, _ := listener.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(fd uintptr) bool {
		// The ioctl would block, whatever the descriptor's mode.
		if !isReadable(fd) {
			return false
		}
		var n notification
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
			c.convict(wire.Exit{Violation: "SIGSYS: the step made a forbidden system call, and was interrupted before it could be named"})
			return true
		}
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", n.pid)) // it may have been killed
		call := &wire.Call{Number: n.number, Arch: n.arch, Program: strings.TrimSpace(string(name))}
		if n.number == unix.SYS_CONNECT {
			call.Address = readIPv4Address(int(n.pid), uintptr(n.arguments[1]))
		}
		c.convict(wire.Exit{Call: call})
		return true
	})
}

// readIPv4Address reads a struct sockaddr_in from a process, only to word the error.
func readIPv4Address(pid int, pointer uintptr) string {
	var b [8]byte
	local := []unix.Iovec{{Base: &b[0], Len: uint64(len(b))}}
	if n, _ := unix.ProcessVMReadv(pid, local, []unix.RemoteIovec{{Base: pointer, Len: len(b)}}, 0); n != len(b) || b[0] != unix.AF_INET {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d.%d:%d", b[4], b[5], b[6], b[7], int(b[2])<<8|int(b[3]))
}
