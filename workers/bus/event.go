package bus

import (
	"fmt"
	"strings"
	"time"
)

const (
	// Prefix begins the subject of every event of the engine.
	Prefix = "autonomic."
	// Stream is the JetStream stream that keeps them.
	Stream = "AUTONOMIC"

	eventFormat = 1
	refusedType = "trigger.refused"
)

// Types lists every type of event. A subject is Prefix, the type, the workflow and the run.
var Types = []string{
	"run.started", "run.retried", "run.succeeded", "run.failed", "run.rejected", "run.cancelled",
	"node.started", "node.succeeded", "node.failed", "node.rejected", "node.skipped", "node.cancelled",
	"approval.requested", "approval.voted", "approval.approved", "approval.rejected", "approval.withdrawn",
	"hold.requested", "hold.approved", "hold.rejected", "hold.withdrawn",
	"guard.rejection", "guard.violation", refusedType,
}

// Event is the JSON body of a message. It holds names and states only: no
// command, output or error text, which is where a secret could be.
type Event struct {
	Format int `json:"format"`
	// ID is the same each time that this event is sent.
	ID       string    `json:"id"`
	Type     string    `json:"type"`
	Time     time.Time `json:"time"`
	Workflow string    `json:"workflow"`
	Run      string    `json:"run,omitempty"`
	// Causes is the chain of workflows by which an event started the run. Its own name comes last.
	Causes []string `json:"causes,omitempty"`
	// Seq is the place of the event's entry in the run's journal.
	Seq      int    `json:"seq,omitempty"`
	Node     string `json:"node,omitempty"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Request  string `json:"request,omitempty"`
	// Kind is the request's kind.
	Kind string `json:"kind,omitempty"`
	Risk string `json:"risk,omitempty"`
	By   string `json:"by,omitempty"`
	// Rule is the validator's rule that rejected the code.
	Rule string `json:"rule,omitempty"`
	// Reason says why a trigger was refused.
	Reason string `json:"reason,omitempty"`
}

// Subject is where the event is published.
func (e Event) Subject() string {
	return Prefix + e.Type + "." + token(e.Workflow) + "." + token(e.Run)
}

// token makes a name one element of a subject, by percent-encoding all but letters, digits, - and _.
func token(name string) string {
	if name == "" {
		return "%"
	}
	var out strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return out.String()
}
