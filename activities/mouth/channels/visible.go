package channels

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Visible makes untrusted text safe to show, in Slack or a terminal. It spells out every character
// that is a control, draws nothing, looks like a plain space or reorders its neighbours. Tabs and
// line feeds stay, and so does the mark that draws a symbol as an emoji.
func Visible(text string) string {
	const emojiStyle = '\ufe0f'
	var out strings.Builder
	for previous := ' '; len(text) > 0; {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, "<0x%02X>", text[0])
		case hidden(r) && (r != emojiStyle || !unicode.Is(unicode.So, previous)):
			fmt.Fprintf(&out, "<%U>", r)
		default:
			out.WriteString(text[:size])
		}
		previous, text = r, text[size:]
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
