package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// cell is a place in a helper where steps run one after another: a set of
// namespaces in the confiner, or a whole reaper.
type cell struct {
	conn *wire.Conn
	// loopback is nil unless the cell has a network of its own.
	loopback *loopback
	used     bool
}

// run runs one step, with the descriptors that a wire.Request carries.
func (c *cell) run(ctx context.Context, job *Job, fds []int) (wire.Exit, error) {
	if c.loopback != nil {
		c.loopback.attach(job.Gateway)
		defer c.loopback.detach()
	}
	request := wire.Request{Argv: wire.Pack(job.Argv), Direct: job.direct, Env: wire.Pack(job.Env), Dir: job.Policy.Workspace}
	if err := c.conn.Send(request, fds...); err != nil {
		if c.used {
			return wire.Exit{Stale: true}, nil // its helper died while it was idle
		}
		return wire.Exit{}, fmt.Errorf("the sandbox's helper process did not start: %w", err)
	}
	c.used = true
	over := make(chan struct{})
	defer close(over)
	undisturbed := context.AfterFunc(ctx, func() {
		// A failed send means that the helper has gone, which Receive reports.
		if cause := context.Cause(ctx); !errors.Is(cause, errClosed) && !errors.Is(cause, errTooMuchOutput) {
			_ = c.conn.Send(wire.Request{Signal: unix.SIGTERM})
			select {
			case <-over:
			case <-time.After(job.Grace):
			}
		}
		_ = c.conn.Send(wire.Request{Signal: unix.SIGKILL})
	})
	var exit wire.Exit
	_, err := c.conn.Receive(&exit)
	// A signal that is still on its way must not meet the next step.
	exit.Spent = !undisturbed() || exit.Spent
	if err != nil {
		return exit, fmt.Errorf("the sandbox's helper process died during the step: %w", err)
	}
	return exit, nil
}

func (c *cell) close() {
	if c == nil {
		return
	}
	c.conn.Close()
	if c.loopback != nil {
		c.loopback.close()
	}
}

func openReaper() (*cell, error) {
	conn, err := startHelper(wire.Reaper, &syscall.SysProcAttr{})
	if err != nil {
		return nil, fmt.Errorf("cannot start the helper process that runs the step: %w", err)
	}
	return &cell{conn: conn}, nil
}

// startHelper executes this program again. The helper lives until its socket
// closes, so it notices even a kill -9 of this process, and cleans up.
func startHelper(role string, attr *syscall.SysProcAttr) (*wire.Conn, error) {
	conn, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer wire.CloseAll(theirs)
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		conn.Close()
		return nil, err
	}
	defer wire.CloseAll(null)
	attr.Setsid = true // signals for the terminal's process group must not end it first
	pid, err := syscall.ForkExec("/proc/self/exe", []string{role}, &syscall.ProcAttr{
		Dir:   "/",
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(theirs)},
		Sys:   attr,
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	go func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
	return conn, nil
}

// confiner is the Runner's end of the one helper that hosts all confined cells.
type confiner struct {
	mu   sync.Mutex
	conn *wire.Conn
}

// open makes a cell.
func (f *confiner) open(spec wire.Cell) (*cell, error) {
	conn, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	err = f.hand(theirs)
	wire.CloseAll(theirs)
	var ready wire.Ready
	var sockets []int
	if err == nil {
		if err = conn.Send(spec); err == nil {
			sockets, err = conn.Receive(&ready)
		}
		if err != nil {
			err = fmt.Errorf("the sandbox's helper process died: %w", err)
		} else if ready.Error != "" {
			err = errors.New(ready.Error)
		}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	c := &cell{conn: conn}
	if spec.Sockets {
		c.loopback = newLoopback(sockets)
	}
	return c, nil
}

// hand gives the helper its end of a new cell's socket.
func (f *confiner) hand(fd int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		if f.conn.Send(struct{}{}, fd) == nil {
			return nil
		}
		f.conn.Close()
		f.conn = nil
	}
	if err := f.start(); err != nil {
		return err
	}
	return f.conn.Send(struct{}{}, fd)
}

// probe makes sure that the helper is running, which it only does where it can confine.
func (f *confiner) probe() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		return nil
	}
	return f.start()
}

func (f *confiner) start() error {
	if _, err := nativeArch(); err != nil {
		return err
	}
	conn, err := startHelper(wire.Confiner, &syscall.SysProcAttr{
		// As the first process of a PID namespace, it takes every step with it if it is killed.
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		// These count only in the new user namespace, and steps get none of them.
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE,
			unix.CAP_DAC_OVERRIDE, unix.CAP_SYS_PTRACE,
		},
	})
	if err != nil {
		return diagnose("cannot create a user namespace: "+err.Error(), readSetting)
	}
	var ready wire.Ready
	if _, err := conn.Receive(&ready); err != nil {
		ready.Error = "the helper process ended as it started: " + err.Error()
	}
	if ready.Error != "" {
		conn.Close()
		return diagnose(ready.Error, readSetting)
	}
	f.conn = conn
	return nil
}

func (f *confiner) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		f.conn.Close()
	}
}
