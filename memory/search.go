package memory

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/words"
)

// depth is how many facts each of the two rankings puts forward.
const depth = 100

// search is one task on its way through the two rankings.
type search struct {
	terms         []string
	vector        []float32 // nil without embeddings
	model         *model
	minConfidence float64
	exact         bool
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
	lists, err := query[posting](ctx, tx, `SELECT term, block, entries FROM postings WHERE scope_id = ANY ($1) AND term = ANY ($2)`,
		column(shelves, func(s shelf) int64 { return s.ID }), q.terms)
	if err != nil {
		return nil, err
	}
	text := bm25(lists, shelves)
	byText, err := q.best(ctx, tx, text.all(), max(depth, limit), "'', ''")
	if err != nil {
		return nil, err
	}
	var byMeaning []hit
	embedded := func(ref) bool { return false }
	if q.vector != nil {
		shelves = slices.DeleteFunc(shelves, func(s shelf) bool { return s.ModelID != q.model.ID })
		if byMeaning, err = q.nearest(ctx, tx, shelves); err != nil {
			return nil, err
		}
		embedded = func(fact ref) bool {
			return slices.ContainsFunc(shelves, func(s shelf) bool { return fact >= s.at(0) && fact < s.at(s.Embedded) })
		}
	}
	ranked := fuse(text, column(byText, func(m match) hit { return hit{m.Ref, m.score} }), byMeaning, embedded)
	found, err := q.best(ctx, tx, ranked, limit, "id, text")
	for i := range found {
		found[i].Text = words.Flat(found[i].Text)
	}
	return found, err
}

func inReach(ctx context.Context, tx pgx.Tx) ([]shelf, error) {
	return query[shelf](ctx, tx, `SELECT `+shelfColumns+` FROM scopes WHERE in_reach(kind, key) AND facts > 0`)
}

// best reads the highest hits that are routable, going further down for as long as some are not.
func (q *search) best(ctx context.Context, tx pgx.Tx, hits []hit, count int, columns string) ([]match, error) {
	var found []match
	queue := newQueue(hits)
	for step := count; len(found) < count && queue.Len() > 0; step *= 2 {
		next := queue.take(step)
		rows, err := query[match](ctx, tx, `SELECT ref, `+columns+` FROM facts WHERE ref = ANY ($2) AND `+routable,
			q.minConfidence, column(next, func(h hit) ref { return h.Ref }))
		if err != nil {
			return nil, err
		}
		byRef := make(map[ref]match, len(rows))
		for _, m := range rows {
			byRef[m.Ref] = m
		}
		for _, h := range next {
			if m, ok := byRef[h.Ref]; ok && len(found) < count {
				m.score = h.Score
				found = append(found, m)
			}
		}
	}
	return found, nil
}

// nearest returns the routable facts that are closest in meaning, best first, with their cosines.
// A large scope has an HNSW index of its own, so no filter thins out what that finds.
func (q *search) nearest(ctx context.Context, tx pgx.Tx, shelves []shelf) ([]hit, error) {
	distance := fmt.Sprintf(`(%s <#> $5::real[]::halfvec)`, q.model.indexed())
	if q.exact {
		distance += " + 0"
	}
	if _, err := tx.Exec(ctx, `SET LOCAL hnsw.ef_search = 300; SET LOCAL hnsw.iterative_scan = relaxed_order`); err != nil {
		return nil, err
	}
	var all []hit
	for _, scope := range shelves {
		// Planned on each call: only then can Postgres match the scope to its index.
		hits, err := query[hit](ctx, tx, `
			SELECT ref, -distance FROM (
				SELECT ref, `+distance+` AS distance FROM embeddings
				WHERE ref >= $2 AND ref < $3 AND model_id = $4 ORDER BY distance LIMIT 20000) near
			WHERE (SELECT `+routable+` FROM facts WHERE ref = near.ref) LIMIT $6`,
			pgx.QueryExecModeCacheDescribe, q.minConfidence, scope.at(0), scope.end(), q.model.ID, q.vector, depth)
		if err != nil {
			return nil, err
		}
		all = append(all, hits...)
	}
	return newQueue(all).take(depth), nil
}
