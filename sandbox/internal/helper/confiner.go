package helper

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// cells holds the open cells, for the handler of opened decoys.
var cells sync.Map

// serveConfiner makes a cell for each socket that the Runner sends.
//
// A cell is not a process but a thread, with mount, PID, IPC and network
// namespaces, credentials, Landlock rules and a filter of its own. Steps are
// forked from that thread and inherit all of it, so a step costs one fork and
// one exec. The thread is outside the step's PID namespace, and out of its reach.
func serveConfiner(conn *wire.Conn) {
	if err := prepareConfiner(); err != nil {
		_ = conn.Send(wire.Ready{Error: err.Error()}) // it ends either way
		return
	}
	opened := make(chan os.Signal, 1)
	signal.Notify(opened, unix.SIGIO)
	go func() {
		for range opened {
			cells.Range(func(c, _ any) bool { c.(*cell).checkDecoy(); return true })
		}
	}()
	var open sync.WaitGroup
	defer open.Wait()
	for err := conn.Send(wire.Ready{}); err == nil; {
		var fds []int
		if fds, err = conn.Receive(&struct{}{}); len(fds) == 1 {
			open.Go(func() { serveCell(wire.Adopt(fds[0])) })
		}
	}
}

// prepareConfiner also tries each kernel feature that a cell needs.
func prepareConfiner() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("cannot use a mount namespace: %w", err)
	}
	if leases, _ := os.ReadFile("/proc/sys/fs/leases-enable"); string(leases) != "1\n" {
		return errors.New("file leases are turned off")
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("cannot mount a private /proc: %w", err)
	}
	if version := landlockVersion(); version < minLandlock {
		return fmt.Errorf("the kernel has Landlock version %d, and %d is needed", version, minLandlock)
	}
	tried := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine, and the filter with the thread
		listener, err := loadFilter([]unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}})
		wire.CloseAll(listener)
		tried <- err
	}()
	return <-tried
}

func serveCell(conn *wire.Conn) {
	defer conn.Close()
	var spec wire.Cell
	if _, err := conn.Receive(&spec); err != nil {
		return
	}
	c := newCell(&spec)
	defer c.close()
	sockets, err := c.open()
	var ready wire.Ready
	if err != nil {
		ready.Error = "cannot set up the sandbox: " + err.Error()
	}
	sendErr := conn.Send(ready, sockets...)
	wire.CloseAll(sockets...)
	if err == nil && sendErr == nil {
		cells.Store(c, nil)
		defer cells.Delete(c)
		serve(conn, c)
	}
}
