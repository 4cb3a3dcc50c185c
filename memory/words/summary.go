package words

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "…"

// Tokens estimates what a text costs a model: a token for four letters, two digits or signs,
// or one ideograph. It is never below a quarter of the bytes.
func Tokens(text string) int { return (quarters(text) + 3) / 4 }

func quarters(text string) int {
	total := 0
	for _, r := range text {
		switch size := utf8.RuneLen(r); {
		case size > 2:
			total += 4
		case size == 1 && (r == ' ' || unicode.IsLetter(r)):
			total++
		default:
			total += 2
		}
	}
	return total
}

var colourCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*[A-Za-z]") })

// Flat puts a text on one line, without a terminal's colour codes or control or invisible characters.
func Flat(text string) string {
	if strings.Contains(text, "\x1b") {
		text = colourCodes().ReplaceAllString(text, "")
	}
	return strings.Join(strings.Fields(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.IsPrint(r) || r == '\u200c' || r == '\u200d' {
			return r
		}
		return -1
	}, text)), " ")
}

// Summarize fits a flat text into a number of tokens. A text that fits stays whole. Of a longer one
// it keeps the passage that holds most of the wanted terms, which are sorted, beginning at a sentence where it can.
func Summarize(text string, wanted []string, tokens int) string {
	if Tokens(text) <= tokens {
		return text
	}
	room := 4*tokens - 2*quarters(ellipsis)
	if room < 4 {
		return ""
	}
	pieces := cut(text, min(room, 32), wanted)
	var bestFrom, bestTo, bestWorth, to, used int
	held := map[string]int{}
	for from := range pieces {
		for ; to < len(pieces) && used+pieces[to].cost <= room; to++ {
			used += pieces[to].cost
			for _, term := range pieces[to].terms {
				held[term]++
			}
		}
		worth, opens := 1+2*len(held), from == 0 || pieces[from-1].endsSentence()
		if opens {
			worth++
		}
		// Of equal passages the later begins nearer to the terms, and so is likelier to finish their sentence.
		if worth > bestWorth || worth == bestWorth && opens && len(held) > 0 {
			bestFrom, bestTo, bestWorth = from, to, worth
		}
		used -= pieces[from].cost
		for _, term := range pieces[from].terms {
			if held[term]--; held[term] == 0 {
				delete(held, term)
			}
		}
	}
	var passage strings.Builder
	if bestFrom > 0 {
		passage.WriteString(ellipsis)
	}
	for _, p := range pieces[bestFrom:bestTo] {
		passage.WriteString(p.text)
	}
	if bestTo < len(pieces) {
		return strings.TrimSpace(passage.String()) + ellipsis
	}
	return passage.String()
}

// piece is a word with the space after it, or part of a very long word.
type piece struct {
	text  string
	cost  int
	terms []string // those that are wanted
}

func (p piece) endsSentence() bool {
	return strings.ContainsAny(p.text[max(0, len(p.text)-2):], ".!?") && strings.HasSuffix(p.text, " ")
}

func cut(text string, maxCost int, wanted []string) []piece {
	var pieces []piece
	add := func(text string, cost int) {
		terms := slices.DeleteFunc(Terms(text), func(term string) bool {
			_, found := slices.BinarySearch(wanted, term)
			return !found
		})
		pieces = append(pieces, piece{text, cost, terms})
	}
	for word := range strings.SplitAfterSeq(text, " ") {
		start, cost := 0, 0
		for i, r := range word {
			next := quarters(string(r))
			if cost+next > maxCost {
				add(word[start:i], cost)
				start, cost = i, 0
			}
			cost += next
		}
		add(word[start:], cost)
	}
	return pieces
}
