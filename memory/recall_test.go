package memory_test

import (
	"errors"
	"strings"
	"testing"

	"autonomic/memory"
	"autonomic/memory/embedding"
	"autonomic/test/need"
	"autonomic/test/recall"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func openStore(t *testing.T, embedder memory.Embedder) *memory.Store {
	t.Helper()
	if err := memory.Available(memory.Options{}); err != nil {
		need.Missing(t, "%v", err)
	}
	store := must(memory.Open(t.Context(), memory.Options{Dir: t.TempDir(), Embedder: embedder}))(t)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestRecallOfFullText(t *testing.T) {
	t.Parallel()
	data := need.Data(t, "memory")
	store := openStore(t, nil)
	questions := must(recall.Load(t.Context(), store, data))(t)
	if share := must(recall.AtTen(t.Context(), store, questions))(t); share < 0.72 {
		t.Errorf("recall@10 is %.3f, want at least 0.72", share)
	}
}

func TestARealModelFindsFactsInOtherWords(t *testing.T) {
	t.Parallel()
	url, stop, err := recall.Serve()
	if errors.Is(err, recall.ErrNoModel) {
		need.Missing(t, "%v", err)
	}
	must(url, err)(t)
	defer stop()
	store, keys := openStore(t, must(embedding.New(url, "", ""))(t)), memory.Keys{Project: "p"}
	for id, text := range map[string]string{
		"db":    "Customer records are kept in PostgreSQL",
		"style": "Indent with tabs, never spaces",
		"login": "Users sign in through OAuth with their Google account",
		"dense": "checksums " + strings.Repeat("q z x j ", 900), // far more tokens than it seems, and than the server takes
	} {
		must(store.Remember(t.Context(), keys, memory.Fact{ID: id, Text: text}))(t)
	}
	if count := must(store.Embed(t.Context()))(t); count != 4 {
		t.Errorf("%d facts were embedded, want 4", count)
	}
	for task, want := range map[string]string{"which database do we use?": "db", "code formatting": "style", "how does authentication work": "login", "banana bread recipe": ""} {
		routed := must(store.Route(t.Context(), keys, task, memory.Budget{}))(t)
		if best := append(routed.Items, memory.Item{})[0]; best.ID != want || routed.Notice != "" {
			t.Errorf("%q found %+v, want %q first", task, routed, want)
		}
	}
}
