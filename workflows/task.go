package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"
)

const (
	// callsPerTask keeps one workflow task's markers well under gRPC's 4 MB.
	callsPerTask = 2000
	// timePerTask bounds how long signals, and the Web UI, wait behind a stream of quick steps.
	timePerTask = time.Second
)

// task is the workflow task under way, which lasts for as long as local activities follow one another.
type task struct {
	// event is the one that started it.
	event  int
	began  time.Time
	calls  int
	ending bool
}

// makeRoom counts a local activity that is about to begin, and first ends a task that has gone on too long.
func (t *task) makeRoom(ctx workflow.Context) error {
	if event := workflow.GetInfo(ctx).GetCurrentHistoryLength(); event != t.event {
		*t = task{event: event, began: workflow.Now(ctx)}
	}
	if t.calls++; t.calls < callsPerTask && workflow.Now(ctx).Sub(t.began) < timePerTask {
		return nil
	}
	t.ending = true
	defer func() { t.ending = false }()
	// A timer would do, but an outside server may fire it a second late.
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: HeartbeatTimeout,
		RetryPolicy:         patientRetries(),
	}), CheckpointActivity).Get(ctx, nil)
}
