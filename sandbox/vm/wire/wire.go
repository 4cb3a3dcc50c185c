// Package wire is what the host and the guest agent say to each other, over one byte channel.
// Both sides come from the same build, so there is nothing to negotiate.
package wire

import (
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/hashicorp/yamux"

	cell "autonomic/sandbox/internal/wire"
)

const (
	// Port is the vsock port that the guest listens on.
	Port = 52
	// ChannelVar on the kernel's command line is "vsock" or "serial".
	ChannelVar = "AUTONOMIC_CHANNEL"
	// User is the step's user and group in the guest.
	User = 1000
	// Home is that user's home, the same as at the other levels.
	Home = "/home/sandbox"
	// DiskSize is the size of the sparse disk that brings the shares. It tells that disk from the root.
	DiskSize = 64 << 30
	// ModuleDir holds the kernel modules to load, in the order of their names.
	ModuleDir = "/modules"
	// ImageEnv, in a root image, holds default environment variables with NUL between them.
	ImageEnv = "/etc/autonomic-environment"
	// Removed is the tar type of an entry of Streams.Changes that deletes its path.
	Removed = 'R'
)

// Order is a message from the host, in gob, which keeps any bytes in a string.
type Order struct {
	// Rehearse has an idle guest start a shell once, so that the task finds it in memory.
	Rehearse bool
	// Task is the one command of this guest's life.
	Task *Task
	// Terminate sends SIGTERM to all the task's processes.
	Terminate bool
}

// Task is a command and its surroundings.
type Task struct {
	Argv, Env []string
	Dir       string
	// Now sets the guest's clock.
	Now time.Time
	// Shares lie on the disk, each under its index.
	Shares []Share
	// Folders are made for the step, and Files are written over the root's own.
	Folders []string
	Files   map[string]string
	// Seeds are made where nothing is yet.
	Seeds []cell.Seed
	// Listen holds the addresses whose TCP connections go to the host.
	Listen []netip.AddrPort
	// Processes caps the number of processes and threads. Zero sets no cap.
	Processes int
}

// Share is a host file or folder, and where it appears in the guest.
type Share struct {
	Path     string
	Writable bool
	// ReadOnly holds paths within a writable share, relative to it.
	ReadOnly []string
}

// Report is a message from the guest, in JSON. It sends one when it is up, and one when the
// command has ended. The host trusts none of it.
type Report struct {
	// Failure says why the agent could not do its part. No report follows.
	Failure string
	// ExitCode is 128 plus the signal's number for a command that was killed.
	ExitCode                      int
	OutOfMemory, TooManyProcesses bool
}

// Streams are the ones that every guest has.
type Streams struct {
	Control, Stdin, Stdout, Stderr *yamux.Stream
	// Changes is a tar of what the task changed, named "index/path", with a folder before its contents.
	Changes *yamux.Stream
}

// Host opens the streams.
func Host(channel io.ReadWriteCloser) (*yamux.Session, *Streams, error) {
	return connect(refusePings(channel), yamux.Client, (*yamux.Session).OpenStream)
}

// Guest accepts the streams.
func Guest(channel io.ReadWriteCloser) (*yamux.Session, *Streams, error) {
	return connect(channel, yamux.Server, (*yamux.Session).AcceptStream)
}

func connect(
	channel io.ReadWriteCloser,
	begin func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
	next func(*yamux.Session) (*yamux.Stream, error),
) (*yamux.Session, *Streams, error) {
	// The task's own timeout is the only clock: a busy or suspended machine is no failure.
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.StreamOpenTimeout, config.StreamCloseTimeout = false, 0, 0
	config.ConnectionWriteTimeout, config.LogOutput = 24*time.Hour, io.Discard
	session, err := begin(channel, config)
	if err != nil {
		return nil, nil, err
	}
	s := &Streams{}
	for _, stream := range []**yamux.Stream{&s.Control, &s.Stdin, &s.Stdout, &s.Stderr, &s.Changes} {
		if *stream, err = next(session); err != nil {
			return nil, nil, errors.Join(err, session.Close())
		}
	}
	return session, s, nil
}
