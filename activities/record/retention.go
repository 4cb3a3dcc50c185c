package record

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const prunedFile = "pruned"

// Prune removes the output, checkouts and homes of runs that ended before the cutoff, and returns
// how many runs that was. Their journals stay, for audit. A run that has not ended is never touched.
func (h Home) Prune(cutoff time.Time) (pruned int, err error) {
	folders, err := os.ReadDir(h.path("runs"))
	problems := []error{err}
	for _, folder := range folders {
		v := newView(h.path("runs", folder.Name()))
		// Journals stay for ever, so only those that may be due are read.
		if info, err := os.Stat(filepath.Join(v.Dir, journalFile)); err != nil || !info.ModTime().Before(cutoff) || v.Pruned() {
			continue
		}
		if err = v.Refresh(nil); err == nil && v.Result != nil && v.Ended.Before(cutoff) {
			if err = h.prune(v); err == nil {
				pruned++
			}
		}
		problems = append(problems, err)
	}
	return pruned, errors.Join(problems...)
}

// Pruned reports whether retention has removed the run's output.
func (v *View) Pruned() bool {
	_, err := os.Stat(filepath.Join(v.Dir, prunedFile))
	return err == nil
}

func (h Home) prune(v *View) error {
	files, err := os.ReadDir(v.Dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if !slices.Contains([]string{journalFile, headFile, valueDir}, file.Name()) {
			if err := RemoveTree(filepath.Join(v.Dir, file.Name())); err != nil {
				return err
			}
		}
	}
	for id := range v.Requests {
		if err := os.RemoveAll(h.path("requests", "closed", id)); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(v.Dir, prunedFile), nil, 0o600)
}

// RemoveTree removes what a step has written, read-only folders too, such as Go's module cache.
func RemoveTree(path string) error {
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
