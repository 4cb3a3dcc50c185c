package activities

import (
	"net/url"
	"os"
	"sync"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

const (
	// sessionLinger is how long an unused run stays in memory. A paused run then costs nothing.
	sessionLinger = 2 * time.Second
	// busyDir holds a file for each run that Temporal may have tasks in flight for.
	busyDir = "busy"
)

// session is a run that is in memory.
type session struct {
	*Worker
	*record.Journal
	id string

	// users, linger and busy are guarded by Worker.mu.
	users  int
	linger *time.Timer
	busy   bool

	opened  sync.Once
	openErr error
	// plan is loaded on first need, so that a run can be cancelled even if its workflow no longer compiles.
	plan func() (*plan, error)

	taskMu sync.Mutex
	active map[string]*task
	// derived caches what expressions gave, by key and purpose. The journal can always give it again.
	derived sync.Map
	// approving orders the checks of approvals, and guards acting.
	approving sync.Mutex
	acting    map[string]*approvedWork
}

// plan is a run's snapshot, compiled.
type plan struct {
	Snapshot
	workflow *graph.Workflow
	// secrets names all of the workflow's: a step can read what another has left in a file.
	secrets []string
}

func (w *Worker) acquire(id string) (*session, error) {
	return w.acquireWith(id, func() (*record.Journal, error) { return w.Store.Journal(id) })
}

func (w *Worker) acquireWith(id string, open func() (*record.Journal, error)) (*session, error) {
	w.mu.Lock()
	s := w.sessions[id]
	if s == nil {
		s = &session{Worker: w, id: id, active: map[string]*task{}, acting: map[string]*approvedWork{}}
		s.plan = sync.OnceValues(s.loadPlan)
		w.sessions[id] = s
	}
	s.users++
	w.mu.Unlock()

	mine := false
	s.opened.Do(func() {
		mine = true
		if s.Journal, s.openErr = open(); s.openErr != nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.sessions, id)
		}
	})
	switch {
	case s.openErr == nil:
		return s, nil
	case mine:
		return nil, s.openErr
	}
	return w.acquireWith(id, open)
}

func (s *session) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	if s.linger == nil {
		s.linger = time.AfterFunc(sessionLinger, func() { s.evict() })
	} else {
		s.linger.Reset(sessionLinger)
	}
}

// evict closes the session unless it is in use, and reports whether it is closed.
func (s *session) evict() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[s.id] != s || s.users > 0 {
		return s.sessions[s.id] != s
	}
	delete(s.sessions, s.id)
	s.Look(func(v *record.View) {
		if v.State() != record.Running {
			s.Settle(s.id)
		}
	})
	_ = s.Journal.Close()
	go s.Sandbox.Release(s.id)
	return true
}

func (s *session) loadPlan() (*plan, error) {
	p := &plan{}
	err := s.Decode(s.Header().Snapshot, &p.Snapshot)
	if err == nil {
		p.workflow, err = s.compiled.compile(p.Source, p.DefaultSandbox)
	}
	if err != nil {
		return nil, err
	}
	p.workflow.Graph.Walk(func(_ string, node *graph.Node) { p.secrets = append(p.secrets, node.Secrets...) })
	p.secrets = distinct(p.secrets)
	return p, nil
}

func (s *session) markBusy() {
	s.mu.Lock()
	was := s.busy
	s.busy = true
	s.mu.Unlock()
	if !was {
		s.listAsBusy(s.id)
	}
}

// listAsBusy has the next engine look at a run as soon as it starts.
func (w *Worker) listAsBusy(id string) {
	_ = os.WriteFile(w.Config.Path(busyDir, record.FileName(id)), nil, 0o600) // a disk that refuses this refuses the journal too
}

// Settle takes a run off the list that Busy returns.
func (w *Worker) Settle(id string) { _ = os.Remove(w.Config.Path(busyDir, record.FileName(id))) }

// Busy lists the runs that were neither paused nor over when the engine last stopped.
func (w *Worker) Busy() (ids []string) {
	files, _ := os.ReadDir(w.Config.Path(busyDir))
	for _, file := range files {
		if id, err := url.QueryUnescape(file.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// derive computes a value once for as long as the run stays in memory.
func derive[T any](s *session, key string, compute func() (T, error)) (T, error) {
	if known, ok := s.derived.Load(key); ok {
		if value, ok := known.(T); ok {
			return value, nil
		}
	}
	value, err := compute()
	if err == nil {
		s.derived.Store(key, value)
	}
	return value, err
}

// dropDerived frees what was derived for the steps inside a key.
func (s *session) dropDerived(outer string) {
	s.derived.Range(func(key, _ any) bool {
		if name, _ := key.(string); record.Within(name, outer) {
			s.derived.Delete(key)
		}
		return true
	})
}

// HasNews reports whether a run in memory has ended, or asked a person, since entry seq.
func (w *Worker) HasNews(id string, seq int) (news bool) {
	w.mu.Lock()
	_, inMemory := w.sessions[id]
	w.mu.Unlock()
	if !inMemory {
		return false
	}
	s, err := w.acquire(id)
	if err != nil {
		return false
	}
	defer s.release()
	s.Look(func(v *record.View) { news = v.Seq > seq && v.State() != record.Running })
	return news && s.Append() == nil // an empty write waits for the sync
}
