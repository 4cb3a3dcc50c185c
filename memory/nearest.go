package memory

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/sketch"
)

// Each full block of a scope has a sketch of its vectors. The last block has none, so a scope
// of up to 4,096 facts is searched exactly.
const (
	// shortlist is how many of the sketches' best guesses are scored exactly.
	shortlist        = 1000
	sketchCacheBytes = 128 << 20
)

// lookup is the search of one scope by meaning.
type lookup struct {
	scope shelf
	// unsketched is the first ref that no sketch covers.
	unsketched   ref
	sketches     map[int64]sketch.Sketch
	firstGuesses func() []hit
}

// beginLookup starts to scan a scope's sketches, which goes on while Postgres searches the text.
func (q *search) beginLookup(ctx context.Context, tx pgx.Tx, scope shelf) (p *lookup, err error) {
	p = &lookup{scope: scope, unsketched: scope.at(0)}
	p.firstGuesses = sync.OnceValue(func() []hit { return guess(p.sketches, q.vector, shortlist) })
	if scope.Embedded >= blockSize && !q.store.options.ExactSearch {
		p.unsketched = scope.at(scope.Embedded - scope.Embedded%blockSize)
		if p.sketches, err = q.store.sketches.load(ctx, tx, scope, p.unsketched>>blockBits); err != nil {
			return nil, err
		}
		go p.firstGuesses()
	}
	return p, nil
}

// nearest returns the routable facts of a scope that are closest in meaning, with their cosines.
// Full text's best facts are always scored, since for them a small error would change the order.
func (q *search) nearest(ctx context.Context, tx pgx.Tx, p *lookup, byText []hit) ([]hit, error) {
	for count, guesses := shortlist, p.firstGuesses(); ; count, guesses = 8*count, guess(p.sketches, q.vector, 8*count) {
		hits, err := query[hit](ctx, tx, `
			SELECT ref, -distance FROM (
				SELECT ref, vector <#> (SELECT $2::real[]::halfvec) AS distance FROM (
					SELECT * FROM embeddings WHERE ref = ANY ($3) AND ref >= $8 AND ref < $4 UNION ALL
					SELECT * FROM embeddings WHERE ref >= $4 AND ref < $5) e
				WHERE model_id = $6 ORDER BY distance, ref DESC OFFSET 0) near
			WHERE (SELECT `+routable+` FROM facts WHERE ref = near.ref) LIMIT $7`,
			q.store.options.MinConfidence, q.vector, slices.Concat(refsOf(guesses), refsOf(byText)), p.unsketched, p.scope.end(), q.model.ID, depth, p.scope.at(0))
		// Look further down if the cut was close, or most guesses were not routable.
		if err != nil || len(guesses) < count || len(hits) == depth && hits[depth-1].Score >= guesses[count/2].Score {
			return hits, err
		}
	}
}

func guess(sketches map[int64]sketch.Sketch, vector []float32, count int) []hit {
	best, rotated := podium{size: count}, sketch.Rotate(vector)
	for block, s := range sketches {
		s.Scan(rotated, func(offset uint32, estimate float32) {
			best.offer(hit{block<<blockBits | int64(offset), float64(estimate)})
		})
	}
	return best.sorted()
}

// sketchBlocks sketches the blocks that were filled by embedding a locked scope from one position to another.
func sketchBlocks(ctx context.Context, tx pgx.Tx, scope shelf, m *model, from, to int64) error {
	if from == 0 && scope.Embedded >= blockSize {
		if _, err := tx.Exec(ctx, `DELETE FROM sketches WHERE scope_id = $1`, scope.ID); err != nil {
			return err
		}
	}
	type embedded struct {
		Ref    ref
		Vector []float32
	}
	for block := scope.at(from) >> blockBits; block < scope.at(to)>>blockBits; block++ {
		rows, err := query[embedded](ctx, tx, `SELECT ref, vector::real[] FROM embeddings WHERE ref >= $1 AND ref < $2 AND model_id = $3`,
			block<<blockBits, (block+1)<<blockBits, m.ID)
		if err == nil && len(rows) > 0 {
			_, err = tx.Exec(ctx, `INSERT INTO sketches (scope_id, block, model_id, bits) VALUES ($1, $2, $3, $4)`, scope.ID, block, m.ID,
				[]byte(sketch.Build(column(rows, func(e embedded) uint32 { return uint32(e.Ref % blockSize) }),
					column(rows, func(e embedded) []float32 { return e.Vector }))))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type sketchRow struct {
	Block   int64
	Version [16]byte
	Bits    []byte
}

// unsketch takes deleted facts out of a locked scope's sketches.
func unsketch(ctx context.Context, tx pgx.Tx, scope shelf, gone map[ref]bool) error {
	blocks := column(slices.Collect(maps.Keys(gone)), func(fact ref) int64 { return fact >> blockBits })
	rows, err := query[sketchRow](ctx, tx, `SELECT block, version, bits FROM sketches WHERE scope_id = $1 AND block = ANY ($2)`, scope.ID, blocks)
	if err != nil {
		return err
	}
	batch := &pgx.Batch{}
	for _, r := range rows {
		kept := sketch.Sketch(r.Bits).Without(func(offset uint32) bool { return gone[r.Block<<blockBits|int64(offset)] })
		batch.Queue(`UPDATE sketches SET bits = $3, version = DEFAULT WHERE scope_id = $1 AND block = $2`, scope.ID, r.Block, []byte(kept))
		batch.Queue(`DELETE FROM sketches WHERE scope_id = $1 AND block = $2
			AND NOT EXISTS (SELECT FROM embeddings WHERE ref >= $3 AND ref < $4)`, scope.ID, r.Block, r.Block<<blockBits, (r.Block+1)<<blockBits)
	}
	return tx.SendBatch(ctx, batch).Close()
}

// sketchCache saves reading the same sketches for each task. Its keys are versions, which Postgres
// names anew for each search and only for the scopes in reach.
type sketchCache struct {
	mu    sync.Mutex
	bits  map[[16]byte][]byte
	bytes int
}

func (c *sketchCache) load(ctx context.Context, tx pgx.Tx, scope shelf, before int64) (map[int64]sketch.Sketch, error) {
	const which = ` FROM sketches WHERE scope_id = $1 AND model_id = $2 AND block < $3`
	rows, err := query[sketchRow](ctx, tx, `SELECT block, version, NULL::bytea`+which, scope.ID, scope.ModelID, before)
	if err != nil {
		return nil, err
	}
	sketches := map[int64]sketch.Sketch{}
	if missing := c.exchange(rows, sketches); len(missing) > 0 {
		rows, err = query[sketchRow](ctx, tx, `SELECT block, version, bits`+which+` AND block = ANY ($4)`, scope.ID, scope.ModelID, before, missing)
		c.exchange(rows, sketches)
	}
	return sketches, err
}

// exchange keeps the bits that rows bring, supplies those they lack, and returns the blocks for which it cannot.
func (c *sketchCache) exchange(rows []sketchRow, into map[int64]sketch.Sketch) (missing []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range rows {
		if r.Bits != nil {
			if c.bytes += len(r.Bits); c.bits == nil || c.bytes > sketchCacheBytes {
				c.bits, c.bytes = map[[16]byte][]byte{}, len(r.Bits)
			}
			c.bits[r.Version] = r.Bits
		}
		if bits, ok := c.bits[r.Version]; ok {
			into[r.Block] = bits
		} else {
			missing = append(missing, r.Block)
		}
	}
	return missing
}
