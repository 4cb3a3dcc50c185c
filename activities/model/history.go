package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Turn is one reply of an agent's, with the result of each of its calls.
type Turn struct {
	Reply
	Results []string
}

// ResultTokens is the most that one turn's results take of a budget.
func ResultTokens(budget int) int { return min(budget/3, 8000) }

// History fits turns 1 to last into a budget. The latest are whole, those before them are brief, and the
// earliest are left out, unread. It also returns how many are not whole.
func History(last, budget int, read func(number int) (Turn, error)) (messages []Message, shortened int, err error) {
	var turns [][]Message
	room, whole := budget, 0
	for number := last; number > 0; number-- {
		turn, err := read(number)
		if err != nil {
			return nil, 0, err
		}
		shown := Request{Messages: turn.messages(ResultTokens(budget), budget)}
		// A quarter is kept for the brief ones, so that the model knows what it has tried.
		if whole == len(turns) && (shown.Tokens() <= room-budget/4 || number == last && shown.Tokens() <= room) {
			whole++
		} else if shown.Messages = turn.messages(leastExcerpt, 2*leastExcerpt); number == last {
			shown.Messages = turn.messages(ResultTokens(budget), 2*leastExcerpt)
		}
		if room -= shown.Tokens(); room < 0 && number < last {
			break
		}
		turns = append(turns, shown.Messages)
	}
	slices.Reverse(turns)
	return slices.Concat(turns...), last - whole, nil
}

// messages gives the turn, with bounds in tokens on its results together, and on its text and each call.
func (t *Turn) messages(results, own int) []Message {
	said := Message{Role: Assistant, Text: Excerpt(t.Text, own), Calls: slices.Clone(t.Calls)}
	switch {
	case t.Cut:
		return []Message{{Role: Assistant, Text: "(cut off)"}, {Role: User, Text: "Your answer was too long, and none of it was used. Take a smaller step."}}
	case len(t.Calls) == 0:
		return []Message{{Role: Assistant, Text: cmp.Or(strings.TrimSpace(said.Text), "(nothing)")}, {Role: User, Text: "Go on: call a tool."}}
	}
	sizes := make([]int, len(t.Results))
	for i, result := range t.Results {
		sizes[i] = Tokens(result)
	}
	share := max(shareOf(sizes, results), leastExcerpt)
	messages := []Message{said}
	for i, call := range t.Calls {
		if Tokens(call.Arguments) > own {
			said.Calls[i].Arguments = fmt.Sprintf(`{"note": "%d bytes of arguments are left out"}`, len(call.Arguments))
		}
		messages = append(messages, Message{Role: ToolResult, CallID: call.ID, Text: Excerpt(t.Results[i], share)})
	}
	return messages
}
