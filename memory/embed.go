package memory

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/embedding"
)

const (
	embedBatch = 64
	// A route waits this long for the endpoint, and then does without it.
	routePatience = 10 * time.Second
	batchPatience = 3 * time.Minute
	retryEvery    = 5 * time.Second
)

var errModelChanged = errors.New("the embedding model changed while facts were being embedded; try again")

// Embeds reports whether the store has an embedding endpoint.
func (s *Store) Embeds() bool { return s.options.Embedder != nil }

// KeepEmbedded runs Embed after each write and change of model, and now and then for other
// processes' writes and an endpoint that was down. It returns when the context ends.
func (s *Store) KeepEmbedded(ctx context.Context) {
	for failing := false; s.Embeds(); {
		_, err := s.Embed(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("facts wait to be embedded, and full text finds them meanwhile", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-s.work:
		case <-time.After(retryEvery):
		}
	}
}

func (s *Store) wake() {
	select {
	case s.work <- struct{}{}:
	default:
	}
}

// Embed gives a vector of the present model to every fact that lacks one, in the given places
// or else everywhere, and returns how many that was. With nothing to do it leaves the endpoint alone.
func (s *Store) Embed(ctx context.Context, places ...Place) (int, error) {
	if !s.Embeds() {
		return 0, nil
	}
	shelves, err := s.catalogue(ctx, places...)
	last := s.model.Load()
	if err != nil || !slices.ContainsFunc(shelves, func(scope shelf) bool { return last == nil || scope.progress(last) < scope.Written }) {
		return 0, err
	}
	asking, cancel := context.WithTimeout(ctx, routePatience)
	defer cancel()
	_, mark, err := s.embed(asking, 0)
	if err != nil {
		return 0, err
	}
	m, err := s.identify(ctx, mark)
	total := 0
	for i := 0; i < len(shelves) && err == nil; i++ {
		var count int
		count, err = s.embedScope(ctx, shelves[i], m)
		total += count
	}
	return total, err
}

// embedTask gives a search its vector. It first embeds the newest facts in reach, if they are few,
// so that what one step remembers the next can find by meaning.
func (s *Store) embedTask(ctx context.Context, keys Keys, task string, q *search) error {
	if !s.Embeds() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, routePatience)
	defer cancel()
	vector, mark, err := s.embedOne(ctx, task)
	if err != nil {
		return err
	}
	if q.model, err = s.identify(ctx, mark); err != nil {
		return err
	}
	q.vector = vector
	var shelves []shelf
	err = s.within(ctx, keys, func(tx pgx.Tx) error {
		shelves, err = inReach(ctx, tx)
		return err
	})
	for _, scope := range shelves {
		if err == nil && scope.Written-scope.progress(q.model) <= embedBatch {
			_, err = s.embedScope(ctx, scope, q.model)
		}
	}
	return err
}

// progress is the position up to which a model has seen the scope's facts.
func (s shelf) progress(m *model) int64 {
	if s.ModelID != m.ID {
		return 0
	}
	return s.Embedded
}

// embedScope saves each batch as it comes.
func (s *Store) embedScope(ctx context.Context, scope shelf, m *model) (total int, err error) {
	for reached := scope.progress(m); reached < scope.Written && err == nil; {
		err = s.within(ctx, scope.Keys(), func(tx pgx.Tx) (err error) {
			var count int
			count, reached, err = s.embedNext(ctx, tx, scope.ID, m)
			total += count
			return err
		})
	}
	return total, err
}

// embedNext embeds one batch. Its lock keeps two processes from asking for the same vectors, and stops no writer.
func (s *Store) embedNext(ctx context.Context, tx pgx.Tx, scopeID int64, m *model) (count int, reached int64, err error) {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('`+schema+`'), $1)`, scopeID); err != nil {
		return 0, 0, err
	}
	found, err := query[shelf](ctx, tx, `SELECT `+shelfColumns+` FROM scopes WHERE id = $1`, scopeID)
	if err != nil || len(found) == 0 {
		return 0, math.MaxInt64, err // a prune has taken the whole session
	}
	scope := found[0]
	facts, err := query[passage](ctx, tx, `SELECT ref, text FROM facts WHERE ref >= $1 AND ref < $2 ORDER BY ref LIMIT $3`,
		scope.at(scope.progress(m)), scope.end(), embedBatch)
	if err != nil {
		return 0, 0, err
	}
	if reached = scope.Written; len(facts) == embedBatch {
		reached = facts[embedBatch-1].Ref - scope.at(0) + 1
	}
	refs, joined, err := s.embedFacts(ctx, m, facts)
	if err != nil {
		return 0, 0, err
	}
	// From here on writers wait, so that a fact forgotten meanwhile leaves no vector behind.
	if _, err := tx.Exec(ctx, `UPDATE scopes SET model_id = $2, embedded = $3 WHERE id = $1`, scope.ID, m.ID, reached); err != nil {
		return 0, 0, err
	}
	if _, err := tx.Exec(ctx, `
		INSERT INTO embeddings SELECT ref, $1, $2, ($4::real[])[(i - 1) * $5 + 1 : i * $5]::halfvec
		FROM unnest($3::bigint[]) WITH ORDINALITY AS given (ref, i)
		WHERE (SELECT true FROM facts WHERE ref = given.ref)
		ON CONFLICT (ref) DO UPDATE SET model_id = excluded.model_id, vector = excluded.vector`,
		scope.ID, m.ID, refs, joined, len(m.Probe)); err != nil {
		return 0, 0, err
	}
	return len(refs), reached, sketchBlocks(ctx, tx, scope, m, scope.progress(m), reached)
}

// embedFacts returns the facts' vectors end to end. One text that the endpoint refuses holds up no other.
func (s *Store) embedFacts(ctx context.Context, m *model, facts []passage) (refs []ref, joined []float32, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchPatience)
	defer cancel()
	vectors, mark, err := s.embed(ctx, embedTokens, column(facts, func(p passage) string { return p.Text })...)
	if err != nil && !errors.Is(err, embedding.ErrRefused) {
		return nil, nil, err
	}
	for i, fact := range facts {
		var vector []float32
		if vectors != nil {
			vector = vectors[i]
		} else if vector, mark, err = s.embedOne(ctx, fact.Text); err != nil {
			return nil, nil, err
		}
		if !m.is(m.Name, mark) {
			return nil, nil, errModelChanged
		}
		if vector != nil {
			refs, joined = append(refs, fact.Ref), append(joined, vector...)
		}
	}
	return refs, joined, nil
}
