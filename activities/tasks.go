package activities

import (
	"context"
	"fmt"
	"runtime/debug"

	"autonomic/activities/record"
	"autonomic/workflows"
)

// task is one advance of one step. It belongs to the worker and not to an activity, so it outlives
// the activity that began it, and a repeated activity joins it rather than running beside it.
type task struct {
	done    chan struct{}
	cancel  context.CancelCauseFunc
	cancels int // the run's, when the task began
	outcome workflows.Outcome
	err     error
}

// task returns the step's task, starting one if none is under way.
func (s *session) task(key string) (*task, error) {
	s.taskMu.Lock()
	defer s.taskMu.Unlock()
	if t := s.active[key]; t != nil {
		return t, nil
	}
	s.mu.Lock()
	stopping := s.stopping
	if !stopping {
		s.users++
		s.running++
		s.tasks.Add(1)
	}
	s.mu.Unlock()
	if stopping {
		return nil, errStopping
	}
	s.markBusy()

	ctx, cancel := context.WithCancelCause(s.life)
	t := &task{done: make(chan struct{}), cancel: cancel}
	s.Look(func(v *record.View) { t.cancels = v.Cancels })
	s.active[key] = t
	go func() {
		defer s.finish(key, t)
		t.outcome, t.err = s.advance(ctx, key)
	}()
	return t, nil
}

func (s *session) finish(key string, t *task) {
	if crash := recover(); crash != nil { // one step's bug must not take every run down
		s.Log.Error("a step crashed", "run", s.id, "key", key, "panic", crash, "stack", string(debug.Stack()))
		t.err = &brokenRunError{fmt.Errorf("internal error in %s: %v; engine.log has the details", record.NodeID(key), crash)}
	}
	t.cancel(nil)
	s.taskMu.Lock()
	delete(s.active, key)
	s.taskMu.Unlock()
	s.mu.Lock()
	s.running--
	s.mu.Unlock()
	s.release()
	s.tasks.Done()
	close(t.done)
}

// collect returns a finished task's outcome. A wait that has been overtaken becomes "ask again".
func (s *session) collect(t *task) (workflows.Outcome, error) {
	outcome := t.outcome
	if wait := outcome.Wait; wait != nil {
		s.Look(func(v *record.View) {
			if _, open := v.Open[wait.Request]; v.Cancels != t.cancels || wait.Request != "" && !open {
				outcome.Wait = nil
			}
		})
	}
	return outcome, t.err
}

// drive advances another step on this one's behalf, and pauses this one until that has ended.
func (s *session) drive(ctx context.Context, key string) (record.Node, error) {
	for {
		if node := s.Node(key); node.Result != nil {
			return node, nil
		}
		t, err := s.task(key)
		if err != nil {
			return record.Node{}, err
		}
		select {
		case <-t.done:
		case <-ctx.Done():
			return record.Node{}, context.Cause(ctx)
		}
		if outcome, err := s.collect(t); err != nil {
			return record.Node{}, err
		} else if outcome.Wait != nil {
			return record.Node{}, &pause{outcome}
		}
	}
}

// interrupt ends the tasks that the cause applies to, and returns them.
func (s *session) interrupt(cause error, applies func(key string) bool) (ended []*task) {
	s.taskMu.Lock()
	defer s.taskMu.Unlock()
	for key, t := range s.active {
		if applies(key) {
			t.cancel(cause)
			ended = append(ended, t)
		}
	}
	return ended
}
