package channels

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"
)

// SectionLimit is how many characters a Slack section holds.
const SectionLimit = 3000

// Escape keeps text from becoming a mention or a labelled link.
func Escape(text string) string { return slackutilsx.EscapeMessage(text) }

// Visible spells out every character that draws nothing, looks like a plain
// space or reorders its neighbours. Tabs and line feeds stay.
func Visible(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, "⟨0x%02X⟩", text[0])
		case hidden(r):
			fmt.Fprintf(&out, "⟨%U⟩", r)
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

func hidden(r rune) bool {
	if r < unicode.MaxASCII {
		return r < ' ' && r != '\n' && r != '\t'
	}
	const blankBraille = '\u2800'
	return !unicode.IsPrint(r) || r == blankBraille ||
		unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// Head returns as much of text as takes at most limit characters once escaped.
// It counts in UTF-16 units, the strictest reading of Slack's limits.
func Head(text string, limit int) string {
	for i, r := range text {
		switch r {
		case '&':
			limit -= len("&amp;")
		case '<', '>':
			limit -= len("&lt;")
		default:
			limit -= utf16.RuneLen(r)
		}
		if limit < 0 {
			return text[:i]
		}
	}
	return text
}

// PlainSection shows text exactly as it is.
func PlainSection(text string) slack.Block {
	return slack.NewSectionBlock(slack.NewTextBlockObject(slack.PlainTextType, Escape(text), false, false), nil, nil)
}

// MarkupSection shows Slack markup that is already escaped. It is verbatim, or
// Slack would make a mention of a bare @channel.
func MarkupSection(markup string) slack.Block {
	return slack.NewSectionBlock(slack.NewTextBlockObject(slack.MarkdownType, markup, false, true), nil, nil)
}

// Footnote shows text in small print.
func Footnote(text string) slack.Block {
	return slack.NewContextBlock("", slack.NewTextBlockObject(slack.PlainTextType, Escape(text), false, false))
}
