// Package sandbox runs one command at one level of confinement: a policy goes
// in, a result comes out.
//
// At every level a step gets a clean environment, none of its descendants
// outlives it, and none survives the death of the calling process. The seccomp
// level adds namespaces, Landlock and a system call filter. It shares the
// host's kernel, so it does not hold against a kernel exploit; the firecracker
// level is for that. A level that cannot be enforced is refused, never lowered.
package sandbox

import (
	"context"
	"io"
	"time"

	_ "autonomic/sandbox/internal/helper" // takes over when a Runner executes this program again
)

// Level says how strongly a step is confined.
type Level string

// The levels, weakest first.
const (
	None        Level = "none"
	Seccomp     Level = "seccomp"
	Firecracker Level = "firecracker"
)

// Exit codes that the sandbox itself gives a step.
const (
	// ExitViolation is 128 + SIGSYS.
	ExitViolation = 159
	// ExitKilled is 128 + SIGKILL, for a step that was ended at a limit.
	ExitKilled = 137
)

// The values of Result.Limit.
const (
	LimitMemory    = "memory"
	LimitCPU       = "cpu"
	LimitProcesses = "processes"
	LimitOutput    = "output"
)

// Policy says what a step may do.
type Policy struct {
	// Level is the confinement. Empty selects Seccomp.
	Level Level
	// Workspace is the step's working folder, at the same path as on the host.
	Workspace         string
	ReadOnlyWorkspace bool
	// Read and Write are further host paths. "~" is the caller's home, and a
	// relative path starts at the workspace.
	Read, Write []string
	// Protect lists workspace-relative paths or globs that the step must not
	// change, create, delete or rename. See Matches.
	Protect []string
	// Home is a host folder that holds the step's home from step to step. Steps
	// share it only with steps that have the same secrets. Empty gives a fresh home.
	Home string
	// Cache is a host folder for build caches, one for each project. Empty keeps
	// them in the step's home.
	Cache string
	// Network lists grants: host:port, *.domain:port and presets.
	Network []string
	// Syscalls adds groups of system calls by name, and "-name" takes one away.
	Syscalls []string
	// Programs are those that the step's script starts. They decide its default groups.
	Programs []string
	// Devices are further device files, such as /dev/kvm for a VMM.
	Devices []string
	Limits  Limits
	// CallerEnv is the result of KeepEnv. Nil selects that of this process.
	CallerEnv []string
	// Reuse names the run. Its policies are worked out once, until Release, and
	// its steps take turns in namespaces with others that see exactly the same.
	// Empty asks for fresh namespaces, which a step with secrets always gets.
	Reuse string
}

// Limits caps a step and all its descendants together. Zero means no cap.
type Limits struct {
	MemoryMB int
	CPUs     float64
	// Processes counts threads too.
	Processes int
	// OutputBytes counts standard output and standard error together.
	OutputBytes int64
}

// Command is what to run.
type Command struct {
	// Argv is the program, found on the step's PATH, and its arguments.
	Argv []string
	// Env holds NAME=value pairs, which win over the sandbox's own.
	Env []string
	// Secrets become environment variables. Run does not mask them: see Masker.
	Secrets map[string]string
	// Stdin is the step's input. With nil, the step reads end of file.
	Stdin io.Reader
	// Stdout and Stderr receive the output as it comes. Nil discards it.
	Stdout, Stderr io.Writer

	// direct does the same as Argv, without a shell. See Bash.
	direct []string
}

// Result says how a step ended.
type Result struct {
	// ExitCode is the command's, or 128 plus the signal that ended it.
	ExitCode int
	// Violation names the forbidden thing that the step did. ExitCode is then ExitViolation.
	Violation string
	// Limit is the limit that was hit: one of the Limit constants.
	Limit string
	// Denials are what the step was refused, each with the YAML line that would
	// allow it. They do not fail the step.
	Denials []string
}

// Options configures a Runner.
type Options struct {
	// Hide lists folders that no step sees, wherever they are. A workspace,
	// Home, Cache, Read or Write path beneath one is still shown.
	Hide []string
	// EnginePorts returns the ports on this machine that no grant reaches.
	EnginePorts func() []int
	// Presets adds host:port grants to the presets that it names.
	Presets map[string][]string
	// Read lists paths that every step may read.
	Read []string
	// Grace is the time between SIGTERM and SIGKILL. Zero selects 5 seconds.
	Grace time.Duration
	// Firecracker runs the steps of that level. With nil they are refused.
	Firecracker Backend
}

// Backend is a level that is built outside this package.
type Backend interface {
	// Check says why the policy cannot be enforced here, and how to mend that.
	Check(r *Runner, p Policy) error
	// Run runs the job. It may use r to confine programs of its own.
	Run(ctx context.Context, r *Runner, job *Job) (Result, error)
	// Prepare gets ready for a step of the policy, and returns at once.
	Prepare(r *Runner, p Policy)
	// Close frees all that the backend holds.
	Close()
}

// Job is a step with its policy worked out, as a Backend gets it. The Runner
// enforces the output limit, collects the gateway's denials, and afterwards
// makes safe any repository that the step left in the workspace.
type Job struct {
	// Policy has absolute paths without links. Home and Cache exist, if set.
	Policy Policy
	// Argv and Env are final. Env holds the secrets but no PATH, and expects HomeDir,
	// CacheDir and /tmp to be writable.
	Argv, Env      []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Seeds are files and links to create before the command starts, where missing.
	Seeds []Seed
	// Gateway is the step's only way to the network.
	Gateway *Gateway
	// Writable lists the host paths that the step may change: the workspace and
	// a git folder outside it, unless they are read-only, and Policy.Write.
	Writable []string
	// Readable lists the other host paths that it sees: those two if they are
	// read-only, an enclosing working tree, Policy.Read and the user's certificates.
	Readable []string
	// Protected lists the existing host paths in Writable that must stay as they are.
	Protected []string
	// Bars reports whether a host path must be neither changed nor created.
	Bars func(path string) bool
	// Hidden lists host folders whose content the step must not see or change.
	Hidden []string
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration

	// direct, if set, is tried before Argv.
	direct []string
}
