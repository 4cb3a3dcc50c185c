package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/vm/wire"
)

const (
	stepGroup = cgroups + "/step"
	// Each share is a file system of its own, and a workspace may be a subfolder of its repository.
	defaultEnv = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\x00GIT_DISCOVERY_ACROSS_FILESYSTEM=1"
	// reserve is the memory kept from the step, so that the agent lives to say that it ran out.
	reserve = 16 << 20
)

type command struct {
	pid    int // zero if the program could not be started
	code   int
	output sync.WaitGroup
	// terminated leaves it to the host when to kill, so that every process has the grace period.
	terminated atomic.Bool
}

// start runs the task's command as the step's user. A missing program ends it as a shell would.
func start(task *wire.Task, stdin io.Reader, stdout, stderr io.WriteCloser) (*command, error) {
	if err := cmp.Or(setLimits(task), os.Chdir(task.Dir)); err != nil {
		return nil, err
	}
	c := &command{}
	var ours, theirs [3]*os.File
	for i := range ours {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		if ours[i], theirs[i] = reader, writer; i == 0 {
			ours[i], theirs[i] = writer, reader
		}
		defer theirs[i].Close()
		// Opening /dev/stdout opens the pipe anew, which only its owner may do.
		if err := reader.Chown(wire.User, wire.User); err != nil {
			return nil, err
		}
	}
	go pump(ours[0], stdin)
	c.output.Go(func() { pump(stdout, ours[1]) })
	c.output.Go(func() { pump(stderr, ours[2]) })

	var err error
	if c.pid, err = spawn(task, []uintptr{theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd()}); err != nil {
		c.code = 126
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			c.code, err = 127, errors.New("command not found")
		}
		fmt.Fprintf(theirs[2], "%s: %v\n", task.Argv[0], err)
	}
	return c, nil
}

func spawn(task *wire.Task, files []uintptr) (int, error) {
	// Later values win, and LookPath reads this process's PATH.
	os.Clearenv()
	defaults, _ := os.ReadFile(wire.ImageEnv)
	for _, pair := range append(strings.Split(defaultEnv+"\x00"+string(defaults), "\x00"), task.Env...) {
		if name, value, ok := strings.Cut(pair, "="); ok {
			_ = os.Setenv(name, value)
		}
	}
	program, err := exec.LookPath(task.Argv[0])
	if err != nil {
		return 0, err
	}
	group, err := os.Open(stepGroup)
	if err != nil {
		return 0, err
	}
	defer group.Close()
	runtime.LockOSThread() // the flag belongs to the thread that forks
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	return syscall.ForkExec(program, task.Argv, &syscall.ProcAttr{Env: os.Environ(), Files: files, Sys: &syscall.SysProcAttr{
		Setsid: true, Credential: &syscall.Credential{Uid: wire.User, Gid: wire.User},
		UseCgroupFD: true, CgroupFD: int(group.Fd()),
	}})
}

func setLimits(task *wire.Task) error {
	processes := "max"
	if task.Processes > 0 {
		processes = strconv.Itoa(task.Processes)
	}
	memory := max(counter("/proc/meminfo", "MemAvailable:")<<10-reserve, 1<<20)
	return cmp.Or(
		os.WriteFile(stepGroup+"/memory.max", []byte(strconv.Itoa(memory)), 0),
		os.WriteFile(stepGroup+"/memory.oom.group", []byte("1"), 0),
		os.WriteFile(stepGroup+"/pids.max", []byte(processes), 0),
	)
}

// wait returns once the command has ended, all that it started is dead and its output is sent.
func (c *command) wait() wire.Report {
	for c.pid != 0 {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			break
		}
		if pid == c.pid {
			if c.code = status.ExitStatus(); status.Signaled() {
				c.code = 128 + int(status.Signal())
			}
			if !c.terminated.Load() {
				signalAll(syscall.SIGKILL)
			}
		}
	}
	c.output.Wait()
	report := wire.Report{ExitCode: c.code, OutOfMemory: counter(stepGroup+"/memory.events", "oom_kill") > 0}
	report.TooManyProcesses = c.code != 0 && counter(stepGroup+"/pids.events", "max") > 0
	return report
}

func (c *command) terminate() {
	c.terminated.Store(true)
	signalAll(syscall.SIGTERM)
}

// signalAll reaches every process of the guest but this one, which main has checked is its init.
func signalAll(signal syscall.Signal) { _ = syscall.Kill(-1, signal) }

func rehearse() {
	task := &wire.Task{Argv: []string{"bash", "-c", "git --version"}, Dir: "/"}
	if c, err := start(task, strings.NewReader(""), discard{}, discard{}); err == nil {
		c.wait()
	}
}

type discard struct{}

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Close() error                { return nil }

func pump(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

// counter reads the number after a word in one of the kernel's tables.
func counter(path, word string) int {
	table, _ := os.ReadFile(path)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == word {
			n, _ := strconv.Atoi(fields[1])
			return n
		}
	}
	return 0
}
