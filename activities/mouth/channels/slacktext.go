package channels

import (
	"unicode/utf16"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"
)

// SectionLimit is how many characters a Slack section holds.
const SectionLimit = 3000

// Escape keeps text from becoming a mention or a labelled link.
func Escape(text string) string { return slackutilsx.EscapeMessage(text) }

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
