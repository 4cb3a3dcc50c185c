// Package control is how the command line talks to the engine: JSON over a Unix socket in the
// home, which only the home's owner can reach.
package control

import (
	"debug/elf"
	"fmt"
	"os"
	"sync"

	"autonomic/activities/immune"
)

// Files in the home.
const (
	SocketFile = "engine.sock"
	LockFile   = "engine.lock"
	LogFile    = "engine.log"
)

// The calls. Info and Down work between any two builds, so that one can replace the other.
const (
	PathInfo   = "/info"
	PathDown   = "/down"
	PathStart  = "/start"
	PathCheck  = "/check"
	PathWait   = "/wait"
	PathDecide = "/decide"
	PathCancel = "/cancel"
	PathRetry  = "/retry"
)

// BuildHeader carries the caller's Build.
const BuildHeader = "Autonomic-Build"

// Info describes a running engine.
type Info struct {
	PID      int    `json:"pid"`
	Version  string `json:"version"`
	Build    string `json:"build"`
	Temporal string `json:"temporal"`
	UI       string `json:"ui,omitempty"`
	NATS     string `json:"nats"`
	Metrics  string `json:"metrics,omitempty"`
	// Ports are all that the engine listens on. No sandbox grant reaches them.
	Ports []int `json:"ports"`
	// Background is set when a command started the engine, and not a terminal or a service manager.
	Background bool `json:"background"`
	// Stale is set when config.toml has changed since the engine read it.
	Stale bool `json:"stale,omitempty"`
	Idle  bool `json:"idle"`
}

// Run names a run.
type Run struct {
	Run string `json:"run"`
	// Seq, for PathWait, is the last entry that the caller has read.
	Seq int `json:"seq,omitempty"`
}

// News answers PathWait.
type News struct {
	Download *immune.Progress `json:"download,omitempty"`
}

// Build identifies this executable, by the id that Go derives from its content.
var Build = sync.OnceValue(func() string {
	if file, err := elf.Open("/proc/self/exe"); err == nil {
		defer file.Close()
		if section := file.Section(".note.go.buildid"); section != nil {
			if note, err := section.Data(); err == nil && len(note) > 16 {
				return fmt.Sprintf("%x", note[len(note)-16:])
			}
		}
	}
	return "unknown"
})

// AtSocket calls use with a path to the home's socket that fits the kernel's 108 bytes, however deep the home is.
func AtSocket[T any](home string, use func(path string) (T, error)) (result T, err error) {
	dir, err := os.Open(home)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), SocketFile))
}
