package activities

import (
	"errors"
	"fmt"
	"slices"

	"autonomic/activities/immune"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// ErrNotEnded is wrapped by Retry's error for a run that is still going.
var ErrNotEnded = errors.New("has not ended")

// Retry reopens a run that did not succeed, at the nodes that did not.
func (w *Worker) Retry(id, by string) error {
	s, err := w.acquire(id)
	if err != nil {
		return err
	}
	defer s.release()
	s.approving.Lock()
	defer s.approving.Unlock()
	var view record.View
	s.Look(func(v *record.View) { view.Result, view.Dir = v.Result, v.Dir })
	switch {
	case view.Result == nil:
		return fmt.Errorf("run %s %w; `autonomic status %s` says what it waits for", id, ErrNotEnded, id)
	case view.Result.State == record.Succeeded:
		return fmt.Errorf("run %s succeeded, so there is nothing to retry", id)
	case view.Pruned():
		return fmt.Errorf("retention has removed the output of run %s; start a new run", id)
	}
	root, err := s.resolve("")
	if err != nil {
		return fmt.Errorf("run %s was refused at its start; start a new run", id)
	}
	p, _ := s.plan()
	if err := errors.Join(w.preflight(p.workflow, s.Header(), &p.Snapshot), s.pinExceptions()); err != nil {
		return err
	}
	// The user may have changed anything since, so the first scan is repeated, against the same baseline.
	again := rewind{Reset: record.Reset{Reopen: []string{record.ScanKey}}}
	again.graph(s, root.frame)
	s.markBusy()
	defer s.derived.Clear()
	return again.commit(s, record.Entry{Kind: record.RunRetried, By: by})
}

// Rescan readies a held run for the scan that its owner has asked for.
func (w *Worker) Rescan(id string) error {
	s, err := w.acquire(id)
	if err != nil {
		return err
	}
	defer s.release()
	s.derived.Store(rescanAsked, true)
	return s.pinExceptions()
}

// pinExceptions takes the exceptions as they are now. Only the owner's own commands lead here.
func (s *session) pinExceptions() error {
	exceptions, err := immune.ReadExceptions(s.Header().Workspace)
	if err != nil {
		return err
	}
	return s.memoise("", exceptionsMemo, exceptions)
}

// rewind collects what must run again.
type rewind struct {
	record.Reset
	// restarts holds the loops that gave up and the agents, whose count starts over.
	restarts map[string]passes
}

func (r *rewind) commit(s *session, entry record.Entry) error {
	if len(r.Reopen)+len(r.Forget)+len(r.Rescan) > 0 {
		entry.Reset = &r.Reset
	}
	entries := []record.Entry{entry}
	for key, p := range r.restarts {
		value, err := s.Encode(p)
		if err != nil {
			return err
		}
		entries = append(entries, record.Entry{Kind: record.Memoised, Key: key, Name: passesMemo, Value: value})
	}
	return s.Append(entries...)
}

// repeatsEffect reports whether an effect that has begun would run again.
func (r *rewind) repeatsEffect(s *session) (repeats bool) {
	if len(r.Reopen)+len(r.Forget) == 0 {
		return false
	}
	s.Look(func(v *record.View) {
		forgotten := r.Forgets()
		for key, node := range v.Steps {
			repeats = repeats || node.Start != nil && node.Start.Effect && (forgotten(key) || slices.Contains(r.Reopen, key))
		}
	})
	return repeats
}

// graph rewinds the nodes that failed or never ran, the `always` nodes after them, and the approvals
// of all those, since each is single-use. It reports whether any had failed.
func (r *rewind) graph(s *session, f *frame) (failed bool) {
	again, acts := map[string]bool{}, map[string]bool{}
	for _, node := range f.graph.Nodes {
		step := f.step(s, node.ID)
		state := step.state().State
		if state == record.Cancelled || !node.AllowFailure && unsuccessful(state) || state == record.Rejected && node.Approval == nil {
			failed, again[node.ID] = true, true
			r.step(step)
			acts[node.ID] = !awaitsScan(step.state())
		}
	}
	follows := map[string]bool{}
	var after func(node *graph.Node) bool
	after = func(node *graph.Node) bool {
		if _, known := follows[node.ID]; !known {
			follows[node.ID] = slices.ContainsFunc(node.Needs, func(id string) bool { return again[id] || after(f.graph.Node(id)) })
		}
		return follows[node.ID]
	}
	for _, node := range f.graph.Nodes {
		if !again[node.ID] && (f.step(s, node.ID).state().State == record.Skipped || node.Always && after(node)) {
			r.Forget, acts[node.ID] = append(r.Forget, f.prefix+node.ID), true
		}
	}
	for _, node := range f.graph.Nodes {
		if node.Approval != nil && !acts[node.ID] && slices.ContainsFunc(node.Approval.For, func(id string) bool { return acts[id] }) {
			r.Forget = append(r.Forget, f.prefix+node.ID)
		}
	}
	return failed
}

// awaitsScan holds for a command that succeeded, and whose node lacks only the scan after it.
func awaitsScan(node record.Node) bool {
	return node.Acted != nil && node.Acted.State == record.Succeeded
}

func unsuccessful(state record.State) bool { return gravity[state] > 0 }

// step rewinds one step. What it has paid a model for stays, where that was not the trouble.
func (r *rewind) step(s *step) {
	switch state := s.state(); {
	case state.Start == nil:
		r.Forget = append(r.Forget, s.key)
	case awaitsScan(state):
		r.Rescan = append(r.Rescan, s.key)
	default:
		r.Reopen = append(r.Reopen, s.key)
		r.inside(s)
	}
}

func (r *rewind) inside(s *step) {
	switch {
	case s.isFan():
		items, _ := s.items()
		for i := range items {
			if item, _ := s.itemStep(i); item.state().State != record.Succeeded {
				r.step(item)
			}
		}
	case s.node.Loop != nil:
		p, _ := s.passes()
		if pass, _ := s.passFrame(p.Current); !r.graph(s.session, pass) && pass.pass >= s.node.Loop.Max {
			r.restart(s.key, passes{p.Current + 1, p.Current + 1})
		}
	case s.node.Agent != nil:
		r.agent(s)
	case s.node.Child != nil:
		if f, err := s.childFrame(); err == nil {
			r.graph(s.session, f)
		}
	}
}

func (r *rewind) restart(key string, from passes) {
	if r.restarts == nil {
		r.restarts = map[string]passes{}
	}
	r.restarts[key] = from
}
