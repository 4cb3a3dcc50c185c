package activities

import (
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows"
)

const (
	// maxActionBytes is the most that a person can be asked to approve. It is never cut to fit.
	maxActionBytes = 4 << 20
	// MaxCommentBytes bounds a decision's comment.
	MaxCommentBytes = 16 << 10
)

func (s *step) newRequest(kind record.RequestKind, action string) *record.Request {
	return &record.Request{
		ID: "req-" + randomName(10), Run: s.id, Workflow: s.Header().Workflow, Node: record.NodeID(s.key),
		Kind: kind, Opened: time.Now().UTC(), Action: action, Risk: "high",
	}
}

// ask opens a request, and pauses the step on it.
func (s *step) ask(request *record.Request, lookAgain time.Duration) error {
	if len(request.Action) > maxActionBytes {
		return endAs(record.Failed, "the action is larger than the %d MiB that a person can be asked to approve; split it", maxActionBytes>>20)
	}
	masker := s.outboundMasker() // a request may go to Slack
	for _, text := range []*string{&request.Action, &request.Message, &request.Context} {
		*text = masker.String(*text)
	}
	if err := s.Append(record.Entry{Kind: record.Requested, Key: s.key, Request: request}); err != nil {
		return err
	}
	return s.await(request, lookAgain)
}

func (s *step) await(request *record.Request, lookAgain time.Duration) error {
	return waitFor(workflows.Wait{
		Request: request.ID, For: lookAgain,
		Summary: fmt.Sprintf("`%s` waits for a person: %s `%s`", request.Node, request.Kind, request.ID),
	})
}

// request returns the step's latest request if it is of this kind, and else nil.
func (s *step) request(kind record.RequestKind) *record.Request {
	if request := s.Request(s.state().Request); request != nil && request.Kind == kind {
		return request
	}
	return nil
}

func withdrawal(key, id, reason string) record.Entry {
	return record.Entry{Kind: record.RequestClosed, Key: key, Closing: &record.Closing{Request: id, Time: time.Now().UTC(), Reason: reason}}
}

// withdraw closes a request that nobody need answer now, unless somebody just has.
func (s *step) withdraw(request *record.Request, reason string) error {
	return s.Update(func(v *record.View) []record.Entry {
		if _, open := v.Open[request.ID]; !open {
			return nil
		}
		return []record.Entry{withdrawal(s.key, request.ID, reason)}
	})
}

// refusal words a closed request that was not approved.
func refusal(request *record.Request) string {
	decision := request.Closed.Decision
	switch {
	case decision == nil:
		return request.Closed.Reason
	case decision.Comment == "":
		return "rejected by " + decision.By
	}
	return "rejected by " + decision.By + ": " + decision.Comment
}

// Vouch checks a decision whose identity the caller has verified, and returns the signal that carries it.
func (w *Worker) Vouch(run string, decision record.Decision) (workflows.Approval, error) {
	s, err := w.acquire(run)
	if err != nil {
		return workflows.Approval{}, err
	}
	defer s.release()
	decision.Comment = s.masker().String(decision.Comment)
	var refused error
	err = s.Update(func(v *record.View) (entries []record.Entry) {
		entries, refused = w.judge(v, decision)
		if refused == nil {
			return nil
		}
		return entries
	})
	signal := workflows.Approval{
		Request: decision.Request, Approve: &decision.Approve, Again: decision.Again,
		Comment: string([]rune(decision.Comment)), By: decision.By, Via: string(decision.Via),
	}
	signal.Proof = w.proof(signal)
	return signal, cmp.Or(refused, err)
}

func (w *Worker) proof(signal workflows.Approval) string {
	signal.Proof = ""
	text, _ := json.Marshal(signal) //nolint:errchkjson // strings and booleans
	return w.Store.Sign("decision", text)
}

// decide records a signal's decision, and says which steps it concerns.
func (w *Worker) decide(_ context.Context, answer workflows.Answer) (workflows.Decided, error) {
	s, err := w.acquire(answer.Run)
	if err != nil {
		return workflows.Decided{}, forTemporal(err)
	}
	defer s.release()
	s.markBusy()
	signal := answer.Approval
	decision := record.Decision{
		Request: clip(signal.Request, 100), Approve: signal.Approve != nil && *signal.Approve, Again: signal.Again,
		Comment: s.masker().String(signal.Comment), By: w.Owner, Via: record.ViaSignal,
	}
	if hmac.Equal([]byte(signal.Proof), []byte(w.proof(signal))) {
		decision.By, decision.Via = signal.By, record.Channel(signal.Via)
	}
	err = s.Update(func(v *record.View) []record.Entry {
		if signal.Approve == nil {
			return refuse(v, decision, errors.New(`the signal needs "approve": true or false`))
		}
		entries, _ := w.judge(v, decision)
		return entries
	})
	request := s.Request(decision.Request)
	closed := request != nil && request.Closed != nil
	return workflows.Decided{Closed: closed, WakeAll: closed && request.Kind == record.Hold && !request.Approved()}, err
}

// judge returns the entries that a decision leads to, and why it is refused if it is.
func (w *Worker) judge(v *record.View, decision record.Decision) ([]record.Entry, error) {
	request := v.Requests[decision.Request]
	var err error
	switch {
	case request == nil:
		err = fmt.Errorf("%w %q in run %s", record.ErrNoRequest, decision.Request, v.ID)
	case len(decision.Comment) > MaxCommentBytes:
		err = fmt.Errorf("%w: the comment is longer than %d KiB", record.ErrNotAllowed, MaxCommentBytes>>10)
	default:
		err = request.Admit(decision, w.Config.Mouth.SlackApprovers)
	}
	switch key := v.Open[decision.Request]; {
	case errors.Is(err, record.ErrClosed):
		return nil, err // a repeat or a late answer changes nothing, and a retried activity looks like one
	case err != nil:
		return refuse(v, decision, err), err
	case request.SettledBy(decision):
		closing := &record.Closing{Request: request.ID, Time: time.Now().UTC(), Decision: &decision}
		return []record.Entry{{Kind: record.RequestClosed, Key: key, Closing: closing}}, nil
	default:
		return []record.Entry{{Kind: record.Voted, Key: key, Decision: &decision}}, nil
	}
}

func refuse(v *record.View, decision record.Decision, why error) []record.Entry {
	decision.Comment = clip(decision.Comment, MaxCommentBytes)
	return []record.Entry{{Kind: record.DecisionRefused, Key: v.Open[decision.Request], Decision: &decision, Text: why.Error()}}
}

// AwaitDecision waits until a decision that was signalled has been counted or has lost, and returns its request.
func (w *Worker) AwaitDecision(ctx context.Context, run string, signal workflows.Approval) (*record.Request, error) {
	s, err := w.acquire(run)
	if err != nil {
		return nil, err
	}
	defer s.release()
	mine := record.Decision{
		Request: signal.Request, Approve: *signal.Approve, Again: signal.Again,
		Comment: signal.Comment, By: signal.By, Via: record.Channel(signal.Via),
	}
	for {
		changed := s.Changed()
		request := s.Request(signal.Request)
		for _, vote := range request.Votes {
			if vote == mine {
				return request, s.Append() // an empty write waits for the sync
			}
		}
		if closed := request.Closed; closed != nil {
			if closed.Decision != nil && *closed.Decision == mine {
				return request, s.Append()
			}
			return request, request.Admit(mine, nil)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return request, fmt.Errorf("the decision is stored, and takes effect when the run's worker gets to it: %w", ctx.Err())
		}
	}
}
