package workflows

import (
	"cmp"
	"slices"
	"strconv"
)

// graph is the steps inside a step. Each begins once those before it have ended and there is room.
type graph struct {
	owner  *step
	inside *Enter
	items  []int
	// blockers counts, for each position, the steps that must end first, and followers lists those that it blocks.
	blockers  []int
	followers [][]int
	ready     []int
	underWay  int
	limit     int
}

func newGraph(owner *step, inside *Enter) *graph {
	g := &graph{owner: owner, inside: inside}
	for _, span := range inside.Items {
		for i := span.From; i < span.To; i++ {
			g.items = append(g.items, i)
		}
	}
	count := len(inside.Nodes) + len(g.items)
	g.blockers, g.followers, g.limit = make([]int, count), make([][]int, count), cmp.Or(inside.Parallel, count)
	for i, node := range inside.Nodes {
		g.blockers[i] = len(node.After)
		for _, before := range node.After {
			g.followers[before] = append(g.followers[before], i)
		}
	}
	for i, blockers := range g.blockers {
		if blockers == 0 {
			g.ready = append(g.ready, i)
		}
	}
	return g
}

func (g *graph) key(position int) string {
	if g.items != nil {
		return g.owner.key + "[" + strconv.Itoa(g.items[position]) + "]"
	}
	return g.inside.Prefix + g.inside.Nodes[position].ID
}

// admit makes one more step due, if any may begin. The innermost graph goes first, so that few are open at a time.
func (r *run) admit() bool {
	for _, g := range slices.Backward(r.graphs) {
		if len(g.ready) > 0 && g.underWay < g.limit {
			r.due = append(r.due, &step{key: g.key(g.ready[0]), graph: g, position: g.ready[0]})
			g.ready = g.ready[1:]
			g.underWay++
			return true
		}
	}
	return false
}

// leave takes a step that has ended out of its graph. After the last, the graph's owner is due.
func (r *run) leave(s *step) {
	g := s.graph
	for _, follower := range g.followers[s.position] {
		if g.blockers[follower]--; g.blockers[follower] == 0 {
			g.ready = append(g.ready, follower)
		}
	}
	if g.underWay--; g.underWay == 0 && len(g.ready) == 0 {
		r.graphs = slices.DeleteFunc(r.graphs, func(other *graph) bool { return other == g })
		r.due = append(r.due, g.owner)
	}
}
