package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// A file changed this recently could change again within the same tick of the kernel's clock.
	settleTime   = 20 * time.Millisecond
	cachedHashes = 500_000
)

// Listing maps each path in a workspace, ignored ones too, to a hash of its type, mode and content.
// Git's refs, config, hooks and staged files are there under .git/.
type Listing map[string]string

// Digest stands for the whole listing.
func (l Listing) Digest() string {
	hash := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(l)) {
		_, _ = io.WriteString(hash, path+"\x00"+l[path]+"\x00")
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Changes lists the paths that differ between two listings.
func (l Listing) Changes(before Listing) []string {
	var paths []string
	for path, hash := range l {
		if before[path] != hash {
			paths = append(paths, path)
		}
	}
	for path := range before {
		if _, still := l[path]; !still {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Hasher lists workspaces, and reads a file again only when it has changed. The zero value is ready.
type Hasher struct {
	mu    sync.Mutex
	known map[version]string
}

// version includes the change time, which no process can set back.
type version struct {
	device, inode uint64
	size, changed int64
}

// List hashes the workspace at dir, apart from the folder skip.
func (h *Hasher) List(ctx context.Context, dir, skip string) (Listing, error) {
	listing := Listing{}
	if err := h.walk(ctx, listing, dir, "", resolve(skip, "")); err != nil {
		return nil, err
	}
	repo, tracked := findRepository(dir)
	if !tracked {
		return listing, nil
	}
	for _, folder := range slices.Compact([]string{repo.common, repo.gitDir}) {
		for _, name := range []string{"HEAD", "refs", "packed-refs", "reftable", "config", "config.worktree", "hooks", "info/grafts", "info/attributes"} {
			if name == "HEAD" && folder != repo.gitDir {
				continue
			}
			if err := h.walk(ctx, listing, filepath.Join(folder, name), ".git/"+name, filepath.Join(folder, keptRefs)); err != nil {
				return nil, err
			}
		}
	}
	// `git status` rewrites the index without changing what is staged, so hash only that.
	if info, err := os.Lstat(filepath.Join(repo.gitDir, "index")); err == nil && info.Mode().IsRegular() {
		listing[".git/index"], err = h.cached(info, func(hash io.Writer) error {
			staged, err := git(ctx, repo.top, "-c", "safe.directory="+repo.top, "ls-files", "--stage", "-z")
			_, _ = io.WriteString(hash, staged)
			return err
		})
		return listing, err
	}
	return listing, nil
}

func (h *Hasher) walk(ctx context.Context, listing Listing, path, name, skip string) error {
	info, err := os.Lstat(path)
	if err != nil || path == skip {
		return errors.Join(ctx.Err(), unlessGone(err))
	}
	switch mode := info.Mode(); {
	case mode.IsRegular():
		hash, err := h.cached(info, func(hash io.Writer) error { return copyFile(ctx, hash, path) })
		if errors.Is(err, fs.ErrPermission) { // no step can read it either
			hash, err = fmt.Sprint(versionOf(info)), nil
		}
		listing[name] = fmt.Sprintf("%o %s", mode, hash)
		return unlessGone(err)
	case mode&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		listing[name] = "link " + target
		return unlessGone(err)
	case !mode.IsDir():
		listing[name] = mode.Type().String()
		return nil
	}
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrPermission) {
		listing[name] = fmt.Sprint(versionOf(info))
		return nil
	}
	for _, entry := range entries {
		if name == "" && entry.Name() == ".git" {
			continue
		}
		if err := h.walk(ctx, listing, filepath.Join(path, entry.Name()), filepath.Join(name, entry.Name()), skip); err != nil {
			return err
		}
	}
	return errors.Join(ctx.Err(), unlessGone(err))
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

func copyFile(ctx context.Context, to io.Writer, path string) error {
	file, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	_, err = io.Copy(to, file)
	return err
}

func versionOf(info fs.FileInfo) version {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return version{stat.Dev, stat.Ino, stat.Size, stat.Ctim.Nano()}
}

func (h *Hasher) cached(info fs.FileInfo, content func(hash io.Writer) error) (string, error) {
	key := versionOf(info)
	h.mu.Lock()
	sum, ok := h.known[key]
	h.mu.Unlock()
	if ok {
		return sum, nil
	}
	settled := time.Since(time.Unix(0, key.changed)) > settleTime
	hash := sha256.New()
	if err := content(hash); err != nil {
		return "", err
	}
	sum = base64.RawStdEncoding.EncodeToString(hash.Sum(nil))
	if settled {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.known == nil || len(h.known) >= cachedHashes {
			h.known = map[version]string{}
		}
		h.known[key] = sum
	}
	return sum, nil
}
