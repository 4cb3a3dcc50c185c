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

// isOver counts a local activity that is about to begin, and reports whether the task has gone on too long for it.
func (t *task) isOver(ctx workflow.Context) bool {
	if event := workflow.GetInfo(ctx).GetCurrentHistoryLength(); event != t.event {
		*t = task{event: event, began: workflow.Now(ctx)}
	}
	t.calls++
	return t.calls > callsPerTask || workflow.Now(ctx).Sub(t.began) > timePerTask
}

// checkpoint ends the task. A timer would do, but an outside server may fire it a second late.
func (r *run) checkpoint() {
	r.task.ending = true
	r.await(workflow.ExecuteActivity(workflow.WithActivityOptions(r.ctx, workflow.ActivityOptions{
		StartToCloseTimeout: HeartbeatTimeout,
		RetryPolicy:         patientRetries(),
	}), CheckpointActivity), nil, func() { r.task.ending = false })
}
