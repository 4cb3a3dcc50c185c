package memory

import (
	"math"
	"slices"
)

const (
	// BM25's k1 and b, at values usual for short passages.
	saturation, lengthWeight = 0.9, 0.5
	// meaningWeight is the vector ranking's share of a fused score.
	meaningWeight = 0.35
	// unrelated is the cosine below which a fact gains nothing from its meaning.
	unrelated = 0.2
	// A match lends these shares of its score to the facts stored next to it, and next but one.
	lentToNext, lentToSecond = 0.5, 0.4
)

// textScores holds the BM25 score of every fact in reach, by block.
type textScores map[int64]*[blockSize]float32

func (t textScores) of(fact ref) float64 {
	if block := t[fact>>blockBits]; block != nil {
		return float64(block[fact%blockSize])
	}
	return 0
}

func (t textScores) best(count int) []hit {
	best := podium{size: count}
	for block, scores := range t {
		for offset, score := range scores {
			if score > 0 {
				best.offer(hit{block<<blockBits | int64(offset), float64(score)})
			}
		}
	}
	return best.sorted()
}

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
	scores, perTerm := textScores{}, saturation*lengthWeight*facts/max(terms, 1)
	for _, list := range lists {
		if scores[list.Block] == nil {
			scores[list.Block] = new([blockSize]float32)
		}
		block, n := scores[list.Block], holding[list.Term]
		rarity := math.Log(1 + (max(facts-n, 0)+0.5)/(n+0.5))
		for entries := list.Entries; len(entries) >= entryBytes; entries = entries[entryBytes:] {
			offset, occurrences, length := unpackEntry(entries)
			tf := float64(occurrences)
			block[offset] += float32(rarity * tf * (saturation + 1) / (tf + saturation*(1-lengthWeight) + perTerm*float64(length)))
		}
	}
	return scores
}

// fuse scores the best facts of both rankings, which come best first, from 0 to 1.
// A fact that is not embedded yet stands on its words alone, so that a new one is not pushed down.
func fuse(text textScores, byText, byMeaning []hit, embedded func(ref) bool) []hit {
	meaning, floor := map[ref]float64{}, unrelated
	if len(byMeaning) == depth {
		floor = max(floor, byMeaning[depth-1].Score)
	}
	for _, h := range byMeaning {
		if h.Score > floor {
			meaning[h.Ref] = (h.Score - floor) / (byMeaning[0].Score - floor)
		}
	}
	return withContext(slices.Concat(byText, byMeaning), func(fact ref) (score float64) {
		if len(byText) > 0 {
			score = min(text.of(fact)/byText[0].Score, 1)
		}
		if embedded(fact) {
			score = (1-meaningWeight)*score + meaningWeight*meaning[fact]
		}
		return score
	})
}

// withContext raises the facts that were stored beside a good match: what is written in one go,
// be it a conversation, a log or a document, is about one thing. Where order means nothing, two
// rules keep it harmless. A fact must match by itself to gain, and the best match stays first.
func withContext(matches []hit, own func(ref) float64) []hit {
	lent, best := map[ref]float64{}, hit{}
	for _, m := range matches {
		m.Score = own(m.Ref)
		for i, share := range [...]float64{lentToSecond, lentToNext, 0, lentToNext, lentToSecond} {
			near := m.Ref + int64(i) - 2
			lent[near] = max(lent[near], share*m.Score)
		}
		if m.before(best) {
			best = m
		}
	}
	lent[best.Ref] = lentToNext * best.Score
	var hits []hit
	for fact, gain := range lent {
		if score := own(fact); score > 0 {
			hits = append(hits, hit{fact, (score + gain) / (1 + lentToNext)})
		}
	}
	return hits
}
