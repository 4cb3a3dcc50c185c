package activities

import (
	"maps"
	"path/filepath"
	"sync"
)

// writers knows the unapproved actions, of any run, that may be changing a workspace. What they do
// must not pass for the work of an approved action that runs at the same time.
type writers struct {
	mu sync.Mutex
	// active counts those under way in each folder.
	active map[string]int
	// watches holds the folder of each watch that no writer has crossed.
	watches map[*watch]string
}

// watch tells whether a folder has had no unapproved writer since the watch began.
type watch struct{ writers *writers }

func overlap(a, b string) bool {
	inside := func(outer, inner string) bool {
		path, err := filepath.Rel(outer, inner)
		return err == nil && filepath.IsLocal(path)
	}
	return inside(a, b) || inside(b, a)
}

// begin counts a writer until the returned function is called.
func (w *writers) begin(dir string) (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active[dir]++
	maps.DeleteFunc(w.watches, func(_ *watch, watched string) bool { return overlap(watched, dir) })
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.active[dir]--; w.active[dir] == 0 {
			delete(w.active, dir)
		}
	}
}

func (w *writers) watch(dir string) *watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	begun := &watch{w}
	for other := range w.active {
		if overlap(other, dir) {
			return begun
		}
	}
	w.watches[begun] = dir
	return begun
}

func (w *watch) undisturbed() bool {
	w.writers.mu.Lock()
	defer w.writers.mu.Unlock()
	return w.writers.watches[w] != ""
}

func (w *watch) end() {
	w.writers.mu.Lock()
	defer w.writers.mu.Unlock()
	delete(w.writers.watches, w)
}
