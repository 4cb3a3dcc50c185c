package memory

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/words"
)

// The defaults and the limits of a Budget.
const (
	DefaultTokens = 500
	DefaultLimit  = 10
	MaxTokens     = 1_000_000
	MaxLimit      = 1000
)

const (
	// A summary gets at least minSummaryTokens, or there are fewer items, and never more than maxSummaryTokens.
	minSummaryTokens = 24
	maxSummaryTokens = 120
)

// Budget bounds one answer.
type Budget struct {
	// Tokens is the most that the summaries may cost together. Zero selects DefaultTokens.
	Tokens int
	// Limit is the most items. Zero selects DefaultLimit.
	Limit int
	// Reader names the run or client that asks. Over all its calls it is shown no more than
	// Options.MaxFactsPerReader different facts. Only the owner's command line leaves it empty.
	Reader string
}

// Routed is the answer to a task.
type Routed struct {
	Items  []Item `json:"items"`
	Tokens int    `json:"tokens"`
	// Notice says why the answer may lack something: the reader's cap, or an endpoint that is down.
	Notice string `json:"notice,omitempty"`
}

// Item is all that a reader learns of a fact. Scores compare items of one answer only.
type Item struct {
	ID      string  `json:"id"`
	Summary string  `json:"summary"`
	Score   float64 `json:"score"`
}

// Text lays the summaries out for a prompt, one to a line.
func (r Routed) Text() string {
	var text strings.Builder
	for _, item := range r.Items {
		text.WriteString("- " + item.Summary + "\n")
	}
	return text.String()
}

// routable holds for the facts that may be shown now. Its one parameter is the least confidence.
const routable = `confidence >= $1 AND (valid_from IS NULL OR valid_from <= now()) AND (invalid_at IS NULL OR invalid_at > now())`

// Route returns summaries of the facts in reach that bear most on a task, best first.
// A task without a searchable word, such as a wildcard, gets none.
func (s *Store) Route(ctx context.Context, keys Keys, task string, budget Budget) (Routed, error) {
	routed := Routed{Items: []Item{}}
	budget.Tokens, budget.Limit = cmp.Or(budget.Tokens, DefaultTokens), cmp.Or(budget.Limit, DefaultLimit)
	if budget.Tokens < 0 || budget.Tokens > MaxTokens || budget.Limit < 0 || budget.Limit > MaxLimit {
		return routed, invalid("the budget is out of range; ask for 1 to %d tokens and 1 to %d items", MaxTokens, MaxLimit)
	}
	if err := cmp.Or(checkName("project key", keys.Project), checkName("session key", keys.Session)); err != nil {
		return routed, err
	}
	// A task may be a whole log, and its beginning serves.
	task = words.Flat(strings.ToValidUTF8(task[:min(len(task), MaxTextBytes)], " "))
	q := &search{store: s, terms: words.Distinct(task)}
	if len(q.terms) == 0 {
		return routed, nil
	}
	if err := s.embedTask(ctx, keys, task, q); err != nil {
		routed.Notice = "full text stands in for the vectors that are missing: " + err.Error()
	}
	err := s.within(ctx, keys, func(tx pgx.Tx) error {
		found, err := q.run(ctx, tx, min(budget.Limit, max(1, budget.Tokens/4)))
		if err != nil {
			return err
		}
		found = found[:fitting(found, budget.Tokens)]
		allowed, err := s.allow(ctx, tx, budget.Reader, found)
		if len(allowed) < len(found) {
			routed.Notice = fmt.Sprintf("facts were withheld: this run has been shown its limit of %d "+
				"(max_facts_per_run under [brain])", s.options.MaxFactsPerReader)
		}
		routed.summarize(allowed, q.terms, budget.Tokens)
		return err
	})
	if err != nil {
		return Routed{}, fmt.Errorf("cannot read memory: %w", err)
	}
	return routed, nil
}

// fitting is how many of the best facts can have a summary worth reading. The first is cut to whatever there is.
func fitting(found []match, tokens int) int {
	for i, m := range found {
		if tokens -= min(words.Tokens(m.Text), minSummaryTokens); tokens < 0 {
			return max(i, 1)
		}
	}
	return len(found)
}

// summarize gives each fact what it needs, in order of rank, while keeping enough back for those below it.
func (r *Routed) summarize(found []match, terms []string, tokens int) {
	needs := column(found, func(m match) int { return min(words.Tokens(m.Text), maxSummaryTokens) })
	reserved := 0
	for _, need := range needs {
		reserved += min(need, minSummaryTokens)
	}
	for i, m := range found {
		reserved -= min(needs[i], minSummaryTokens)
		if summary := words.Summarize(m.Text, terms, min(needs[i], tokens-r.Tokens-reserved)); summary != "" {
			r.Items = append(r.Items, Item{m.ID, summary, math.Round(m.score*1e4) / 1e4})
			r.Tokens += words.Tokens(summary)
		}
	}
}

// allow passes the facts that a reader has seen before, and new ones until it reaches its cap.
// So asking again costs nothing, and asking on and on does not list the store.
func (s *Store) allow(ctx context.Context, tx pgx.Tx, reader string, found []match) ([]match, error) {
	if reader == "" || len(found) == 0 {
		return found, nil
	}
	var shown []ref
	if err := tx.QueryRow(ctx, `INSERT INTO readers (name) VALUES ($1)
		ON CONFLICT (name) DO UPDATE SET read_at = now() RETURNING shown`, reader).Scan(&shown); err != nil {
		return nil, err
	}
	var allowed []match
	for _, m := range found {
		if !slices.Contains(shown, m.Ref) {
			if len(shown) >= s.options.MaxFactsPerReader {
				continue
			}
			shown = append(shown, m.Ref)
		}
		allowed = append(allowed, m)
	}
	// A read need not wait for the disk. If Postgres crashes, it forgets under a second of counting.
	_, err := tx.Exec(ctx, `UPDATE readers SET shown = $2 WHERE name = $1 RETURNING set_config('synchronous_commit', 'off', true)`, reader, shown)
	return allowed, err
}
