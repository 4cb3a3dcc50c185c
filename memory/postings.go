package memory

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/words"
)

// A posting row lists the facts that hold a term, among a block of 4,096 consecutive refs. Packing
// them lets a search read a common term of a large scope in a few rows, and a write touch only the last.
// An entry is four bytes: 12 bits of offset in the block, 4 of occurrences, 16 of the fact's length.
const (
	blockBits  = 12
	blockSize  = 1 << blockBits
	entryBytes = 4
)

type posting struct {
	Term    string
	Block   int64
	Entries []byte
}

func packEntry(fact ref, occurrences, length int) uint32 {
	return uint32(fact%blockSize)<<20 | uint32(min(occurrences, 15))<<16 | uint32(min(length, 0xffff))
}

func unpackEntry(entries []byte) (offset, occurrences, length uint32) {
	entry := binary.LittleEndian.Uint32(entries)
	return entry >> 20, entry >> 16 & 15, entry & 0xffff
}

// passage is a fact's ref and text.
type passage struct {
	Ref  ref
	Text string
}

// postingColumns is postings laid out for unnest.
type postingColumns struct {
	terms   []string
	blocks  []int64
	entries [][]byte
}

func (c *postingColumns) add(p posting) {
	c.terms, c.blocks, c.entries = append(c.terms, p.Term), append(c.blocks, p.Block), append(c.entries, p.Entries)
}

// invert returns the postings of some facts, in index order, and how many terms they have in all.
func invert(facts []passage) (columns postingColumns, total int) {
	type key struct {
		term  string
		block int64
	}
	lists, counts := map[key][]byte{}, map[string]int{}
	for _, fact := range facts {
		terms := words.Terms(fact.Text)
		total += len(terms)
		clear(counts)
		for _, term := range terms {
			counts[term]++
		}
		for term, count := range counts {
			k := key{term, fact.Ref >> blockBits}
			lists[k] = binary.LittleEndian.AppendUint32(lists[k], packEntry(fact.Ref, count, len(terms)))
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(lists), func(a, b key) int { return cmp.Compare(a.term, b.term) }) {
		columns.add(posting{k.term, k.block, lists[k]})
	}
	return columns, total
}

// index adds facts to their scope's postings and counts.
func index(ctx context.Context, tx pgx.Tx, scope shelf, facts []passage) error {
	added, total := invert(facts)
	_, err := tx.Exec(ctx, `
		WITH counted AS (UPDATE scopes SET written = written + $5, facts = facts + $5, terms = terms + $6 WHERE id = $1)
		INSERT INTO postings SELECT $1, * FROM unnest($2::text[], $3::bigint[], $4::bytea[])
		ON CONFLICT (scope_id, term, block) DO UPDATE SET entries = postings.entries || excluded.entries`,
		scope.ID, added.terms, added.blocks, added.entries, len(facts), total)
	return err
}

// unindex takes facts out of their scope's postings and counts, leaving no trace of their words.
func unindex(ctx context.Context, tx pgx.Tx, scope shelf, facts []passage, gone map[ref]bool) error {
	touched, total := invert(facts)
	lists, err := query[posting](ctx, tx, `
		SELECT p.* FROM unnest($2::text[], $3::bigint[]) AS t (term, block), LATERAL (
			SELECT term, block, entries FROM postings WHERE (scope_id, term, block) = ($1, t.term, t.block) LIMIT 1) p`,
		scope.ID, touched.terms, touched.blocks)
	if err != nil {
		return err
	}
	batch := &pgx.Batch{}
	batch.Queue(`UPDATE scopes SET facts = facts - $2, terms = terms - $3 WHERE id = $1`, scope.ID, len(facts), total)
	for _, list := range lists {
		var kept []byte
		for entry := range slices.Chunk(list.Entries, entryBytes) {
			if offset, _, _ := unpackEntry(entry); !gone[list.Block<<blockBits|int64(offset)] {
				kept = append(kept, entry...)
			}
		}
		const row = ` WHERE (scope_id, term, block) = ($1, $2, $3)`
		if len(kept) == 0 {
			batch.Queue(`DELETE FROM postings`+row, scope.ID, list.Term, list.Block)
		} else {
			batch.Queue(`UPDATE postings SET entries = $4`+row, scope.ID, list.Term, list.Block, kept)
		}
	}
	return tx.SendBatch(ctx, batch).Close()
}
