package helper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/internal/interior"
	"autonomic/sandbox/internal/wire"
)

// A cell's file tree is built in a tmpfs over the confiner's /proc, the one
// place that no mount comes from. The new root is a folder in it, and the
// files and folders to be mounted lie beside that, out of the step's sight.
const (
	stagingPath = "/proc"
	newRootPath = stagingPath + "/root"
)

const (
	plainAttributes    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyAttributes = plainAttributes | unix.MOUNT_ATTR_RDONLY
	// A device can be written on a read-only mount, but its mode cannot be changed.
	deviceAttributes = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_RDONLY
)

// root is a cell's file tree.
type root struct {
	fd    int
	rules *ruleset
	parts int
	// ownMounts are the mounts of the staging tmpfs that become read-only once all is in place.
	ownMounts []int
	// inodes holds those of the host paths that are mounted, or mounted over.
	inodes map[string]uint64
	// seeds are the paths, from fd, of the seeds in scratch folders.
	seeds []string

	mu        sync.Mutex
	decoy     int
	decoyPath string
}

func newRoot() (*root, error) {
	rules, err := newRuleset()
	if err != nil {
		return nil, err
	}
	r := &root{fd: -1, decoy: -1, rules: rules, inodes: map[string]uint64{}}
	err = cmp.Or(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("tmpfs", stagingPath, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"))
	if err == nil {
		err = cmp.Or(unix.Mkdir(newRootPath, 0o755), unix.Mount(newRootPath, newRootPath, "", unix.MS_BIND, ""))
	}
	if err == nil {
		r.fd, err = openPath(unix.AT_FDCWD, newRootPath)
	}
	if err != nil {
		return r, fmt.Errorf("new root: %w", err)
	}
	return r, rules.allow(r.fd, readRights)
}

// build makes the mounts, and then those that protect the workspace.
func (r *root) build(mounts []wire.Mount, survey *guard.Survey) error {
	for _, m := range mounts {
		if err := r.mount(m); err != nil {
			return fmt.Errorf("%s: %w", m.Target, err)
		}
	}
	if err := r.mountTerminals(); err != nil {
		return fmt.Errorf("/dev/pts: %w", err)
	}
	for _, path := range survey.ReadOnly() {
		// The source is in the new tree, so that what is covered beneath it stays so.
		if err := r.bind(newRootPath+path, path, readOnlyAttributes, 0); err != nil {
			return fmt.Errorf("protect %s: %w", path, err)
		}
	}
	for _, path := range survey.Sockets {
		if err := r.bind(os.DevNull, path, readOnlyAttributes, 0); err != nil {
			return fmt.Errorf("cover the socket %s: %w", path, err)
		}
	}
	// A folder cannot be renamed while it is a mount point anywhere in the
	// namespace. Stacking these under the coming /proc makes each one, without
	// the mount boundary in the workspace that would make renames inside it fail.
	for _, path := range survey.Pinned {
		if err := r.bind(newRootPath+path, "/proc", readOnlyAttributes, 0); err != nil {
			return fmt.Errorf("pin %s: %w", path, err)
		}
	}
	if err := unix.Mkdirat(r.fd, "proc", 0o555); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	for _, fd := range append(r.ownMounts, r.fd) {
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnlyAttributes}); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
	}
	return nil
}

func (r *root) mount(m wire.Mount) error {
	var stat unix.Stat_t
	if (m.Kind == wire.ReadOnly || m.Kind == wire.Writable) && unix.Lstat(m.Source, &stat) == nil {
		r.inodes[m.Source] = stat.Ino
	}
	switch m.Kind {
	case wire.ReadOnly:
		return r.bind(m.Source, m.Target, readOnlyAttributes, 0)
	case wire.Writable:
		return r.bind(m.Source, m.Target, plainAttributes, writeRights)
	case wire.Device:
		return r.bind(m.Source, m.Target, deviceAttributes, deviceRights)
	case wire.Link:
		parent, err := r.mountPoint(filepath.Dir(m.Target), true)
		if err != nil {
			return err
		}
		defer wire.CloseAll(parent)
		return unix.Symlinkat(m.Source, parent, filepath.Base(m.Target))
	}
	r.parts++
	part := fmt.Sprint(stagingPath, "/", r.parts)
	if m.Kind == wire.Scratch {
		return cmp.Or(unix.Mkdir(part, 0o700), unix.Chmod(part, 0o1777), r.bind(part, m.Target, plainAttributes, writeRights))
	}
	if unix.Lstat(m.Target, &stat) != nil {
		return nil // there is nothing left to cover
	}
	r.inodes[m.Target] = stat.Ino
	switch m.Kind {
	case wire.Cover:
		if err := cmp.Or(unix.Mkdir(part, 0o755), r.bind(part, m.Target, plainAttributes, 0)); err != nil {
			return err
		}
		fd, err := openPath(r.fd, m.Target[1:])
		r.ownMounts = append(r.ownMounts, fd)
		return err
	case wire.Decoy:
		return cmp.Or(r.makeDecoy(part, m.Target), r.bind(part, m.Target, plainAttributes, fileRights))
	}
	return cmp.Or(interior.WriteNew(unix.AT_FDCWD, part, m.Source), r.bind(part, m.Target, readOnlyAttributes, 0))
}

// bind shows source at target. Neither may have a link on its way, as steps
// can write to some of these folders; a link at the end is mounted itself.
func (r *root) bind(source, target string, attributes, rights uint64) error {
	from, err := openPath(unix.AT_FDCWD, source)
	if err != nil {
		return err
	}
	defer wire.CloseAll(from)
	tree, err := unix.OpenTree(from, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer wire.CloseAll(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return err
	}
	to, err := r.mountPoint(target, isFolder(from))
	if err != nil {
		return err
	}
	defer wire.CloseAll(to)
	if err := unix.MoveMount(tree, "", to, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil || rights == 0 {
		return err
	}
	return r.rules.allow(from, rights)
}

// mountPoint opens a path of the new tree, and creates it if it is missing.
func (r *root) mountPoint(path string, folder bool) (int, error) {
	fd, err := openPath(r.fd, "."+path)
	if !errors.Is(err, unix.ENOENT) || path == "/" {
		return fd, err
	}
	parent, err := r.mountPoint(filepath.Dir(path), true)
	if err != nil {
		return -1, err
	}
	defer wire.CloseAll(parent)
	if !r.owns(parent) && !strings.HasPrefix(path, wire.HomeDir+"/") {
		return -1, unix.ENOENT // it has gone from a folder of the host, where nothing is created
	}
	if folder {
		err = unix.Mkdirat(parent, filepath.Base(path), 0o755)
	} else {
		err = unix.Mknodat(parent, filepath.Base(path), unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return -1, err
	}
	return openPath(parent, filepath.Base(path))
}

// mountTerminals gives the step pseudo-terminals of its own. It may also
// reopen, as /dev/stderr, a terminal of the host that it was handed.
func (r *root) mountTerminals() error {
	const path = newRootPath + "/dev/pts"
	if err := cmp.Or(unix.Mkdir(path, 0o755), unix.Mount("devpts", path, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=0666,max=64")); err != nil {
		return err
	}
	for _, dir := range []string{path, "/dev/pts"} {
		if fd, err := openPath(unix.AT_FDCWD, dir); err == nil {
			defer wire.CloseAll(fd)
			if err := r.rules.allow(fd, deviceRights); err != nil {
				return err
			}
		}
	}
	return nil
}

// enter makes the tree the root of the calling thread, and lets go of the host's.
func (r *root) enter() error {
	if err := unix.Fchdir(r.fd); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return cmp.Or(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

// plant makes the seeds. The thread is confined by now, so a link that an
// earlier step left in its home leads nowhere that a step could not write.
func (r *root) plant(seeds []wire.Seed) {
	interior.Plant(seeds)
	for _, seed := range seeds {
		if fd, err := openPath(unix.AT_FDCWD, seed.Path); err == nil {
			if r.owns(fd) {
				r.seeds = append(r.seeds, seed.Path[1:])
			}
			wire.CloseAll(fd)
		}
	}
}

// closeScaffolding closes what only the building needed. Each step's fork copies the descriptors of all cells.
func (r *root) closeScaffolding() {
	wire.CloseAll(append(r.ownMounts, r.rules.fd)...)
	r.ownMounts, r.rules.fd = nil, -1
}

// owns reports whether a descriptor is of the cell's own tmpfs, and not of the host.
func (r *root) owns(fd int) bool {
	var other, own unix.Stat_t
	return cmp.Or(unix.Fstat(fd, &other), unix.Fstat(r.fd, &own)) == nil && other.Dev == own.Dev
}

// scratchState changes when a step leaves something in a temporary folder.
func (r *root) scratchState() []int64 {
	var usage unix.Statfs_t
	_ = unix.Fstatfs(r.fd, &usage) // the descriptor is open
	state := []int64{int64(usage.Ffree), int64(usage.Bfree)}
	for _, path := range r.seeds {
		var stat unix.Stat_t
		_ = unix.Fstatat(r.fd, path, &stat, unix.AT_SYMLINK_NOFOLLOW) // zero if it has gone
		state = append(state, int64(stat.Ino), stat.Ctim.Nano(), stat.Size)
	}
	return state
}

// isCurrent reports whether the host has replaced nothing that the mounts rest
// on. A mount would go on showing the old thing, or stop covering the new one.
func (r *root) isCurrent() bool {
	for path, inode := range r.inodes {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil && stat.Ino != inode {
			return false
		}
	}
	return true
}

// makeDecoy creates an empty file and takes a lease on it. Whoever opens the
// file then blocks while the kernel sends this process SIGIO. That costs other
// calls nothing, and stat does not set it off.
func (r *root) makeDecoy(part, target string) (err error) {
	if r.decoy, err = unix.Open(part, unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o640); err != nil {
		return err
	}
	r.decoyPath = target
	_, err = unix.FcntlInt(uintptr(r.decoy), unix.F_SETLEASE, unix.F_WRLCK)
	return err
}

func (r *root) openedDecoy() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lease, err := unix.FcntlInt(uintptr(r.decoy), unix.F_GETLEASE, 0); err == nil && lease != unix.F_WRLCK {
		return r.decoyPath
	}
	return ""
}

func (r *root) close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeScaffolding()
	wire.CloseAll(r.fd, r.decoy)
	r.fd, r.decoy = -1, -1
}

func openPath(dir int, path string) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func isFolder(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
