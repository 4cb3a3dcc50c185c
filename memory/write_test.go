package memory

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"
)

func TestStoringTwiceKeepsOne(t *testing.T) {
	t.Parallel()
	s, ids := open(t, Options{}), make([]string, 8)
	var writers sync.WaitGroup
	for i := range ids {
		writers.Go(func() {
			var err error
			if ids[i], err = s.Remember(t.Context(), here, Fact{Text: "the port" + strings.Repeat(" ", i) + "\r\nis 8443"}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	for _, id := range ids {
		same(t, "the one fact", storedIDs(t, s), id)
	}
	remember(t, s, Fact{Text: "the port is 8443", Confidence: new(0.1)})
	same(t, "after the author doubted it", "", found(t, s, "port"))
}

func TestBadFactsAreFinal(t *testing.T) {
	now := time.Now()
	for want, fact := range map[string]Fact{
		"is empty":        {Text: " \u200b\n"},
		"binary data":     {Text: "a\x00"},
		"limit is 65536":  {Text: strings.Repeat("a", MaxTextBytes+1)},
		"is no scope":     {Text: "a", Scope: "team"},
		"needs a key":     {Text: "a", Scope: Session},
		"out of range":    {Text: "a", Confidence: new(math.NaN())},
		"never hold":      {Text: "a", ValidFrom: now, InvalidAt: now},
		"must be one lin": {Text: "a", ID: "\x1b[2J"},
	} {
		_, err := fact.record(Keys{Project: "p"})
		refused(t, err, want)
		same(t, want+" is invalid", true, errors.Is(err, ErrInvalid))
	}
}

// Whatever is added, replaced and forgotten, a file does what its lines would do one by one,
// and the index and its counts end up as those of a scope that only ever held the survivors.
func TestTheIndexFollowsEveryChange(t *testing.T) {
	t.Parallel()
	s, ctx, round := open(t, Options{}), t.Context(), 0
	text := rapid.SampledFrom([]string{"red fox", "red red hen", "blue fox", "blue", "the"})
	id := rapid.SampledFrom([]string{"a", "b", "c"})
	contents := func(t *rapid.T, keys Keys) (facts []string, index string) {
		check(t, s.within(ctx, keys, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, `SELECT ARRAY(SELECT id || ' ' || text FROM facts ORDER BY id),
				concat(coalesce(sum(facts), 0), ' ', coalesce(sum(terms), 0), ARRAY(SELECT term || length(entries) FROM postings ORDER BY term))
				FROM scopes`).Scan(&facts, &index)
		}))
		return facts, index
	}
	rapid.Check(t, func(t *rapid.T) {
		round++
		single, batched, fresh := Keys{Project: fmt.Sprint("s", round)}, Keys{Project: fmt.Sprint("b", round)}, Keys{Project: fmt.Sprint("f", round)}
		for range 2 {
			lines, last := "", ""
			for range rapid.IntRange(1, 4).Draw(t, "lines") {
				fact := Fact{ID: id.Draw(t, "id"), Text: text.Draw(t, "text")}
				lines += fmt.Sprintf(`{"id": %q, "text": %q}`+"\n", fact.ID, fact.Text)
				var err error
				last, err = s.Remember(ctx, single, fact)
				check(t, err)
			}
			_, err := s.Import(ctx, "", strings.NewReader(lines), batched)
			check(t, err)
			if rapid.Bool().Draw(t, "forget") {
				check(t, errors.Join(s.Forget(ctx, single.Place(Project), []string{last}), s.Forget(ctx, batched.Place(Project), []string{last})))
			}
		}
		facts, _ := contents(t, single)
		for _, fact := range facts {
			_, err := s.Remember(ctx, fresh, Fact{ID: fact[:1], Text: fact[2:]})
			check(t, err)
		}
		for _, keys := range []Keys{single, batched} {
			wantFacts, wantIndex := contents(t, fresh)
			gotFacts, gotIndex := contents(t, keys)
			same(t, "facts of "+keys.Project, wantFacts, gotFacts)
			same(t, "index of "+keys.Project, wantIndex, gotIndex)
		}
	})
}

func TestForgetTakesAllOrNothing(t *testing.T) {
	t.Parallel()
	s := open(t, Options{})
	remember(t, s, Fact{ID: "a", Text: "one"}, Fact{ID: "b", Text: "two"}, Fact{ID: "g", Text: "three", Scope: Global})
	refused(t, s.Forget(t.Context(), here.Place(Project), []string{"a", "g"}), `project "here" has no fact "g"; the global scope has one`)
	same(t, "facts", "a b g", storedIDs(t, s))
	count, err := s.ForgetAll(t.Context(), here.Place(Project))
	check(t, err)
	same(t, "what is left", "2 g", fmt.Sprint(count, " ", storedIDs(t, s)))
}
