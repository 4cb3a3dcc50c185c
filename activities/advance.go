package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows"
	"autonomic/workflows/graph"
)

const (
	defaultBackoff = time.Second
	maxBackoff     = 10 * time.Minute
)

// pause hands a step back to the interpreter, which calls again when the outcome says.
type pause struct{ workflows.Outcome }

func (*pause) Error() string { return "the step is paused" }

func waitFor(wait workflows.Wait) error { return &pause{workflows.Outcome{Wait: &wait}} }

// verdict ends a node with no further attempt.
type verdict struct{ record.Result }

func (v *verdict) Error() string { return v.Result.Error }

func endAs(state record.State, format string, args ...any) error {
	return &verdict{record.Result{State: state, Error: fmt.Sprintf(format, args...)}}
}

// fault ends a node whose guard could not do its job.
func fault(err error) error {
	return &verdict{record.Result{State: record.Failed, Error: err.Error(), Fault: true}}
}

// passing reports whether an error says nothing about the node, so that the step is just taken again.
func passing(err error) bool {
	_, paused := errors.AsType[*pause](err)
	_, unwritten := errors.AsType[*record.WriteError](err)
	_, broken := errors.AsType[*brokenRunError](err)
	return paused || unwritten || broken || errors.Is(err, errStopping) || errors.Is(err, errAbandoned)
}

// advance takes a step as far as it can go without waiting for a person, a timer or other steps.
func (s *session) advance(ctx context.Context, key string) (workflows.Outcome, error) {
	var result *record.Result
	s.Look(func(v *record.View) { result = v.Result })
	var err error
	if result == nil {
		var step *step
		if step, err = s.resolve(key); err == nil && key == "" {
			result, err = step.run(ctx)
		} else if err == nil {
			result, err = step.advance(ctx)
		}
	}
	if paused, ok := errors.AsType[*pause](err); ok {
		return paused.Outcome, nil
	} else if err != nil {
		return workflows.Outcome{}, err
	}
	outcome := workflows.Outcome{State: string(result.State)}
	if key == "" && result.State != record.Succeeded {
		outcome.Error = clip(result.Error, 2000)
	}
	return outcome, nil
}

func (s *step) advance(ctx context.Context) (*record.Result, error) {
	if result := s.state().Result; result != nil {
		return result, s.unlock(ctx)
	}
	result, err := s.proceed(ctx)
	if cause := context.Cause(ctx); err != nil && cause != nil {
		err = cause
	}
	final, isFinal := errors.AsType[*verdict](err)
	switch {
	case isFinal:
		result = new(final.Result)
	case passing(err):
		return nil, s.byDeadline(err)
	case err != nil:
		result = cmp.Or(result, &record.Result{}) // it may hold output
		result.State, result.Error = record.Failed, err.Error()
		if errors.Is(err, errCancelled) {
			result.State = record.Cancelled
		}
	}
	if result.Error != "" {
		result.Error = s.masker().String(result.Error)
	}
	if !isFinal && s.mayRetry(result) {
		return nil, s.retryLater(result)
	}
	err = s.insist(func() error {
		return s.Update(func(v *record.View) (entries []record.Entry) {
			node := v.Steps[s.key]
			if node.Result != nil {
				return nil
			}
			if _, open := v.Open[node.Request]; open {
				entries = append(entries, withdrawal(s.key, node.Request, result.Error))
			}
			return append(entries, record.Entry{Kind: record.NodeEnded, Key: s.key, Result: result})
		})
	})
	if err != nil {
		return nil, err
	}
	if s.holdsSteps() {
		s.dropDerived(s.key)
	}
	return result, s.unlock(ctx)
}

// insist repeats a write until it succeeds, for a result that exists only in memory.
func (s *session) insist(write func() error) error {
	for warned := false; ; warned = true {
		err := write()
		if err == nil {
			return nil
		}
		if !warned {
			s.Log.Error("a step's result is waiting to be written; free some disk space", "run", s.id, "error", err)
		}
		select {
		case <-s.life.Done():
			return errStopping
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// proceed passes the gates that every node has, and then makes its attempt.
func (s *step) proceed(ctx context.Context) (*record.Result, error) {
	state := s.state()
	if s.holdsSteps() && state.Start != nil {
		result, err := s.attempt(ctx) // the steps inside see a cancel or a deadline for themselves
		if err == nil && result.State == record.Succeeded {
			err = s.cutShort()
		}
		return result, err
	}
	if s.cancelled() {
		return state.Acted, errCancelled
	}
	if s.node == nil {
		return s.attempt(ctx)
	}
	if request := s.Request(state.Request); request != nil && request.Closed == nil && request.Kind != record.Unknown && s.halted() {
		return nil, errHalted
	}
	if deadline, err := s.deadline(); err != nil && !time.Now().Before(deadline) {
		return nil, endAs(record.Failed, "%v", err)
	}
	if state.Began.IsZero() && s.call == "" {
		if err := s.admit(ctx); err != nil {
			return nil, err
		}
	}
	if pending := time.Until(state.NotBefore); pending > 0 && pending <= maxBackoff+s.node.Retry.Backoff {
		return nil, waitFor(workflows.Wait{For: pending, Summary: s.key + " waits to be tried again"})
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	return s.attempt(ctx)
}

var errHalted = endAs(record.Skipped, "a security hold was rejected")

// halted reports whether a rejected hold ends this step too.
func (s *step) halted() (halted bool) {
	s.Look(func(v *record.View) { halted = v.Halted })
	return halted && !s.always()
}

// admit applies the rules by which outcomes spread.
func (s *step) admit(ctx context.Context) error {
	if s.halted() {
		return errHalted
	}
	if s.index < 0 {
		if err := s.checkNeeds(ctx); err != nil {
			return err
		}
	}
	when := s.node.When
	if when == nil || s.node.ForEach != nil && when.UsesItem() == s.isFan() {
		return nil
	}
	if wanted, err := when.Bool(s.scope()); err != nil {
		return endAs(record.Failed, "%v", err)
	} else if !wanted {
		return endAs(record.Skipped, "")
	}
	return nil
}

func (s *step) checkNeeds(ctx context.Context) error {
	for _, id := range s.node.Needs {
		// A need has ended, unless it is an approval that is being asked again.
		need, err := s.drive(ctx, s.frame.prefix+id)
		if err == nil {
			err = s.spread(id, need.State)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// spread skips this node if a need's outcome calls for that.
func (s *step) spread(id string, need record.State) error {
	switch {
	case need == record.Succeeded:
	case s.guardedBy(id):
		return endAs(record.Skipped, "its approval %s did not pass", id)
	case s.node.Always:
	case need == record.Skipped && s.node.When == nil:
		return endAs(record.Skipped, "")
	case need != record.Skipped && !s.frame.graph.Node(id).AllowFailure:
		return endAs(record.Skipped, "%s %s", id, pastTense(need))
	}
	return nil
}

// doomed reports whether the outcomes so far already skip a sibling. known holds earlier answers.
func (s *step) doomed(id string, known map[string]bool) bool {
	if answer, ok := known[id]; ok {
		return answer
	}
	node := s.sibling(id)
	known[id] = slices.ContainsFunc(node.node.Needs, func(need string) bool {
		if result := s.sibling(need).state().Result; result != nil {
			return node.spread(need, result.State) != nil
		}
		return s.doomed(need, known) && node.spread(need, record.Skipped) != nil
	})
	return known[id]
}

// deadline is the earliest timeout of the loops, workflows and agents that this step is in,
// with the error that it gives. The error is nil if there is none.
func (s *step) deadline() (deadline time.Time, err error) {
	if s.node.Kind == graph.KindGate && !s.state().Began.IsZero() {
		return s.deadlineFrom(s) // a gate's own timeout bounds its hold
	}
	return s.deadlineFrom(s.parent)
}

func (s *step) deadlineFrom(innermost *step) (deadline time.Time, err error) {
	spared := innermost != s && s.node.Always // from the timeouts of what it is in
	for outer := innermost; outer != nil && !spared; outer = outer.parent {
		spared = outer.node.Always
		if outer.isFan() || outer.node.Timeout == 0 {
			continue
		}
		if at := outer.state().Began.Add(outer.node.Timeout); err == nil || at.Before(deadline) {
			deadline, err = at, fmt.Errorf("%s %w", record.NodeID(outer.key), timedOut(outer.node.Timeout))
		}
	}
	return deadline, err
}

func timedOut(after time.Duration) error { return fmt.Errorf("timed out after %s", after) }

// byDeadline cuts a wait short where an outer timeout comes first.
func (s *step) byDeadline(err error) error {
	paused, ok := errors.AsType[*pause](err)
	if !ok || paused.Wait == nil || s.node == nil {
		return err
	}
	if deadline, cause := s.deadline(); cause != nil {
		wait := *paused.Wait
		if left := max(time.Until(deadline), time.Millisecond); wait.For == 0 || left < wait.For {
			wait.For = left
		}
		return waitFor(wait)
	}
	return err
}

func (s *step) mayRetry(result *record.Result) bool {
	if result.State != record.Failed || s.node == nil || s.isFan() || s.call != "" || s.cancelled() {
		return false
	}
	state, retries := s.state(), s.node.Retries
	if state.Start != nil && state.Start.Effect && !s.node.Effect {
		retries = 0 // generated code turned out to be an effect
	}
	if state.Failures >= retries {
		return false
	}
	var again rewind
	again.inside(s)
	return !again.repeatsEffect(s.session)
}

func (s *step) retryLater(result *record.Result) error {
	first := cmp.Or(s.node.Retry.Backoff, defaultBackoff)
	delay := first
	for range s.state().Failures {
		delay = min(2*delay, max(maxBackoff, first))
	}
	var again rewind
	again.inside(s)
	entry := record.Entry{Kind: record.AttemptFailed, Key: s.key, Result: result, NotBefore: time.Now().Add(delay)}
	if err := s.insist(func() error { return again.commit(s.session, entry) }); err != nil {
		return err
	}
	if s.holdsSteps() {
		s.dropDerived(s.key)
	}
	return s.byDeadline(waitFor(workflows.Wait{For: delay, Summary: s.key + " waits to be tried again"}))
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return text[:limit] + "…"
}
