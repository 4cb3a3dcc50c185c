package vm

import (
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"autonomic/sandbox"
	"autonomic/sandbox/vm/wire"
)

const (
	bootPrefix     = "boot-"
	maxReportBytes = 64 << 10
)

// machine is one VM, from its boot to the end of its one task.
type machine struct {
	shape
	state string
	// life ends when the VMM has exited or is to be ended.
	life context.Context
	end  context.CancelFunc
	// booted is closed once failure, or else the fields below it, are set.
	booted, gone chan struct{}
	console      console
	expiry       *time.Timer

	failure error
	disk    *os.File
	session *yamux.Session
	streams *wire.Streams
	orders  *gob.Encoder
	reports *json.Decoder
}

// boot starts a VM and does not wait for it.
func (b *Backend) boot(r *sandbox.Runner, s shape) *machine {
	m := &machine{shape: s, state: b.options.State, booted: make(chan struct{}), gone: make(chan struct{})}
	m.life, m.end = context.WithCancel(context.Background())
	b.machines.Go(func() {
		defer close(m.gone)
		var running sync.WaitGroup
		if err := b.start(r, m, &running); err != nil {
			m.end()
			running.Wait()
			m.failure = b.explainBoot(m, err)
		} else {
			b.mu.Lock()
			b.proven[s] = true
			b.mu.Unlock()
			time.AfterFunc(rehearseAfter, func() { b.rehearse(m) })
		}
		close(m.booted)
		running.Wait()
	})
	return m
}

// start returns once the agent has reported. By then the VM has no file left in any folder.
func (b *Backend) start(r *sandbox.Runner, m *machine, running *sync.WaitGroup) error {
	vmm := b.vmm()
	dir, err := makeBootDir(m.state)
	if err != nil {
		return err
	}
	defer dir.Close()
	defer os.RemoveAll(dir.Name())
	args, err := vmm.arguments(dir.Name(), m.shape, bootArgs+b.extraBootArgs)
	if err = cmp.Or(err, b.writeDisks(m, dir.Name())); err != nil {
		return err
	}
	running.Go(func() {
		defer m.end()
		result, err := r.Run(m.life, sandbox.Policy{
			Level: sandbox.Seccomp, Workspace: dir.Name(), Read: []string{m.program, m.kernel, m.rootfs},
			Devices: vmm.devices, Syscalls: []string{"sockets", "ipc"}, CallerEnv: []string{},
		}, sandbox.Command{Argv: append([]string{m.program}, args...), Stdout: &m.console, Stderr: &m.console})
		if m.life.Err() == nil && (err != nil || result.ExitCode != 0) {
			fmt.Fprintf(&m.console, "\n%s ended with status %d %s\n", vmm.program, result.ExitCode, result.Violation)
			if err != nil {
				fmt.Fprintln(&m.console, err)
			}
		}
	})
	overdue := time.AfterFunc(vmm.patience, m.end)
	// A socket's path is at most 107 bytes long, which the home's may exceed.
	err = m.connect(vmm, fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), channelFile))
	if !overdue.Stop() {
		return errOverdue
	}
	return err
}

var errOverdue = errors.New("overdue")

func (b *Backend) writeDisks(m *machine, dir string) error {
	initrd, err := b.initrd()
	if err != nil {
		return err
	}
	// The disk is attached empty and filled when the task comes, so a VM can boot before it is known.
	if m.disk, err = os.OpenFile(filepath.Join(dir, diskFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	m.closeAtEnd(m.disk)
	return errors.Join(m.disk.Truncate(wire.DiskSize), os.WriteFile(filepath.Join(dir, initrdFile), initrd, 0o600))
}

func (m *machine) connect(vmm vmm, socket string) (err error) {
	var channel net.Conn
	for ; ; time.Sleep(2 * time.Millisecond) {
		if m.life.Err() != nil {
			return ErrLost
		}
		if channel, err = net.Dial("unix", socket); err != nil {
			continue
		}
		if vmm.greet(channel) == nil {
			break
		}
		_ = channel.Close()
	}
	m.closeAtEnd(channel)
	if m.session, m.streams, err = wire.Host(channel); err != nil {
		return ErrLost
	}
	m.orders = gob.NewEncoder(m.streams.Control)
	m.reports = json.NewDecoder(io.LimitReader(m.streams.Control, maxReportBytes))
	_, err = m.nextReport()
	return err
}

func (m *machine) nextReport() (report wire.Report, err error) {
	if m.reports.Decode(&report) != nil {
		// Let a VMM that is on its way out say its last words.
		select {
		case <-m.life.Done():
		case <-time.After(time.Second):
		}
		return report, ErrLost
	}
	if report.Failure != "" {
		return report, fmt.Errorf("in the microVM: %s", printable(report.Failure))
	}
	return report, nil
}

func (m *machine) closeAtEnd(c io.Closer) { context.AfterFunc(m.life, func() { _ = c.Close() }) }

// stop returns once the VMM is gone.
func (m *machine) stop() {
	m.end()
	<-m.gone
}

func (b *Backend) explainBoot(m *machine, err error) error {
	fix := "run `autonomic vm build` for a new kernel and root image"
	cause := "the guest did not boot: " + err.Error()
	switch {
	case errors.Is(err, errOverdue):
		cause = fmt.Sprintf("the guest did not boot within %s", b.vmm().patience)
		if b.vmm().devices != nil {
			fix = withoutKVM
		}
	case m.console.ranOutOfMemory():
		cause, fix = fmt.Sprintf("the guest cannot boot in %d MB", m.memoryMB), "raise limits.memory_mb"
	case errors.Is(err, ErrLost):
		cause = "the guest did not boot (" + m.console.summary() + ")"
	}
	return unavailable(cause, fix)
}

// makeBootDir returns a new folder, open and locked to show that its owner is alive.
func makeBootDir(state string) (*os.File, error) {
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, err
	}
	if err := Recover(state); err != nil {
		return nil, err
	}
	// The lock on state keeps removeAbandoned from seeing the folder before it is locked.
	outer, err := openLocked(state, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer outer.Close()
	name, err := os.MkdirTemp(state, bootPrefix)
	if err != nil {
		return nil, err
	}
	return openLocked(name, unix.LOCK_EX)
}

func removeAbandoned(state string) {
	outer, err := openLocked(state, unix.LOCK_EX)
	if err != nil {
		return
	}
	defer outer.Close()
	names, _ := outer.Readdirnames(-1)
	for _, name := range names {
		if !strings.HasPrefix(name, bootPrefix) {
			continue
		}
		if dir, err := openLocked(filepath.Join(state, name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = os.RemoveAll(dir.Name())
			_ = dir.Close()
		}
	}
}

func openLocked(path string, how int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
