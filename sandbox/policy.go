package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"autonomic/sandbox/internal/guard"
)

// minCPUs is the smallest share that the kernel's scheduler can enforce.
const minCPUs = 0.01

// Validate checks a policy's spellings and contradictions. It does not look at the machine.
func Validate(p Policy) error {
	var problems []error
	if !slices.Contains([]Level{"", None, Seccomp, Firecracker}, p.Level) {
		problems = append(problems, fmt.Errorf("unknown sandbox level %q; the levels are none, seccomp and firecracker", p.Level))
	}
	for _, entry := range p.Network {
		problems = append(problems, ValidateGrant(entry))
	}
	for _, entry := range p.Syscalls {
		problems = append(problems, ValidateSyscalls(entry))
	}
	for _, pattern := range p.Protect {
		problems = append(problems, guard.ValidatePattern(pattern))
	}
	if len(p.Network) > 0 && slices.Contains(p.Syscalls, "-"+groupSockets) {
		problems = append(problems, errors.New("a network grant needs sockets, which `syscalls: [-sockets]` takes away; drop one of the two"))
	}
	if l := p.Limits; l.MemoryMB < 0 || l.Processes < 0 || l.OutputBytes < 0 || l.CPUs != 0 && !(l.CPUs >= minCPUs) {
		problems = append(problems, fmt.Errorf("limits must be positive, and cpus at least %v", minCPUs))
	}
	if p.Level == None && p.ReadOnlyWorkspace {
		problems = append(problems, errors.New("level none cannot make the workspace read-only; use seccomp"))
	}
	return errors.Join(problems...)
}

// key is the same for policies whose steps can share a cell.
func (p Policy) key() string {
	var key strings.Builder
	for _, list := range [][]string{
		{string(p.Level), p.Workspace, p.Home, p.Cache, fmt.Sprint(p.ReadOnlyWorkspace, p.Limits)},
		p.Read, p.Write, p.Protect, p.Network, p.Syscalls, allowedGroups(p), p.Devices, p.CallerEnv,
	} {
		key.WriteString(strings.Join(list, "\x00") + "\x00\x01")
	}
	return key.String()
}

// Describe says what the policy gives a step. It does not look at the machine.
func Describe(p Policy) Description {
	d := Description{Level: cmp.Or(p.Level, Seccomp), Network: p.Network}
	if d.Level == None {
		d.Writable, d.Network = []string{"anything"}, []string{"anything"}
		return d
	}
	if !p.ReadOnlyWorkspace {
		d.Writable = []string{"workspace"}
	}
	d.Writable = slices.Concat(d.Writable, []string{"home", "cache", "/tmp"}, p.Write)
	d.Readable = p.Read
	if d.Level == Seccomp {
		d.Syscalls = allowedGroups(p)
	}
	return d
}

// Description is a policy as `check` shows it.
type Description struct {
	Level Level `json:"level"`
	// Syscalls lists the groups of the step's filter. Only Seccomp has one.
	Syscalls []string `json:"syscalls,omitempty"`
	Writable []string `json:"writable"`
	// Readable lists paths besides the system's folders and toolchains.
	Readable []string `json:"readable,omitempty"`
	Network  []string `json:"network,omitempty"`
}

// Matches reports whether a workspace-relative path, or a folder above it, is
// covered by one of the patterns of Policy.Protect. A pattern starts at the
// workspace, with or without a leading slash; "**" stands for any number of folders, and a glob without a
// slash, such as "*_test.go", applies at every depth.
func Matches(patterns []string, rel string) bool {
	return guard.Matches(patterns, rel)
}
