package graph

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Facts are what a script's syntax tree shows.
type Facts struct {
	Programs  []string
	Publisher string // such as "git push"; empty if there is none
}

// Options connect the checker to the rest of the engine. Any may be left zero.
type Options struct {
	DefaultSandbox string // SandboxSeccomp if empty
	Inspect        func(script string) Facts
	CheckGrant     func(grant string) error
	CheckSyscalls  func(group string) error
	IsPreset       func(grant string) bool
	// CheckCommand looks for contradictions among the settings of a node that runs commands.
	CheckCommand func(*Node) error
}

// Compile checks a snapshot and plans its nodes. The error is of type Errors.
func Compile(source Source, options Options) (*Workflow, error) {
	c := newCompiler(source, options)
	c.format = theFormat()
	w := c.workflow(source.Path, nil)
	if !c.stopped && w != nil {
		c.checkUnattended(w.Graph, exposure{})
	}
	if len(c.errors) > 0 {
		return nil, c.errors.sorted()
	}
	return w, nil
}

// compiler holds what a workflow shares with its children.
type compiler struct {
	source    Source
	options   Options
	format    *format
	documents map[string]*yaml.Node
	parsed    map[string]*parsed // expressions, by source
	awkward   map[string]bool    // names that CEL needs quoted
	open      []string           // the files being read, outermost first

	nodes, edges, depth, spent int

	errors  Errors
	faults  int  // errors, with their repeats
	stopped bool // past a limit
}

func newCompiler(source Source, options Options) *compiler {
	return &compiler{
		source: source, options: options,
		documents: map[string]*yaml.Node{}, parsed: map[string]*parsed{}, awkward: map[string]bool{},
	}
}

// decoder reads one file.
type decoder struct {
	*compiler
	path     string
	defaults []setting // outermost first
	current  *pending  // of the node being read, or else the workflow
}

// setting is a value from `defaults`, or from the loop or workflow node around.
type setting struct {
	entry
	path string
}

// pending is what can be checked only when the whole file has been read.
type pending struct {
	uses  []*Expr
	lines map[string]int // where each node id is mentioned
}

func (c *compiler) report(e Error) {
	// A fault in the defaults repeats for every node, and each suggestion searches every id.
	if c.faults++; c.faults > 3*maxErrors {
		c.stopped = true
	}
	if c.stopped || slices.Contains(c.errors, e) {
		return
	}
	if len(c.errors) == maxErrors {
		e.Cause, e.Remedy, c.stopped = "there are more errors", "mend these first", true
	}
	c.errors = append(c.errors, e)
}

func (d *decoder) fail(line int, cause, remedy string) { d.report(Error{d.path, line, cause, remedy}) }

func (d *decoder) stop(line int, cause, remedy string) {
	d.fail(line, cause, remedy)
	d.stopped = true
}

func (c *compiler) workflow(path string, inherited []setting) *Workflow {
	d := &decoder{compiler: c, path: path, defaults: inherited, current: &pending{}}
	root := d.parse()
	if root == nil {
		return nil
	}
	c.open = append(c.open, path)
	defer func() { c.open = c.open[:len(c.open)-1] }()

	for _, e := range d.entries(d.lookup(root, "defaults")) {
		d.defaults = append(slices.Clip(d.defaults), setting{e, path})
	}
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	w := &Workflow{Name: name, Path: path, Workspace: WorkspaceInPlace, Scan: ScanAll}
	c.format.workflow.fill(d, entry{"the workflow", root.Line, root}, w)
	if w.Graph == nil || c.stopped {
		return nil
	}
	top := &frame{workflow: w, graph: w.Graph}
	d.linkGraph(top)
	for _, e := range d.current.uses {
		d.link(e, top)
	}
	return w
}

// checkDefaults reads the defaults once for their faults, since they may apply to no node.
func (d *decoder) checkDefaults(e entry, allowed fields[Node]) bool {
	outer := d.current
	d.current = &pending{}
	defer func() { d.current = outer }()
	return isNull(e.value) || allowed.fill(d, e, &Node{})
}

func nodes() codec[*Graph] {
	s := schema{"type": "object", "minProperties": 1, "additionalProperties": schema{"$ref": "#/$defs/node"}}
	return codec[*Graph]{s, (*decoder).graph}
}

func (d *decoder) graph(e entry) *Graph {
	g := &Graph{byID: map[string]*Node{}}
	if d.depth++; d.depth > MaxNesting+1 {
		d.stop(e.line, fmt.Sprintf("loops and children nest deeper than the limit of %d", MaxNesting), "flatten them")
	}
	defer func() { d.depth-- }()
	if e.value.Kind != yaml.MappingNode || len(e.value.Content) == 0 {
		d.fail(e.line, "`nodes` must map at least one id to a node", "write it as in `nodes: {test: {run: make test}}`")
		return g
	}
	for _, member := range d.members(e, checkName) {
		if d.nodes++; d.nodes > MaxNodes {
			d.stop(member.line, fmt.Sprintf("the workflow has more than the limit of %d nodes", MaxNodes), "use for_each, or split it")
		}
		if d.stopped {
			return g
		}
		n := d.node(member)
		n.index = len(g.Nodes)
		g.Nodes, g.byID[n.ID] = append(g.Nodes, n), n
	}
	d.order(g)
	return g
}

func (d *decoder) node(e entry) *Node {
	n := &Node{ID: e.key, Line: e.line, Home: HomeFresh, file: d.path}
	d.noteName(n.ID)
	outer, outerDefaults := d.current, d.defaults
	d.current = &n.pending
	defer func() { d.current, d.defaults = outer, outerDefaults }()

	entries := d.entries(e.value)
	kinds := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return d.format.kinds.index(e.key) < 0 })
	if len(kinds) > 0 {
		n.Kind = Kind(kinds[0].key)
	}
	d.applyDefaults(n, entries)
	if n.Kind == KindLoop || n.Kind == KindWorkflow {
		d.handDown(n, entries)
	}
	faults := d.faults
	known := d.format.node.fill(d, entry{"node " + n.ID, e.line, e.value}, n)
	switch {
	case len(kinds) > 1:
		d.fail(kinds[1].line, fmt.Sprintf("node %s has both `%s` and `%s`", n.ID, kinds[0].key, kinds[1].key), "a node does one thing: split it in two, joined by `needs`")
	case len(kinds) == 0 && known:
		d.fail(e.line, fmt.Sprintf("node %s does nothing", n.ID), "give it one of "+strings.Join(d.format.kinds.names(), ", "))
	}
	for _, given := range entries {
		if owner, limited := d.format.owners[given.key]; limited && len(kinds) > 0 && owner != n.Kind {
			d.fail(given.line, fmt.Sprintf("`%s` does nothing on a %s node", given.key, n.Kind), fmt.Sprintf("it belongs beside `%s`", owner))
		}
	}
	if n.Agent != nil {
		n.protect(n.Agent.protect)
	}
	if n.Child != nil {
		d.checkWith(n, find(entries, "with"))
	}
	n.own.sandbox, n.own.retry = find(entries, "sandbox").value != nil, find(entries, "retry").value != nil
	d.plan(n)
	if d.options.CheckCommand != nil && n.Kind.Sandboxed() && d.faults == faults {
		if err := d.options.CheckCommand(n); err != nil {
			d.fail(n.Line, "node "+n.ID+" cannot run as it is written", err.Error())
		}
	}
	return n
}

// applyDefaults reads each default that suits the node, so that its own keys then override them.
func (d *decoder) applyDefaults(n *Node, own []entry) {
	if n.Kind == KindLoop || n.Kind == KindWorkflow || n.Kind == KindApproval {
		return // a default timeout or allow_failure must not cut short, or wave through, a wait for a person
	}
	path := d.path
	defer func() { d.path = path }()
	for _, s := range d.defaults {
		suits := d.format.step.index(s.key) >= 0 || n.Kind.Sandboxed() && (d.format.command.index(s.key) >= 0 || s.key == "effect")
		merges := s.key == "env" || s.key == "limits" || s.key == "protect"
		if d.path = s.path; suits && (merges || find(own, s.key).value == nil) && d.spend(s.value) {
			d.format.node[d.format.node.index(s.key)].read(d, s.entry, n)
		}
	}
}

// handDown makes the command settings of a loop or a workflow node the defaults of the nodes inside.
func (d *decoder) handDown(n *Node, entries []entry) {
	d.defaults = slices.Clone(d.defaults)
	if n.Kind == KindWorkflow { // a child has its own defaults, but what is protected stays so
		d.defaults = slices.DeleteFunc(d.defaults, func(s setting) bool { return s.key != "protect" })
	}
	for _, e := range entries {
		raised, _ := parseBool(e.value.Value)
		if d.format.command.index(e.key) >= 0 || e.key == "protect" || e.key == "effect" && raised {
			d.defaults = append(d.defaults, setting{e, d.path})
		}
		if e.key == "env" && n.Kind == KindWorkflow && strings.Contains(string(d.appendJSON(nil, e.value)), openMark) {
			d.fail(e.line, "a child cannot evaluate its parent's ${{ }} in `env`", "pass the value by `with`")
			d.defaults = d.defaults[:len(d.defaults)-1]
		}
	}
}

func child() codec[*Workflow] {
	file := word(nil)
	return codec[*Workflow]{file.schema, func(d *decoder, e entry) *Workflow {
		faults := d.faults
		path := childPath(d.path, file.read(d, e))
		switch _, found := d.source.Files[path]; {
		case d.faults != faults:
		case !found:
			why := cmp.Or(d.source.Unread[path], "it is not in the snapshot")
			d.fail(e.line, fmt.Sprintf("cannot read the child workflow %s: %s", path, why), "give its path from this file's folder")
		case slices.Contains(d.open, path):
			d.fail(e.line, fmt.Sprintf("the workflow %s includes itself", filepath.Base(path)), "use a `loop` to repeat")
		default:
			return d.workflow(path, d.defaults)
		}
		return nil
	}}
}

// checkWith holds a workflow node's `with` against its child's inputs.
func (d *decoder) checkWith(n *Node, with entry) {
	for _, e := range d.entries(with.value) {
		in := n.Child.input(e.key)
		if in == nil {
			d.fail(e.line, fmt.Sprintf("the workflow %s has no input %q", n.Child.Name, e.key), suggest(e.key, n.Child.inputNames()))
			continue
		}
		for _, expr := range n.With[e.key].exprs {
			if in.AuthorOnly { // a child is no way round
				expr.place = authorOnly
			}
		}
		if _, fixed := n.With[e.key].Static(); fixed {
			value, _ := n.With[e.key].Value(Scope{})
			if _, err := in.convert(value); err != nil {
				d.fail(e.line, err.Error(), "change the value, or the input's type")
			}
		}
	}
	for _, in := range n.Child.Inputs {
		if in.Required && n.With[in.Name] == nil {
			d.fail(n.Line, fmt.Sprintf("the workflow %s needs the input %q", n.Child.Name, in.Name), "give it under `with`")
		}
	}
	for name := range n.Child.Outputs {
		d.noteName(name)
	}
}

func nodeIDs() codec[[]string] {
	id := word(nil)
	ids := list(codec[string]{id.schema, func(d *decoder, e entry) string {
		if d.current.lines == nil {
			d.current.lines = map[string]int{}
		}
		d.current.lines[e.value.Value] = e.line
		return id.read(d, e)
	}})
	return codec[[]string]{ids.schema, func(d *decoder, e entry) []string { return unique(ids.read(d, e)) }}
}

func (n *Node) exec() *Exec {
	if n.Exec == nil {
		n.Exec = &Exec{Language: "bash"}
	}
	return n.Exec
}

func (n *Node) protect(globs []string) { n.Protect = unique(append(n.Protect, globs...)) }
