package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// generatedTimeout bounds a model's command when the author set no timeout.
const generatedTimeout = time.Hour

// errUnknownOutcome, wrapped in an effect's error, means that it may or may not have happened.
var errUnknownOutcome = errors.New("its outcome is unknown")

// action is something that a node is about to do, fully resolved.
type action struct {
	// text is all of it, as a person approves it and the audit trail keeps it.
	text string
	plan graph.Plan
	// generated marks a model's command. The workspace is scanned after it.
	generated bool
	// timeout, if set, takes the place of generatedTimeout.
	timeout time.Duration
	// ask, if set, says why a person must approve it where no approval node does.
	ask string
	// vet, if set, is a last guard. It runs before the approval is checked, and may pause the step.
	vet func(ctx context.Context) error
	// resume, if set, is called in place of do when an earlier attempt was interrupted, and returns
	// that attempt's result if it finished, or nil if it is safe to do it again.
	resume func(ctx context.Context) (*record.Result, error)
	// do does it. A result may come with an error, to keep its output. startSeq names that output.
	do func(ctx context.Context, startSeq int) (*record.Result, error)
}

// perform is the one guarded path: scan, approve, journal, do, scan again.
func (s *step) perform(ctx context.Context, a *action) (*record.Result, error) {
	state := s.state()
	result := state.Acted
	var err error
	if result == nil && state.Start != nil {
		result, err = s.recoverFrom(ctx, a)
	}
	if result == nil && err == nil {
		result, err = s.act(ctx, a)
	}
	if errors.Is(err, errUnknownOutcome) && a.plan.Effect {
		return nil, s.askOutcome(a, err.Error())
	}
	if err != nil {
		return result, err
	}
	return result, s.scanAfter(ctx, a, result)
}

func (s *step) act(ctx context.Context, a *action) (*record.Result, error) {
	if err := s.awaitClearance(ctx, a); err != nil {
		return nil, err
	}
	if a.vet != nil {
		if err := a.vet(ctx); err != nil {
			return nil, err
		}
	}
	approvals, finish, err := s.checkApprovals(ctx, a)
	if err != nil {
		return nil, err
	}
	defer finish(true)
	if approvals == nil && (a.plan.Sandbox != "" && !s.node.ReadOnly || s.node.Kind == graph.KindPatch || s.call != "") {
		defer s.writers.begin(s.frame.dir)()
	}
	if a.plan.Effect {
		end, err := s.beginEffect()
		if err != nil {
			return nil, err
		}
		defer end()
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if err := s.journalStart(a, approvals); err != nil {
		return nil, err
	}

	bounded, cancel := s.withTimeouts(ctx, a)
	defer cancel()
	result, err := a.do(bounded, s.state().StartSeq)
	if cause := context.Cause(bounded); err != nil && cause != nil && !errors.Is(err, cause) && !errors.Is(err, errUnknownOutcome) {
		err = cause
	}
	if _, final := errors.AsType[*verdict](err); err != nil && a.generated && !final && !passing(err) && ctx.Err() == nil && !errors.Is(err, errUnknownOutcome) {
		// It failed, but may have changed a manifest first.
		result = cmp.Or(result, &record.Result{})
		result.State, result.Error = record.Failed, err.Error()
		return result, nil
	}
	return result, err
}

// journalStart waits for the disk unless the step is one that, after a power cut, would simply run again.
func (s *step) journalStart(a *action, approvals []string) error {
	entry := record.Entry{Kind: record.NodeStarted, Key: s.key, Start: &record.Start{
		Action: s.masker().String(a.text), Sandbox: a.plan.Sandbox, Network: s.node.Network, Secrets: s.node.Secrets,
		Effect: a.plan.Effect, Rescan: s.rescanAfter(a), Approvals: approvals,
	}}
	if s.node.Kind == graph.KindRun && !a.plan.Effect && approvals == nil && entry.Start.Rescan == "" {
		return s.AppendSoon(entry)
	}
	return s.Append(entry)
}

func (s *step) withTimeouts(ctx context.Context, a *action) (context.Context, context.CancelFunc) {
	deadline, cause := s.deadline()
	timeout := s.node.Timeout
	if timeout == 0 && a.generated {
		timeout = cmp.Or(a.timeout, generatedTimeout)
	}
	if own := time.Now().Add(timeout); timeout > 0 && (cause == nil || own.Before(deadline)) {
		deadline, cause = own, timedOut(timeout)
	}
	if cause == nil {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline, cause)
}

// recoverFrom deals with an attempt that began and has no result. It returns nil to run it again.
func (s *step) recoverFrom(ctx context.Context, a *action) (*record.Result, error) {
	state := s.state()
	request := s.request(record.Unknown)
	if request == nil || state.RequestSeq < state.StartSeq {
		switch {
		case a.resume != nil:
			return a.resume(ctx)
		case state.Start.Effect:
			return nil, s.askOutcome(a, "the engine stopped while it ran, so "+errUnknownOutcome.Error())
		}
		return nil, s.note("it was interrupted, and runs again")
	}
	switch closed := request.Closed; {
	case closed == nil:
		return nil, s.await(request, 0)
	case !request.Approved():
		return nil, endAs(record.Failed, "it was interrupted, and %s", refusal(request))
	case closed.Decision.Again:
		return nil, s.Append(record.Entry{
			Kind: record.Noted, Key: s.key, Reset: &record.Reset{Reopen: []string{s.key}},
			Text: request.Deciders() + " had it run again",
		})
	}
	return &record.Result{State: record.Succeeded, ExitCode: new(0)},
		s.note("it was interrupted; %s said that it happened", request.Deciders())
}

func (s *step) askOutcome(a *action, why string) error {
	request := s.newRequest(record.Unknown, a.text)
	request.Sandbox, request.Network, request.Secrets = a.plan.Sandbox, s.node.Network, s.node.Secrets
	request.Executes, request.Sends = s.node.Kind.Sandboxed(), s.node.Kind.Outbound()
	request.Message = fmt.Sprintf("This effect began, but %s. Find out whether it happened. "+
		"Approve if it did, approve with --again to run it again, or reject to fail the node.", why)
	// To run it again takes the same people as to run it did.
	for _, id := range s.state().Start.Approvals {
		approval := s.Request(id)
		request.Excluded = cmp.Or(request.Excluded, approval.Excluded)
		if approval.Quorum > request.Quorum || len(request.Approvers) == 0 && len(approval.Approvers) >= request.Quorum {
			request.Approvers, request.Quorum = approval.Approvers, max(request.Quorum, approval.Quorum)
		}
	}
	return s.ask(request, 0)
}
