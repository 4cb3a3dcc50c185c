package memory

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"autonomic/test/need"
)

var here = Keys{Project: "here", Session: "run-1"}

// open gives a test a cluster of its own, unless the options name a folder or a server.
func open(t *testing.T, options Options) *Store {
	t.Helper()
	if err := Available(options); err != nil {
		need.Missing(t, "%v", err)
	}
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	options.MinConfidence = 0.3
	s, err := Open(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func same[T any](t failer, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t failer, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("want an error with %q, got %v", want, err)
	}
}

func remember(t *testing.T, s *Store, facts ...Fact) {
	t.Helper()
	for _, fact := range facts {
		_, err := s.Remember(t.Context(), here, fact)
		check(t, err)
	}
}

func load(t *testing.T, s *Store, lines string) Stored {
	t.Helper()
	stored, err := s.Import(t.Context(), "facts.jsonl", strings.NewReader(lines), here)
	check(t, err)
	return stored
}

func route(t *testing.T, s *Store, task string, budget Budget) Routed {
	t.Helper()
	routed, err := s.Route(t.Context(), here, task, budget)
	check(t, err)
	return routed
}

func idsOf(routed Routed) []string { return column(routed.Items, func(i Item) string { return i.ID }) }

func found(t *testing.T, s *Store, task string) string {
	t.Helper()
	return strings.Join(idsOf(route(t, s, task, Budget{})), " ")
}

func exported(t *testing.T, s *Store) (records []record) {
	t.Helper()
	var lines bytes.Buffer
	check(t, s.Export(t.Context(), &lines))
	for line := range bytes.Lines(lines.Bytes()) {
		var r record
		check(t, json.Unmarshal(line, &r))
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b record) int { return strings.Compare(a.ID, b.ID) })
	return records
}

func storedIDs(t *testing.T, s *Store) string {
	t.Helper()
	return strings.Join(column(exported(t, s), func(r record) string { return r.ID }), " ")
}
