// Package audit tells a run's journal as a trail of who and what, without the engine's bookkeeping.
package audit

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// Trail is one run's audit trail.
type Trail struct {
	Run       string       `json:"run"`
	Workflow  string       `json:"workflow"`
	State     record.State `json:"state"`
	Workspace string       `json:"workspace"`
	Commit    string       `json:"commit,omitempty"`
	// Files holds the SHA-256 of the workflow and each child, as the run read them.
	Files   map[string]string `json:"files"`
	Entries []Entry           `json:"entries"`
}

// Entry is one thing that happened. Summary is one line; Action and Text may be anything.
type Entry struct {
	Seq     int         `json:"seq"`
	Time    time.Time   `json:"time"`
	Kind    record.Kind `json:"kind"`
	Node    string      `json:"node,omitempty"`
	Key     string      `json:"key,omitempty"`
	Summary string      `json:"summary"`

	// Action is what was proposed, rejected or run.
	Action string `json:"action,omitempty"`
	// Text is an error, a comment, a reason or a note.
	Text     string         `json:"text,omitempty"`
	State    record.State   `json:"state,omitempty"`
	ExitCode *int           `json:"exit_code,omitempty"`
	Sandbox  string         `json:"sandbox,omitempty"`
	Network  []string       `json:"network,omitempty"`
	Secrets  []string       `json:"secrets,omitempty"`
	Effect   bool           `json:"effect,omitempty"`
	Rule     string         `json:"rule,omitempty"`
	Findings []string       `json:"findings,omitempty"`
	Request  string         `json:"request,omitempty"`
	Decision string         `json:"decision,omitempty"`
	By       string         `json:"by,omitempty"`
	Via      record.Channel `json:"via,omitempty"`
	// Approvals are the requests that allowed an action.
	Approvals []string `json:"approvals,omitempty"`
	// Changes is the diff that a request showed.
	Changes string `json:"changes,omitempty"`
}

// Read returns a run's trail. From a damaged journal it returns the part before the damage, and an error.
func Read(home record.Home, id string) (*Trail, error) {
	trail := &Trail{Files: map[string]string{}, Entries: []Entry{}}
	view, err := home.Read(id, func(view *record.View, e *record.Entry) {
		if e.Kind != record.Memoised {
			trail.Entries = append(trail.Entries, tell(view, e))
		}
	})
	if view == nil {
		return nil, err
	}
	trail.Run, trail.Workflow, trail.State, trail.Workspace, trail.Commit = view.ID, view.Workflow, view.State(), view.Workspace, view.Commit
	var snapshot struct {
		Source graph.Source `json:"source"`
	}
	_ = view.Decode(view.Snapshot, &snapshot) // verifying reports a lost one
	for path, content := range snapshot.Source.Files {
		trail.Files[path] = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return trail, err
}

func tell(view *record.View, e *record.Entry) Entry {
	told := Entry{Seq: e.Seq, Time: e.Time, Kind: e.Kind, Node: record.NodeID(e.Key), Key: e.Key, By: e.By, Text: e.Text}
	if e.Key == record.ScanKey {
		told.Key = told.Node
	}
	switch e.Kind {
	case record.RunStarted:
		told.By, told.Via = e.Header.Requester, record.Channel(e.Header.Trigger)
		told.Summary = "started" + told.who()
	case record.RunRetried:
		told.Summary = "retried" + told.who()
	case record.CancelRequested:
		told.Summary = "cancelled" + told.who()
	case record.NodeStarted:
		told.start(view, e.Start)
	case record.RunEnded, record.NodeEnded:
		told.end("", e.Result)
	case record.ActionEnded:
		told.end("awaits its scan, having ", e.Result)
	case record.AttemptFailed:
		told.end("an attempt ", e.Result)
	case record.Requested:
		told.request(e.Request)
	case record.Voted:
		told.decision(view.Requests[e.Decision.Request], e.Decision)
		told.Summary += ", short of the quorum"
	case record.RequestClosed:
		told.closing(view.Requests[e.Closing.Request], e.Closing)
	case record.DecisionRefused:
		told.Request, told.Decision, told.By, told.Via = e.Decision.Request, "refused", e.Decision.By, e.Decision.Via
		told.Summary = fmt.Sprintf("refused an answer to request %s%s", told.Request, told.who())
	case record.CodeRejected:
		told.Rule, told.Action, told.Text = e.Rejection.Rule, e.Rejection.Code, e.Rejection.Message
		told.Summary = fmt.Sprintf("the validator rejected generated code (%s)", told.Rule)
	case record.Violated:
		told.Summary = "sandbox violation"
	case record.Scanned:
		told.Findings = e.Scan.Blocking
		told.Summary = fmt.Sprintf("scanned %d packages, %d blocking findings", e.Scan.Packages, len(e.Scan.Blocking)) +
			list("accepted as the baseline", e.Scan.Baseline)
	default:
		told.Summary = string(e.Kind)
	}
	told.Summary = strings.Join(strings.Fields(told.Summary), " ")
	return told
}

func (e *Entry) start(view *record.View, start *record.Start) {
	e.Action, e.Sandbox, e.Network, e.Secrets = start.Action, start.Sandbox, start.Network, start.Secrets
	e.Effect, e.Approvals = start.Effect, start.Approvals
	e.Summary = "started"
	if e.Effect {
		e.Summary += " an effect"
	}
	e.Summary += e.confinement()
	for _, id := range start.Approvals {
		if request := view.Requests[id]; request != nil {
			e.Summary += fmt.Sprintf("; approved by %s in request %s", request.Deciders(), id)
		}
	}
}

func (e *Entry) end(lead string, result *record.Result) {
	e.State, e.ExitCode, e.Text = result.State, result.ExitCode, result.Error
	e.Summary = lead + string(e.State)
	if e.ExitCode != nil {
		e.Summary += fmt.Sprintf(", exit status %d", *e.ExitCode)
	}
}

func (e *Entry) request(r *record.Request) {
	e.Request, e.Action, e.Text, e.Changes, e.Findings = r.ID, r.Action, r.Message, r.Context, r.Findings
	e.Sandbox, e.Network, e.Secrets = r.Sandbox, r.Network, r.Secrets
	e.Summary = fmt.Sprintf("request %s %s", r.ID, map[record.RequestKind]string{
		record.Approval: "proposed an action of " + r.Risk + " risk",
		record.Hold:     "put the run on a security hold",
		record.Unknown:  "asked whether an interrupted effect happened",
	}[r.Kind]) + e.confinement() + list("approvers", r.Approvers)
}

func (e *Entry) closing(r *record.Request, closing *record.Closing) {
	if closing.Decision != nil {
		e.decision(r, closing.Decision)
		return
	}
	e.Request, e.Decision, e.Text = r.ID, "withdrawn", closing.Reason
	e.Summary = fmt.Sprintf("request %s withdrawn", r.ID)
}

func (e *Entry) decision(r *record.Request, d *record.Decision) {
	e.Request, e.Decision, e.By, e.Via, e.Text = r.ID, d.Verb(), d.By, d.Via, d.Comment
	meaning := ""
	switch {
	case !d.Approve:
	case r.Kind == record.Hold:
		e.Decision, e.Findings, meaning = "overridden", r.Findings, list("findings", r.Findings)
	case d.Again:
		meaning = ": run it again"
	case r.Kind == record.Unknown:
		meaning = ": it happened"
	}
	e.Summary = fmt.Sprintf("request %s %s%s%s", r.ID, e.Decision, e.who(), meaning)
}

func (e *Entry) who() string {
	if e.Via == "" {
		return " by " + e.By
	}
	return fmt.Sprintf(" by %s via %s", e.By, e.Via)
}

func (e *Entry) confinement() (text string) {
	if e.Sandbox != "" {
		text = " in sandbox " + e.Sandbox
	}
	return text + list("network", e.Network) + list("secrets", e.Secrets)
}

func list(title string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "; " + title + ": " + strings.Join(items, ", ")
}
