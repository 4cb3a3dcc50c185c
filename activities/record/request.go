package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// RequestKind says why a run waits for a person.
type RequestKind string

// The kinds of request.
const (
	Approval RequestKind = "approval"
	Hold     RequestKind = "security_hold"
	Unknown  RequestKind = "outcome_unknown"
)

// Request is a single-use question to a person. Its text is masked, but not escaped.
type Request struct {
	ID       string      `json:"request"`
	Run      string      `json:"run"`
	Workflow string      `json:"workflow"`
	Node     string      `json:"node"`
	Kind     RequestKind `json:"kind"`
	Opened   time.Time   `json:"opened"`
	// Action is all that will run, the findings of a hold, or the effect that was interrupted.
	Action  string `json:"action"`
	Risk    string `json:"risk"`
	Sandbox string `json:"sandbox"`
	// Message is the author's note, or why the engine asks.
	Message string `json:"message,omitempty"`
	// Context is what the run has changed: the branch, the commits and the diff.
	Context string   `json:"context,omitempty"`
	Network []string `json:"network,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	// Executes, Remembers and Sends tell which parts of the engine the action relies on.
	Executes  bool `json:"executes,omitempty"`
	Remembers bool `json:"remembers,omitempty"`
	Sends     bool `json:"sends,omitempty"`

	// Approvers are the node's own. Empty means the owner and the configured Slack approvers.
	Approvers []string `json:"approvers,omitempty"`
	// Excluded is the requester, where they may not approve.
	Excluded string `json:"excluded,omitempty"`
	// Quorum is the number of people who must approve. Zero means one.
	Quorum int `json:"quorum,omitempty"`

	// Digests bind an approval to each action, by key, and Tree to the workspace.
	Digests map[string]string `json:"digests,omitempty"`
	Tree    string            `json:"tree,omitempty"`
	// Findings are the keys of the findings that approving a hold overrides.
	Findings []string `json:"findings,omitempty"`

	// Votes are the approvals so far, short of the quorum.
	Votes []Decision `json:"votes,omitempty"`
	// Closed is nil while the request is open.
	Closed *Closing `json:"closed,omitempty"`
}

// Channel is the way by which a decision came.
type Channel string

// The channels. A raw Temporal signal carries no identity, so it stands for the engine's owner.
const (
	ViaCLI    Channel = "cli"
	ViaSignal Channel = "signal"
	ViaSlack  Channel = "slack"
)

// Decision is one person's answer.
type Decision struct {
	Request string `json:"request"`
	Approve bool   `json:"approve"`
	// Again, with Approve, runs an effect of unknown outcome once more.
	Again   bool   `json:"again,omitempty"`
	Comment string `json:"comment,omitempty"`
	// By is a local user's name or a Slack user's id, as verified by the channel.
	By  string  `json:"by,omitempty"`
	Via Channel `json:"via,omitempty"`
}

// Closing is how a request ended.
type Closing struct {
	Request string    `json:"request"`
	Time    time.Time `json:"time"`
	// Decision is the answer that settled it, or nil when nobody did.
	Decision *Decision `json:"decision,omitempty"`
	// Reason says why it was withdrawn without an answer.
	Reason string `json:"reason,omitempty"`
}

// Why a decision is refused. Each is wrapped with the particulars.
var (
	ErrNoRequest  = errors.New("no such request")
	ErrClosed     = errors.New("too late")
	ErrNotAllowed = errors.New("not allowed")
)

// Approved reports whether people have said yes.
func (r *Request) Approved() bool {
	return r.Closed != nil && r.Closed.Decision != nil && r.Closed.Decision.Approve
}

// Deciders names everyone whose answer counted.
func (r *Request) Deciders() string {
	if r.Closed == nil || r.Closed.Decision == nil {
		return ""
	}
	var names []string
	if r.Approved() {
		for _, vote := range r.Votes {
			names = append(names, vote.By)
		}
	}
	return strings.Join(append(names, r.Closed.Decision.By), ", ")
}

// Admit is the one check on who may decide, whatever the channel.
func (r *Request) Admit(d Decision, slackApprovers []string) error {
	named := len(r.Approvers) > 0
	switch {
	case r.Closed != nil && r.Closed.Decision == nil:
		return fmt.Errorf("%w: request %s was withdrawn: %s", ErrClosed, r.ID, r.Closed.Reason)
	case r.Closed != nil:
		return fmt.Errorf("%w: request %s is already decided: %s by %s", ErrClosed, r.ID, r.Closed.Decision.Verb(), r.Deciders())
	case d.Via == ViaSlack && len(slackApprovers) == 0:
		return fmt.Errorf("%w: nobody decides from Slack until [mouth] slack_approvers lists them", ErrNotAllowed)
	case named && d.Via == ViaSignal:
		return fmt.Errorf("%w: the node names its approvers, and a signal proves no identity", ErrNotAllowed)
	case named && !slices.Contains(r.Approvers, d.By):
		return fmt.Errorf("%w: only %s may decide request %s", ErrNotAllowed, strings.Join(r.Approvers, ", "), r.ID)
	case !named && d.Via == ViaSlack && !slices.Contains(slackApprovers, d.By):
		return fmt.Errorf("%w: %s is not in [mouth] slack_approvers", ErrNotAllowed, d.By)
	case d.Approve && d.By == r.Excluded:
		return fmt.Errorf("%w: %s started this run, so someone else must approve it", ErrNotAllowed, d.By)
	case d.Approve && slices.ContainsFunc(r.Votes, func(vote Decision) bool { return vote.By == d.By }):
		return fmt.Errorf("%w: %s has approved already; it takes %d different people", ErrNotAllowed, d.By, r.Quorum)
	case d.Again && (r.Kind != Unknown || !d.Approve):
		return fmt.Errorf("%w: `again` is for approving an unknown outcome", ErrNotAllowed)
	}
	return nil
}

// SettledBy reports whether an admitted decision closes the request. One no is enough.
func (r *Request) SettledBy(d Decision) bool {
	return !d.Approve || len(r.Votes)+1 >= r.Quorum
}

// Verb is "approved" or "rejected".
func (d *Decision) Verb() string {
	if d.Approve {
		return "approved"
	}
	return "rejected"
}
