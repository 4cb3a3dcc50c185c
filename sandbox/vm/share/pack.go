// Package share carries host folders into a guest as a disk, and lands the guest's changes to them,
// all or none. Whatever comes back is hostile: its paths, links and sizes are all checked here.
package share

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/vm/disk"
	"autonomic/sandbox/vm/wire"
)

const (
	maxEntries = 2_000_000
	maxBytes   = 48 << 30 // with a block for each entry, this fits wire.DiskSize
)

// Share is a host folder, or a read-only file, that a guest gets.
type Share struct {
	// Path is absolute.
	Path     string
	Writable bool
	// Hidden holds paths within it that the guest may not write. A folder among them arrives
	// empty, but for the way to another of them, so that a share can be mounted there.
	Hidden []string
	// Protected reports whether the guest is barred from changing a path within it. It may be nil.
	Protected func(inside string) bool
}

// Snapshot is what the shares held when they were packed.
type Snapshot struct {
	shares []Share
	stamps []map[string]stamp
	bytes  int64
	count  int
}

// stamp tells whether a file has changed. Its zero value stands for no file.
type stamp struct {
	mode     uint32
	size     int64
	modified unix.Timespec
	inode    uint64
}

func stampOf(stat *unix.Stat_t) stamp {
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return stamp{mode: stat.Mode}
	}
	return stamp{stat.Mode, stat.Size, stat.Mtim, stat.Ino}
}

func (s stamp) isDir() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// turns keeps a landing apart from other landings and from packs, so no guest gets half of one.
var turns sync.RWMutex

// Pack writes the shares to the disk, each under its index.
func Pack(ctx context.Context, file *os.File, shares []Share) (*Snapshot, error) {
	turns.RLock()
	defer turns.RUnlock()
	s := &Snapshot{shares: shares}
	return s, disk.Write(file, func(archive *tar.Writer) error {
		buffer := make([]byte, 256<<10)
		for i, share := range shares {
			s.stamps = append(s.stamps, map[string]stamp{})
			p := packer{s, i, archive, buffer}
			if err := p.add(ctx, unix.AT_FDCWD, share.Path, "."); err != nil {
				return fmt.Errorf("cannot copy %s into the microVM: %w", share.Path, err)
			}
		}
		return nil
	})
}

type packer struct {
	*Snapshot
	index   int
	archive *tar.Writer
	buffer  []byte
}

// add works from open folders and follows no link, as another step may be changing them meanwhile.
func (p packer) add(ctx context.Context, parent int, base, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, base, &stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, fs.ErrNotExist) && name != "." {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if name == "." && p.shares[p.index].Writable && !stampOf(&stat).isDir() {
		return errors.New("only a folder can be writable there; name the file's folder in `write`")
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(parent, base, p.buffer)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return p.header(name, &stat, string(p.buffer[:n]), wire.User)
	case unix.S_IFDIR, unix.S_IFREG:
		return p.addOpened(ctx, parent, base, name, &stat)
	}
	p.stamps[p.index][name] = stampOf(&stat) // sockets, pipes and devices stay out
	return nil
}

func (p packer) addOpened(ctx context.Context, parent int, base, name string, stat *unix.Stat_t) error {
	fd, err := unix.Openat(parent, base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission):
		// What the user may not read, the step may not read either.
		closed := *stat
		closed.Mode, closed.Size = stat.Mode&unix.S_IFMT, 0
		err = p.header(name, &closed, "", 0)
		p.stamps[p.index][name] = stampOf(stat)
		return err
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	}
	defer unix.Close(fd)
	if err := errors.Join(ctx.Err(), unix.Fstat(fd, stat)); err != nil {
		return err
	}
	if err := p.header(name, stat, "", wire.User); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return p.addContent(ctx, fd, name, stat.Size)
	}
	children, err := p.list(fd)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, child := range children {
		if inside := path.Join(name, child); p.shares[p.index].packs(inside) {
			if err := p.add(ctx, fd, child, inside); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p packer) list(fd int) (names []string, err error) {
	for {
		n, err := unix.ReadDirent(fd, p.buffer)
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(p.buffer[:n], -1, names)
	}
}

func (p packer) addContent(ctx context.Context, fd int, name string, left int64) error {
	for left > 0 && ctx.Err() == nil {
		n, err := unix.Read(fd, p.buffer[:min(left, int64(len(p.buffer)))])
		if n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("%s changed or failed while it was read: %w", name, err)
		}
		if _, err := p.archive.Write(p.buffer[:n]); err != nil {
			return err
		}
		left -= int64(n)
	}
	return ctx.Err()
}

func (p packer) header(name string, stat *unix.Stat_t, link string, owner int) error {
	header := &tar.Header{
		Name: path.Join(strconv.Itoa(p.index), name), Linkname: link, Mode: int64(stat.Mode & 0o777), Uid: owner, Gid: owner,
		ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX, // PAX keeps the nanoseconds, which make and git compare
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
	default:
		header.Typeflag, header.Size = tar.TypeReg, stat.Size
	}
	p.stamps[p.index][name] = stampOf(stat)
	if p.bytes, p.count = p.bytes+header.Size, p.count+1; p.bytes > maxBytes || p.count > maxEntries {
		return fmt.Errorf("it holds more than %d GB or %d files; use a smaller workspace, such as `workspace: worktree`", maxBytes>>30, maxEntries)
	}
	return p.archive.WriteHeader(header)
}

func (s Share) packs(inside string) bool {
	return !s.hides(inside) || slices.ContainsFunc(s.Hidden, func(hidden string) bool { return guard.Within(hidden, inside) })
}

func (s Share) hides(inside string) bool {
	return strings.HasPrefix(path.Base(inside), stagePrefix) || guard.WithinAny(inside, s.Hidden)
}

func (s Share) bars(inside string) bool {
	return s.hides(inside) || s.Protected != nil && s.Protected(inside)
}
