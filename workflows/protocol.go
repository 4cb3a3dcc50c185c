// Package workflows is the one deterministic interpreter, and the types that cross into Temporal's
// history. It orders a run's steps, waits and sleeps. What a step is, and every value, stays in the
// worker's journal: history holds keys and states, never output or secrets.
package workflows

import "time"

// Names that Temporal's own tools use.
const (
	TaskQueue      = "autonomic"
	DAGType        = "dag"
	LockType       = "lock"
	ApprovalSignal = "approval"
	// WakeSignal makes the waiting step whose key it carries look again, or with none every waiting step.
	WakeSignal    = "wake"
	ReleaseSignal = "release"
)

// Names of the activities.
const (
	OpenActivity   = "open"
	LocateActivity = "locate"
	StepActivity   = "step"
	AttachActivity = "running"
	DecideActivity = "decide"
	CancelActivity = "cancel"
	// CheckpointActivity does nothing. Waiting for it ends a workflow task.
	CheckpointActivity = "checkpoint"
)

// Input starts a run.
type Input struct {
	File      string         `json:"file,omitempty"`
	Workspace string         `json:"workspace,omitempty"`
	Inputs    map[string]any `json:"inputs,omitempty"`
	// Worker picks the host, among those of an outside server. Empty takes any that has the workspace.
	Worker string `json:"worker,omitempty"`
	// Schedule names a registered schedule, whose pinned workflow runs in place of File.
	Schedule string `json:"schedule,omitempty"`
	// Recorded is set when the worker already has this run's journal, and goes on from there.
	Recorded bool `json:"recorded,omitempty"`
}

// Opening asks the worker to take a run.
type Opening struct {
	Input
	Run       string `json:"run"`
	Execution string `json:"execution"`
	TaskQueue string `json:"task_queue"`
}

// Opened is the worker's answer.
type Opened struct {
	// Elsewhere is set when the run must first move to the queue of the host that has its workspace.
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Parallel is the most steps under way at once.
	Parallel int `json:"parallel,omitempty"`
}

// Result is what a run that succeeded returns.
type Result struct {
	State string `json:"state"`
}

// Step names one execution of a node. The empty key is the run itself.
type Step struct {
	Run string `json:"run"`
	Key string `json:"key"`
}

// Outcome is what the interpreter does next about a step. With no field set, it asks again.
type Outcome struct {
	// State is set once the step has ended.
	State string `json:"state,omitempty"`
	// Error says why the run, or the step, did not succeed.
	Error string `json:"error,omitempty"`
	// Running means that the step outlasted a local activity.
	Running bool   `json:"running,omitempty"`
	Wait    *Wait  `json:"wait,omitempty"`
	Enter   *Enter `json:"enter,omitempty"`
}

// Wait pauses a step until its request is settled or the time has passed, whichever is set and comes first.
type Wait struct {
	Request string        `json:"request,omitempty"`
	For     time.Duration `json:"for,omitempty"`
	// Summary is one line for the Web UI.
	Summary string `json:"summary,omitempty"`
}

// Enter lists the steps inside a step that have yet to end: a graph's nodes or a fan-out's items.
type Enter struct {
	// Prefix and a node's id make its key.
	Prefix string  `json:"prefix,omitempty"`
	Nodes  []Child `json:"nodes,omitempty"`
	Items  []Span  `json:"items,omitempty"`
	// Parallel bounds the items under way.
	Parallel int `json:"parallel,omitempty"`
}

// Span is the items of a fan-out from one position up to, and not with, another.
type Span struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Child is one node of a graph.
type Child struct {
	ID string `json:"id"`
	// After holds the positions, in the same list, of the nodes that must end first.
	After []int `json:"after,omitempty"`
}

// Approval is the payload of ApprovalSignal.
type Approval struct {
	Request string `json:"request"`
	Approve *bool  `json:"approve"`
	Again   bool   `json:"again,omitempty"`
	Comment string `json:"comment,omitempty"`
	// By and Via count only with a Proof, which the engine adds after checking them.
	By    string `json:"by,omitempty"`
	Via   string `json:"via,omitempty"`
	Proof string `json:"proof,omitempty"`
}

// Answer hands a signal to the worker.
type Answer struct {
	Run      string   `json:"run"`
	Approval Approval `json:"approval"`
}

// Decided is what became of an Answer.
type Decided struct {
	Closed bool `json:"closed,omitempty"`
	// WakeAll is set when it concerns every step that waits, as a rejected hold does.
	WakeAll bool `json:"wake_all,omitempty"`
}

// Holder is the input of a lock's workflow.
type Holder struct {
	Lock string `json:"lock"`
	Step
}

// HostQueue is the task queue of one worker of an outside server.
func HostQueue(worker string) string { return TaskQueue + "@" + worker }
