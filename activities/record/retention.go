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
	var problems []error
	err = h.Runs(func(v *View) bool {
		if v.Result != nil && v.Ended.Before(cutoff) && !v.Pruned() {
			pruned++
			problems = append(problems, h.prune(v))
		}
		return true
	})
	return pruned, errors.Join(append(problems, err)...)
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
