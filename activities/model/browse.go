package model

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
)

const (
	// maxBrowsedBytes is as far into a file as an agent reads or searches without a command.
	maxBrowsedBytes = 16 << 20
	maxMatchBytes   = 300
)

// Browser serves an agent's read and search tools.
type Browser struct {
	*Workspace
	// Tokens bounds each result.
	Tokens int
	// Hide masks secrets, before any search could spell one out.
	Hide func(string) string
}

// Read shows a file from a line on, or lists a folder.
func (b Browser) Read(name string, startLine int) (string, error) {
	inner, err := b.relative(name)
	if err != nil {
		return "", err
	}
	var text string
	if info, missing := b.root.Stat(inner); missing == nil && info.IsDir() {
		var names []string
		names, err = b.Match(inner)
		text = strings.Join(names, "\n")
	} else {
		text, err = b.text(inner, maxBrowsedBytes)
	}
	if err != nil {
		return "", err
	}
	var shown strings.Builder
	number := 0
	for line := range strings.Lines(b.Hide(text)) {
		if number++; number < startLine {
			continue
		}
		if shown.Len() > 0 && shown.Len()+len(line) > b.room() {
			return fmt.Sprintf("%s[There is more: read on with start_line %d.]", shown.String(), number), nil
		}
		shown.WriteString(Excerpt(line, b.room()/bytesPerToken))
	}
	if len(text) == maxBrowsedBytes {
		fmt.Fprintf(&shown, "\n[Only the first %d MiB can be read; use a command for the rest.]", maxBrowsedBytes>>20)
	}
	return cmp.Or(shown.String(), fmt.Sprintf("[It has %d lines.]", number)), nil
}

// room is the size of a result in bytes, less that of a remark at its end.
func (b Browser) room() int { return max(b.Tokens-leastExcerpt, leastExcerpt) * bytesPerToken }

// Search lists the lines that match, in the files that a path or glob stands for.
func (b Browser) Search(ctx context.Context, pattern, within string) (string, error) {
	expression, err := regexp.Compile(pattern)
	if err != nil { // models often mean the text itself, as in `add(`
		if expression, err = regexp.Compile(regexp.QuoteMeta(pattern)); err != nil {
			return "", err
		}
	}
	names, err := b.Match(cmp.Or(within, "."))
	if err != nil {
		return "", err
	}
	var found strings.Builder
	for _, name := range names {
		if err := context.Cause(ctx); err != nil {
			return "", err
		}
		text, _ := b.text(name, maxBrowsedBytes) // what is not text has no lines
		number := 0
		for line := range strings.Lines(b.Hide(text)) {
			number++
			if line = strings.TrimRight(line, "\r\n"); !expression.MatchString(line) {
				continue
			}
			match := fmt.Sprintf("%s:%d: %s\n", name, number, prefix(line, maxMatchBytes))
			if found.Len() > 0 && found.Len()+len(match) > b.room() {
				return found.String() + "[There are more: narrow the pattern or the path.]", nil
			}
			found.WriteString(match)
		}
	}
	return cmp.Or(found.String(), "[Nothing matches.]"), nil
}
