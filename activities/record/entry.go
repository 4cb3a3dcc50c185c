// Package record is what the engine knows of each run: a synced, hash-chained journal in the
// run's folder, and the output beside it. The engine writes it; anyone may read it at any time.
//
// The journal is why a finished step never runs twice. It is also the run's status, its audit
// trail and the source of its events, so these cannot disagree.
package record

import (
	"encoding/json"
	"time"
)

// Kind says what an entry records.
type Kind string

// The kinds of entry, each with the field that it sets.
const (
	RunStarted      Kind = "run_started"      // Header
	RunEnded        Kind = "run_ended"        // Result
	RunRetried      Kind = "run_retried"      // Reset, By
	CancelRequested Kind = "cancel_requested" // By
	NodeStarted     Kind = "node_started"     // Start
	ActionEnded     Kind = "action_ended"     // Result; the node has yet to be scanned
	AttemptFailed   Kind = "attempt_failed"   // Result, NotBefore, and for a graph Reset
	NodeEnded       Kind = "node_ended"       // Result
	Requested       Kind = "requested"        // Request
	Voted           Kind = "voted"            // Decision, which did not close its request
	RequestClosed   Kind = "request_closed"   // Closing
	DecisionRefused Kind = "decision_refused" // Decision, Text
	CodeRejected    Kind = "code_rejected"    // Rejection
	Violated        Kind = "violation"        // Text
	Scanned         Kind = "scanned"          // Scan
	Noted           Kind = "note"             // Text
	Memoised        Kind = "memo"             // Name, Value, and for a model's reply Usage
)

// Entry is one line of a journal.
type Entry struct {
	Seq  int       `json:"seq"` // from 1
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Key names one execution of a node, as in `repair#2.test` or `bump[3]`. See NodeID.
	Key string `json:"key,omitempty"`

	Header    *Header    `json:"header,omitempty"`
	Start     *Start     `json:"start,omitempty"`
	Result    *Result    `json:"result,omitempty"`
	Reset     *Reset     `json:"reset,omitempty"`
	Request   *Request   `json:"request,omitempty"`
	Decision  *Decision  `json:"decision,omitempty"`
	Closing   *Closing   `json:"closing,omitempty"`
	Rejection *Rejection `json:"rejection,omitempty"`
	Scan      *Scan      `json:"scan,omitempty"`
	NotBefore time.Time  `json:"not_before,omitzero"`
	By        string     `json:"by,omitempty"`
	Text      string     `json:"text,omitempty"`
	Name      string     `json:"name,omitempty"`
	Value     Value      `json:"value,omitzero"`
	Usage     Usage      `json:"usage,omitzero"`
}

// Header is what is fixed at a run's start.
type Header struct {
	ID        string `json:"id"`
	Workflow  string `json:"workflow"`
	File      string `json:"file"`
	Workspace string `json:"workspace"`
	Project   string `json:"project"`
	// Requester is the local user who started the run, or in whose name it started.
	Requester string `json:"requester"`
	// Trigger is what started it: cli, temporal, schedule, event or mcp.
	Trigger string `json:"trigger"`
	// Causes is the chain of workflows by which an event started this run. Its own name comes last.
	Causes []string `json:"causes,omitempty"`
	// Execution is Temporal's first run id, for a run that was started there.
	Execution string `json:"execution,omitempty"`
	// Commit is the workspace's HEAD.
	Commit string `json:"commit,omitempty"`
	// Nodes are the top-level ids in file order.
	Nodes []string `json:"nodes,omitempty"`
	// Snapshot holds the workflow's files, its inputs and the caller's toolchain settings.
	Snapshot Value `json:"snapshot,omitzero"`
}

// Start describes an attempt that is about to begin.
type Start struct {
	Action  string   `json:"action,omitempty"`
	Sandbox string   `json:"sandbox,omitempty"`
	Network []string `json:"network,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	Effect  bool     `json:"effect,omitempty"`
	// Rescan is set for a model's command, and names the workspace that must be scanned after it.
	Rescan string `json:"rescan,omitempty"`
	// Approvals are the requests that allowed it.
	Approvals []string `json:"approvals,omitempty"`
}

// Result is how an attempt, a node or a run ended.
type Result struct {
	State    State  `json:"state"`
	Error    string `json:"error,omitempty"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Stdout   Value  `json:"stdout,omitzero"`
	Stderr   Value  `json:"stderr,omitzero"`
	// Fields is a JSON object of the node's other results, or of the run's outputs.
	Fields Value `json:"fields,omitzero"`
	// Fault marks a guard that could not do its job.
	Fault bool `json:"fault,omitempty"`
}

// Usage counts a model's tokens.
type Usage struct {
	Input  int `json:"input_tokens"`
	Output int `json:"output_tokens"`
}

func (u Usage) plus(more Usage) Usage { return Usage{u.Input + more.Input, u.Output + more.Output} }

// Reset lists the nodes that run again.
type Reset struct {
	// Reopen keeps a node's memos and the nodes inside it.
	Reopen []string `json:"reopen,omitempty"`
	// Forget keeps nothing of a node or of those inside it.
	Forget []string `json:"forget,omitempty"`
	// Rescan keeps what a node's command did, and repeats only the scan after it.
	Rescan []string `json:"rescan,omitempty"`
}

// Rejection is code that the validator refused.
type Rejection struct {
	Code    string `json:"code"`
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

// Scan is the outcome of the dependency gate.
type Scan struct {
	Workspace string `json:"workspace"`
	// Patch marks a scan of the workspace as a patch would leave it.
	Patch    bool `json:"patch,omitempty"`
	Packages int  `json:"packages"`
	// Fingerprint is a digest of the manifests.
	Fingerprint string `json:"fingerprint"`
	// Blocking are the keys of the findings that hold the run.
	Blocking []string `json:"blocking,omitempty"`
	// Baseline are the keys of the findings that `scan: new` accepts.
	Baseline []string `json:"baseline,omitempty"`
	// Unresolved is set when a manifest has no lockfile, so that a later step may resolve it.
	Unresolved bool `json:"unresolved,omitempty"`
}

// State is the state of a run or a node.
type State string

// The states. Pending, Waiting and Skipped are a node's alone; the last three are a run's.
const (
	Pending         State = "pending"
	Running         State = "running"
	Waiting         State = "waiting"
	Succeeded       State = "succeeded"
	Failed          State = "failed"
	Rejected        State = "rejected"
	Skipped         State = "skipped"
	Cancelled       State = "cancelled"
	WaitingApproval State = "waiting_approval"
	OnHold          State = "security_hold"
	OutcomeUnknown  State = "outcome_unknown"
)

// Decode reads a JSON value of this run. An empty value leaves into as it is.
func (v *View) Decode(value Value, into any) error {
	if value.Size == 0 {
		return nil
	}
	reader, err := v.Blob(value).Open()
	if err != nil {
		return err
	}
	defer reader.Close()
	decoder := json.NewDecoder(reader)
	decoder.UseNumber()
	return decoder.Decode(into)
}
