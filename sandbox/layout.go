package sandbox

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/internal/wire"
)

// systemPaths are shown read-only to every step, where they exist.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt",
	"/nix/store", "/run/current-system", "/snap", "/var/lib/ca-certificates", "/sys/devices/system/cpu",
}

// layout returns the step's file tree.
func (pl *plan) layout(c *caller, aliases map[string]string) []wire.Mount {
	p := pl.policy
	var t tree
	t.mounts = slices.Clone(systemMounts.get())
	t.add(wire.Scratch, "/tmp", "/var/tmp", "/dev/shm")
	if p.Home == "" {
		t.add(wire.Scratch, HomeDir)
	} else {
		t.mounts = append(t.mounts, wire.Mount{Kind: wire.Writable, Target: HomeDir, Source: p.Home})
	}
	if p.Cache != "" {
		t.mounts = append(t.mounts, wire.Mount{Kind: wire.Writable, Target: CacheDir, Source: p.Cache})
	}
	t.add(wire.Device, p.Devices...)
	// A home folder beneath a system folder is not part of the system.
	if home, err := realPath(c.home); err == nil && t.shows(home) && !slices.Contains(systemPaths, home) {
		t.add(wire.Cover, home)
	}

	t.add(wire.ReadOnly, pl.readable...)
	t.add(wire.Writable, pl.writable...)
	for _, spelled := range c.toolchainPaths() {
		real, err := realPath(spelled)
		if err != nil || guard.WithinAny(real, pl.cell.Hidden) {
			continue
		}
		if aliases[spelled] = real; !t.shows(real) {
			t.add(wire.ReadOnly, real)
		}
	}
	// After pip, pyenv would rewrite its shims, and fail the command because it cannot.
	if hook, err := realPath(filepath.Join(pl.env["PYENV_ROOT"], "pyenv.d/exec/pip-rehash.bash")); err == nil && t.at(hook).Kind == wire.ReadOnly && t.shows(hook) {
		t.mounts = append(t.mounts, wire.Mount{Kind: wire.File, Target: hook})
	}
	for _, hidden := range pl.cell.Hidden {
		if t.shows(hidden) {
			t.add(wire.Cover, hidden)
		}
	}
	for _, spelled := range slices.Sorted(maps.Keys(aliases)) {
		if real := aliases[spelled]; spelled != real && !t.shows(spelled) {
			t.mounts = append(t.mounts, wire.Mount{Kind: wire.Link, Target: spelled, Source: real})
		}
	}
	// Parents come first, and of two mounts at one place the later wins.
	slices.SortStableFunc(t.mounts, func(a, b wire.Mount) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	return t.mounts
}

// tree is a step's file tree in the making.
type tree struct {
	mounts []wire.Mount
}

// add mounts each path at the place that it has on the host.
func (t *tree) add(kind wire.MountKind, paths ...string) {
	for _, path := range paths {
		t.mounts = append(t.mounts, wire.Mount{Kind: kind, Target: path, Source: path})
	}
}

// at returns the mount that a path falls under.
func (t *tree) at(path string) (nearest wire.Mount) {
	for _, m := range t.mounts {
		if guard.Within(path, m.Target) && len(m.Target) >= len(nearest.Target) {
			nearest = m
		}
	}
	return nearest
}

// shows reports whether the step finds, at a path, what the host has there.
func (t *tree) shows(path string) bool {
	m := t.at(path)
	return m.Kind == wire.Link || (m.Kind == wire.ReadOnly || m.Kind == wire.Writable) && m.Target != "" && m.Source == m.Target
}

// systemMounts is the part of the tree that every step shares.
var systemMounts = recent[[]wire.Mount]{life: time.Minute, make: func() []wire.Mount {
	var t tree
	for _, path := range systemPaths {
		if real, err := realPath(path); err == nil && real == path {
			t.add(wire.ReadOnly, path)
		} else if err == nil {
			t.mounts = append(t.mounts, wire.Mount{Kind: wire.Link, Target: path, Source: real})
		}
	}
	for _, m := range slices.Clone(t.mounts) {
		if m.Kind == wire.Link && !t.shows(m.Source) {
			t.add(wire.ReadOnly, m.Source)
		}
	}
	t.add(wire.Device, "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
	for _, link := range [][2]string{
		{"/dev/fd", "/proc/self/fd"}, {"/dev/ptmx", "pts/ptmx"},
		{"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"},
	} {
		t.mounts = append(t.mounts, wire.Mount{Kind: wire.Link, Target: link[0], Source: link[1]})
	}
	hostname, _ := os.Hostname() // without one, only localhost resolves
	for _, file := range [][2]string{
		{"/etc/passwd", passwd()},
		{"/etc/hosts", "127.0.0.1 localhost " + hostname + "\n::1 localhost\n"},
		{"/etc/resolv.conf", "nameserver " + Resolver + "\nsearch .\n"},
		{"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"},
	} {
		if _, err := os.Lstat(file[0]); err == nil {
			t.mounts = append(t.mounts, wire.Mount{Kind: wire.File, Target: file[0], Source: file[1]})
		}
	}
	return append(t.mounts, privateEntries("/etc")...)
}}

// passwd gives the user the step's home, for programs that ignore $HOME.
func passwd() string {
	name := "user"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	entries := fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", name, os.Geteuid(), os.Getegid(), HomeDir)
	if os.Geteuid() != 0 {
		entries += "root:x:0:0::/root:/bin/bash\n"
	}
	return entries + "nobody:x:65534:65534::/nonexistent:/bin/false\n"
}

// privateEntries covers what this user, but not everyone, may read in dir. For
// root that includes the machine's keys, as a step runs under the user's own id.
func privateEntries(dir string) []wire.Mount {
	var mounts []wire.Mount
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if path == dir+"/shadow" {
			mounts = append(mounts, wire.Mount{Kind: wire.Decoy, Target: path})
			return nil
		}
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return nil //nolint:nilerr // what this user cannot list, a step cannot either
		}
		if info, err := entry.Info(); err != nil || info.Mode().Perm()&0o004 != 0 {
			return nil //nolint:nilerr // it has just been removed
		}
		if entry.IsDir() {
			mounts = append(mounts, wire.Mount{Kind: wire.Cover, Target: path})
			return filepath.SkipDir
		}
		if unix.Access(path, unix.R_OK) == nil {
			mounts = append(mounts, wire.Mount{Kind: wire.File, Target: path})
		}
		return nil
	})
	return mounts
}

// recent caches a value that depends on the machine, and seldom changes.
type recent[T any] struct {
	life time.Duration
	make func() T

	mu    sync.Mutex
	value T
	made  time.Time
}

func (r *recent[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.made.IsZero() || time.Since(r.made) > r.life {
		r.value, r.made = r.make(), time.Now()
	}
	return r.value
}
