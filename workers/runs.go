package workers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"autonomic/activities"
	"autonomic/activities/record"
	"autonomic/workflows"
)

// callTimeout bounds the calls to Temporal that one request leads to.
const callTimeout = time.Minute

// steady lets a change run to its end though its caller hangs up, so that the journal and Temporal agree.
func steady(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
}

// Start checks a workflow and starts a run of it. A taken id gives activities.ErrExists.
func (e *Engine) Start(ctx context.Context, launch activities.Launch) (id string, err error) {
	header, err := e.worker.Create(launch)
	if err != nil {
		return "", err
	}
	return header.ID, e.execute(ctx, header)
}

func (e *Engine) execute(ctx context.Context, header *record.Header) error {
	ctx, cancel := steady(ctx)
	defer cancel()
	_, err := e.backend.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: header.ID, TaskQueue: e.worker.TaskQueue,
		EnableEagerStart: true, WorkflowExecutionErrorWhenAlreadyStarted: true,
		StaticSummary: header.Workflow,
	}, workflows.DAGType, workflows.Input{File: header.File, Workspace: header.Workspace, Recorded: true})
	if err != nil {
		err = fmt.Errorf("run %s was not started in Temporal: %w", header.ID, err)
		return errors.Join(err, e.worker.Abandon(header.ID, record.Failed, err.Error()))
	}
	return nil
}

// Decide answers a request for someone whose identity the caller has verified. It returns the
// request as it then stands, which is still open if more people must approve.
func (e *Engine) Decide(ctx context.Context, decision record.Decision) (*record.Request, error) {
	ctx, cancel := steady(ctx)
	defer cancel()
	run, err := e.store.RunOf(decision.Request)
	if err != nil {
		return nil, err
	}
	signal, err := e.worker.Vouch(run, decision)
	if err != nil {
		return nil, err
	}
	if err := e.tell(ctx, run, e.backend.Client.SignalWorkflow(ctx, run, "", workflows.ApprovalSignal, signal)); err != nil {
		return nil, err
	}
	return e.worker.AwaitDecision(ctx, run, signal)
}

// tell takes the error of a call to a run's workflow. If that is gone, the run's record ends too.
func (e *Engine) tell(ctx context.Context, run string, err error) error {
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
		return e.worker.Reconcile(ctx, run)
	}
	return err
}

// Cancel ends a run's steps, politely first. Its `always` nodes still run, unless it is cancelled again.
func (e *Engine) Cancel(ctx context.Context, run, by string) error {
	ctx, cancel := steady(ctx)
	defer cancel()
	if _, err := e.worker.Cancel(run, by); err != nil {
		return err
	}
	if err := e.backend.Client.CancelWorkflow(ctx, run, ""); err != nil {
		return e.tell(ctx, run, err)
	}
	return e.wake(ctx, run) // Temporal passes on only the first request to cancel
}

func (e *Engine) wake(ctx context.Context, run string) error {
	return e.tell(ctx, run, e.backend.Client.SignalWorkflow(ctx, run, "", workflows.WakeSignal, nil))
}

// Retry goes on from a run's failed nodes, or scans a held run again.
func (e *Engine) Retry(ctx context.Context, run, by string) error {
	ctx, cancel := steady(ctx)
	defer cancel()
	view, err := e.store.Read(run, nil)
	switch {
	case err != nil:
		return err
	case view.ID != run:
		return fmt.Errorf("a later run has taken the id %s; start a new run", view.ID)
	case view.State() == record.OnHold:
		if err := e.worker.Rescan(run); err != nil {
			return err
		}
		return e.wake(ctx, run)
	case view.Result == nil:
		err = e.worker.Reconcile(ctx, run)
	default:
		// The record ends a moment before the workflow does.
		_ = e.backend.Client.GetWorkflow(ctx, run, "").Get(ctx, nil)
	}
	if err := errors.Join(err, e.worker.Retry(run, by)); err != nil {
		return err
	}
	return e.execute(ctx, &view.Header)
}
