// Package workspace knows the folder that a run works in: its project, its private checkouts,
// and a digest of all that it holds. The folder's content is hostile.
package workspace

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// repository is where git keeps a workspace.
type repository struct {
	top    string // the working tree's root
	gitDir string
	common string // gitDir, or for a linked worktree that of the main one
}

// findRepository looks upwards from dir, as git does.
func findRepository(dir string) (repository, bool) {
	for top := dir; ; top = filepath.Dir(top) {
		dotGit := filepath.Join(top, ".git")
		if info, err := os.Stat(dotGit); err == nil {
			repo := repository{top: top, gitDir: dotGit}
			if !info.IsDir() {
				repo.gitDir = resolve(top, strings.TrimPrefix(readSmall(dotGit), "gitdir: "))
			}
			repo.common = resolve(repo.gitDir, readSmall(filepath.Join(repo.gitDir, "commondir")))
			return repo, true
		}
		if top == filepath.Dir(top) {
			return repository{}, false
		}
	}
}

// InRepository reports whether git tracks dir.
func InRepository(dir string) bool {
	_, ok := findRepository(dir)
	return ok
}

// ProjectKey names the project of a folder: the real path of its repository's main working tree,
// or of the folder itself. A worktree counts only if that repository lists it, so nothing that
// a folder contains can claim another's key.
func ProjectKey(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = resolve(absolute, "")
	}
	repo, ok := findRepository(dir)
	if !ok {
		return dir
	}
	listed := filepath.Dir(repo.gitDir) == filepath.Join(repo.common, "worktrees") &&
		filepath.Join(resolve(repo.gitDir, filepath.Dir(readSmall(filepath.Join(repo.gitDir, "gitdir")))), ".git") == filepath.Join(repo.top, ".git")
	if !listed {
		return repo.top
	}
	return strings.TrimSuffix(repo.common, "/.git")
}

// Head returns the commit that is checked out, or "" where there is none. It starts no process.
func Head(dir string) string {
	repo, ok := findRepository(dir)
	if !ok {
		return ""
	}
	head := readSmall(filepath.Join(repo.gitDir, "HEAD"))
	if ref, symbolic := strings.CutPrefix(head, "ref: "); symbolic {
		head = readSmall(filepath.Join(repo.common, ref))
		if head == "" {
			for line := range strings.Lines(readSmall(filepath.Join(repo.common, "packed-refs")) + "\n") {
				if commit, ok := strings.CutSuffix(line, " "+ref+"\n"); ok {
					head = commit
				}
			}
		}
	}
	if len(head) > 64 || strings.Trim(head, "0123456789abcdef") != "" {
		return ""
	}
	return head
}

func resolve(base, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(base, path)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// openRegular opens a file without following a link or waiting on a pipe.
func openRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, &os.PathError{Op: "open", Path: path, Err: syscall.EINVAL}
	}
	return file, nil
}

// readSmall returns one of git's text files, trimmed, or "" if it cannot be read.
func readSmall(path string) string {
	file, err := openRegular(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 64<<20))
	return strings.TrimSpace(string(text))
}
