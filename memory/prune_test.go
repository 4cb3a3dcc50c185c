package memory

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

const aging = `{"id": "expired", "text": "one", "valid_from": "2001-01-01", "invalid_at": "2002-02-02T03:04:05.678+01:00"}
{"id": "oldest", "text": "two"}
{"id": "doubtful", "text": "three", "confidence": 0.4}
{"id": "future", "text": "four", "valid_from": "2999-01-01"}
{"id": "newest", "text": "five <b>\n\"six\"", "source": "a test"}
{"id": "other", "text": "seven", "scope_key": "there"}
{"id": "over", "text": "eight", "scope": "session", "scope_key": "ended"}
{"id": "paused", "text": "nine", "scope": "session", "scope_key": "waiting"}
`

func TestPruneArchivesAndRestoreBringsBack(t *testing.T) {
	t.Parallel()
	s := open(t, Options{MaxFacts: 2, SessionOver: func(key string) bool { return key != "waiting" }})
	load(t, s, aging)
	before := exported(t, s)
	pruned, err := s.Prune(t.Context())
	check(t, err)
	same(t, "expired and evicted", [2]int{2, 2}, [2]int{pruned.Expired, pruned.Evicted})
	same(t, "what is left", "future newest other paused", storedIDs(t, s))

	for _, want := range []Stored{{Added: 4}, {Known: 4}} {
		stored, err := s.Restore(t.Context(), pruned.Archives...)
		check(t, err)
		same(t, "restored", want, stored)
		same(t, "facts", before, exported(t, s))
	}
	remember(t, s, Fact{ID: "oldest", Text: "corrected"})
	_, err = s.Restore(t.Context(), pruned.Archives...)
	check(t, err)
	same(t, "a correction after a restore", "oldest", found(t, s, "corrected"))
}

func TestNothingIsDeletedUnlessItIsArchived(t *testing.T) {
	t.Parallel()
	s := open(t, Options{})
	load(t, s, aging)
	before := exported(t, s)
	check(t, os.WriteFile(s.options.ArchiveDir(), nil, 0o600))
	_, err := s.Prune(t.Context())
	refused(t, err, "could not be archived")
	same(t, "facts", before, exported(t, s))
}

func TestACrashBetweenArchiveAndDeleteLosesNothing(t *testing.T) {
	t.Parallel()
	s, ctx := open(t, Options{}), t.Context()
	load(t, s, aging)
	before := exported(t, s)
	_, err := s.pool.Exec(ctx, `
		CREATE FUNCTION public.die() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';
		CREATE TRIGGER die AFTER DELETE ON autonomic_memory.facts EXECUTE FUNCTION public.die()`)
	check(t, err)
	_, err = s.Prune(ctx)
	refused(t, err, "terminating connection")
	same(t, "facts after the crash", before, exported(t, s))

	_, err = s.pool.Exec(ctx, `DROP FUNCTION public.die CASCADE`)
	check(t, err)
	_, err = s.Prune(ctx)
	check(t, err)
	archives, _ := filepath.Glob(filepath.Join(s.options.ArchiveDir(), "*"))
	stored, err := s.Restore(ctx, archives...)
	check(t, err)
	same(t, "restored from both archives", Stored{Added: 1, Known: 1}, stored)
	same(t, "facts", before, exported(t, s))

	whole, err := os.ReadFile(archives[0])
	check(t, err)
	check(t, os.WriteFile(archives[0], whole[:len(whole)-4], 0o600))
	_, err = s.Restore(ctx, archives[0])
	refused(t, err, "unexpected EOF")
}

func TestAnExportImportsAsTheSameFacts(t *testing.T) {
	t.Parallel()
	from, to := open(t, Options{}), open(t, Options{})
	load(t, from, aging+`{"text": "ten", "scope": "global"}`)
	var lines bytes.Buffer
	check(t, from.Export(t.Context(), &lines))
	same(t, "imported", Stored{Added: 9}, load(t, to, lines.String()))
	same(t, "facts", exported(t, from), exported(t, to))
}
