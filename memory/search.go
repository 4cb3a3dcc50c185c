package memory

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/words"
)

// depth is how many facts each of the two rankings puts forward.
const depth = 64

// search is one task on its way through the two rankings.
type search struct {
	store  *Store
	terms  []string
	vector []float32 // nil without embeddings
	model  *model
}

// match is a routable fact, its text on one line.
type match struct {
	Ref      ref
	ID, Text string
	score    float64
}

func (q *search) run(ctx context.Context, tx pgx.Tx, limit int) ([]match, error) {
	shelves, err := inReach(ctx, tx)
	if err != nil || len(shelves) == 0 {
		return nil, err
	}
	var lookups []*lookup
	for _, scope := range shelves {
		if q.vector != nil && scope.ModelID == q.model.ID {
			p, err := q.beginLookup(ctx, tx, scope)
			if err != nil {
				return nil, err
			}
			lookups = append(lookups, p)
		}
	}
	lists, err := query[posting](ctx, tx, `SELECT term, block, entries FROM postings WHERE scope_id = ANY ($1) AND term = ANY ($2)`,
		column(shelves, func(s shelf) int64 { return s.ID }), q.terms)
	if err != nil {
		return nil, err
	}
	text := bm25(lists, shelves)
	matches, err := q.routableOf(ctx, tx, text.best, max(depth, limit), "'', ''")
	if err != nil {
		return nil, err
	}
	byText := column(matches, func(m match) hit { return hit{m.Ref, m.score} })
	var byMeaning []hit
	for _, p := range lookups {
		hits, err := q.nearest(ctx, tx, p, byText)
		if err != nil {
			return nil, err
		}
		byMeaning = append(byMeaning, hits...)
	}
	fused := fuse(text, byText, top(byMeaning, depth), func(fact ref) bool {
		return slices.ContainsFunc(lookups, func(p *lookup) bool { return fact >= p.scope.at(0) && fact < p.scope.at(p.scope.Embedded) })
	})
	found, err := q.routableOf(ctx, tx, func(count int) []hit { return top(fused, count) }, limit, "id, text")
	for i := range found {
		found[i].Text = words.Flat(found[i].Text)
	}
	return found, err
}

func inReach(ctx context.Context, tx pgx.Tx) ([]shelf, error) {
	return query[shelf](ctx, tx, `SELECT `+shelfColumns+` FROM reach WHERE facts > 0`)
}

// routableOf reads a ranking's best routable facts, going further down for as long as too few are.
func (q *search) routableOf(ctx context.Context, tx pgx.Tx, ranking func(count int) []hit, count int, columns string) ([]match, error) {
	var found []match
	for from, to := 0, count+count/2; ; from, to = to, 4*to {
		hits := ranking(to)
		rows, err := query[match](ctx, tx, `SELECT ref, `+columns+` FROM facts WHERE ref = ANY ($2) AND `+routable,
			q.store.options.MinConfidence, refsOf(hits[from:]))
		if err != nil {
			return nil, err
		}
		byRef := make(map[ref]match, len(rows))
		for _, m := range rows {
			byRef[m.Ref] = m
		}
		for _, h := range hits[from:] {
			if m, ok := byRef[h.Ref]; ok && len(found) < count {
				m.score = h.Score
				found = append(found, m)
			}
		}
		if len(found) == count || len(hits) < to {
			return found, nil
		}
	}
}
