package helper

import (
	"errors"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// initProcess is the first process of a cell's PID namespace. It reaps orphans,
// signals everyone on request, and by ending takes the namespace with it. It
// is a bare fork that only makes system calls, which costs a fraction of an exec.
type initProcess struct {
	mu     sync.Mutex
	pid    int
	socket int
}

// initArguments is all that the forked process uses. It is filled in
// beforehand, as nothing can be allocated without the Go runtime.
type initArguments struct {
	socket            uintptr
	proc, procPath    *byte
	slash             *byte
	allSignals, saved uint64
	// ignore is a struct sigaction whose handler is SIG_IGN.
	ignore  [4]uintptr
	message byte
}

// startInit must be the first fork of a thread that has a new PID namespace.
// The process mounts that namespace's /proc at procPath.
func startInit(procPath string) (*initProcess, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	pid, errno := forkInit(&initArguments{
		socket: uintptr(ends[1]), allSignals: ^uint64(0), ignore: [4]uintptr{1},
		proc: cString("proc"), procPath: cString(procPath), slash: cString("/"),
	})
	wire.CloseAll(ends[1])
	if errno != 0 {
		wire.CloseAll(ends[0])
		return nil, errno
	}
	p := &initProcess{pid: int(pid), socket: ends[0]}
	return p, p.answer()
}

func cString(text string) *byte {
	return &append([]byte(text), 0)[0]
}

// forkInit returns only in the parent. The child has no runtime, so this
// function must not grow its stack, allocate, or be interrupted by a signal.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkInit(a *initArguments) (uintptr, syscall.Errno) {
	const (
		maskSize  = 8
		everyone  = ^uintptr(0)
		procFlags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	)
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&a.allSignals)), uintptr(unsafe.Pointer(&a.saved)), maskSize, 0, 0)
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&a.saved)), 0, maskSize, 0, 0)
		return pid, errno
	}
	// Its memory is a copy of the helper's, which has seen other steps' secrets.
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&a.ignore)), 0, maskSize, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_DUP3, a.socket, 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, 1, everyone>>32, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CHDIR, uintptr(unsafe.Pointer(a.slash)), 0, 0, 0, 0, 0)
	_, _, errno = syscall.RawSyscall6(unix.SYS_MOUNT, uintptr(unsafe.Pointer(a.proc)), uintptr(unsafe.Pointer(a.procPath)), uintptr(unsafe.Pointer(a.proc)), procFlags, 0, 0)
	for {
		a.message = byte(errno)
		_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, 0, uintptr(unsafe.Pointer(&a.message)), 1, 0, 0, 0)
		if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, 0, uintptr(unsafe.Pointer(&a.message)), 1, 0, 0, 0); n != 1 {
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
		}
		_, _, errno = syscall.RawSyscall6(unix.SYS_KILL, everyone, uintptr(a.message), 0, 0, 0, 0)
		for waited := errno; a.message == byte(unix.SIGKILL) && waited == 0; {
			_, _, waited = syscall.RawSyscall6(unix.SYS_WAIT4, everyone, 0, unix.WALL, 0, 0, 0)
		}
	}
}

// signalAll signals every other process in the namespace, and fails with ESRCH
// if there is none. For SIGKILL it returns when the orphans have gone.
func (p *initProcess) signalAll(sig unix.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := unix.Send(p.socket, []byte{byte(sig)}, unix.MSG_NOSIGNAL); err != nil {
		return err
	}
	return p.answer()
}

func (p *initProcess) answer() error {
	var errno [1]byte
	for {
		switch n, err := unix.Read(p.socket, errno[:]); {
		case errors.Is(err, unix.EINTR):
		case n != 1:
			return unix.EPIPE
		case errno[0] != 0:
			return unix.Errno(errno[0])
		default:
			return nil
		}
	}
}

func (p *initProcess) stop() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket >= 0 {
		wire.CloseAll(p.socket)
		p.socket = -1
		waitFor(p.pid)
	}
}
