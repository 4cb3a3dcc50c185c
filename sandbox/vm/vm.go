// Package vm is the firecracker level of package sandbox: each step gets a microVM of its own.
//
// The guest has a kernel, a read-only root under an overlay in memory, a copy of the workspace and
// no network device. One channel carries the command, its streams, its grants and its changes. The
// host takes the guest to be hostile from the moment it has the task, and the VMM runs inside the
// process sandbox. Nothing here stops what the step's grants and secrets allow, or side channels
// in the processor.
package vm

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"autonomic/sandbox"
	"autonomic/sandbox/vm/image"
	"autonomic/sandbox/vm/share"
)

//go:generate env CGO_ENABLED=0 GOOS=linux go build -buildvcs=false -ldflags "-s -w" -o embedded/agent ./agent

//go:embed embedded
var embedded embed.FS

const (
	defaultMemoryMB = 512
	minMemoryMB     = 128
	maxCPUs         = 32 // Firecracker's own bound
)

// ErrLost marks a VM that died after it was given its command, which may have had its effect.
var ErrLost = errors.New("the microVM stopped before the step had ended")

// Options configures a Backend.
type Options struct {
	// VMM is "firecracker" or "qemu". Empty selects Firecracker.
	VMM string
	// Program is the VMM's executable. Empty finds it on the PATH.
	Program string
	// Kernel and Rootfs are the files to boot from.
	Kernel, Rootfs string
	// State is a private folder for files that last no longer than a step.
	State string
	// Pool is how many VMs may wait, booted, for a step. Zero boots none ahead.
	Pool int
	// Idle is how long one of them waits.
	Idle time.Duration
	// Agent is the guest's program. Nil selects the one built into this binary.
	Agent []byte
}

// Backend runs steps in microVMs. It is a sandbox.Backend.
type Backend struct {
	options Options
	// extraBootArgs lets a test make the guest fragile.
	extraBootArgs string
	machines      sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	waiting []*machine
	// proven holds the shapes that have booted here.
	proven map[shape]bool
}

// New makes a Backend. It touches no file until it is used.
func New(options Options) *Backend {
	return &Backend{options: options, proven: map[shape]bool{}}
}

// Recover removes what killed processes left under the state folder, and takes back any changes
// that one of them had only partly applied to a workspace.
func Recover(state string) error {
	removeAbandoned(state)
	return share.Recover(state)
}

// unavailable says why no microVM can run here. It never offers a lower level but as the author's choice.
func unavailable(cause, fix string) error {
	return &sandbox.UnavailableError{What: "the firecracker sandbox", Cause: cause, Fix: fix +
		"\nor, to choose the process sandbox on purpose, give the node this line:\n  sandbox: seccomp"}
}

// shape is all that two VMs must have in common for one to serve in place of the other.
type shape struct {
	program, kernel, rootfs string
	built                   [2]int64 // the times of the kernel and the root, which `vm build` replaces
	memoryMB, cpus          int
}

// Check refuses a policy that cannot run here. The first time for a size of VM it boots one,
// as a machine may have all the parts and still boot nothing. That VM then waits for its step.
func (b *Backend) Check(r *sandbox.Runner, p sandbox.Policy) error {
	s, err := b.shapeOf(p)
	if err != nil {
		return err
	}
	b.mu.Lock()
	proven := b.proven[s]
	b.mu.Unlock()
	if proven {
		return nil
	}
	if err := r.Check(sandbox.Policy{Level: sandbox.Seccomp}); err != nil {
		return fmt.Errorf("a microVM's VMM runs inside the process sandbox, and %w", err)
	}
	m := b.offer(r, s, true)
	if m == nil {
		m = b.boot(r, s)
		defer m.stop()
	}
	<-m.booted
	return m.failure
}

// Run runs the job in a VM that has run nothing, and then destroys that VM.
func (b *Backend) Run(ctx context.Context, r *sandbox.Runner, job *sandbox.Job) (sandbox.Result, error) {
	s, err := b.shapeOf(job.Policy)
	if err != nil {
		return sandbox.Result{}, err
	}
	m := b.take(s)
	if m == nil {
		m = b.boot(r, s)
	}
	defer m.stop()
	return m.run(ctx, job)
}

func (b *Backend) shapeOf(p sandbox.Policy) (shape, error) {
	s := shape{memoryMB: cmp.Or(p.Limits.MemoryMB, defaultMemoryMB), cpus: max(1, int(math.Ceil(p.Limits.CPUs)))}
	if s.memoryMB < minMemoryMB || s.cpus > maxCPUs {
		return s, fmt.Errorf("a microVM needs limits.memory_mb of at least %d, and limits.cpus of at most %d", minMemoryMB, maxCPUs)
	}
	var causes, fixes []string
	lack := func(cause, fix string) {
		if causes = append(causes, cause); !slices.Contains(fixes, fix) {
			fixes = append(fixes, fix)
		}
	}
	vmm := b.vmm()
	vmm.checkDevices(lack)
	var err error
	if s.program, err = exec.LookPath(cmp.Or(b.options.Program, vmm.program)); err != nil {
		lack(cmp.Or(b.options.Program, vmm.program)+" is not installed", vmm.install)
	}
	s.kernel, s.rootfs = b.options.Kernel, b.options.Rootfs
	for i, path := range []*string{&s.kernel, &s.rootfs} {
		if info, err := os.Stat(*path); err != nil || !info.Mode().IsRegular() {
			lack("there is no "+[]string{"kernel", "root image"}[i]+" at "+*path, "run `autonomic vm build`")
		} else {
			s.built[i] = info.ModTime().UnixNano()
		}
	}
	if !b.hasAgent() {
		lack("this binary was built without the guest agent", "build it with `make build`")
	}
	if causes != nil {
		return s, unavailable(strings.Join(causes, "; "), strings.Join(fixes, ";\nand "))
	}
	for _, path := range []*string{&s.program, &s.kernel, &s.rootfs} {
		if *path, err = filepath.EvalSymlinks(*path); err != nil {
			return s, err
		}
	}
	return s, nil
}

const agentFile = "embedded/agent"

func (b *Backend) hasAgent() bool {
	_, err := fs.Stat(embedded, agentFile)
	return b.options.Agent != nil || err == nil
}

func (b *Backend) initrd() ([]byte, error) {
	agent := b.options.Agent
	if agent == nil {
		agent, _ = embedded.ReadFile(agentFile)
	}
	return image.Initrd(b.options.Kernel, agent)
}
