package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// callsPerExecution keeps a history short enough to replay well within a workflow task's timeout.
const callsPerExecution = 1000

// DAG runs one workflow file.
func DAG(ctx workflow.Context, input Input) (*Result, error) {
	// Cancelling is the worker's business, since `always` nodes still run.
	steady, _ := workflow.NewDisconnectedContext(ctx)
	info := workflow.GetInfo(ctx)
	r := &run{id: info.WorkflowExecution.ID, settled: map[string]int{}, waits: map[string]string{}}

	opening := Opening{Input: input, Run: r.id, Execution: info.FirstRunID, TaskQueue: info.TaskQueueName}
	var opened Opened
	if err := r.local(steady, "open the run", &opened, OpenActivity, opening); err != nil {
		return nil, err
	}
	if opened.Elsewhere {
		return nil, moveToWorkspace(ctx, input)
	}
	r.parallel = opened.Parallel
	r.listen(steady, ctx)

	var last *Outcome
	workflow.Go(steady, func(ctx workflow.Context) {
		r.busy++
		last = r.step(ctx, "")
	})
	r.await(steady, func() bool { return last != nil || r.broken != nil || r.full(steady) && r.quiet(steady) })
	switch {
	case r.broken != nil:
		return nil, r.broken
	case last == nil:
		// Steps belong to the worker, so those under way carry on and the next execution attaches to them.
		return nil, workflow.NewContinueAsNewError(steady, DAGType, Input{File: input.File, Workspace: input.Workspace, Recorded: true})
	case last.State == "succeeded":
		return &Result{State: last.State}, nil
	case last.State == "cancelled":
		return nil, temporal.NewCanceledError()
	}
	return nil, temporal.NewNonRetryableApplicationError(last.Error, last.State, nil)
}

// Lock stands for a held lock: Temporal lets only one workflow of an id run at a time, on any host.
func Lock(ctx workflow.Context, _ Holder) error {
	workflow.GetSignalChannel(ctx, ReleaseSignal).Receive(ctx, nil)
	return nil
}

// moveToWorkspace offers the run to an outside server's workers until one has its files.
func moveToWorkspace(ctx workflow.Context, input Input) error {
	var queue string
	err := workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 10 * time.Second,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: 50 * time.Millisecond, MaximumInterval: time.Second, MaximumAttempts: 60},
		// The worker that asks must not always be the one that answers.
		DisableEagerExecution: true,
		Summary:               "find the worker that has the workspace",
	}), LocateActivity, input).Get(ctx, &queue)
	if err != nil {
		return errors.Join(errors.New("no worker took the run"), err)
	}
	return workflow.NewContinueAsNewError(workflow.WithWorkflowTaskQueue(ctx, queue), DAGType, input)
}

// run is the interpreter's state.
type run struct {
	id       string
	parallel int
	// busy counts the steps under way that neither wait nor only hold others.
	busy int
	// calls counts this execution's activities, but for those that the next would have to repeat to
	// find where its steps wait. locals counts the local ones in flight.
	calls, locals int
	task          task
	// clock ticks whenever a waiting step may have cause to look again. settled holds the tick
	// at which each request was closed, and woken that of the last call to wake them all.
	clock, woken int
	settled      map[string]int
	waits        map[string]string
	// cancelling is set from a request to cancel until the worker knows of it.
	cancelling func() bool
	// broken is an activity's final error.
	broken error
}

func (r *run) tick() int {
	r.clock++
	return r.clock
}

// await blocks until the condition holds. The context is never cancelled, so it cannot fail.
func (r *run) await(ctx workflow.Context, holds func() bool) { _ = workflow.Await(ctx, holds) }

func (r *run) full(ctx workflow.Context) bool {
	return r.calls >= callsPerExecution || r.calls >= callsPerExecution/10 && workflow.GetInfo(ctx).GetContinueAsNewSuggested()
}

// quiet reports whether continuing as new would lose nothing.
func (r *run) quiet(ctx workflow.Context) bool {
	return r.locals == 0 && !r.cancelling() && workflow.GetSignalChannel(ctx, ApprovalSignal).Len() == 0
}

// local runs a local activity. The worker makes each one safe to repeat, so only its own verdict ends the retries.
func (r *run) local(ctx workflow.Context, summary string, result any, name string, arg any) error {
	r.locals++
	defer func() { r.locals-- }()
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: time.Hour,
		RetryPolicy:         patientRetries(),
		Summary:             summary,
	})
	return workflow.ExecuteLocalActivity(ctx, name, arg).Get(ctx, result)
}

func patientRetries() *temporal.RetryPolicy {
	return &temporal.RetryPolicy{InitialInterval: 20 * time.Millisecond, MaximumInterval: 5 * time.Second}
}
