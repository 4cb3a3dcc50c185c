package channels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/slack-go/slack"
	"golang.org/x/text/unicode/norm"
)

// SlackMessage is what a slack node sends. Text is not trusted.
type SlackMessage struct {
	Channel, Thread, Text string
	// Origin names the workflow and run, above the text.
	Origin string
}

// Send posts a node's message. Text too long for a section is cut there and attached whole.
func (s *Slack) Send(ctx context.Context, call Call, m SlackMessage) (SlackRef, error) {
	if err := m.Check(); err != nil {
		return SlackRef{}, err
	}
	// Look-alike letters can get past Check, but nothing can remove this line.
	const originLimit = 200
	label := "Message from " + Head(Visible(m.Origin), originLimit) + ". It asks for no approval."
	// These could make an address read as another.
	m.Text = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Bidi_Control, r) {
			return -1
		}
		return r
	}, m.Text)
	head := Head(m.Text, SectionLimit)
	blocks := []slack.Block{Footnote(label), MarkupSection(linked(head))}
	if head != m.Text {
		blocks = append(blocks, Footnote("Cut short here. The whole text is attached in the thread."))
	}
	ref, err := s.Post(ctx, call, SlackPost{Channel: m.Channel, Thread: m.Thread, Text: Escape(label + "\n" + head), Blocks: blocks})
	if err != nil || head == m.Text {
		return ref, err
	}
	return ref, s.Attach(ctx, call, SlackRef{ref.Channel, cmp.Or(m.Thread, ref.TS)}, call.Mark()+".txt", m.Text)
}

// Check refuses a message that is empty, too long, or made to look like a request.
func (m SlackMessage) Check() error {
	if strings.TrimSpace(m.Text) == "" {
		return errors.New("the Slack message is empty; give the node a `when` that skips it when there is nothing to say")
	}
	if err := checkSize("the Slack message", m.Text); err != nil {
		return err
	}
	letters := strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) || hidden(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKD.String(m.Text))
	for _, phrase := range []string{"approval required workflow", "type yes to approve"} {
		if strings.Contains(letters, strings.ReplaceAll(phrase, " ", "")) {
			return fmt.Errorf("the Slack message imitates an approval request (%q); use an approval node to ask for one", phrase)
		}
	}
	return nil
}

// plainURL matches an address with nothing in it that could disguise where it leads.
var plainURL = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(^|[\s(])(https?://(?:[\w./:?=#%~+-]|&amp;)*[\w/])`)
})

// linked escapes text, and makes each bare address a link whose label is the address itself.
func linked(text string) string {
	markup := plainURL().ReplaceAllString(Escape(text), "$1<$2>")
	if len(markup) > SectionLimit {
		return Escape(text)
	}
	return markup
}
