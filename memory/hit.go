package memory

import (
	"cmp"
	"slices"
)

// hit is a fact's score in some ranking.
type hit struct {
	Ref   ref
	Score float64
}

// before puts the newer of two equals first.
func (h hit) before(other hit) bool {
	return h.Score > other.Score || h.Score == other.Score && h.Ref > other.Ref
}

func refsOf(hits []hit) []ref { return column(hits, func(h hit) ref { return h.Ref }) }

// top sorts hits, best first, and returns the first few.
func top(hits []hit, count int) []hit {
	slices.SortFunc(hits, func(a, b hit) int {
		if a.Score != b.Score {
			return cmp.Compare(b.Score, a.Score)
		}
		return cmp.Compare(b.Ref, a.Ref)
	})
	return hits[:min(count, len(hits))]
}

// podium keeps the best of many hits. Once it is full, most are turned away by one comparison.
type podium struct {
	size int
	heap []hit // the worst at its root
}

func (p *podium) offer(h hit) {
	if len(p.heap) < p.size || h.before(p.heap[0]) {
		p.admit(h)
	}
}

func (p *podium) admit(h hit) {
	if len(p.heap) < p.size {
		if p.heap = append(p.heap, h); len(p.heap) == p.size {
			slices.Reverse(p.sorted())
		}
		return
	}
	at := 0
	for child := 1; child < p.size; at, child = child, 2*child+1 {
		if child+1 < p.size && p.heap[child].before(p.heap[child+1]) {
			child++
		}
		if p.heap[child].before(h) {
			break
		}
		p.heap[at] = p.heap[child]
	}
	p.heap[at] = h
}

func (p *podium) sorted() []hit { return top(p.heap, p.size) }
