package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	retryEvery    = 15 * time.Second
)

var errModelChanged = errors.New("the embedding model changed while facts were being embedded; try again")

// KeepEmbedded runs Embed after each write, and now and then for other processes' writes,
// a changed model and an endpoint that was down. It returns when the context ends.
func (s *Store) KeepEmbedded(ctx context.Context) {
	for failing := false; s.options.Embedder != nil; {
		_, err := s.Embed(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("facts wait to be embedded, and full text finds them meanwhile", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-s.written:
		case <-time.After(retryEvery):
		}
	}
}

// Embed gives a vector of the present model to every fact that lacks one, in the given places
// or else everywhere, and indexes the scopes that have grown large. It returns how many it embedded.
func (s *Store) Embed(ctx context.Context, places ...Place) (int, error) {
	if s.options.Embedder == nil {
		return 0, nil
	}
	shelves, err := s.catalogue(ctx)
	if err != nil || len(shelves) == 0 {
		return 0, err
	}
	asking, cancel := context.WithTimeout(ctx, routePatience)
	defer cancel()
	m, _, err := s.embed(asking, 0)
	if err != nil {
		return 0, err
	}
	total := 0
	for _, scope := range shelves {
		if len(places) > 0 && !slices.Contains(places, scope.Place) {
			continue
		}
		count, err := s.embedScope(ctx, scope, m)
		if total += count; err != nil {
			return total, err
		}
		if scope.Facts >= int64(cmp.Or(s.options.IndexFrom, 5000)) {
			if err := s.indexScope(ctx, scope, m); err != nil {
				return total, err
			}
		}
	}
	return total, nil
}

// embedTask gives a search its vector. It first embeds the newest facts in reach, if they are few,
// so that what one step remembers the next can find by meaning.
func (s *Store) embedTask(ctx context.Context, keys Keys, task string, q *search) (err error) {
	if s.options.Embedder == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, routePatience)
	defer cancel()
	if q.model, q.vector, err = s.embedOne(ctx, task); err != nil {
		return err
	}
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

// embedScope holds no lock while it waits for the endpoint, and saves each batch as it comes.
func (s *Store) embedScope(ctx context.Context, scope shelf, m *model) (total int, err error) {
	for from := scope.progress(m); from < scope.Written; {
		var facts []passage
		if err := s.within(ctx, scope.keys(), func(tx pgx.Tx) error {
			facts, err = query[passage](ctx, tx, `SELECT ref, text FROM facts WHERE ref >= $1 AND ref < $2 ORDER BY ref LIMIT $3`,
				scope.at(from), scope.end(), embedBatch)
			return err
		}); err != nil {
			return total, err
		}
		to := scope.Written
		if len(facts) == embedBatch {
			to = facts[embedBatch-1].Ref - scope.at(0) + 1
		}
		refs, vectors, err := s.embedFacts(ctx, m, facts)
		if err != nil {
			return total, err
		}
		if err := s.locked(ctx, scope.Place, func(tx pgx.Tx, now shelf) error {
			// Another process may have come further, or gone back to the start with another model.
			if reached := now.progress(m); reached != from {
				from = reached
				return nil
			}
			from, total = to, total+len(refs)
			return saveVectors(ctx, tx, now, m, to, refs, vectors)
		}); err != nil {
			return total, err
		}
	}
	return total, nil
}

// embedFacts returns the facts' vectors end to end. One text that the endpoint refuses holds up no other.
func (s *Store) embedFacts(ctx context.Context, want *model, facts []passage) (refs []ref, joined []float32, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchPatience)
	defer cancel()
	m, vectors, err := s.embed(ctx, embedTokens, column(facts, func(p passage) string { return p.Text })...)
	if err != nil && !errors.Is(err, embedding.ErrRefused) {
		return nil, nil, err
	}
	for i, fact := range facts {
		var vector []float32
		if vectors != nil {
			vector = vectors[i]
		} else if m, vector, err = s.embedOne(ctx, fact.Text); err != nil {
			return nil, nil, err
		}
		if m.ID != want.ID {
			return nil, nil, errModelChanged
		}
		if vector != nil {
			refs, joined = append(refs, fact.Ref), append(joined, vector...)
		}
	}
	return refs, joined, nil
}

func saveVectors(ctx context.Context, tx pgx.Tx, scope shelf, m *model, reached int64, refs []ref, joined []float32) error {
	_, err := tx.Exec(ctx, `
		WITH progress AS (UPDATE scopes SET model_id = $2, embedded = $3 WHERE id = $1)
		INSERT INTO embeddings SELECT ref, $1, $2, ($5::real[])[(i - 1) * $6 + 1 : i * $6]::halfvec
		FROM unnest($4::bigint[]) WITH ORDINALITY AS given (ref, i)
		WHERE (SELECT true FROM facts WHERE ref = given.ref)
		ON CONFLICT (ref) DO UPDATE SET model_id = excluded.model_id, vector = excluded.vector`,
		scope.ID, m.ID, reached, refs, joined, len(m.Probe))
	return err
}

// indexScope builds the scope's HNSW index for a model, and drops those for other models and
// any that a crash left unfinished. Reads and writes go on meanwhile, and one process builds at a time.
func (s *Store) indexScope(ctx context.Context, scope shelf, m *model) error {
	prefix := fmt.Sprintf("nearest_%d_", scope.ID)
	name := fmt.Sprint(prefix, m.ID)
	var built bool
	if err := s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND indisvalid)`,
		schema+"."+name).Scan(&built); err != nil || built {
		return err
	}
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	// CONCURRENTLY allows no transaction, so the lock and the settings end with the connection.
	conn := pooled.Hijack()
	defer conn.Close(context.WithoutCancel(ctx))
	var ours bool
	if err := conn.QueryRow(ctx, `SELECT pg_try_advisory_lock(hashtext('`+schema+`.nearest')) FROM set_config('search_path', $1, false) a,
		set_config('maintenance_work_mem', '512MB', false) b, set_config('max_parallel_maintenance_workers', '0', false) c,
		set_config('client_connection_check_interval', '1s', false) d`,
		s.session.searchPath).Scan(&ours); err != nil || !ours {
		return err
	}
	var statements []string
	if err := conn.QueryRow(ctx, `SELECT ARRAY(SELECT 'DROP INDEX CONCURRENTLY ' || relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid
		WHERE indrelid = 'embeddings'::regclass AND starts_with(relname, $1) AND NOT (relname = $2 AND indisvalid))`,
		prefix, name).Scan(&statements); err != nil {
		return err
	}
	statements = append(statements, fmt.Sprintf(`CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON embeddings
		USING hnsw (%s halfvec_ip_ops) WITH (m = 16, ef_construction = 100) WHERE ref >= %d AND ref < %d AND model_id = %d`,
		name, m.indexed(), scope.at(0), (scope.ID+1)<<32, m.ID), `ANALYZE embeddings`)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("cannot index %s: %w", scope.Place, err)
		}
	}
	return nil
}
