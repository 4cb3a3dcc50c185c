package guard

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// indexLife is how long an unused index is kept for the next run.
const indexLife = 2 * time.Minute

// index knows the names in a folder tree. inotify tells it which folders to
// read again, so an unchanged tree costs one system call, whatever its size.
// A folder that cannot be watched is read every time.
type index struct {
	key    string
	hidden []string
	// users and expiry are guarded by indexes.mu.
	users  int
	expiry *time.Timer

	mu   sync.Mutex
	path string
	root *folder
	// version changes whenever a name in the tree may have.
	version int
	// inode is the root's. No event tells when a folder above it is replaced.
	inode uint64
	// steps counts those under way. While there are any, only the repositories
	// that were trusted when the first began are, and tainted holds the paths
	// that an audit took away. So no step can vouch for what another planted.
	steps            int
	trusted, tainted map[string]bool
	// changed lists the folders to read again. It is guarded by watches.mu.
	changed []*folder
}

type folder struct {
	index   *index
	parent  *folder
	path    string
	entries map[string]fs.FileMode
	folders map[string]*folder
	// odd lists the links and sockets among the entries.
	odd     []string
	dropped bool
	// fruitless lists the searches that found nothing at or beneath the folder, since a name there last changed.
	fruitless []string

	// The rest is guarded by watches.mu.
	watch  int32
	listed bool
	// replaced names subfolders that are no longer the ones that were read.
	// With overflowed, any of them may be.
	replaced   []string
	overflowed bool
}

var indexes struct {
	mu    sync.Mutex
	known map[string]*index
}

// watches is one inotify instance for all indexes, as a user may have only a few.
var watches struct {
	mu      sync.Mutex
	fd      int
	folders map[int32][]*folder
	buffer  []byte
}

func openIndex(path string, hidden []string) *index {
	key := path + "\x00" + strings.Join(hidden, "\x00")
	indexes.mu.Lock()
	defer indexes.mu.Unlock()
	x := indexes.known[key]
	if x == nil {
		x = &index{key: key, path: path, hidden: hidden}
		if indexes.known == nil {
			indexes.known = map[string]*index{}
		}
		indexes.known[key] = x
	}
	x.users++
	return x
}

func (x *index) close() {
	indexes.mu.Lock()
	defer indexes.mu.Unlock()
	x.users--
	if x.expiry == nil {
		x.expiry = time.AfterFunc(indexLife, x.expire)
	}
	x.expiry.Reset(indexLife)
}

func (x *index) expire() {
	indexes.mu.Lock()
	defer indexes.mu.Unlock()
	if x.users == 0 && indexes.known[x.key] == x {
		delete(indexes.known, x.key)
		x.root.drop()
	}
}

// refresh brings the index up to date. The caller holds x.mu.
func (x *index) refresh() error {
	watches.mu.Lock()
	readEvents()
	changed := x.changed
	x.changed = nil
	watches.mu.Unlock()
	var stat unix.Stat_t
	_ = unix.Lstat(x.path, &stat) // zero if it has gone
	if x.root == nil || stat.Ino != x.inode {
		x.root.drop()
		x.inode = stat.Ino
		x.root = &folder{index: x, path: x.path}
		changed = []*folder{x.root}
	}
	for _, f := range changed {
		x.version++
		for above := f; above != nil; above = above.parent {
			above.fruitless = nil
		}
		if err := f.read(); err != nil {
			x.root.drop()
			x.root = nil
			return fmt.Errorf("cannot look for protected paths: %w", err)
		}
	}
	return nil
}

// read lists the folder, and the subfolders that are new.
func (f *folder) read() error {
	if f.dropped {
		return nil
	}
	replaced, all := f.startWatch()
	entries, err := readFolder(f.path)
	if err != nil {
		return err
	}
	old := f.folders
	for name, sub := range old {
		if all || replaced[name] {
			sub.drop()
			delete(old, name)
		}
	}
	f.entries, f.folders, f.odd = make(map[string]fs.FileMode, len(entries)), map[string]*folder{}, nil
	for _, entry := range entries {
		name, path := entry.Name(), f.path+"/"+entry.Name()
		f.entries[name] = entry.Type()
		switch {
		case entry.Type()&(fs.ModeSymlink|fs.ModeSocket) != 0:
			f.odd = append(f.odd, name)
		case !entry.IsDir() || slices.Contains(f.index.hidden, path):
		case old[name] != nil:
			f.folders[name] = old[name]
			delete(old, name)
		default:
			f.folders[name] = &folder{index: f.index, parent: f, path: path}
			err = errors.Join(err, f.folders[name].read())
		}
	}
	for _, sub := range old {
		sub.drop()
	}
	return err
}

// readFolder returns no entries for a folder that has gone, that is too deep
// for any program to name, or that another user has closed. It fails for one
// that this user has closed, as a step could hide a repository there.
func readFolder(path string) ([]fs.DirEntry, error) {
	fd, err := openBeneath(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == nil {
		dir := os.NewFile(uintptr(fd), path)
		defer func() { _ = dir.Close() }()
		var entries []fs.DirEntry
		if entries, err = dir.ReadDir(-1); err == nil {
			return entries, nil
		}
	}
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Lstat(path, &stat) == nil && int(stat.Uid) != os.Geteuid() {
		return nil, nil
	}
	for _, harmless := range []error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG} {
		if errors.Is(err, harmless) {
			return nil, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

// openBeneath opens a path that must have no link in it.
func openBeneath(path string, flags int) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// startWatch is called before a folder is read, so that no change falls in
// between. It returns which subfolders must be read anew.
func (f *folder) startWatch() (replaced map[string]bool, all bool) {
	const events = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	watches.mu.Lock()
	defer watches.mu.Unlock()
	if watches.folders == nil {
		watches.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK) // without it, no watch can be added
		watches.folders, watches.buffer = map[int32][]*folder{}, make([]byte, 64<<10)
	}
	replaced = map[string]bool{}
	for _, name := range f.replaced {
		replaced[name] = true
	}
	all = f.overflowed || f.watch == 0
	f.listed, f.replaced, f.overflowed = false, nil, false
	watch, err := unix.InotifyAddWatch(watches.fd, f.path, events)
	if err != nil || int32(watch) != f.watch {
		f.stopWatch()
		all = true
		if err != nil {
			f.markChanged()
		} else {
			f.watch = int32(watch)
			watches.folders[f.watch] = append(watches.folders[f.watch], f)
		}
	}
	return replaced, all
}

func (f *folder) stopWatch() {
	if f.watch == 0 {
		return
	}
	watches.folders[f.watch] = slices.DeleteFunc(watches.folders[f.watch], func(other *folder) bool { return other == f })
	if len(watches.folders[f.watch]) == 0 {
		delete(watches.folders, f.watch)
		_, _ = unix.InotifyRmWatch(watches.fd, uint32(f.watch)) // it goes by itself with its folder
	}
	f.watch = 0
}

func (f *folder) drop() {
	if f == nil {
		return
	}
	f.dropped = true
	watches.mu.Lock()
	f.stopWatch()
	watches.mu.Unlock()
	for _, sub := range f.folders {
		sub.drop()
	}
}

func (f *folder) markChanged() {
	if !f.listed {
		f.listed = true
		f.index.changed = append(f.index.changed, f)
	}
}

// readEvents marks the folders that have changed. The caller holds watches.mu.
func readEvents() {
	for watches.folders != nil {
		n, err := unix.Read(watches.fd, watches.buffer)
		if err != nil {
			return
		}
		for events := watches.buffer[:n]; len(events) > 0; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			size := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			for _, f := range watches.folders[watch] {
				f.markChanged()
				if mask&unix.IN_ISDIR != 0 {
					f.replaced = append(f.replaced, unix.ByteSliceToString(events[unix.SizeofInotifyEvent:size]))
				}
			}
			if mask&unix.IN_Q_OVERFLOW != 0 {
				markAllChanged()
			}
			events = events[size:]
		}
	}
}

func markAllChanged() {
	for _, folders := range watches.folders {
		for _, f := range folders {
			if f.path == f.index.path {
				f.overflowed = true
				f.markChanged()
			}
		}
	}
}

// find returns the folder at a path without links, if the tree has it.
func (f *folder) find(path string) *folder {
	if !Within(path, f.path) {
		return nil
	}
	for name := range strings.FieldsFuncSeq(path[len(f.path):], func(r rune) bool { return r == '/' }) {
		if f = f.folders[name]; f == nil {
			return nil
		}
	}
	return f
}

func (f *folder) has(name string) bool {
	_, ok := f.entries[name]
	return ok
}
