package graph

import (
	"errors"
	"io"
)

var errPending = errors.New("the parser has not landed yet")

// Source is a snapshot of a workflow file and all its children. It survives JSON.
type Source struct {
	Path  string            `json:"path"`  // the root file, absolute
	Files map[string][]byte `json:"files"` // by absolute path
}

// Facts are what a script's syntax tree shows.
type Facts struct {
	Programs  []string
	Publisher string // such as "git push"; empty if there is none
}

// Options connect the checker to the rest of the engine. Any may be left zero.
type Options struct {
	DefaultSandbox string
	Inspect        func(script string) Facts
	CheckGrant     func(grant string) error
	CheckSyscalls  func(group string) error
	IsPreset       func(grant string) bool
}

// Read snapshots a workflow file and its children.
func Read(path string) (Source, error) { return Source{}, errPending }

// Compile checks a snapshot. The error is of type Errors.
func Compile(Source, Options) (*Workflow, error) { return nil, errPending }

// Bind fills defaults, converts strings to the declared types, and refuses unknown or missing inputs.
func (w *Workflow) Bind(map[string]any) (map[string]any, error) { return nil, errPending }

// PlanFor gives the plan of an exec node, or of one call of an agent, once its code is known.
func (n *Node) PlanFor(Facts) Plan { return n.Plan }

// Lookup gives the results of a node.
type Lookup func(id string) (map[string]any, bool)

// Lazy is a result that is computed only if an expression reads it.
type Lazy func() (any, error)

// Blob is text on disk.
type Blob interface {
	Open() (io.ReadCloser, error)
	Size() int64
}

// Scope is what an expression can see.
type Scope struct {
	Inputs, Run     map[string]any
	Item            any
	Pass            int
	Rejection       string
	Nodes, Previous Lookup
}

// Expr is a CEL expression.
type Expr struct{}

func (*Expr) Eval(Scope) (any, error)    { return nil, errPending }
func (*Expr) Bool(Scope) (bool, error)   { return false, errPending }
func (*Expr) List(Scope) ([]any, error)  { return nil, errPending }
func (*Expr) Text(Scope) (string, error) { return "", errPending }
func (*Expr) Nodes() []string            { return nil }
func (*Expr) String() string             { return "" }

// Template is a text field. A nil Template is empty.
type Template struct{}

func (*Template) Render(Scope) (string, error)        { return "", errPending }
func (*Template) Value(Scope) (any, error)            { return nil, errPending }
func (*Template) Reader(Scope) (io.ReadCloser, error) { return nil, errPending }
func (*Template) Static() (string, bool)              { return "", false }
func (*Template) Nodes() []string                     { return nil }
func (*Template) String() string                      { return "" }

// Part is one piece of a rendered template.
type Part struct {
	Text   string
	Source string // the expression that gave Text; empty for the author's own words
}

// Parts renders piece by piece, so that a prompt can trim outputs and keep the author's words.
func (*Template) Parts(Scope) ([]Part, error) { return nil, errPending }

// Templates is a list of text fields.
type Templates []*Template

// Render renders each. One whose whole value is a list gives an element for each of its own.
func (Templates) Render(Scope) ([]string, error) { return nil, errPending }
