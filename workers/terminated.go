package workers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/workflowservice/v1"

	"autonomic/activities/record"
	"autonomic/workflows"
)

const (
	terminatedInterval = 2 * time.Second
	// listingLag allows for Temporal's list of workflows, which trails them, and for its clock.
	listingLag = 5 * time.Minute
)

// watchTerminated ends the record of each run that Temporal terminates or times out. It tells no worker
// of that, so a paused run would go on asking for an answer.
func (e *Engine) watchTerminated() error {
	done := make(chan struct{})
	e.onClose(func() { <-done })
	go func() {
		defer close(done)
		since, settled := time.Unix(0, 0), map[string]bool{}
		for {
			select {
			case <-e.life.Done():
				return
			case <-time.After(terminatedInterval):
			}
			asked := time.Now()
			if listed, err := e.settleTerminated(since, settled); err == nil {
				since, settled = asked.Add(-listingLag), listed
			} else {
				e.log.Debug("cannot settle terminated runs", "error", err)
			}
		}
	}()
	return nil
}

// settleTerminated passes over the executions in settled, and returns all that it saw.
func (e *Engine) settleTerminated(since time.Time, settled map[string]bool) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(e.life, callTimeout)
	defer cancel()
	query := fmt.Sprintf("ExecutionStatus IN ('Terminated', 'TimedOut') AND TaskQueue = %q AND WorkflowType = %q AND CloseTime > %q",
		e.worker.TaskQueue, workflows.DAGType, since.UTC().Format(time.RFC3339))
	listed := map[string]bool{}
	for request := (&workflowservice.ListWorkflowExecutionsRequest{Query: query}); ; {
		page, err := e.backend.Client.ListWorkflow(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, info := range page.GetExecutions() {
			execution := info.GetExecution()
			listed[execution.GetRunId()] = true
			if !settled[execution.GetRunId()] && e.outlives(execution.GetWorkflowId(), info.GetCloseTime().AsTime()) {
				err = errors.Join(err, e.worker.Reconcile(ctx, execution.GetWorkflowId()))
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); err != nil || len(request.NextPageToken) == 0 {
			return listed, err
		}
	}
}

// outlives reports whether a run's record is still open from before that time. One that was retried
// since is about to get a new workflow.
func (e *Engine) outlives(id string, closed time.Time) bool {
	retried := false
	view, err := e.store.Read(id, func(_ *record.View, entry *record.Entry) {
		retried = retried || entry.Kind == record.RunRetried && entry.Time.After(closed)
	})
	return err == nil && view.Result == nil && !retried
}
