package helper

// #include "initprocess.h"
import "C"

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// initProcess is the first process of a cell's PID namespace. It reaps orphans,
// signals everyone on request, and by ending takes the namespace with it. It is
// written in C, as it runs without the Go runtime.
type initProcess struct {
	mu     sync.Mutex
	pid    int
	socket int
	memory *C.struct_first_process
}

// startInit must be the first fork of a thread that has a new PID namespace, and the
// thread must outlive the process. That mounts the namespace's /proc at procPath.
func startInit(procPath string) (*initProcess, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	p := &initProcess{socket: ends[0], memory: (*C.struct_first_process)(C.malloc(C.sizeof_struct_first_process))}
	p.memory.socket, p.memory.proc = C.int(ends[1]), C.CString(procPath)
	p.pid = int(C.start_first_process(p.memory))
	wire.CloseAll(ends[1])
	if p.pid < 0 {
		return p, unix.Errno(-p.pid)
	}
	return p, p.answer()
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
	if p.socket < 0 {
		return
	}
	wire.CloseAll(p.socket)
	if p.socket = -1; p.pid > 0 {
		waitFor(p.pid)
	}
	C.free(unsafe.Pointer(p.memory.proc))
	C.free(unsafe.Pointer(p.memory))
}
