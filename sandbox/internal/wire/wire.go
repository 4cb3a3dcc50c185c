// Package wire holds the messages between a Runner and its helper processes.
//
// Like all that the helper imports, it keeps to packages that Go initialises early.
package wire

import (
	"strings"

	"golang.org/x/sys/unix"
)

// The names that a helper is started under, which tell it its job.
const (
	// Confiner owns a user namespace and hosts every confined cell of a Runner.
	Confiner = "autonomic-sandbox"
	// Reaper runs unconfined steps, one at a time, and ends what they leave behind.
	Reaper = "autonomic-reaper"
)

// HomeDir is a confined step's home.
const HomeDir = "/home/sandbox"

// Cell describes one set of namespaces, in which steps run in turn.
type Cell struct {
	Workspace string
	// Mounts are made in this order on an empty root.
	Mounts []Mount
	Seeds  []Seed
	// Guarded lists the project's folders, whose repositories are protected and whose sockets are covered.
	Guarded []string
	// Frozen is set when steps can write nothing in them.
	Frozen bool
	// Protect lists protected patterns, relative to the workspace.
	Protect []string
	// Hidden lists the folders that are covered, and so must not be moved.
	Hidden []string
	Filter []unix.SockFilter
	// Sockets gives the cell a loopback of its own. Ready then carries a socket
	// for name queries, one that sees refused connections, and one for each of Listen.
	Sockets bool
	Listen  []Address
}

// Address is an IPv4 or IPv6 address and a TCP port.
type Address struct {
	IP   []byte
	Port int
}

// MountKind says what is put at a mount's target.
type MountKind int

// The kinds of mount.
const (
	// ReadOnly shows the host path Source.
	ReadOnly MountKind = iota
	// Writable shows the host path Source, and lets the step change it.
	Writable
	// Device shows the host's device file Source.
	Device
	// Scratch is an empty writable folder in memory.
	Scratch
	// Cover hides a folder behind an empty one.
	Cover
	// File shows Source as the content of a read-only file.
	File
	// Decoy is a file that ends the step which opens it.
	Decoy
	// Link is a symbolic link to Source.
	Link
)

// Mount is one entry of a cell's file tree.
type Mount struct {
	Kind           MountKind
	Target, Source string
}

// Seed is a file, or with Link a symbolic link, that is made in a step's home
// or temporary folder unless something is there already.
type Seed struct {
	Path, Content, Link string
}

// Ready is the confiner's first message, and its answer to a Cell.
type Ready struct {
	Error string
}

// Request starts a step, or signals all the processes of the running one. A
// start carries the three standard streams, then the cgroup.procs file of each
// cgroup to join.
type Request struct {
	Signal    unix.Signal `json:",omitempty"`
	Argv, Env []byte      `json:",omitempty"`
	Dir       string      `json:",omitempty"`
	// Direct is run in place of Argv if it can be started.
	Direct []string `json:",omitempty"`
}

// Exit answers a Request that starts a step.
type Exit struct {
	Code  int    `json:",omitempty"`
	Error string `json:",omitempty"`
	// Stale means that nothing ran: the host has changed under the cell's mounts.
	Stale bool `json:",omitempty"`
	// Spent means that the cell is not fit for another step.
	Spent bool `json:",omitempty"`
	// Call is the forbidden system call that ended the step.
	Call *Call `json:",omitempty"`
	// Violation is any other forbidden act.
	Violation string   `json:",omitempty"`
	Notes     []string `json:",omitempty"`
}

// Call is a system call that the filter stopped.
type Call struct {
	Number  int32
	Arch    uint32
	Program string
	// Address is where a connect call was going.
	Address string
}

// Pack joins strings, which need not be UTF-8, for a Request.
func Pack(list []string) []byte {
	return []byte(strings.Join(list, "\x00"))
}

// Unpack undoes Pack.
func Unpack(packed []byte) []string {
	return strings.Split(string(packed), "\x00")
}
