package helper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/internal/interior"
	"autonomic/sandbox/internal/wire"
)

const (
	// setupTries allows for protected paths that go away while a cell is being made.
	setupTries = 5
	// gracePoll is how often a step that was asked to end is checked for survivors.
	gracePoll = 5 * time.Millisecond
)

// cell hosts confined steps.
type cell struct {
	spec  *wire.Cell
	guard *guard.Guard
	// survey is what the cell's mounts were made for.
	survey *guard.Survey
	// tasks run on the confined thread.
	tasks    chan func()
	init     *initProcess
	root     *root
	listener *os.File
	// pristine describes the temporary folders before the first step.
	pristine   []int64
	lastSignal atomic.Int32

	mu sync.Mutex
	// offence holds the first forbidden thing that the step did.
	offence wire.Exit
}

func newCell(spec *wire.Cell) *cell {
	return &cell{spec: spec, guard: guard.Open(spec)}
}

// open starts the confined thread, and returns the sockets for the Runner.
func (c *cell) open() (sockets []int, err error) {
	for range setupTries {
		if c.survey, err = c.guard.Survey(); err != nil {
			return nil, err
		}
		tasks, ready := make(chan func()), make(chan error)
		c.tasks = tasks
		go func() {
			runtime.LockOSThread() // for good: the thread must end with the goroutine
			var err error
			sockets, err = c.confineThread()
			ready <- err
			for task := range tasks {
				task()
			}
		}()
		if err = <-ready; err == nil {
			go c.watchCalls(c.listener)
			return sockets, nil
		}
		wire.CloseAll(sockets...)
		c.release()
		if !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return nil, err
}

func (c *cell) confineThread() (sockets []int, err error) {
	namespaces := unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	if c.spec.Sockets {
		// Other cells stay in the confiner's network, which has no interface that is up.
		namespaces |= unix.CLONE_NEWNET
	}
	if err := unix.Unshare(namespaces); err != nil {
		return nil, fmt.Errorf("new namespaces: %w", err)
	}
	if c.spec.Sockets {
		if sockets, err = interior.OpenNetwork(c.spec.Listen); err != nil {
			return sockets, fmt.Errorf("private network: %w", err)
		}
	}
	if c.root, err = newRoot(); err != nil {
		return sockets, err
	}
	if err := c.root.build(c.spec.Mounts, c.survey); err != nil {
		return sockets, err
	}
	if c.init, err = startInit(newRootPath + "/proc"); err != nil {
		return sockets, fmt.Errorf("first process: %w", err)
	}
	if err := cmp.Or(c.root.enter(), dropPrivileges(), c.root.rules.enforce()); err != nil {
		return sockets, err
	}
	c.root.plant(c.spec.Seeds)
	c.root.closeScaffolding()
	c.pristine = c.root.scratchState()
	listener, err := loadFilter(c.spec.Filter)
	if err != nil {
		return sockets, err
	}
	_ = unix.SetNonblock(listener, true) // the descriptor is good
	c.listener = os.NewFile(uintptr(listener), "seccomp")
	return sockets, nil
}

func (c *cell) run(s *step) wire.Exit {
	before, err := c.guard.Begin()
	if err != nil {
		return wire.Exit{Error: err.Error(), Spent: true}
	}
	if before.Identity != c.survey.Identity || !c.root.isCurrent() {
		c.guard.Abandon()
		return wire.Exit{Stale: true}
	}
	c.lastSignal.Store(0)
	var pid int
	var exit wire.Exit
	forked := make(chan struct{})
	c.tasks <- func() {
		defer close(forked)
		pid, exit = s.start()
	}
	if <-forked; pid != 0 {
		exit.Code = waitFor(pid)
	}
	// After SIGTERM the other processes keep their grace, which the Runner ends.
	for c.lastSignal.Load() == int32(unix.SIGTERM) && c.init.signalAll(0) == nil {
		time.Sleep(gracePoll)
	}
	if err := c.init.signalAll(unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
		exit.Spent = true // the namespace died with its first process
	}
	c.checkDecoy()
	violation, notes, err := c.guard.Audit(before)
	if err != nil {
		exit.Error = err.Error()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	exit.Call, exit.Violation, exit.Notes = c.offence.Call, cmp.Or(c.offence.Violation, violation), notes
	exit.Spent = exit.Spent || c.offence.Spent || !slices.Equal(c.root.scratchState(), c.pristine)
	return exit
}

func (c *cell) signal(sig unix.Signal) {
	c.lastSignal.Store(int32(sig))
	_ = c.init.signalAll(sig) // there may be nobody left
}

// convict ends the step for something forbidden. The offender is blocked in
// its call until then, so no shell gets to run a next command.
func (c *cell) convict(offence wire.Exit) {
	c.mu.Lock()
	if offence.Spent = true; !c.offence.Spent {
		c.offence = offence
	}
	c.mu.Unlock()
	c.signal(unix.SIGKILL)
}

func (c *cell) checkDecoy() {
	if path := c.root.openedDecoy(); path != "" {
		c.convict(wire.Exit{Violation: "SIGSYS: the step opened " + path + ", which the sandbox never allows"})
	}
}

// release undoes as much of open as was done.
func (c *cell) release() {
	c.init.stop()
	if c.tasks != nil {
		close(c.tasks)
		c.tasks = nil
	}
	c.root.close()
	if c.listener != nil {
		_ = c.listener.Close()
	}
}

func (c *cell) close() {
	c.release()
	c.guard.Close()
}
