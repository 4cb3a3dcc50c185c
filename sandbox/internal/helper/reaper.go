package helper

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// reaper hosts unconfined steps. As a subreaper it inherits every orphan, so
// no process of a step can leave its family tree.
type reaper struct {
	// lastSignal is the latest signal that the running step was sent.
	lastSignal atomic.Int32
}

func serveReaper(conn *wire.Conn) {
	if unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil {
		serve(conn, &reaper{})
	}
}

func (r *reaper) run(s *step) wire.Exit {
	r.lastSignal.Store(0)
	first, exit := s.start()
	for options := 0; ; {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, options|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return exit
		case err != nil:
			continue
		case pid == first && first != 0:
			exit.Code, first, options = exitCode(status), 0, unix.WNOHANG
		case pid == 0:
			// After SIGTERM the others keep their grace, which the Runner ends.
			if r.lastSignal.Load() != int32(unix.SIGTERM) && signalDescendants(unix.SIGKILL) == 0 {
				exit.Spent = true
				exit.Notes = []string{"a process that the step started as another user could not be ended"}
				return exit
			}
			options = 0
		case first == 0:
			options = unix.WNOHANG
		}
	}
}

func (r *reaper) signal(sig unix.Signal) {
	r.lastSignal.Store(int32(sig))
	signalDescendants(sig)
}

// signalDescendants returns the number of processes that it signalled.
func signalDescendants(sig unix.Signal) int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc") // the helper was started from it
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // it may have ended
		// The state and the parent follow the name, which may hold any character.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			parent, _ := strconv.Atoi(string(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	signalled := 0
	for queue := children[os.Getpid()]; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		if !errors.Is(unix.Kill(queue[0], sig), unix.EPERM) {
			signalled++
		}
	}
	return signalled
}
