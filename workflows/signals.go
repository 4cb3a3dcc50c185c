package workflows

import (
	"maps"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"
)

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
				r.settled[approval.Request] = true
			}
		}
	})
	workflow.Go(ctx, func(ctx workflow.Context) {
		for wakes := workflow.GetSignalChannel(ctx, WakeSignal); ; r.wakes++ {
			wakes.Receive(ctx, nil)
		}
	})

	told := false
	r.cancelling = func() bool { return cancellable.Err() != nil && !told }
	workflow.Go(ctx, func(ctx workflow.Context) {
		r.await(ctx, r.cancelling)
		r.fail(r.local(ctx, "cancel the run", nil, CancelActivity, Step{Run: r.id}))
		told = true
		r.wakes++
	})
}

// wait pauses a step. wakes is the count from before the worker was asked, so that none is missed.
func (r *run) wait(ctx workflow.Context, key string, wait *Wait, wakes int) {
	r.waits[key] = wait.Summary
	r.describe(ctx)
	woken := func() bool { return r.settled[wait.Request] || r.wakes != wakes }
	if wait.For > 0 {
		_, _ = workflow.AwaitWithOptions(ctx, workflow.AwaitOptions{
			Timeout:      wait.For,
			TimerOptions: workflow.TimerOptions{Summary: summary(wait.Summary)},
		}, woken)
	} else {
		r.await(ctx, woken)
	}
	delete(r.waits, key)
	r.describe(ctx)
}

// describe shows in the Web UI what the run waits for.
func (r *run) describe(ctx workflow.Context) {
	var lines []string
	for _, line := range slices.Compact(slices.Sorted(maps.Values(r.waits))) {
		lines = append(lines, "- "+line)
	}
	workflow.SetCurrentDetails(ctx, strings.Join(lines, "\n"))
}
