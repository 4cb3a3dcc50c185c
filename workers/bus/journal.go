package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"autonomic/activities/record"
)

// Observe publishes the event for a journal's entry, if it has one. It never waits.
func (b *Bus) Observe(run *record.Header, entry *record.Entry) {
	if event, ok := eventOf(run, entry); ok {
		b.publish(event)
	}
}

func eventOf(run *record.Header, entry *record.Entry) (Event, bool) {
	e := Event{Time: entry.Time, Workflow: run.Workflow, Run: run.ID, Causes: run.Causes, Seq: entry.Seq, Node: record.NodeID(entry.Key)}
	switch entry.Kind {
	case record.RunStarted:
		e.Type = "run.started"
	case record.RunRetried:
		e.Type, e.By = "run.retried", entry.By
	case record.RunEnded:
		e.Type = "run." + string(entry.Result.State)
	case record.NodeStarted:
		e.Type = "node.started"
	case record.NodeEnded:
		e.Type, e.ExitCode = "node."+string(entry.Result.State), entry.Result.ExitCode
	case record.Requested:
		e.Type, e.Request, e.Kind, e.Risk = "approval.requested", entry.Request.ID, string(entry.Request.Kind), entry.Request.Risk
	case record.Voted:
		e.Type, e.Request, e.By = "approval.voted", entry.Decision.Request, entry.Decision.By
	case record.RequestClosed:
		e.Type, e.Request = "approval.withdrawn", entry.Closing.Request
		if decision := entry.Closing.Decision; decision != nil {
			e.Type, e.By = "approval."+decision.Verb(), decision.By
		}
	case record.CodeRejected:
		e.Type, e.Rule = "guard.rejection", entry.Rejection.Rule
	case record.Violated:
		e.Type = "guard.violation"
	default:
		return e, false
	}
	// The time tells apart two runs that Temporal's tools gave one id.
	e.ID = fmt.Sprintf("%s:%d:%x", run.ID, entry.Seq, entry.Time.UnixMilli())
	return e, true
}

// classify tells holds from approvals. An answer's entry does not say which it
// settles, so this may read the journal, and is kept off the run's path.
func (b *Bus) classify(e *Event) {
	if e.Request == "" {
		return
	}
	if e.Kind == "" {
		if run, err := b.Home.Read(e.Run, nil); err == nil && run.Requests[e.Request] != nil {
			e.Kind, e.Risk = string(run.Requests[e.Request].Kind), run.Requests[e.Request].Risk
		}
	}
	if e.Kind == string(record.Hold) || e.Kind == string(record.Unknown) {
		e.Type = strings.Replace(e.Type, "approval.", "hold.", 1)
	}
}

// recover queues the events that a crash kept out of the stream, ahead of the new ones.
func (b *Bus) recover(ctx context.Context) error {
	// Runs write their journals side by side, so the stream is only roughly in order of time.
	const overlap = 5 * time.Second
	newest, err := b.last(ctx, "*")
	if err != nil {
		return err
	}
	since := time.Now().Add(-keepFor)
	if newest.Time.After(since) {
		since = newest.Time.Add(-overlap)
	}
	var missed []Event
	damage := b.Home.Runs(func(run *record.View) bool {
		var stored Event
		if stored, err = b.last(ctx, token(run.ID)); err != nil {
			return false
		}
		active := false
		_, _ = b.Home.Read(run.ID, func(view *record.View, entry *record.Entry) { // Runs has just read it.
			active = entry.Time.After(since)
			event, ok := eventOf(&view.Header, entry)
			if ok && active && view.ID == run.ID && (event.Seq > stored.Seq || event.Time.After(stored.Time)) {
				missed = append(missed, event)
			}
		})
		return active
	})
	if damage != nil {
		b.Logger.Warn("cannot look for missed events in some runs", "error", damage)
	}
	slices.SortStableFunc(missed, func(a, b Event) int { return a.Time.Compare(b.Time) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = append(missed, b.pending...) // The stream drops an id that it has just seen.
	return err
}

// last returns the newest stored event of a run, or the zero event.
func (b *Bus) last(ctx context.Context, runToken string) (event Event, _ error) {
	message, err := b.stream.GetLastMsgForSubject(ctx, Prefix+"*.*.*."+runToken)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return event, nil
	}
	if err == nil {
		_ = json.Unmarshal(message.Data, &event) // Whatever else a user published there counts as none.
	}
	return event, err
}
