package validator

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// hole stands in a value's text for a part that is only known at run time. It
// is a name in every language, so code with holes in it still parses.
const hole = "_0unknown_"

// maxAlternatives bounds the paths that are remembered for one value.
const maxAlternatives = 64

const longestPath = 4096

// value is what is known about a string, a stream, a file's content or an object.
type value struct {
	text string
	traits
	// paths are texts that a value with a hole in it may turn out to have.
	paths []string
	// file is set when the value is that file's unread content, or a handle on it.
	file string
	// name is the dotted name of a Python or JavaScript module or function.
	name string
	// definition is set for a function that the code defines.
	definition *node
	// items are the elements of a list, or the named fields of an object.
	items []value
	// key is this value's name as a field or a keyword argument.
	key string
}

type traits uint16

const (
	downloaded traits = 1 << iota
	decoded
	piped     // is another command's output, or comes from outside the program
	recursive // names everything beneath its paths
	unset     // starts with a variable that may be empty
	computed  // is a shell word whose last path element has an expansion in it
	expanded  // is a shell word with no literal text at all
	fragment  // is the known end of a file whose start is not known
	stringy   // is a string, in a language that has other types
	project   // is a file that was in the workspace before the run

	// tainted are the traits that pass to whatever is made from a value.
	tainted = downloaded | decoded
)

func (t traits) is(any traits) bool { return t&any != 0 }

func text(s string) value { return value{text: s} }

// unknown returns a value of which nothing is known but what it was made from.
func unknown(from ...value) value {
	v := text(hole)
	for _, source := range from {
		v.traits |= source.traits & tainted
	}
	return v
}

func (v value) with(t traits) value {
	v.traits |= t
	return v
}

func (v value) withText(s string) value {
	v.text, v.paths = s, nil
	return v
}

func (v value) withPaths(paths []string) value {
	v.paths = paths
	return v
}

func (v value) known() bool { return !strings.Contains(v.text, hole) }

// opaque reports whether the text is one hole and nothing else.
func (v value) opaque() bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(v.text), hole)
	return ok && !strings.ContainsFunc(rest, func(r rune) bool { return !isWordRune(r) })
}

// candidates returns each text that the value may have.
func (v value) candidates() []string {
	if len(v.paths) > 0 {
		return v.paths
	}
	return []string{v.text}
}

// either returns a value that may be any of the given ones.
func either(values ...value) value {
	if len(values) == 1 {
		return values[0]
	}
	v := unknown(values...)
	for _, option := range values {
		v.traits |= option.traits & recursive
		for _, candidate := range option.candidates() {
			if len(v.paths) < maxAlternatives && !slices.Contains(v.paths, candidate) {
				v.paths = append(v.paths, candidate)
			}
		}
	}
	if len(v.paths) == 1 {
		v.text, v.paths = v.paths[0], nil
	}
	return v
}

// join concatenates values with a separator between them.
func (c *checker) join(values []value, separator string) value {
	if len(values) == 1 {
		return values[0]
	}
	var joined value
	size, variants, varies := 0, 1, false
	for _, v := range values {
		joined.traits |= v.traits & (tainted | recursive | stringy)
		if size == 0 {
			joined.traits |= v.traits & unset
		}
		variants = min(variants*max(len(v.paths), 1), maxAlternatives)
		varies = varies || len(v.paths) > 0
		size += len(v.text) + len(separator)
	}
	if size > MaxSize || !c.spend(size) {
		return unknown(joined)
	}
	pieces := texts(values)
	joined.text = strings.Join(pieces, separator)
	for variant := 0; varies && variant < variants; variant++ {
		choice, length := variant, 0
		for i, v := range values {
			if n := len(v.paths); n > 0 {
				pieces[i], choice = v.paths[choice%n], choice/n
			}
			length += len(pieces[i]) + len(separator)
		}
		if length <= longestPath && c.spend(length+len(values)) {
			joined.paths = append(joined.paths, strings.Join(pieces, separator))
		}
	}
	return joined
}

// replace substitutes for each old in v, unless the result would be too large.
func (c *checker) replace(v value, old string, with value) value {
	count := strings.Count(v.text, old)
	if count == 0 {
		return v
	}
	if count*len(with.text) > MaxSize {
		return unknown(v, with)
	}
	if v.text == old {
		return with
	}
	var parts []value
	for piece := range strings.SplitSeq(v.text, old) {
		parts = append(parts, v.withText(piece), with)
	}
	return c.join(parts[:len(parts)-1], "")
}

// fields splits a value at white space.
func (v value) fields() []value {
	if !strings.ContainsAny(v.text, " \t\n") && v.text != "" {
		return []value{v}
	}
	var fields []value
	for field := range strings.FieldsSeq(v.text) {
		fields = append(fields, v.withText(field))
	}
	return fields
}

func texts(values []value) []string {
	all := make([]string, len(values))
	for i, v := range values {
		all[i] = v.text
	}
	return all
}

// at returns values[i], or the empty value past the end.
func at(values []value, i int) value {
	if i < 0 || i >= len(values) {
		return value{}
	}
	return values[i]
}

// from returns values[i:], or nothing past the end.
func from(values []value, i int) []value { return values[min(i, len(values)):] }

// oneOf reports whether word is in a list of words separated by single spaces.
// Lists in this form cost nothing when the program starts.
func oneOf(word, list string) bool {
	if word == "" || strings.IndexByte(word, ' ') >= 0 {
		return false
	}
	for start := 0; ; {
		i := strings.Index(list[start:], word)
		if i < 0 {
			return false
		}
		i += start
		end := i + len(word)
		if (i == 0 || list[i-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return true
		}
		start = i + 1
	}
}

func isWordRune(r rune) bool {
	return r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= utf8.RuneSelf
}

// unescape resolves the C-style backslash escapes that all our languages share.
// Others keep their backslash, unless dropUnknown is set.
func unescape(s string, dropUnknown bool) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(s, `\`)
		if !found || after == "" {
			return out.String() + s
		}
		out.WriteString(before)
		if r, rest, ok := numericEscape(after); ok {
			out.WriteRune(r)
			s = rest
			continue
		}
		switch i := strings.IndexByte(`abefnrtv\'"`, after[0]); {
		case i >= 0:
			out.WriteByte("\a\b\x1b\f\n\r\t\v\\'\""[i])
		case after[0] == '\n':
		case dropUnknown:
			out.WriteByte(after[0])
		default:
			out.WriteByte('\\')
			out.WriteByte(after[0])
		}
		s = after[1:]
	}
}

func numericEscape(s string) (r rune, rest string, ok bool) {
	digits, base, width, closing := "0123456789abcdefABCDEF", 16, 8, ""
	switch {
	case strings.HasPrefix(s, "u{"):
		s, closing = s[2:], "}"
	case s[0] == 'x':
		s, width = s[1:], 2
	case s[0] == 'u':
		s, width = s[1:], 4
	case s[0] == 'U':
		s = s[1:]
	default:
		digits, base, width = "01234567", 8, 3
	}
	end := 0
	for end < min(width, len(s)) && strings.IndexByte(digits, s[end]) >= 0 {
		end++
	}
	code, err := strconv.ParseInt(s[:end], base, 32)
	return rune(code), strings.TrimPrefix(s[end:], closing), err == nil
}
