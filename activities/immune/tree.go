package immune

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Limits on what one scan reads.
const (
	maxFileBytes  = 64 << 20
	maxTotalBytes = 1 << 30
)

var errOutside = errors.New("it lies outside the workspace")

// tree is one scan's view of a workspace: the disk beneath an overlay.
type tree struct {
	path    string
	root    *os.Root
	top     *os.File // the same folder, for stamps
	overlay map[string][]byte
	began   time.Time
	total   int
	// before is what the last scan saw, and memo what this one has seen so far.
	before, memo treeMemo
}

// treeMemo lets a later scan skip the folders and files that have not changed.
type treeMemo struct {
	layout layout
	// files holds every path that parsing asked for, whether or not it was there.
	files     map[string]content
	manifests []string
}

// content identifies a file's bytes. The digest of a missing file is zero.
type content struct {
	stamp  stamp
	digest [sha256.Size]byte
}

func openTree(workspace string, overlay map[string][]byte) (*tree, error) {
	t := &tree{began: time.Now(), overlay: map[string][]byte{}}
	t.memo = treeMemo{files: map[string]content{}}
	var err error
	if t.path, err = filepath.Abs(workspace); err == nil {
		t.path, err = filepath.EvalSymlinks(t.path)
	}
	if err == nil {
		t.root, err = os.OpenRoot(t.path + "/") // the slash refuses a FIFO without waiting on it
	}
	if err == nil {
		if t.top, err = t.root.Open("."); err != nil {
			_ = t.root.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot scan %s: %w", workspace, bare(err))
	}
	for name, data := range overlay {
		t.overlay[t.resolveFolder(filepath.Clean(name))] = data
	}
	// No other spelling of its path may displace the pinned exceptions.
	if pinned, ok := overlay[ExceptionsFile]; ok {
		t.overlay[ExceptionsFile] = pinned
	}
	return t, nil
}

func (t *tree) close() { _, _ = t.top.Close(), t.root.Close() }

// resolve follows a path's links, which must end inside the workspace.
func (t *tree) resolve(name string) (string, error) {
	target, err := filepath.EvalSymlinks(filepath.Join(t.path, name))
	if err != nil {
		return "", err
	}
	if target, err = filepath.Rel(t.path, target); err != nil || !filepath.IsLocal(target) {
		return "", fmt.Errorf("it is a link, and %w", errOutside)
	}
	return target, nil
}

// resolveFolder follows the links among a path's folders, as far as they exist.
func (t *tree) resolveFolder(name string) string {
	folder := filepath.Dir(name)
	if folder == "." || !filepath.IsLocal(name) {
		return name
	}
	resolved, err := t.resolve(folder)
	if err != nil {
		resolved = t.resolveFolder(folder)
	}
	return filepath.Join(resolved, filepath.Base(name))
}

// read returns a file's bytes and notes them for the fingerprint.
func (t *tree) read(name string) ([]byte, error) {
	data, stamp, err := t.load(name)
	if errors.Is(err, fs.ErrNotExist) {
		t.memo.files[name] = content{}
	} else if err == nil {
		t.memo.files[name] = content{stamp, sha256.Sum256(data)}
	}
	return data, err
}

func (t *tree) load(name string) ([]byte, stamp, error) {
	if !filepath.IsLocal(name) {
		return nil, stamp{}, errOutside
	}
	target := t.resolveFolder(name)
	data, overlaid := t.overlay[target]
	if !overlaid {
		var err error
		if target, err = t.resolve(name); err != nil {
			return nil, stamp{}, bare(err)
		}
		if data, overlaid = t.overlay[target]; !overlaid {
			return t.loadFromDisk(target)
		}
	}
	if data == nil {
		return nil, stamp{}, syscall.ENOENT
	}
	return data, stamp{}, t.charge(int64(len(data)))
}

// loadFromDisk opens through the root, so a link swapped in meanwhile still cannot lead outside.
func (t *tree) loadFromDisk(name string) ([]byte, stamp, error) {
	file, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, stamp{}, bare(err)
	}
	defer func() { _ = file.Close() }()
	before := t.stampFile(file)
	info, err := file.Stat()
	if err != nil {
		return nil, stamp{}, bare(err)
	}
	if !info.Mode().IsRegular() {
		return nil, stamp{}, errors.New("it is not a regular file")
	}
	if err := t.charge(info.Size()); err != nil {
		return nil, stamp{}, err
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, stamp{}, bare(err)
	}
	return data, before, nil
}

func (t *tree) charge(size int64) error {
	if size > maxFileBytes {
		return fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	if t.total += int(size); t.total > maxTotalBytes {
		return fmt.Errorf("the workspace's manifests together are larger than %d GiB", maxTotalBytes>>30)
	}
	return nil
}

// unchanged reports whether the last scan read the same manifests, with the same contents.
func (t *tree) unchanged() bool {
	same := slices.Equal(t.memo.manifests, t.before.manifests)
	for name, was := range t.before.files {
		if !same {
			break
		}
		if t.untouched(name, was.stamp) {
			t.memo.files[name] = was
			continue
		}
		_, err := t.read(name)
		same = (err == nil || errors.Is(err, fs.ErrNotExist)) && t.memo.files[name].digest == was.digest
	}
	if !same {
		clear(t.memo.files)
		t.total = 0
	}
	return same
}

func (t *tree) untouched(name string, was stamp) bool {
	// A patch can reach a file through a link, so any patch means reading the contents.
	if _, pinned := t.overlay[ExceptionsFile]; len(t.overlay) > 1 || len(t.overlay) == 1 && !pinned {
		return false
	}
	return t.still(name, was)
}

// fingerprint digests the paths and contents of all that was read.
func (t *tree) fingerprint() string {
	var listing bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(t.memo.files)) {
		fmt.Fprintf(&listing, "%q %x\n", name, t.memo.files[name].digest)
	}
	digest := sha256.Sum256(listing.Bytes())
	return hex.EncodeToString(digest[:])
}

// bare drops the system call and path from an error, for a caller that names the file itself.
func bare(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}
