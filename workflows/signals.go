package workflows

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"
)

const describedWaits = 50

// listen passes signals and cancellation on to the worker, and wakes the steps that they concern.
func (r *run) listen(ctx, cancellable workflow.Context) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		for approvals := workflow.GetSignalChannel(ctx, ApprovalSignal); ; {
			var approval Approval
			approvals.Receive(ctx, &approval)
			var settled bool
			r.calls++
			r.fail(r.local(ctx, summary("decision on "+approval.Request), &settled, DecideActivity, Answer{Run: r.id, Approval: approval}))
			if settled {
				r.settled[approval.Request] = r.tick()
			}
		}
	})
	workflow.Go(ctx, func(ctx workflow.Context) {
		for wakes := workflow.GetSignalChannel(ctx, WakeSignal); ; r.woken = r.tick() {
			wakes.Receive(ctx, nil)
		}
	})

	told := false
	r.cancelling = func() bool { return cancellable.Err() != nil && !told }
	workflow.Go(ctx, func(ctx workflow.Context) {
		r.await(ctx, r.cancelling)
		r.fail(r.local(ctx, "cancel the run", nil, CancelActivity, Step{Run: r.id}))
		told = true
		r.woken = r.tick()
	})
}

// wait pauses a step. asked is the clock from before the worker was asked, so that no wake is missed.
func (r *run) wait(ctx workflow.Context, key string, wait *Wait, asked int) {
	r.waits[key] = wait.Summary
	r.describe(ctx)
	woken := func() bool { return max(r.settled[wait.Request], r.woken) > asked }
	// Even a wait with no end has a timer, which shows it in the Web UI's timeline.
	_, _ = workflow.AwaitWithOptions(ctx, workflow.AwaitOptions{
		Timeout:      cmp.Or(max(wait.For, 0), forever),
		TimerOptions: workflow.TimerOptions{Summary: summary(strings.ReplaceAll(wait.Summary, "`", ""))},
	}, woken)
	delete(r.waits, key)
	r.describe(ctx)
}

// describe shows in the Web UI what the run waits for.
func (r *run) describe(ctx workflow.Context) {
	if len(r.waits) > describedWaits {
		return
	}
	var lines []string
	for _, line := range slices.Compact(slices.Sorted(maps.Values(r.waits))) {
		lines = append(lines, "- "+line)
	}
	workflow.SetCurrentDetails(ctx, strings.Join(lines, "\n"))
}
