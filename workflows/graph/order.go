package graph

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// order checks a graph's edges, and adds those that its approvals imply.
func (d *decoder) order(g *Graph) {
	for _, n := range g.Nodes {
		n.Needs = d.siblings(g, n, "needs", n.Needs)
	}
	for _, n := range g.Nodes {
		if n.Approval == nil {
			continue
		}
		n.Approval.For = d.siblings(g, n, "approves", n.Approval.For)
		for _, id := range n.Approval.For {
			guarded := g.byID[id]
			guarded.Guards = append(guarded.Guards, n.ID)
		}
	}
	for _, n := range g.Nodes {
		if len(n.Guards) > 0 {
			n.Needs = unique(append(n.Needs, n.Guards...))
		}
	}
	edges := g.edges()
	if cycle := findCycle(edges); cycle != nil {
		d.reportCycle(g, cycle)
		return
	}
	visits := make([]visit, len(g.Nodes))
	for _, n := range g.Nodes {
		if n.Approval != nil {
			g.waitForAction(n, edges, visits)
		}
		if d.edges += len(edges[n.index]); d.edges > MaxEdges {
			d.stop(n.Line, fmt.Sprintf("the workflow has more than the limit of %d needs", MaxEdges), "join large groups through one node")
			return
		}
	}
	g.ancestry = &ancestry{edges: edges}
}

// siblings keeps the ids that name another node of the graph, and reports the rest.
func (d *decoder) siblings(g *Graph, n *Node, verb string, ids []string) []string {
	return slices.DeleteFunc(ids, func(id string) bool {
		line := n.pending.lines[id]
		switch {
		case id == n.ID:
			d.fail(line, fmt.Sprintf("node %s %s itself, which is a cycle", n.ID, verb), "remove it")
		case g.byID[id] != nil:
			return false
		case id == "" || d.stopped:
		case strings.ContainsAny(id, ", "):
			d.fail(line, fmt.Sprintf("node %s %s %q, which is not one id", n.ID, verb, excerpt(id)), "write a list, as in [a, b]")
		default:
			others := slices.DeleteFunc(g.ids(), func(other string) bool { return other == n.ID })
			d.fail(line, fmt.Sprintf("node %s %s %q, which is not a node beside it", n.ID, verb, excerpt(id)), suggest(id, others))
		}
		return true
	})
}

func (g *Graph) ids() []string {
	ids := make([]string, len(g.Nodes))
	for i, n := range g.Nodes {
		ids[i] = n.ID
	}
	return ids
}

// edges lists, for each node, the indexes of its needs.
func (g *Graph) edges() [][]int {
	edges := make([][]int, len(g.Nodes))
	for i, n := range g.Nodes {
		for _, id := range n.Needs {
			edges[i] = append(edges[i], g.byID[id].index)
		}
	}
	return edges
}

func findCycle(edges [][]int) []int {
	const unseen, onPath, cleared = 0, 1, 2
	states := make([]byte, len(edges))
	var path []int
	var search func(i int) []int
	search = func(i int) []int {
		if states[i] == onPath {
			return path[slices.Index(path, i):]
		}
		if states[i] == unseen {
			states[i], path = onPath, append(path, i)
			for _, next := range edges[i] {
				if cycle := search(next); cycle != nil {
					return cycle
				}
			}
			states[i], path = cleared, path[:len(path)-1]
		}
		return nil
	}
	for i := range edges {
		if cycle := search(i); cycle != nil {
			return cycle
		}
	}
	return nil
}

func (d *decoder) reportCycle(g *Graph, cycle []int) {
	const shown = 12
	first, fix := g.Nodes[cycle[0]], "remove one of these `needs`, or use a `loop` to repeat"
	var steps []string
	for i, index := range cycle {
		n, next := g.Nodes[index], g.Nodes[cycle[(i+1)%len(cycle)]]
		if slices.Contains(n.Guards, next.ID) {
			fix = fmt.Sprintf("%s approves %s, so it cannot come after it", next.ID, n.ID)
		}
		steps = append(steps, n.ID)
	}
	if len(steps) > shown {
		steps = append(steps[:shown], "...")
	}
	line, written := first.pending.lines[g.Nodes[cycle[1]].ID]
	if !written {
		line = first.Line
	}
	d.fail(line, "the nodes form a cycle: "+strings.Join(append(steps, first.ID), " needs "), fix)
}

// visit is what one approval's search has learnt of a node.
type visit struct {
	approval      *Node
	follows, seen bool
}

// waitForAction orders an approval after all that its guarded nodes need, short of what needs the
// approval itself, so that the request can show the action as it will run.
func (g *Graph) waitForAction(approval *Node, edges [][]int, visits []visit) {
	var follows func(i int) bool
	follows = func(i int) bool {
		if visits[i].approval != approval {
			visits[i] = visit{approval: approval, follows: i == approval.index || slices.ContainsFunc(edges[i], follows)}
		}
		return visits[i].follows
	}
	visits[approval.index] = visit{approval: approval, follows: true, seen: true}
	for _, need := range edges[approval.index] {
		visits[need] = visit{approval: approval, seen: true}
	}
	var climb func(n *Node)
	climb = func(n *Node) {
		for _, i := range edges[n.index] {
			need, later := g.Nodes[i], follows(i)
			if visits[i].seen {
				continue
			}
			visits[i].seen = true
			if later || slices.Contains(n.Guards, need.ID) { // two approvals of one node are asked at once
				climb(need)
			} else {
				approval.After = append(approval.After, need.ID)
				edges[approval.index] = append(edges[approval.index], i)
			}
		}
	}
	for _, id := range approval.Approval.For {
		climb(g.byID[id])
	}
}

// ancestry answers which nodes end before which. It keeps one bit for each pair, and only for the
// nodes asked about, so the largest graph needs 12 MB and most need nothing.
type ancestry struct {
	edges [][]int
	sets  []*big.Int
}

// precedes reports whether a always ends before b starts. In a graph with a cycle, which has been
// reported already, everything does.
func (g *Graph) precedes(a, b *Node) bool {
	if g.ancestry == nil {
		return true
	}
	if near := g.ancestry.edges[b.index]; len(near) <= 8 && slices.Contains(near, a.index) {
		return true
	}
	return g.ancestry.of(b.index).Bit(a.index) == 1
}

func (a *ancestry) of(i int) *big.Int {
	if a.sets == nil {
		a.sets = make([]*big.Int, len(a.edges))
	}
	if a.sets[i] == nil {
		set := new(big.Int)
		for _, parent := range a.edges[i] {
			set.Or(set, a.of(parent)).SetBit(set, parent, 1)
		}
		a.sets[i] = set
	}
	return a.sets[i]
}
