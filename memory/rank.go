package memory

import (
	"container/heap"
	"math"
)

// hit is a fact's score in some ranking.
type hit struct {
	Ref   ref
	Score float64
}

// textScores holds the BM25 score of every fact in reach, by block.
type textScores map[int64]*[blockSize]float32

func (t textScores) of(fact ref) float64 {
	if block := t[fact>>blockBits]; block != nil {
		return float64(block[fact%blockSize])
	}
	return 0
}

func (t textScores) all() []hit {
	var hits []hit
	for block, scores := range t {
		for offset, score := range scores {
			if score > 0 {
				hits = append(hits, hit{block<<blockBits | int64(offset), float64(score)})
			}
		}
	}
	return hits
}

var K1, B, W, N1, N2 = 0.9, 0.4, 0.4, 0.4, 0.2

// bm25 scores postings against the statistics of the scopes in reach, so that no other project affects a rank.
func bm25(lists []posting, shelves []shelf) textScores {
	var facts, terms float64
	for _, s := range shelves {
		facts, terms = facts+float64(s.Facts), terms+float64(s.Terms)
	}
	holding := map[string]float64{}
	for _, list := range lists {
		holding[list.Term] += float64(len(list.Entries) / entryBytes)
	}
	scores, perTerm := textScores{}, K1*B*facts/max(terms, 1)
	for _, list := range lists {
		if scores[list.Block] == nil {
			scores[list.Block] = new([blockSize]float32)
		}
		block, n := scores[list.Block], holding[list.Term]
		rarity := math.Log(1 + (max(facts-n, 0)+0.5)/(n+0.5))
		for entries := list.Entries; len(entries) >= entryBytes; entries = entries[entryBytes:] {
			offset, occurrences, length := unpackEntry(entries)
			tf := float64(occurrences)
			block[offset] += float32(rarity * tf * (K1 + 1) / (tf + K1*(1-B) + perTerm*float64(length)))
		}
	}
	return scores
}

const unrelated = 0.2

func fuse(text textScores, byText, byMeaning []hit, embedded func(ref) bool) []hit {
	meaning := map[ref]float64{}
	if len(byMeaning) > 0 {
		floor := unrelated
		if len(byMeaning) == depth {
			floor = max(floor, byMeaning[depth-1].Score)
		}
		for _, h := range byMeaning {
			if h.Score > floor {
				meaning[h.Ref] = (h.Score - floor) / (byMeaning[0].Score - floor)
			}
		}
	}
	own := func(fact ref) float64 {
		score := 0.0
		if len(byText) > 0 {
			score = text.of(fact) / byText[0].Score
		}
		if embedded(fact) {
			score = (1-W)*score + W*meaning[fact]
		}
		return score
	}
	context := map[ref]float64{}
	for _, list := range [][]hit{byText, byMeaning} {
		for _, h := range list {
			score := own(h.Ref)
			for step, share := range map[int64]float64{-2: N2, -1: N1, 0: 0, 1: N1, 2: N2} {
				context[h.Ref+step] = max(context[h.Ref+step], share*score)
			}
		}
	}
	var hits []hit
	for fact, lent := range context {
		if score := own(fact); score > 0 {
			hits = append(hits, hit{fact, score + lent})
		}
	}
	return hits
}

// queue yields hits from the best down, and the newer of two equals first, without sorting them all.
type queue []hit

func newQueue(hits []hit) *queue {
	q := queue(hits)
	heap.Init(&q)
	return &q
}

func (q *queue) take(count int) []hit {
	var taken []hit
	for len(taken) < count && q.Len() > 0 {
		taken = append(taken, heap.Pop(q).(hit))
	}
	return taken
}

func (q *queue) Len() int      { return len(*q) }
func (q *queue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(h any)    { *q = append(*q, h.(hit)) }

func (q *queue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	return a.Score > b.Score || a.Score == b.Score && a.Ref > b.Ref
}

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
