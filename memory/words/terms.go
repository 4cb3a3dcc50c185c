// Package words turns text into search terms, token counts and summaries, with no model.
package words

import (
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/english"
	"golang.org/x/text/unicode/norm"
)

// maxTermBytes holds a SHA-256 in hexadecimal.
const maxTermBytes = 64

// Terms returns the search terms of a text, in order and with repeats.
//
// Words lose case, accents and English endings, and the commonest are dropped. A name from code,
// such as parseConfig, max_retries or 1.2.3, counts both whole and by its parts. Scripts that are
// written without spaces count by characters and their pairs.
//
// Stored indexes hold these terms, so changing them takes a migration.
func Terms(text string) []string {
	var terms []string
	for name := range strings.FieldsFuncSeq(fold(text), func(r rune) bool { return !inWord(r) && !joiner(r) }) {
		parts := split(name)
		for _, part := range parts {
			terms = appendWord(terms, part)
		}
		if len(parts) > 1 && !strings.ContainsFunc(name, unspaced) {
			terms = appendWord(terms, whole(parts))
		}
	}
	return terms
}

// Distinct returns each term of a text once, sorted.
func Distinct(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(Terms(text))))
}

// fold drops accents, and the endings of contractions and possessives.
func fold(text string) string {
	return contractions().Replace(strings.Map(func(r rune) rune {
		switch {
		case r == '’':
			return '\''
		case r >= 0x300 && r <= 0x36f:
			return -1
		}
		return r
	}, norm.NFKD.String(Flat(text)+" ")))
}

var contractions = sync.OnceValue(func() *strings.Replacer {
	return strings.NewReplacer("can't", "can", "won't", "will", "n't", " ", "'s ", " ", "'re ", " ", "'ve ", " ", "'ll ", " ", "'d ", " ", "'m ", " ")
})

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r) }

func joiner(r rune) bool { return r == '_' || r == '-' || r == '.' }

func unspaced(r rune) bool {
	return r >= 0xe00 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer)
}

// split cuts a name at joiners, at the humps of camel case and where the script changes.
func split(name string) []string {
	var parts []string
	for word := range strings.FieldsFuncSeq(name, joiner) {
		start, before := 0, rune(0)
		for i, r := range word {
			rest := word[i+utf8.RuneLen(r):]
			after, _ := utf8.DecodeRuneInString(rest)
			// HTTPServer has a hump; the plural URLs has none.
			hump := unicode.IsUpper(r) && (unicode.IsLower(before) || unicode.IsUpper(before) && unicode.IsLower(after) && rest != "s")
			if i > 0 && (hump || unspaced(r) != unspaced(before)) {
				parts, start = append(parts, word[start:i]), i
			}
			before = r
		}
		parts = append(parts, word[start:])
	}
	return parts
}

// whole spells a name the same however it was joined, but keeps 1.12 apart from 11.2.
func whole(parts []string) string {
	var name strings.Builder
	for i, part := range parts {
		if i > 0 && part[0] >= '0' && part[0] <= '9' {
			name.WriteByte('.')
		}
		name.WriteString(part)
	}
	return name.String()
}

func appendWord(terms []string, word string) []string {
	if first, _ := utf8.DecodeRuneInString(word); unspaced(first) {
		runes := []rune(word)
		for i := range runes {
			terms = append(terms, string(runes[i]))
			if i > 0 {
				terms = append(terms, string(runes[i-1:i+1]))
			}
		}
		return terms
	}
	word = strings.ToLower(word)
	if stopWords()[word] {
		return terms
	}
	if len(word) > maxTermBytes {
		return append(terms, strings.ToValidUTF8(word[:maxTermBytes], ""))
	}
	if base, irregular := baseForms()[word]; irregular {
		word = base
	}
	env := snowballstem.NewEnv(word)
	english.Stem(env)
	return append(terms, env.Current())
}
