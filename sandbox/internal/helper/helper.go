// Package helper is what the program becomes when a Runner executes it again:
// the process that confines, starts and ends steps.
//
// It takes over in an init function and imports only packages that Go
// initialises early, so a helper does not pay for the rest of the program.
package helper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// runnerFD is the socket to the Runner, which a helper inherits.
const runnerFD = 3

// The shell's codes for a program that cannot be started.
const (
	exitNotExecutable = 126
	exitNotFound      = 127
)

// init returns at once, unless this process is a helper.
func init() {
	if len(os.Args) != 1 || os.Args[0] != wire.Confiner && os.Args[0] != wire.Reaper {
		return
	}
	unix.CloseOnExec(runnerFD)
	// Descriptors that the Runner's own parent left open must not reach a step.
	_ = unix.CloseRange(runnerFD, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC)
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0)
	if os.Args[0] == wire.Reaper {
		serveReaper(wire.Adopt(runnerFD))
	} else {
		serveConfiner(wire.Adopt(runnerFD))
	}
	syscall.Exit(0)
}

// step is a request to start a command, with the descriptors that came with it.
type step struct {
	argv, direct, env []string
	dir               string
	streams           []int
	cgroups           []int
	// started is closed once the step's first process exists, or never will.
	started chan struct{}
}

// host is a place where steps run in turn.
type host interface {
	// run runs the step, and returns when none of its processes is left.
	run(s *step) wire.Exit
	// signal signals every process of the running step.
	signal(sig unix.Signal)
}

// serve runs the steps that come over conn. When the Runner hangs up or dies,
// it kills the running step and returns once that is over.
func serve(conn *wire.Conn, h host) {
	defer conn.Close()
	var current *running
	for {
		var request wire.Request
		fds, err := conn.Receive(&request)
		switch {
		case err != nil || request.Signal == 0 && len(fds) < 3:
			current.signal(h, unix.SIGKILL)
			current.wait()
			return
		case request.Signal != 0:
			current.signal(h, request.Signal)
		default:
			current = &running{started: make(chan struct{}), done: make(chan struct{})}
			s := &step{
				argv: wire.Unpack(request.Argv), direct: request.Direct, env: wire.Unpack(request.Env), dir: request.Dir,
				streams: fds[:3], cgroups: fds[3:], started: current.started,
			}
			go func(done chan struct{}) {
				exit := h.run(s)
				wire.CloseAll(fds...)
				close(done)
				_ = conn.Send(exit) // a Runner that has gone is noticed above
			}(current.done)
		}
	}
}

// running follows a step, so that a signal cannot overtake its start.
type running struct {
	started, done chan struct{}
}

func (r *running) signal(h host, sig unix.Signal) {
	if r == nil {
		return
	}
	select {
	case <-r.started:
		h.signal(sig)
	case <-r.done:
	}
}

func (r *running) wait() {
	if r != nil {
		<-r.done
	}
}

// cgroupGate holds a step back until it has been moved into its cgroups.
const cgroupGate = `read -r _ <&3 && exec "$@" 3<&-`

// start starts the step from the calling thread, whose confinement it inherits.
// Where nothing was started, the pid is 0 and the exit says why.
func (s *step) start() (int, wire.Exit) {
	defer close(s.started)
	attr := &syscall.ProcAttr{
		Dir:   s.dir,
		Env:   s.env,
		Files: []uintptr{uintptr(s.streams[0]), uintptr(s.streams[1]), uintptr(s.streams[2])},
		// The helper's session has no terminal. With one each, many steps would starve the
		// engine where the scheduler shares the processor out among sessions.
		Sys: &syscall.SysProcAttr{Setpgid: true},
	}
	if len(s.direct) > 0 && len(s.cgroups) == 0 {
		if program, err := s.findProgram(s.direct[0]); err == nil {
			if pid, err := syscall.ForkExec(program, s.direct, attr); err == nil {
				return pid, wire.Exit{}
			}
		}
	}
	program, err := s.findProgram(s.argv[0])
	if err != nil {
		return 0, s.cannotStart(err)
	}
	if len(s.cgroups) > 0 {
		return s.startInCgroups(attr)
	}
	pid, err := syscall.ForkExec(program, s.argv, attr)
	if errors.Is(err, unix.ENOEXEC) {
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, s.argv[1:]...), attr)
	}
	if err != nil {
		return 0, s.cannotStart(err)
	}
	return pid, wire.Exit{}
}

func (s *step) startInCgroups(attr *syscall.ProcAttr) (int, wire.Exit) {
	var gate [2]int
	if err := unix.Pipe2(gate[:], unix.O_CLOEXEC); err != nil {
		return 0, failure("make a pipe", err)
	}
	attr.Files = append(attr.Files, uintptr(gate[0]))
	pid, err := syscall.ForkExec("/bin/sh", append([]string{"sh", "-c", cgroupGate, "sh"}, s.argv...), attr)
	wire.CloseAll(gate[0])
	if err != nil {
		wire.CloseAll(gate[1])
		return 0, s.cannotStart(err)
	}
	for _, procs := range s.cgroups {
		if err == nil {
			_, err = unix.Write(procs, fmt.Append(nil, pid))
		}
	}
	if err == nil {
		_, err = unix.Write(gate[1], []byte("\n"))
	}
	wire.CloseAll(gate[1])
	if err != nil {
		waitFor(pid)
		return 0, failure("move the step into its cgroup", err)
	}
	return pid, wire.Exit{}
}

// findProgram searches the step's PATH, which exec.LookPath cannot.
func (s *step) findProgram(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, pair := range s.env {
		path, ok := strings.CutPrefix(pair, "PATH=")
		if !ok {
			continue
		}
		for _, dir := range filepath.SplitList(path) {
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(s.dir, dir)
			}
			var stat unix.Stat_t
			file := filepath.Join(dir, name)
			if unix.Stat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o111 != 0 {
				return file, nil
			}
		}
	}
	return "", unix.ENOENT
}

// cannotStart reports a failed exec as a shell would.
func (s *step) cannotStart(err error) wire.Exit {
	code, reason := exitNotExecutable, err.Error()
	switch {
	case errors.Is(err, unix.ENOENT):
		code, reason = exitNotFound, "command not found"
	case errors.Is(err, unix.E2BIG):
		reason = "an argument or environment variable is over 128 KiB, or all of them are too large; pass large data on stdin"
	}
	_, _ = unix.Write(s.streams[2], fmt.Appendf(nil, "%s: %s\n", s.argv[0], reason))
	return wire.Exit{Code: code}
}

// waitFor reaps a child and returns its exit code.
func waitFor(pid int) int {
	// Blocking in wait4 would hold a thread, and keep the runtime's monitor waking up to look at it.
	if fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
		process := os.NewFile(uintptr(fd), "process")
		raw, _ := process.SyscallConn() // fails only for a nil file
		_ = raw.Read(isReadable)
		_ = process.Close()
	}
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			return exitCode(status)
		}
	}
}

func isReadable(fd uintptr) bool {
	ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for _, err := unix.Poll(ready, 0); errors.Is(err, unix.EINTR); {
		_, err = unix.Poll(ready, 0)
	}
	return ready[0].Revents&unix.POLLIN != 0
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func failure(doing string, err error) wire.Exit {
	return wire.Exit{Error: fmt.Sprintf("cannot %s: %v", doing, err), Spent: true}
}
