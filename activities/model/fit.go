package model

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// bytesPerToken errs on the safe side for code and logs. A server that disagrees says so, and we cut again.
	bytesPerToken = 3
	// leastExcerpt is the fewest tokens that are worth showing of a text.
	leastExcerpt = 32
)

// Tokens estimates the size of a text.
func Tokens(text string) int { return (len(text) + bytesPerToken - 1) / bytesPerToken }

// Window divides a model's context between question and answer.
type Window struct{ Question, Answer int }

// NewWindow fills in the shares that are zero.
func NewWindow(context int, asked Window) Window {
	if asked.Answer == 0 {
		asked.Answer = min(context/4, 8192) // hosted models refuse to be asked for more than they can write
	}
	if asked.Question == 0 {
		asked.Question = max(context-asked.Answer, context/4)
	}
	return asked
}

// After gives a smaller window for a question of this estimated size, which has overflowed.
func (w Window) After(overflow *OverflowError, estimated int) Window {
	const leastAnswer = 512
	if overflow.WithAnswer && w.Answer > max(leastAnswer, estimated/4) {
		return Window{Question: w.Question, Answer: w.Answer / 2}
	} else if overflow.Window <= 0 || overflow.Asked < overflow.Window {
		return Window{Question: estimated / 2, Answer: w.Answer}
	}
	answer := min(w.Answer, overflow.Window/4)
	return Window{Question: estimated * (overflow.Window - answer) / overflow.Asked, Answer: w.Answer}
}

// Crowded reports whether a reply was cut off because its question had all but filled the context.
func (w Window) Crowded(reply *Reply) bool {
	const leastContext = 1000
	return reply.Cut && reply.Output < w.Answer && reply.Input > 3*reply.Output && reply.Input+reply.Output >= leastContext
}

// Part is a piece of a question. One with a Source is data, which may be cut; the rest are the author's words.
type Part struct{ Text, Source string }

// Question is what a prompt node asks, before it is fitted.
type Question struct {
	System, Text []Part
	Files        *Files
	Images       []Image
	// Hide masks secrets. It is applied before any cut, which could leave half of one.
	Hide func(string) string
}

// Fit returns the question's messages within a budget of tokens, and a note for each thing that it cut.
// The author's words stay whole. Data keeps its start and end, and files are whole as far as they go.
func (q *Question) Fit(budget int) (messages []Message, notes []string, err error) {
	const framing = 16
	parts := slices.Concat(q.System, q.Text)
	room := budget - framing
	var sizes []int
	for i := range parts {
		if parts[i].Text = q.Hide(parts[i].Text); parts[i].Source == "" {
			room -= Tokens(parts[i].Text)
		} else {
			sizes = append(sizes, Tokens(parts[i].Text))
		}
	}
	if least := totalUpTo(sizes, leastExcerpt); room < least {
		return nil, nil, fmt.Errorf("the prompt's own words take about %d tokens, and its budget is %d; shorten them, or raise `budget` or [llm] context_tokens",
			budget-room+least, budget)
	}
	// Data is sure of a third of the room, and gets what the files leave.
	reserved := totalUpTo(sizes, max(shareOf(sizes, room/3), leastExcerpt))
	files, notes := q.Files.render(room-reserved, join(parts), q.Hide)
	share := shareOf(sizes, room-Tokens(files))
	for i, part := range parts {
		if part.Source != "" && Tokens(part.Text) > share {
			parts[i].Text = Excerpt(part.Text, share)
			notes = append(notes, fmt.Sprintf("cut %s from %d bytes to %d, keeping its start and end", strings.TrimSpace(part.Source), len(part.Text), len(parts[i].Text)))
		}
	}
	if system := strings.TrimSpace(q.Hide(join(parts[:len(q.System)]))); system != "" {
		messages = append(messages, Message{Role: System, Text: system})
	}
	return append(messages, Message{Role: User, Text: files + q.Hide(join(parts[len(q.System):])), Images: q.Images}), notes, nil
}

func join(parts []Part) string {
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	return text.String()
}

func totalUpTo(sizes []int, limit int) (total int) {
	for _, size := range sizes {
		total += min(size, limit)
	}
	return total
}

// shareOf finds the greatest limit on each size that keeps their total within room.
func shareOf(sizes []int, room int) int {
	for i, size := range slices.Sorted(slices.Values(sizes)) {
		if share := room / (len(sizes) - i); size > share {
			return share
		}
		room -= size
	}
	return totalUpTo(sizes, 1<<40) + room
}

// Excerpt cuts a text to about this many tokens. It keeps the start and more of the end, where a log has its verdict.
func Excerpt(text string, tokens int) string {
	const mark = "\n[... %d bytes cut ...]\n"
	if Tokens(text) <= tokens {
		return text
	}
	kept := max(0, tokens*bytesPerToken-len(fmt.Sprintf(mark, len(text))))
	head, tail := prefix(text, kept/4), text[len(text)-(kept-kept/4):]
	for len(tail) > 0 && !utf8.RuneStart(tail[0]) {
		tail = tail[1:]
	}
	return head + fmt.Sprintf(mark, len(text)-len(head)-len(tail)) + tail
}

// prefix is the text's start, of at most this many bytes and of whole characters.
func prefix(text string, bytes int) string {
	if bytes >= len(text) {
		return text
	}
	for bytes > 0 && !utf8.RuneStart(text[bytes]) {
		bytes--
	}
	return text[:bytes]
}
