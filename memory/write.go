package memory

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Remember stores a fact under the key of its scope, and returns its id. If the scope already has
// that text, it keeps the one fact and its id, with the new confidence and times. A known id with
// a new text replaces its fact. Embedding comes later, so no endpoint can delay or lose a write.
func (s *Store) Remember(ctx context.Context, keys Keys, fact Fact) (string, error) {
	r, err := fact.record(keys)
	if err != nil {
		return "", err
	}
	records := []record{r}
	_, err = s.write(ctx, records, overwrite)
	return records[0].ID, err
}

// Stored counts what became of the facts in a file.
type Stored struct {
	Added    int `json:"added"`
	Replaced int `json:"replaced"` // a known id with a new text
	Known    int `json:"known"`    // a text that its scope already had
}

func (s *Stored) add(more Stored) {
	s.Added, s.Replaced, s.Known = s.Added+more.Added, s.Replaced+more.Replaced, s.Known+more.Known
}

// precedence settles a new fact against a stored one that has its text or id.
type precedence int

const (
	overwrite precedence = iota
	keepStored
)

// row is a record with its place in the table.
type row struct {
	Ref ref
	record
}

const rowColumns = `ref, facts.id, text, kind, key, confidence, valid_from, invalid_at, source, stored_at
	FROM facts JOIN reach ON reach.id = scope_id`

// write stores records of one place in one transaction, and fills in their ids.
func (s *Store) write(ctx context.Context, records []record, rule precedence) (stored Stored, err error) {
	err = s.locked(ctx, records[0].Place, func(tx pgx.Tx, scope shelf) error {
		ids, digests := make([]string, len(records)), make([][]byte, len(records))
		for i, r := range records {
			ids[i], digests[i] = r.ID, []byte(r.digest())
		}
		clashing, err := query[row](ctx, tx, `SELECT `+rowColumns+` WHERE ref = ANY (ARRAY(
			SELECT (SELECT ref FROM facts WHERE id = given AND scope_id = $1) FROM unnest($2::text[]) given UNION ALL
			SELECT (SELECT ref FROM facts WHERE digest = given AND scope_id = $1) FROM unnest($3::bytea[]) given))`,
			scope.ID, ids, digests)
		if err != nil {
			return err
		}
		plan := newPlan(clashing)
		for i := range records {
			records[i].ID = plan.merge(records[i], string(digests[i]), rule)
		}
		stored = plan.stored
		return plan.apply(ctx, tx, scope)
	})
	s.wake()
	return stored, err
}

// plan works out what a batch changes, as if its records came one at a time.
type plan struct {
	byID, byDigest map[string]*draft
	drafts         []*draft
	stored         Stored
}

// draft is a fact that is stored, or, with no ref, will be.
type draft struct {
	row
	digest           string
	changed, removed bool
}

func newPlan(stored []row) *plan {
	p := &plan{byID: map[string]*draft{}, byDigest: map[string]*draft{}}
	for _, r := range stored {
		p.put(&draft{row: r, digest: r.digest()})
	}
	return p
}

func (p *plan) put(d *draft) {
	p.byID[d.ID], p.byDigest[d.digest], p.drafts = d, d, append(p.drafts, d)
}

// merge takes in one record, and returns the id under which its text is kept.
func (p *plan) merge(r record, digest string, rule precedence) string {
	twin, namesake := p.byDigest[digest], p.byID[r.ID]
	if stored := cmp.Or(twin, namesake); stored != nil && rule == keepStored {
		p.stored.Known++
		return stored.ID
	}
	if namesake != nil && namesake != twin {
		namesake.removed = true
		delete(p.byID, namesake.ID)
		delete(p.byDigest, namesake.digest)
	}
	switch {
	case twin != nil:
		p.stored.Known++
		r.ID, r.Text, r.StoredAt = twin.ID, twin.Text, twin.StoredAt
		twin.record, twin.changed = r, true
		return r.ID
	case namesake != nil:
		p.stored.Replaced++
	default:
		p.stored.Added++
	}
	if r.ID == "" {
		r.ID = strings.ToLower(rand.Text()[:12])
	}
	p.put(&draft{row: row{record: r}, digest: digest, changed: true})
	return r.ID
}

func (p *plan) apply(ctx context.Context, tx pgx.Tx, scope shelf) error {
	var removed []ref
	var added []passage
	var changed []*draft
	for _, d := range p.drafts {
		switch {
		case d.removed && d.Ref != 0:
			removed = append(removed, d.Ref)
		case d.changed && !d.removed:
			if d.Ref == 0 {
				d.Ref = scope.end() + int64(len(added))
				added = append(added, passage{d.Ref, d.Text})
			}
			changed = append(changed, d)
		}
	}
	if err := remove(ctx, tx, scope, removed); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO facts (scope_id, ref, id, digest, text, confidence, valid_from, invalid_at, source, stored_at)
		SELECT $1, * FROM unnest($2::bigint[], $3::text[], $4::bytea[], $5::text[], $6::float8[],
			$7::timestamptz[], $8::timestamptz[], $9::text[], $10::timestamptz[])
		ON CONFLICT (ref) DO UPDATE SET (confidence, valid_from, invalid_at, source) =
			(excluded.confidence, excluded.valid_from, excluded.invalid_at, excluded.source)`, scope.ID,
		column(changed, func(d *draft) ref { return d.Ref }),
		column(changed, func(d *draft) string { return d.ID }),
		column(changed, func(d *draft) []byte { return []byte(d.digest) }),
		column(changed, func(d *draft) string { return d.Text }),
		column(changed, func(d *draft) float64 { return d.Confidence }),
		column(changed, func(d *draft) *time.Time { return d.ValidFrom }),
		column(changed, func(d *draft) *time.Time { return d.InvalidAt }),
		column(changed, func(d *draft) string { return d.Source }),
		column(changed, func(d *draft) time.Time { return d.StoredAt }))
	if err != nil || len(added) == 0 {
		return err
	}
	return index(ctx, tx, scope, added)
}

// remove deletes facts of a locked scope, with their vectors and postings.
func remove(ctx context.Context, tx pgx.Tx, scope shelf, refs []ref) error {
	for some := range slices.Chunk(refs, blockSize) {
		facts, err := query[passage](ctx, tx, `
			WITH vectors AS (DELETE FROM embeddings WHERE ref = ANY ($1))
			DELETE FROM facts WHERE ref = ANY ($1) RETURNING ref, text`, some)
		if err != nil {
			return err
		}
		gone := make(map[ref]bool, len(facts))
		for _, fact := range facts {
			gone[fact.Ref] = true
		}
		if err := unindex(ctx, tx, scope, facts, gone); err != nil {
			return err
		}
		if err := unsketch(ctx, tx, scope, gone); err != nil {
			return err
		}
	}
	return nil
}

func column[T, C any](rows []T, pick func(T) C) []C {
	values := make([]C, len(rows))
	for i, r := range rows {
		values[i] = pick(r)
	}
	return values
}
