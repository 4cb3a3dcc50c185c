package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"autonomic/memory/embedding"
)

// letters embeds a text as its letter counts, so an anagram is the same in meaning and shares no word.
type letters struct {
	down    atomic.Bool
	shift   atomic.Int32 // another shift is another model, under the same name and size
	seen    atomic.Int32
	longest int
}

func (*letters) Model() string { return "letters" }

func (l *letters) Embed(_ context.Context, texts []string) ([][]float32, error) {
	if l.down.Load() {
		return nil, errors.New("connection refused")
	}
	vectors, shift := make([][]float32, len(texts)), l.shift.Load()
	for i, text := range texts {
		if l.longest > 0 && len(text) > l.longest || strings.Contains(text, "poison") {
			return nil, embedding.ErrRefused
		}
		vectors[i] = make([]float32, 26)
		for _, r := range text {
			if r >= 'a' && r <= 'z' {
				vectors[i][(r+shift)%26]++
			}
		}
	}
	l.seen.Add(int32(len(texts) - 1))
	return vectors, nil
}

func fillers(count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, `{"id": "f%d", "text": "buzz %[1]d"}`+"\n", i)
	}
	return lines.String()
}

func TestAWriteSurvivesAnEndpointThatIsDown(t *testing.T) {
	t.Parallel()
	model := &letters{}
	model.down.Store(true)
	s := open(t, Options{Embedder: model})
	remember(t, s, Fact{ID: "a", Text: "listen"})
	routed := route(t, s, "listen", Budget{})
	same(t, "by full text", []string{"a"}, idsOf(routed))
	same(t, "a notice", true, strings.Contains(routed.Notice, "connection refused"))
	model.down.Store(false)
	same(t, "by meaning, once it is up", "a", found(t, s, "silent"))
}

func TestAChangedModelIsNoticedAndEmbeddedAgain(t *testing.T) {
	t.Parallel()
	model := &letters{}
	s := open(t, Options{Embedder: model})
	load(t, s, `{"id": "a", "text": "listen"}`+"\n"+fillers(blockSize+10))
	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { s.KeepEmbedded(ctx) })
	for _, shift := range []int32{0, 7, 0} {
		model.shift.Store(shift)
		for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
			// With the new model's query against the old one's vectors, the fillers would match.
			got := found(t, s, "silent")
			holdings, err := s.Holdings(ctx)
			check(t, err)
			if got == "a" && holdings[0].Embedded {
				break
			} else if got != "a" && got != "" || time.Now().After(deadline) {
				t.Fatalf("model %d found %q", shift, got)
			}
		}
	}
}

func TestARefusedTextHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Embedder: &letters{longest: 200}})
	remember(t, s, Fact{ID: "bad", Text: "poison"}, Fact{ID: "long", Text: strings.Repeat("buzz ", 999)}, Fact{ID: "a", Text: "listen"})
	count, err := s.Embed(t.Context())
	check(t, err)
	same(t, "embedded", 2, count)
	for task, want := range map[string]string{"silent": "a", "zubz": "long", "poison": "bad"} {
		same(t, task, want, found(t, s, task))
	}
}

func TestTwoProcessesShareTheEmbedding(t *testing.T) {
	t.Parallel()
	model := &letters{}
	options := Options{Dir: t.TempDir(), Embedder: model}
	stores := []*Store{open(t, options), open(t, options)}
	load(t, stores[0], fillers(500))
	var both sync.WaitGroup
	for _, s := range stores {
		both.Go(func() {
			if _, err := s.Embed(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	both.Wait()
	same(t, "texts sent", 500, model.seen.Load())
}

func TestSketchesFollowTheirFacts(t *testing.T) {
	t.Parallel()
	s, ctx := open(t, Options{Embedder: &letters{}}), t.Context()
	hidden := strings.ReplaceAll(strings.ReplaceAll(fillers(blockSize), "buzz", "silent"), "}", `, "confidence": 0}`)
	load(t, s, `{"id": "a", "text": "listens"}`+"\n"+`{"id": "b", "text": "tinsel tin"}`+"\n"+hidden)
	_, err := s.Embed(ctx)
	check(t, err)
	same(t, "below thousands of closer, hidden facts", []string{"a", "b"}, slices.Sorted(slices.Values(idsOf(route(t, s, "enlist", Budget{})))))
	check(t, s.Forget(ctx, here.Place(Project), []string{"a"}))
	same(t, "after forgetting", "b", found(t, s, "enlist"))
	_, strays, err := unfiltered(ctx, s, Keys{Project: "there"})
	check(t, err)
	same(t, "rows that another project sees", 0, strays)
	_, err = s.ForgetAll(ctx, here.Place(Project))
	check(t, err)
	_, strays, err = unfiltered(ctx, s, here)
	check(t, err)
	same(t, "rows left behind", 0, strays)
}
