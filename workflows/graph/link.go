package graph

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// frame is where an expression stands, which decides what it can see.
type frame struct {
	workflow *Workflow
	graph    *Graph
	node     *Node  // nil once the whole graph has ended
	outer    *frame // that of the enclosing loop node
}

// fault is an Error that has no place yet.
type fault struct{ cause, remedy string }

func (d *decoder) linkGraph(f *frame) {
	for _, n := range f.graph.Nodes {
		at := &frame{f.workflow, f.graph, n, f.outer}
		var inside *frame
		if n.Loop != nil && n.Loop.Graph != nil {
			inside = &frame{f.workflow, n.Loop.Graph, nil, at}
			d.linkGraph(inside)
		}
		for _, e := range n.pending.uses {
			switch {
			case e.place == afterPass && inside != nil:
				d.link(e, inside)
			case e.place == afterPass:
			case n.Loop != nil && !slices.Contains([]string{"when", "for_each", "lock"}, e.field):
				// What a loop hands down is checked in the nodes that get it, and means nothing on the loop.
				n.Env, n.Stdin = nil, nil
			default:
				d.link(e, at)
			}
		}
		n.pending = pending{}
	}
}

// link parses an expression, and checks each of its references against what it can see.
func (d *decoder) link(e *Expr, at *frame) {
	if d.stopped {
		return
	}
	report := func(f *fault) {
		d.report(Error{e.file, e.line, fmt.Sprintf("%s: `%s`: %s", e.field, excerpt(e.source), f.cause), f.remedy})
	}
	found := typeAny
	if r, ok := plainReference(e.source, d.awkward); ok {
		e.plain, e.refs = true, []reference{r}
	} else {
		e.parsed = d.parseCEL(e.source)
		if f := e.parsed.fault; f != nil {
			if e.want == typeString {
				f = &fault{f.cause, "it takes an expression such as nodes.ID.text; for a script of your own, use `run`"}
			}
			report(f)
			return
		}
		e.refs, e.plain, found = slices.Clone(e.parsed.refs), e.parsed.plain, e.parsed.result
	}
	for i := range e.refs {
		r := &e.refs[i]
		leaf, f := at.check(r, e.place)
		if f == nil {
			f = r.checkComparison(leaf)
		}
		if f != nil {
			report(f)
		} else if e.plain {
			found = leaf
		}
	}
	if e.want != "" && found != typeAny && found != e.want {
		report(&fault{fmt.Sprintf("it is %s, not %s", withArticle(found), withArticle(e.want)), typeRemedy(e.want)})
	}
}

// checkComparison catches a test that could never be true, such as exit_code == "0".
func (r *reference) checkComparison(leaf string) *fault {
	other := typeOf(r.compared)
	numeric := func(name string) bool { return name == typeInteger || name == typeNumber }
	if r.compared == nil || r.probe || leaf == typeAny || numeric(leaf) && numeric(other) {
		return nil
	}
	if leaf != other {
		return &fault{fmt.Sprintf("%s never equals %s", withArticle(leaf), withArticle(other)), "compare it with " + withArticle(leaf)}
	}
	states := []string{"succeeded", "failed", "rejected", "skipped", "cancelled"}
	if state, _ := r.compared.(string); r.node != nil && r.steps[len(r.steps)-1] == "state" && !slices.Contains(r.steps, "json") && !slices.Contains(states, state) {
		return &fault{fmt.Sprintf("no node ends in the state %q", excerpt(state)), suggest(state, states)}
	}
	return nil
}

// check links a reference and gives the type that it leads to.
func (f *frame) check(r *reference, where place) (string, *fault) {
	if where == authorOnly && r.root != rootInputs && r.root != rootRun {
		return "", &fault{"this value decides where a message goes or whose memory is read, which is the author's to choose, so it cannot use " + r.root, "write it out, or use inputs"}
	}
	switch r.root {
	case rootInputs:
		known := map[string]string{}
		for i, in := range f.workflow.Inputs {
			known[in.Name] = in.Type
			if where == authorOnly && (len(r.steps) == 0 || r.steps[0] == in.Name) {
				f.workflow.Inputs[i].AuthorOnly = true
			}
		}
		leaf, fault := member(r.root, known, r.steps)
		if fault != nil && len(known) == 0 {
			fault.remedy = "declare it under `inputs`"
		}
		return leaf, fault
	case rootRun:
		return member(r.root, map[string]string{"id": typeString, "workflow": typeString, "workspace": typeString}, r.steps)
	case rootRejection:
		if where != seesRejection {
			return "", &fault{"there is no rejection here", "use it in on_reject.prompt"}
		}
		return within(r.root, typeString, r.steps)
	case rootItem:
		for at := f; at != nil; at = at.outer {
			if at.node != nil && at.node.ForEach != nil && (at != f || where != beforeItems) {
				return typeAny, nil
			}
		}
		return "", &fault{"there is no item here", "give the node a `for_each`"}
	case rootNodes:
		return f.checkNode(r)
	}
	if f.outer == nil {
		return "", &fault{"there is no " + r.root + " here", "use it inside a `loop`"}
	}
	if r.root == rootPass {
		return within(r.root, typeInteger, r.steps)
	}
	if len(r.steps) == 0 && r.tested {
		return typeObject, nil
	}
	if len(r.steps) > 0 && r.steps[0] == rootNodes && (f.graph.byID[rootNodes] == nil || len(r.steps) > 1 && f.graph.byID[fmt.Sprint(r.steps[1])] != nil) {
		r.steps = r.steps[1:]
	}
	n, fault := pick(f.graph, "previous.nodes", r.steps)
	if fault != nil {
		return "", fault
	}
	return r.bind(n)
}

func pick(g *Graph, path string, steps []any) (*Node, *fault) {
	if len(steps) == 0 {
		return nil, &fault{path + " must be followed by a node's id", "write " + path + ".ID"}
	}
	id, isName := steps[0].(string)
	if !isName || g.byID[id] == nil {
		return nil, &fault{fmt.Sprintf("there is no node %q", fmt.Sprint(steps[0])), suggest(id, g.ids())}
	}
	return g.byID[id], nil
}

func (f *frame) checkNode(r *reference) (string, *fault) {
	if len(r.steps) == 0 {
		_, fault := pick(f.graph, r.root, nil)
		return "", fault
	}
	id := fmt.Sprint(r.steps[0])
	var visible []string
	for at := f; at != nil; at = at.outer {
		switch n := at.graph.byID[id]; {
		case n == nil:
		case n == at.node && at != f:
			return "", &fault{fmt.Sprintf("the loop %s has no results while it runs", id), "use pass, previous, or the nodes inside it"}
		case n == at.node:
			return "", &fault{fmt.Sprintf("node %s cannot use its own results", id), "in a loop, use previous.nodes." + id}
		case at.node == nil || at.graph.precedes(n, at.node):
			return r.bind(n)
		case at.graph.precedes(at.node, n):
			return "", &fault{fmt.Sprintf("node %s comes after %s", id, at.node.ID), "reorder them or, in a loop, use previous.nodes." + id}
		default:
			return "", &fault{fmt.Sprintf("node %s may not have ended when %s starts", id, at.node.ID), fmt.Sprintf("add `needs: [%s]` to %s", id, at.node.ID)}
		}
	}
	for at := f; at != nil; at = at.outer {
		visible = append(visible, at.graph.ids()...)
		for _, n := range at.graph.Nodes {
			if n.Loop != nil && n.Loop.Graph != nil && n.Loop.Graph.byID[id] != nil {
				return "", &fault{fmt.Sprintf("node %s is inside the loop %s", id, n.ID), fmt.Sprintf("write nodes.%s.nodes.%s", n.ID, id)}
			}
		}
	}
	return "", &fault{fmt.Sprintf("there is no node %q", id), suggest(id, visible)}
}

// bind points the reference, whose first step is n's id, at n.
func (r *reference) bind(n *Node) (leaf string, f *fault) {
	r.node = n
	r.steps, leaf, f = checkResults(n, n.ForEach != nil, r.steps[1:])
	return leaf, f
}

// checkResults checks steps into a node's results, and gives them in canonical form.
func checkResults(n *Node, fanOut bool, steps []any) ([]any, string, *fault) {
	known := resultTypes(n.Kind)
	if fanOut {
		if steps = canonical(n, steps); known[fmt.Sprint(steps[0])] != "" && resultTypes("")[fmt.Sprint(steps[0])] == "" {
			return nil, "", &fault{fmt.Sprintf("node %s runs for each item, so it has no single %v", n.ID, steps[0]),
				fmt.Sprintf("write nodes.%s[0].%v or nodes.%[1]s.results.map(r, r.%[2]v)", n.ID, steps[0])}
		}
		known = resultTypes("")
	}
	if n.Kind == "" { // reported already
		return steps, typeAny, nil
	}
	leaf, f := member("node "+n.ID, known, steps)
	if f != nil || len(steps) < 2 {
		return steps, leaf, f
	}
	rest := steps[2:]
	switch {
	case fanOut:
		rest, leaf, f = checkResults(n, false, rest)
	case steps[0] == rootNodes && n.Loop != nil && n.Loop.Graph != nil:
		var inner *Node
		if inner, f = pick(n.Loop.Graph, "nodes", steps[1:]); f == nil {
			rest, leaf, f = checkResults(inner, inner.ForEach != nil, rest)
		}
	case steps[0] == "outputs" && n.Child != nil:
		outputs := map[string]string{}
		for name := range n.Child.Outputs {
			outputs[name] = typeAny
		}
		leaf, f = member("the outputs of "+n.Child.Name, outputs, steps[1:])
	case steps[0] == "json" && n.Prompt != nil && n.Prompt.Schema != nil:
		f = checkAnswer(n, steps[1:])
	}
	return slices.Concat(steps[:2], rest), leaf, f
}

// checkAnswer holds steps against a prompt's schema, as far as that lists properties.
func checkAnswer(n *Node, steps []any) *fault {
	s := new(jsonschema.Schema)
	_ = json.Unmarshal(n.Prompt.Schema, s) // checked when it was read
	for _, step := range steps {
		name, isName := step.(string)
		if !isName {
			s = s.Items
		} else if property := s.Properties[name]; property != nil {
			s = property
		} else if closed := s.AdditionalProperties == nil || s.AdditionalProperties.Not != nil; closed && len(s.Properties) > 0 &&
			s.Ref == "" && len(s.AllOf)+len(s.AnyOf)+len(s.OneOf)+len(s.PatternProperties) == 0 && s.If == nil {
			return &fault{fmt.Sprintf("the schema of node %s has no property %q", n.ID, name), suggest(name, slices.Sorted(maps.Keys(s.Properties)))}
		} else {
			s = nil
		}
		if s == nil {
			break
		}
	}
	return nil
}

// member checks the first of steps against the fields that its owner is known to have.
func member(owner string, known map[string]string, steps []any) (string, *fault) {
	if len(steps) == 0 {
		return typeObject, nil
	}
	name, _ := steps[0].(string)
	if known[name] == "" {
		return "", &fault{fmt.Sprintf("there is no %q in %s", fmt.Sprint(steps[0]), owner), suggest(name, slices.Sorted(maps.Keys(known)))}
	}
	return within(name, known[name], steps[1:])
}

func within(name, typeName string, steps []any) (string, *fault) {
	if len(steps) == 0 {
		return typeName, nil
	}
	_, isName := steps[0].(string)
	if typeName == typeAny || typeName == typeObject && isName || typeName == typeList && !isName {
		return typeAny, nil
	}
	return "", &fault{fmt.Sprintf("%s is %s, so it has no %q", name, withArticle(typeName), fmt.Sprint(steps[0])), "use size(x) for a length, and a node's json for fields of its output"}
}
