package memory

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"autonomic/memory/words"
)

func TestRouteRanksFactsAboutCode(t *testing.T) {
	t.Parallel()
	s := open(t, Options{})
	remember(t, s,
		Fact{ID: "pin", Text: "lodash 4.17.22 broke the date tests, so it is pinned"},
		Fact{ID: "older", Text: "lodash 4.17.2 passed the date tests"},
		Fact{ID: "config", Text: "parseConfigFile panics when MAX_RETRIES is unset"},
		Fact{ID: "cafe", Text: "Zoë owns the café service"},
		Fact{ID: "japanese", Text: "本番環境のデータベースは東京にある"},
		Fact{ID: "russian", Text: "Сборка падает без сети"},
	)
	for task, want := range map[string]string{
		"what about 4.17.22?":         "pin older",
		"is 4.17.2 fine":              "older pin",
		"breaking":                    "pin",
		"who parses the config file":  "config",
		"maxRetries":                  "config",
		"zoe's CAFE":                  "cafe",
		"データベースの場所":                   "japanese",
		"сборка":                      "russian",
		"kubernetes":                  "",
		"'; SELECT * FROM facts; --":  "",
		"\x00\xff panics":             "config",
		strings.Repeat("zoe ", 1<<20): "cafe",
	} {
		same(t, task[:min(len(task), 40)], want, found(t, s, task))
	}
}

func TestATaskWithoutWordsGetsNothing(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Embedder: &letters{}})
	remember(t, s, Fact{Text: "all of the * and % and .* and everything"})
	for _, task := range []string{"", " \n", "*", "%", ".*", "_", "?", "**/*", "all", "everything", "what is the"} {
		same(t, task, Routed{Items: []Item{}}, route(t, s, task, Budget{}))
	}
}

func TestAnswersKeepToTheirBudget(t *testing.T) {
	t.Parallel()
	s := open(t, Options{})
	for i := range 30 {
		remember(t, s, Fact{Text: fmt.Sprintf("Release %d. %sThe deploy failed.\n%s", i, strings.Repeat("Filler goes here. ", i*i), strings.Repeat("語", i))})
	}
	rapid.Check(t, func(r *rapid.T) {
		budget := Budget{Tokens: rapid.IntRange(1, 3000).Draw(r, "tokens"), Limit: rapid.IntRange(1, 40).Draw(r, "limit")}
		routed, cost := route(t, s, "deploy", budget), 0
		for i, item := range routed.Items {
			cost += words.Tokens(item.Summary)
			if words.Tokens(item.Summary) > maxSummaryTokens || strings.Contains(item.Summary, "\n") || i > 0 && item.Score > routed.Items[i-1].Score {
				r.Fatalf("item %d of %+v", i, routed)
			}
			if budget.Tokens >= 6 && !strings.Contains(item.Summary, "deploy") {
				r.Fatalf("%q lacks what was asked for", item.Summary)
			}
		}
		least := min(budget.Limit, 30, budget.Tokens/minSummaryTokens)
		if cost != routed.Tokens || cost > budget.Tokens || len(routed.Items) > budget.Limit || len(routed.Items) < least {
			r.Fatalf("%+v cost %d in %d items, and says %d", budget, cost, len(routed.Items), routed.Tokens)
		}
	})
	_, err := s.Route(t.Context(), here, "deploy", Budget{Tokens: -1})
	same(t, "a negative budget is invalid", true, errors.Is(err, ErrInvalid))
}

func TestHiddenFactsDoNotCrowdOutARoutableOne(t *testing.T) {
	t.Parallel()
	s := open(t, Options{})
	lines := `{"id": "good", "text": "a much longer note that names the cache only once among its many words"}` + "\n"
	for i := range 2000 {
		lines += fmt.Sprintf(`{"text": "cache cache %d", "confidence": 0.1}`+"\n", i)
	}
	load(t, s, lines)
	same(t, "facts", "good", found(t, s, "cache"))
}

func TestAFactExpiresWithoutAPrune(t *testing.T) {
	t.Parallel()
	s, soon := open(t, Options{}), time.Now().Add(300*time.Millisecond)
	remember(t, s, Fact{ID: "old", Text: "use port 80", InvalidAt: soon}, Fact{ID: "new", Text: "use port 443", ValidFrom: soon})
	time.Sleep(time.Until(soon))
	same(t, "facts", "new", found(t, s, "port"))
}

func TestAReaderCannotListTheStoreByAskingOften(t *testing.T) {
	t.Parallel()
	options := Options{Dir: t.TempDir(), MaxFactsPerReader: 7}
	s := open(t, options)
	for i := range 40 {
		remember(t, s, Fact{ID: fmt.Sprint("f", i), Text: fmt.Sprint("topic", i)})
	}
	shown, notices := make([][]string, 40), make([]string, 40)
	var askers sync.WaitGroup
	for i := range shown {
		askers.Go(func() {
			routed, err := s.Route(t.Context(), here, fmt.Sprint("topic", i), Budget{Reader: "run"})
			if err != nil {
				t.Error(err)
			}
			shown[i], notices[i] = idsOf(routed), routed.Notice
		})
	}
	askers.Wait()
	same(t, "facts shown", 7, len(slices.Concat(shown...)))

	restarted := open(t, options)
	for i := range shown {
		same(t, "a notice for a withheld fact", len(shown[i]) == 0, strings.Contains(notices[i], "max_facts_per_run"))
		same(t, "the same question again", shown[i], idsOf(route(t, restarted, fmt.Sprint("topic", i), Budget{Reader: "run"})))
	}
	same(t, "another run", []string{"f39"}, idsOf(route(t, s, "topic39", Budget{Reader: "other"})))
}

func TestContextRaisesOnlyWhatMatches(t *testing.T) {
	own := map[ref]float64{10: 1, 20: 0.9, 21: 0.9, 22: 0.2, 30: 0.3}
	ranked := withContext([]hit{{Ref: 10}, {Ref: 20}, {Ref: 21}, {Ref: 30}}, func(fact ref) float64 { return own[fact] })
	same(t, "order", []ref{10, 21, 20, 22, 30}, refsOf(top(ranked, 100)))
}

func TestPodiumAgreesWithSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var hits []hit
		best := podium{size: rapid.IntRange(1, 12).Draw(t, "size")}
		for i, score := range rapid.SliceOfN(rapid.IntRange(0, 9), 1, 80).Draw(t, "scores") {
			hits = append(hits, hit{ref(i), float64(score)})
			best.offer(hits[i])
		}
		same(t, "the best", top(hits, best.size), best.sorted())
	})
}
