package memory

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"
)

// Readers with different keys share the pool at once. Each must get exactly what a plain
// reading of the rules gives, and a query with no filter must see no other scope's rows.
func TestReadersSeeExactlyTheirOwnValidFacts(t *testing.T) {
	t.Parallel()
	s, ctx := open(t, Options{Embedder: &letters{}}), t.Context()
	key := rapid.SampledFrom([]string{"a", "A", "a ", "a%", "a_", "' OR ''='", "global", "é", "e\u0301", `a\`, "{a,b}"})
	hours := rapid.SampledFrom([]time.Duration{0, -48 * time.Hour, -time.Hour, time.Hour, 48 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		now := time.Now()
		at := func(offset time.Duration) (t time.Time) {
			if offset != 0 {
				t = now.Add(offset)
			}
			return t
		}
		var stored []record
		for i := range rapid.IntRange(1, 8).Draw(t, "facts") {
			fact := Fact{
				ID: fmt.Sprint(i), Text: fmt.Sprint("deploy note ", i),
				Scope:      rapid.SampledFrom([]Scope{Project, Session, Global}).Draw(t, "scope"),
				Confidence: new(rapid.SampledFrom([]float64{0, 0.29, 0.3, 1}).Draw(t, "confidence")),
				ValidFrom:  at(hours.Draw(t, "from")), InvalidAt: at(hours.Draw(t, "until")),
			}
			keys := Keys{key.Draw(t, "project"), key.Draw(t, "session")}
			if r, err := fact.record(keys); err == nil {
				_, err = s.Remember(ctx, keys, fact)
				check(t, err)
				stored = append(stored, r)
			}
		}
		defer func() {
			for _, r := range stored {
				check(t, s.Forget(ctx, r.Place, []string{r.ID}))
			}
		}()
		var readers sync.WaitGroup
		for range 4 {
			keys := Keys{rapid.OneOf(key, rapid.Just("")).Draw(t, "project"), rapid.OneOf(key, rapid.Just("")).Draw(t, "session")}
			reach, valid := []string{}, []string{}
			for _, r := range stored {
				if r.Place != keys.Place(r.Scope) {
					continue
				}
				reach = append(reach, r.ID)
				if r.Confidence >= 0.3 && (r.ValidFrom == nil || r.ValidFrom.Before(now)) && (r.InvalidAt == nil || r.InvalidAt.After(now)) {
					valid = append(valid, r.ID)
				}
			}
			readers.Go(func() {
				routed, err := s.Route(ctx, keys, "deploy", Budget{})
				if got := slices.Sorted(slices.Values(idsOf(routed))); err != nil || !slices.Equal(got, valid) {
					t.Errorf("%+v was routed %v (%v), want %v", keys, got, err, valid)
				}
				if got, strays, err := unfiltered(ctx, s, keys); err != nil || strays != 0 || !slices.Equal(got, reach) {
					t.Errorf("%+v sees %v and %d stray rows (%v), want %v", keys, got, strays, err, reach)
				}
			})
		}
		readers.Wait()
	})
}

// unfiltered reads every fact that Postgres shows, and counts the index rows that belong to none of them.
func unfiltered(ctx context.Context, s *Store, keys Keys) (ids []string, strays int, err error) {
	err = s.within(ctx, keys, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM facts ORDER BY id), count(*) FROM (
			SELECT scope_id FROM postings UNION ALL SELECT scope_id FROM embeddings UNION ALL SELECT scope_id FROM sketches) r
			WHERE scope_id NOT IN (SELECT scope_id FROM facts)`).Scan(&ids, &strays)
	})
	return ids, strays, err
}

func TestPostgresRefusesAWriteToAnotherProject(t *testing.T) {
	t.Parallel()
	s, ctx := open(t, Options{}), t.Context()
	remember(t, s, Fact{ID: "ours", Text: "the port is 8443"})
	for statement, want := range map[string]string{
		`INSERT INTO scopes (kind, key) VALUES ('project', 'here2')`:                                 "row-level security",
		`INSERT INTO facts VALUES (1::bigint << 32 | 9, 1, 'x', 'x', 'x', 1, NULL, NULL, '', now())`: "row-level security",
		`SET LOCAL row_security = off; SELECT FROM facts`:                                            "row-level security",
		`SET LOCAL autonomic.catalogue = 'on'; DELETE FROM facts; UPDATE scopes SET key = 'there'`:   "",
	} {
		err := s.within(ctx, Keys{Project: "there"}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, statement)
			return err
		})
		if want == "" {
			check(t, err)
		} else {
			refused(t, err, want)
		}
	}
	same(t, "facts", "ours", found(t, s, "port"))
}

// server makes a database on a test's cluster, and returns its address for a user.
func server(t *testing.T, host *Store, database, user string, statements ...string) Options {
	t.Helper()
	for _, statement := range statements {
		_, err := host.pool.Exec(t.Context(), statement)
		check(t, err)
	}
	socket := url.QueryEscape(filepath.Join(host.options.Dir, "postgres", "data"))
	return Options{DatabaseURL: "postgres://" + user + "@/" + database + "?port=5432&host=" + socket}
}

func TestOutsideServer(t *testing.T) {
	t.Parallel()
	host, ctx := open(t, Options{}), t.Context()
	asOwner := server(t, host, "app", "app", "CREATE ROLE app LOGIN", "CREATE DATABASE app OWNER app")
	asSuperuser := server(t, host, "app", "autonomic")

	_, err := Open(ctx, asOwner)
	refused(t, err, "have a superuser run CREATE EXTENSION vector")
	admin, err := pgx.Connect(ctx, asSuperuser.DatabaseURL)
	check(t, err)
	defer admin.Close(ctx)
	run := func(statement string) {
		_, err := admin.Exec(ctx, statement)
		check(t, err)
	}
	run(`CREATE SCHEMA "Odd name"; GRANT USAGE ON SCHEMA "Odd name" TO app; CREATE EXTENSION vector SCHEMA "Odd name"`)

	asOwner.Embedder = &letters{}
	remember(t, open(t, asOwner), Fact{ID: "ours", Text: "the port is 8443"})
	for _, s := range []*Store{open(t, asOwner), open(t, asSuperuser)} {
		same(t, "the answer", Routed{Items: []Item{{"ours", "the port is 8443", 1}}, Tokens: 5}, route(t, s, "port", Budget{}))
		ids, _, err := unfiltered(ctx, s, Keys{Project: "there"})
		check(t, err)
		same(t, "another project's view", []string{}, ids)
	}

	run(`ALTER ROLE app BYPASSRLS`)
	_, err = Open(ctx, asOwner)
	refused(t, err, "can bypass row-level security")
	run(`ALTER ROLE app NOBYPASSRLS; UPDATE autonomic_memory.schema_version SET version = 999`)
	_, err = Open(ctx, asOwner)
	refused(t, err, "version 999")
}

func TestABadAddressIsNotQuoted(t *testing.T) {
	_, err := Open(t.Context(), Options{DatabaseURL: "postgres://me:hunter2%zz@db.example/x"})
	refused(t, err, "database_url")
	same(t, "the password in the error", false, strings.Contains(err.Error(), "hunter2"))
}
