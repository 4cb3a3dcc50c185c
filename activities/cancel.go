package activities

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"autonomic/activities/record"
	"autonomic/workflows"
)

// ErrEnded is wrapped by the error for a run that is over.
var ErrEnded = errors.New("has ended")

var (
	errCancelled = errors.New("the run was cancelled")
	errAbandoned = errors.New("the run was abandoned")
)

// Cancel records a request to cancel, ends the steps under way, and returns how many requests
// there have been. The first lets `always` nodes run; a second ends them too.
func (w *Worker) Cancel(id, by string) (int, error) { return w.cancel(id, by, false) }

func (w *Worker) cancel(id, by string, onlyFirst bool) (cancels int, err error) {
	s, err := w.acquire(id)
	if err != nil {
		return 0, err
	}
	defer s.release()
	s.markBusy() // so that Resume finds it, if a crash keeps the news from Temporal
	var ended error
	err = s.Update(func(v *record.View) []record.Entry {
		if v.Result != nil {
			ended = fmt.Errorf("run %s %w: it %s", id, ErrEnded, pastTense(v.Result.State))
		}
		if cancels = v.Cancels; ended != nil || onlyFirst && cancels > 0 {
			return nil
		}
		cancels++
		// Close the requests in the same write, so that no answer can slip in after the cancel.
		return append([]record.Entry{{Kind: record.CancelRequested, By: by}}, withdrawAll(v, errCancelled.Error())...)
	})
	if err := errors.Join(err, ended); err != nil {
		return 0, err
	}
	s.interrupt(errCancelled, func(key string) bool {
		step, err := s.resolve(key)
		return err != nil || step.node != nil && step.cancelled() || key == record.ScanKey
	})
	return cancels, nil
}

func pastTense(state record.State) string {
	if state == record.Rejected || state == record.Cancelled {
		return "was " + string(state)
	}
	return string(state)
}

func withdrawAll(v *record.View, reason string) (entries []record.Entry) {
	for _, request := range v.Waiting() {
		entries = append(entries, withdrawal(v.Open[request.ID], request.ID, reason))
	}
	return entries
}

// cancelled reports whether a request to cancel applies to this step. `always` spares a node from
// the first one, unless it was then waiting for a person.
func (s *step) cancelled() (applies bool) {
	s.Look(func(v *record.View) {
		node := v.Steps[s.key]
		request := v.Requests[node.Request]
		wasWaiting := request != nil && request.Closed != nil && request.Closed.Reason == errCancelled.Error()
		applies = v.Cancels > 1 || v.Cancels == 1 && (!s.always() || wasWaiting)
	})
	return applies
}

// Resume mends what a crash can leave between a busy run's journal and Temporal.
func (w *Worker) Resume(ctx context.Context, id string) error {
	s, err := w.acquire(id)
	if err != nil {
		return err
	}
	defer s.release()
	var cancelling bool
	s.Look(func(v *record.View) { cancelling = v.Cancels > 0 && v.Result == nil })
	if cancelling {
		_ = w.Client.SignalWorkflow(ctx, id, "", workflows.WakeSignal, nil) // if it is gone, Reconcile ends it
	}
	return w.Reconcile(ctx, id)
}

// Reconcile ends the record of a run whose workflow is no longer open, as after `temporal workflow terminate`.
func (w *Worker) Reconcile(ctx context.Context, id string) error {
	if open, err := w.IsOpen(ctx, id); err != nil || open {
		return err
	}
	return w.Abandon(id, record.Cancelled, "its Temporal workflow was terminated or never began; `autonomic retry` goes on from here")
}

// IsOpen reports whether Temporal is running a workflow.
func (w *Worker) IsOpen(ctx context.Context, id string) (bool, error) {
	description, err := w.Client.DescribeWorkflowExecution(ctx, id, "")
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
		return false, nil
	}
	status := description.GetWorkflowExecutionInfo().GetStatus()
	return status == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING || status == enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, err
}

// Abandon ends a run at once, with all its steps and requests, unless it has ended.
func (w *Worker) Abandon(id string, state record.State, reason string) error {
	s, err := w.acquire(id)
	if err != nil {
		return err
	}
	defer s.release()
	for _, t := range s.interrupt(errAbandoned, func(string) bool { return true }) {
		select {
		case <-t.done:
		case <-time.After(time.Minute):
		}
	}
	return s.Update(func(v *record.View) []record.Entry {
		if v.Result != nil {
			return nil
		}
		entries := withdrawAll(v, reason)
		for _, key := range slices.Sorted(maps.Keys(v.Steps)) {
			if v.Steps[key].Result == nil {
				entries = append(entries, record.Entry{Kind: record.NodeEnded, Key: key, Result: &record.Result{State: record.Cancelled}})
			}
		}
		return append(entries, record.Entry{Kind: record.RunEnded, Result: &record.Result{State: state, Error: reason}})
	})
}
