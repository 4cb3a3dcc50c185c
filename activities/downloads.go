package activities

import (
	"slices"
	"sync"

	"autonomic/activities/immune"
)

// downloads remembers the advisory downloads under way, for those who follow a run.
type downloads struct {
	mu       sync.Mutex
	underWay []immune.Progress
}

func (d *downloads) report(progress immune.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch i := slices.IndexFunc(d.underWay, func(p immune.Progress) bool { return p.Ecosystem == progress.Ecosystem }); {
	case i < 0:
		d.underWay = append(d.underWay, progress)
	case progress.Finished:
		d.underWay = slices.Delete(d.underWay, i, i+1)
	default:
		d.underWay[i] = progress
	}
}

// Download returns the progress of the oldest advisory download under way, or nil.
func (w *Worker) Download() *immune.Progress {
	w.downloads.mu.Lock()
	defer w.downloads.mu.Unlock()
	if len(w.downloads.underWay) == 0 {
		return nil
	}
	return new(w.downloads.underWay[0])
}
