// Package graph reads workflow files: it parses them, checks them, plans each node's guards and
// evaluates their expressions. It knows nothing of Temporal, and only Read touches the disk.
//
// A compiled Workflow is immutable and safe for concurrent use.
package graph

import (
	"encoding/json"
	"time"
)

// Sandbox levels, weakest first.
const (
	SandboxNone        = "none"
	SandboxSeccomp     = "seccomp"
	SandboxFirecracker = "firecracker"
)

// Values of Workflow.Workspace.
const (
	WorkspaceInPlace  = "in-place"
	WorkspaceWorktree = "worktree"
)

// Values of Workflow.Scan.
const (
	ScanAll = "all"
	ScanNew = "new"
)

// Values of Node.Home.
const (
	HomeFresh = "fresh"
	HomeRun   = "run"
)

// Values of Prompt.Output.
const (
	OutputText    = "text"
	OutputJSON    = "json"
	OutputCommand = "command"
	OutputPatch   = "patch"
)

// Values of GitHub.Action.
const (
	GitHubPullRequest = "pull_request"
	GitHubComment     = "comment"
	GitHubIssue       = "issue"
	GitHubAPI         = "api"
)

// Kind is the one key that says what a node does.
type Kind string

// The node kinds.
const (
	KindRun      Kind = "run"
	KindExec     Kind = "exec"
	KindPrompt   Kind = "prompt"
	KindAgent    Kind = "agent"
	KindPatch    Kind = "patch"
	KindGate     Kind = "gate"
	KindApproval Kind = "approval"
	KindLoop     Kind = "loop"
	KindWorkflow Kind = "workflow"
	KindSlack    Kind = "slack"
	KindEmail    Kind = "email"
	KindGitHub   Kind = "github"
	KindRemember Kind = "remember"
)

// Sandboxed reports whether nodes of this kind run commands.
func (k Kind) Sandboxed() bool { return k == KindRun || k == KindExec || k == KindAgent }

// Outbound reports whether nodes of this kind call a service from the worker.
func (k Kind) Outbound() bool { return k == KindSlack || k == KindEmail || k == KindGitHub }

// Generated reports whether nodes of this kind let a model change the workspace.
func (k Kind) Generated() bool { return k == KindExec || k == KindPatch || k == KindAgent }

// Workflow is a checked workflow file.
type Workflow struct {
	Name        string // the file's base name unless the author gave one
	Description string
	Path        string  // absolute
	Inputs      []Input // in file order
	Outputs     map[string]*Template
	Workspace   string // WorkspaceInPlace or WorkspaceWorktree
	Scan        string // ScanAll or ScanNew
	Schedule    *Schedule
	On          []string  // event subjects that start the workflow
	Session     *Template // the memory session key; sees inputs and run
	Graph       *Graph
}

// Input is one declared input.
type Input struct {
	Name        string
	Type        string // string, integer, number, boolean, list, object or any
	Default     any
	Required    bool
	Description string

	// AuthorOnly is set when it reaches a field that no model may choose.
	AuthorOnly bool
}

// Graph is a set of sibling nodes: a workflow's, or a loop's.
type Graph struct {
	Nodes    []*Node // in file order
	byID     map[string]*Node
	ancestry *ancestry // only while compiling
}

// Node returns the node with this id, or nil.
func (g *Graph) Node(id string) *Node { return g.byID[id] }

// Node is one step, with the workflow's defaults applied and its plan resolved.
// Of Run to Remember, only the fields of its Kind are set.
type Node struct {
	ID          string
	Line        int
	Kind        Kind
	Description string

	// Needs are the siblings whose outcomes spread to this node. They include its Guards.
	Needs []string
	// After are siblings that must end first, but whose outcomes do not spread.
	After []string

	When         *Expr
	ForEach      *Expr
	MaxParallel  int // zero leaves it to the engine
	Env          map[string]*Template
	Stdin        *Template
	Timeout      time.Duration // zero when the author set none
	IdleTimeout  time.Duration
	Retry        Retry
	AllowFailure bool
	Always       bool
	Lock         *Template
	Network      []string
	Syscalls     []string
	Secrets      []string
	Unattended   bool
	Limits       Limits
	Read, Write  []string // extra paths, as written
	ReadOnly     bool
	Home         string   // HomeFresh or HomeRun
	Protect      []string // globs; includes agent.protect

	Run      string
	Exec     *Exec
	Prompt   *Prompt
	Agent    *Agent
	Patch    *Expr
	Approval *Approval
	Loop     *Loop
	Child    *Workflow
	With     map[string]*Template
	Slack    *Slack
	Email    *Email
	GitHub   *GitHub
	Remember *Remember

	// Plan is final for all but exec and agent nodes: see PlanFor.
	Plan
	// Guards are the sibling approvals that name this node.
	Guards []string

	own     declared
	reach   string // why its grants make it an effect, if they do
	file    string
	index   int // in its graph
	pending pending
}

// declared is what the author said, from which the plan follows.
type declared struct {
	level          string // the sandbox, from the node or else from a default
	effect         *bool
	sandbox, retry bool // whether the node has these keys itself
}

// Plan is how a node runs.
type Plan struct {
	Effect    bool
	EffectWhy string   // completes "it is an effect because ..."
	Sandbox   string   // empty for a node that runs no command
	Programs  []string // those that its script names
	// Retries is the number of extra attempts. An effect has none unless it has its own `retry`.
	Retries int
}

// Retry is a node's `retry`. Plan.Retries is the number to obey.
type Retry struct {
	Max     int           // extra attempts
	Backoff time.Duration // zero when the author set none
}

// Limits bound a command's resources. Zero leaves a limit to the sandbox.
type Limits struct {
	MemoryMB  int
	CPUs      float64
	Processes int
	OutputMB  int
}

// Exec runs generated code.
type Exec struct {
	Code     *Expr
	Language string // bash, python, javascript, typescript or sql
	OnReject *OnReject
}

// OnReject asks a model for new code after the validator's refusal.
type OnReject struct {
	Prompt *Template // sees rejection
	Max    int       // regenerations
}

// Prompt is one model call. Zero numbers are left to the engine.
type Prompt struct {
	Text, System, Context *Template
	Files, Images         Templates
	Output                string
	Language              string
	Schema                json.RawMessage
	MaxTokens             int
	Budget                int // input tokens
	Attempts              int
}

// Agent is a model's tool loop. Zero numbers are left to the engine.
type Agent struct {
	Goal, Context *Template
	MaxTurns      int
	MaxTokens     int

	protect []string
}

// Approval waits for people.
type Approval struct {
	For              []string // siblings; may be empty
	Risk             string   // low, medium, high or critical
	Message          *Template
	Approvers        []string
	Quorum           int // at least 1
	ExcludeRequester bool
}

// Loop repeats a graph.
type Loop struct {
	Max   int
	Until *Expr // nil means Max passes, and then success
	Graph *Graph
}

// Slack posts a message.
type Slack struct {
	Channel, Text, Thread *Template
}

// Email sends a message. The recipients never depend on nodes or item.
type Email struct {
	To, CC        Templates
	Subject, Body *Template
}

// GitHub calls GitHub. Repo and Methods never depend on nodes or item.
type GitHub struct {
	Repo                            *Template
	Action                          string
	Title, Body, Head, Base, Number *Template
	Labels                          Templates
	Draft                           bool
	Method, Path                    *Template
	JSON                            *Template // use Value
	Methods                         Templates
}

// Remember stores a fact.
type Remember struct {
	Text       *Template
	Scope      string    // project, session or global
	Confidence *Template // a number from 0 to 1
	ValidFrom  *Template // a date, an RFC 3339 time or a span from now
	InvalidAt  *Template
	ExpiresIn  time.Duration
}

// Inner returns the graph of a loop or a child workflow, or nil.
func (n *Node) Inner() *Graph {
	switch {
	case n.Loop != nil:
		return n.Loop.Graph
	case n.Child != nil:
		return n.Child.Graph
	}
	return nil
}

// Walk visits every node in file order, those of loops and children too, with its dotted id.
func (g *Graph) Walk(visit func(id string, n *Node)) { g.walk("", visit) }

func (g *Graph) walk(prefix string, visit func(string, *Node)) {
	for _, n := range g.Nodes {
		visit(prefix+n.ID, n)
		if inner := n.Inner(); inner != nil {
			inner.walk(prefix+n.ID+".", visit)
		}
	}
}
