package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"
)

// signals is what reaches a run from outside.
type signals struct {
	approvals, wakes workflow.ReceiveChannel
	cancellable      workflow.Context
	// deciding is set while the worker has a decision. It gets them in order, as the first wins.
	deciding, cancelled bool
}

func listen(ctx, cancellable workflow.Context) signals {
	return signals{
		approvals: workflow.GetSignalChannel(ctx, ApprovalSignal), wakes: workflow.GetSignalChannel(ctx, WakeSignal),
		cancellable: cancellable,
	}
}

func (s *signals) cancelling() bool { return s.cancellable.Err() != nil && !s.cancelled }

func (s *signals) arrived() bool {
	return s.cancelling() || s.wakes.Len() > 0 || !s.deciding && s.approvals.Len() > 0
}

// passSignalsOn tells the worker of decisions and cancellation, and wakes the steps that they concern.
func (r *run) passSignalsOn() {
	s := &r.signals
	for key := ""; s.wakes.ReceiveAsync(&key); key = "" {
		r.wake(key)
	}
	if s.cancelling() {
		s.cancelled = true
		r.call("cancel the run", CancelActivity, Step{Run: r.id}, nil, func() { r.wake("") })
	}
	var payload converter.RawValue
	if s.deciding || !s.approvals.ReceiveAsync(&payload) {
		return
	}
	var approval Approval
	if converter.GetDefaultDataConverter().FromPayload(payload.Payload(), &approval) != nil {
		approval.Approve = nil // the worker records why it is refused
	}
	var decided Decided
	s.deciding = true
	r.calls++
	r.call(summary("decision on "+approval.Request), DecideActivity, Answer{Run: r.id, Approval: approval}, &decided, func() {
		if s.deciding = false; decided.WakeAll {
			r.wake("")
		} else if decided.Closed {
			r.wake(approval.Request)
		}
	})
}
