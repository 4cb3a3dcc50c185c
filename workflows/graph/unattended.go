package graph

import (
	"cmp"
	"fmt"
	"slices"
)

// exposure is generated code that no person will have seen when a node starts.
type exposure struct {
	// ended is over by then, so any approval of the node, or of a node inside it, covers it.
	ended *Node
	// concurrent may still be running, so only a change of order can cover it.
	concurrent *Node
}

// checkUnattended refuses a command with power that could run what a model wrote, unseen.
// A patch can rewrite what `make deploy` does, so coming after generated code is enough.
func (c *compiler) checkUnattended(g *Graph, outer exposure) {
	var writers, sources []*Node // siblings that are or hold generated code, and that code
	for _, n := range g.Nodes {
		if source := firstGenerated(n); source != nil {
			writers, sources = append(writers, n), append(sources, source)
		}
	}
	for _, n := range g.Nodes {
		inner, power := n.Inner(), n.power()
		if c.stopped || inner == nil && power == "" {
			continue
		}
		open := outer
		if len(n.Guards) > 0 {
			open.ended = nil
		}
		for i, writer := range writers {
			switch {
			case writer == n && inner != nil:
				if n.ForEach != nil || n.Loop != nil && n.Loop.Max > 1 || n.Retries > 0 {
					open.ended = cmp.Or(open.ended, sources[i])
				}
			case writer != n && g.precedes(n, writer), g.reviewed(writer, n):
			case writer == n || g.precedes(writer, n):
				open.ended = sources[i]
			default:
				open.concurrent = sources[i]
			}
		}
		if inner != nil {
			c.checkUnattended(inner, open)
		} else if open != (exposure{}) {
			c.report(unattendedError(n, power, open))
		}
	}
	g.ancestry = nil
}

// CheckExposed refuses a workflow that a model may start, if a command of it has power and no
// approval: the model can first rewrite what that command does.
func (w *Workflow) CheckExposed() error {
	var faults Errors
	var visit func(*Graph)
	visit = func(g *Graph) {
		for _, n := range g.Nodes {
			switch {
			case len(n.Guards) > 0:
			case n.Inner() != nil:
				visit(n.Inner())
			case n.power() != "":
				faults = append(faults, Error{n.file, n.Line,
					fmt.Sprintf("node %s %s, and a coding agent can change the files that it runs before it starts the workflow", n.ID, n.power()),
					fmt.Sprintf("add a node with `approval: {for: %s}`, or mark it `unattended: true`", n.ID)})
			}
		}
	}
	if visit(w.Graph); len(faults) > 0 {
		return faults.sorted()
	}
	return nil
}

// power says what makes a command worth a person's look, or "" if nothing does.
func (n *Node) power() string {
	switch {
	case !n.Kind.Sandboxed() || n.Unattended:
		return ""
	case n.Kind == KindAgent && (n.Effect || len(n.Secrets) > 0):
		return "" // the engine asks about each of its calls
	case n.Effect:
		return "is an effect (" + n.EffectWhy + ")"
	case len(n.Secrets) > 0:
		return "has secrets"
	case n.Sandbox == SandboxNone:
		return "has `sandbox: none`"
	}
	return ""
}

func firstGenerated(n *Node) *Node {
	if n.Kind.Generated() {
		return n
	}
	if inner := n.Inner(); inner != nil {
		for _, other := range inner.Nodes {
			if source := firstGenerated(other); source != nil {
				return source
			}
		}
	}
	return nil
}

// reviewed reports whether an approval of n sees the writer's work: either what it did, or, where
// it approves the writer too, the code that it is about to run.
func (g *Graph) reviewed(writer, n *Node) bool {
	return slices.ContainsFunc(n.Guards, func(id string) bool {
		approval := g.byID[id]
		if g.precedes(writer, approval) {
			return true
		}
		code := writer.Patch
		if writer.Exec != nil {
			code = writer.Exec.Code
		}
		if !slices.Contains(writer.Guards, id) || code == nil && writer != n {
			return false
		}
		return !slices.ContainsFunc(append(code.Nodes(), writer.ForEach.Nodes()...), func(origin string) bool {
			return g.byID[origin] != nil && !g.precedes(g.byID[origin], approval)
		})
	})
}

func unattendedError(n *Node, power string, open exposure) Error {
	source := cmp.Or(open.concurrent, open.ended)
	relation := fmt.Sprintf("comes after the %s node %s", source.Kind, source.ID)
	fix := fmt.Sprintf("add a node with `approval: {for: %s}`", n.ID)
	if len(n.Guards) > 0 {
		fix = fmt.Sprintf("make the approval %s come after the generated code", n.Guards[0])
	}
	switch {
	case open.concurrent != nil:
		relation = fmt.Sprintf("may run after or beside the %s node %s", source.Kind, source.ID)
		fix = fmt.Sprintf("use `needs` to put it before %s, or else after it with `approval: {for: %s}`", source.ID, n.ID)
	case source == n:
		relation = "runs generated code"
	}
	return Error{n.file, n.Line,
		fmt.Sprintf("node %s %s and %s, with no approval that sees that code first", n.ID, power, relation),
		fix + ", or mark it `unattended: true`"}
}
