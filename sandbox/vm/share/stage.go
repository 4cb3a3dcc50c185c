package share

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/vm/wire"
)

const (
	maxDepth = 256
	// entryBytes is charged for each entry, so that a guest cannot use up the host's inodes with empty files.
	entryBytes = 1 << 10
)

// Land reads a guest's changes and applies them all, or returns an error and applies none.
// The guest may send room bytes more than it was given. Work in progress is noted under state.
func (s *Snapshot) Land(changes io.Reader, state string, room int64) error {
	// Read it all first, so that a guest that stalls holds up nobody else.
	spool, err := os.CreateTemp(state, "spool")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	const headerBytes = 4 << 10
	limit := s.bytes + int64(s.count)*headerBytes + 2*room
	size, err := io.Copy(spool, io.LimitReader(changes, limit+1))
	if err != nil {
		return err
	}
	if size > limit {
		return fmt.Errorf("they take more than %d MB; raise limits.memory_mb", limit>>20)
	}

	turns.Lock()
	defer turns.Unlock()
	l, err := s.stage(io.NewSectionReader(spool, 0, size), state, limit)
	defer l.finish()
	if err != nil {
		return err
	}
	return l.commit()
}

func (s *Snapshot) stage(spool *io.SectionReader, state string, limit int64) (*landing, error) {
	st := stager{Snapshot: s, landing: &landing{state: state}, left: limit, folders: map[string]string{}, seen: map[string]bool{}}
	return st.landing, st.read(spool)
}

// stager checks each change, builds new files out of sight and plans the moves that put them in place.
type stager struct {
	*Snapshot
	landing *landing
	left    int64
	seen    map[string]bool
	// folders maps each folder sent so far to its place in the stage, or to "" if the host has it already.
	folders map[string]string
}

func (s *stager) read(spool *io.SectionReader) error {
	// An archive that merely stops between two entries reads as whole, so look for its end marker.
	for archive := tar.NewReader(spool); ; {
		before, _ := spool.Seek(0, io.SeekCurrent)
		header, err := archive.Next()
		if after, _ := spool.Seek(0, io.SeekCurrent); err == io.EOF && after-before >= 1024 {
			return nil
		} else if err != nil {
			return fmt.Errorf("they arrived damaged or cut short (%w)", err)
		}
		if err := s.add(header, archive); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return err
		}
	}
}

func (s *stager) add(header *tar.Header, content io.Reader) error {
	number, name, _ := strings.Cut(header.Name, "/")
	index, err := strconv.Atoi(number)
	if err != nil || index < 0 || index >= len(s.shares) || !s.shares[index].Writable || number != strconv.Itoa(index) ||
		name == "." || name != path.Clean(name) || !filepath.IsLocal(name) || len(name) > unix.PathMax || strings.Count(name, "/") > maxDepth {
		return fmt.Errorf("the guest sent %.200q, which is no path in the workspace", header.Name)
	}
	stagedParent, known := s.folders[path.Dir(header.Name)]
	if s.seen[header.Name] || !known && path.Dir(name) != "." {
		return fmt.Errorf("the guest sent %q twice, or before its folder", name)
	}
	s.seen[header.Name] = true
	if s.left -= min(header.Size, s.left) + entryBytes; s.left < 0 || len(s.seen) > 2*maxEntries {
		return errors.New("they are larger than the guest's memory could hold")
	}
	c := change{s, index, s.shares[index].Path, name, header}
	if stagedParent != "" {
		err = c.addToNewFolder(stagedParent, content)
	} else {
		err = c.addToHostFolder(content)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// change is one entry of the guest's archive.
type change struct {
	*stager
	index      int
	root, name string
	header     *tar.Header
}

var (
	// ErrProtected marks a change to a path that is protected or hidden.
	ErrProtected = errors.New("steps may not change it")
	errConflict  = errors.New("something else changed it while the step ran; order the two with `needs` or `lock`")
)

func (c change) addToNewFolder(parent string, content io.Reader) error {
	if c.header.Typeflag == wire.Removed {
		return nil
	}
	if c.shares[c.index].bars(c.name) {
		return ErrProtected
	}
	return c.create(path.Join(parent, path.Base(c.name)), content)
}

func (c change) addToHostFolder(content io.Reader) error {
	now, err := stampAt(c.root, c.name)
	if err != nil {
		return err
	}
	if c.header.Typeflag == tar.TypeDir && now.isDir() {
		return c.enter(now)
	}
	if c.header.Typeflag == wire.Removed && (now == stamp{} || c.stamps[c.index][c.name] == stamp{}) {
		return nil
	}
	if c.shares[c.index].bars(c.name) {
		return ErrProtected
	}
	staged, err := c.landing.reserve(c.root)
	if err != nil {
		return err
	}
	m := move{Root: c.root, Target: c.name, Old: staged + ".old"}
	if c.header.Typeflag != wire.Removed {
		m.New = staged
		if err := c.create(staged, content); err != nil {
			return err
		}
	}
	if err := c.checkUnchanged(c.name, now); errors.Is(err, errConflict) && m.New != "" && sameBytes(c.root, c.name, staged) {
		return nil // two steps wrote the same thing, as they do with git's objects
	} else if err != nil {
		return err
	}
	if now.isDir() && now.mode&0o700 != 0o700 { // moving a folder rewrites its link to its parent
		c.landing.Modes = append(c.landing.Modes, modeChange{Root: c.root, Path: c.name, Before: now.mode & 0o7777, Gone: true})
	}
	c.landing.Moves = append(c.landing.Moves, m)
	return nil
}

// enter notes a folder that both sides have.
func (c change) enter(now stamp) error {
	share, before := c.shares[c.index], now.mode&0o7777
	if share.hides(c.name) {
		return ErrProtected
	}
	c.folders[c.header.Name] = ""
	after := before
	if sent := c.stamps[c.index][c.name]; sent.isDir() && sent.mode&0o777 != c.mode() {
		if after = before&^0o777 | c.mode(); share.bars(c.name) {
			return ErrProtected
		}
	}
	if after != before || before&0o700 != 0o700 {
		c.landing.Modes = append(c.landing.Modes, modeChange{Root: c.root, Path: c.name, Before: before, After: after})
	}
	return nil
}

// checkUnchanged makes sure that replacing a path loses nothing that the guest has not seen.
func (c change) checkUnchanged(name string, now stamp) error {
	if now != c.stamps[c.index][name] {
		return errConflict
	}
	if !now.isDir() {
		return nil
	}
	folder, err := openBeneath(c.root, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	children, err := folder.Readdirnames(-1)
	_ = folder.Close()
	for _, child := range children {
		child = path.Join(name, child)
		if c.shares[c.index].bars(child) {
			return fmt.Errorf("it holds %q, and %w", child, ErrProtected)
		}
		if now, err = stampAt(c.root, child); err == nil {
			err = c.checkUnchanged(child, now)
		}
		if err != nil {
			break
		}
	}
	return err
}

// mode leaves out the set-user-id bit and its kin.
func (c change) mode() uint32 { return uint32(c.header.Mode & 0o777) }

func (c change) create(staged string, content io.Reader) error {
	return inParent(c.root, staged, func(parent int, base string) (err error) {
		switch c.header.Typeflag {
		case tar.TypeDir:
			c.folders[c.header.Name] = staged
			c.landing.Modes = append(c.landing.Modes, modeChange{Root: c.root, Path: c.name, After: c.mode(), Made: true})
			return unix.Mkdirat(parent, base, 0o700)
		case tar.TypeSymlink:
			err = unix.Symlinkat(c.header.Linkname, parent, base)
		case tar.TypeReg:
			err = writeFile(parent, base, c.mode(), content)
		default:
			err = errors.New("only files, folders and links may come back")
		}
		if err != nil {
			return err
		}
		modified := unix.Timespec{Sec: c.header.ModTime.Unix(), Nsec: int64(c.header.ModTime.Nanosecond())}
		return unix.UtimesNanoAt(parent, base, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

func writeFile(parent int, base string, mode uint32, content io.Reader) error {
	fd, err := unix.Openat(parent, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), base)
	_, err = io.Copy(file, content)
	return errors.Join(err, unix.Fchmod(fd, mode), file.Close())
}

func sameBytes(root, a, b string) bool {
	digest := func(name string) []byte {
		file, err := openBeneath(root, name, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			return nil
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return nil
		}
		hash := sha256.New()
		if _, err := io.Copy(hash, file); err != nil {
			return nil
		}
		return append(hash.Sum(nil), byte(info.Mode()&0o100))
	}
	first := digest(a)
	return first != nil && bytes.Equal(first, digest(b))
}

func stampAt(root, name string) (found stamp, err error) {
	err = inParent(root, name, func(parent int, base string) error {
		var stat unix.Stat_t
		err := unix.Fstatat(parent, base, &stat, unix.AT_SYMLINK_NOFOLLOW)
		found = stampOf(&stat)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return stamp{}, nil
	}
	return found, err
}

func inParent(root, name string, do func(parent int, base string) error) error {
	parent, err := openBeneath(root, path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer parent.Close()
	return do(int(parent.Fd()), path.Base(name))
}

// openBeneath follows no link at all. os.Root follows those that stay inside, such as one to .git/hooks.
func openBeneath(root, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path.Join(root, name), &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
