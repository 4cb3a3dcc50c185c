package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// DAG runs one workflow file.
func DAG(ctx workflow.Context, input Input) (*Result, error) {
	// Cancelling is the worker's business, since `always` nodes still run.
	steady, _ := workflow.NewDisconnectedContext(ctx)
	info := workflow.GetInfo(ctx)
	id := info.WorkflowExecution.ID
	opening := Opening{Input: input, Run: id, Execution: info.FirstRunID, TaskQueue: info.TaskQueueName}
	var opened Opened
	if err := local(steady, "open the run", OpenActivity, opening).Get(steady, &opened); err != nil {
		return nil, err
	}
	if opened.Elsewhere {
		return nil, moveToWorkspace(ctx, input)
	}
	r := &run{ctx: steady, id: id, parallel: opened.Parallel, signals: listen(steady, ctx), settled: map[string]int{}, due: []*step{{}}}
	r.loop()
	last := r.last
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
