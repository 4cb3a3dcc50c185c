package channels

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"autonomic/test/standin/fault"
	standin "autonomic/test/standin/slack"
)

func startSlack(t *testing.T) (*standin.Server, *Slack) {
	t.Parallel()
	server := standin.Start()
	t.Cleanup(server.Close)
	return server, NewSlack(server.APIURL(), standin.BotToken)
}

func say(text string) SlackMessage {
	return SlackMessage{Channel: standin.ChannelName, Text: text, Origin: "workflow nightly"}
}

func TestSlackPostsOnceWhateverFails(t *testing.T) {
	for name, f := range map[string]fault.Fault{
		"throttled":                {Status: 429, Header: map[string]string{"Retry-After": "1"}},
		"down":                     {Status: 503},
		"answer lost":              {Acted: true},
		"internal error, posted":   {Acted: true, Status: 200, Body: `{"ok":false,"error":"internal_error"}`},
		"internal error, unposted": {Status: 200, Body: `{"ok":false,"error":"internal_error"}`},
		"answer cut short":         {Acted: true, Status: 200, Body: `{"ok":tr`},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := startSlack(t)
			server.Fail(standin.Call("chat.postMessage"), f)
			call := newCall("k")
			ref := must(client.Send(t.Context(), call, say("hello")))
			for range 150 {
				server.Add(standin.Message{User: "U1", Text: "chatter that pushes it to the second page"})
			}
			repeated := must(client.Send(t.Context(), again(call), say("hello")))
			if posts := server.Posts("hello"); len(posts) != 1 || ref != (SlackRef{standin.ChannelID, posts[0].TS}) || repeated != ref {
				t.Errorf("got %v then %v for %v", ref, repeated, posts)
			}
		})
	}
}

func TestSlackNeverGuessesWhenItCannotLook(t *testing.T) {
	server, client := startSlack(t)
	server.Revoke("channels:history")
	server.Fail(standin.Call("chat.postMessage"), fault.Fault{Acted: true})
	_, err := client.Send(t.Context(), newCall("k"), say("hello"))
	wantError(t, err, "give the app the scope channels:history")
	if !errors.Is(err, ErrUnknownOutcome) || len(server.Posts("hello")) != 1 {
		t.Errorf("got %v and %s", err, server.Transcript())
	}
	again := newCall("k")
	again.Repeat, again.Cleared = true, true
	if _, err := client.Send(t.Context(), again, say("hello")); err != nil || len(server.Posts("hello")) != 2 {
		t.Errorf("once a person had asked for it, got %v and %s", err, server.Transcript())
	}
}

func TestSlackGivesUpOnAThrottleThatOutlastsTheDeadline(t *testing.T) {
	server, client := startSlack(t)
	server.Fail(standin.Call("chat.postMessage"), fault.Fault{Status: 429, Header: map[string]string{"Retry-After": "7200"}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, err := client.Send(ctx, newCall("k"), say("hello"))
	wantError(t, err, "rate limit")
	if errors.Is(err, ErrUnknownOutcome) {
		t.Error("a throttled post is known not to have arrived")
	}
}

func TestSlackTextStaysText(t *testing.T) {
	server, client := startSlack(t)
	must(client.Send(t.Context(), newCall("k"), say("<!channel> \u202e@here <https://evil.example|docs> & <@U1>")))
	post := server.Posts("")[0]
	want := "Message from workflow nightly. It asks for no approval.\n&lt;!channel&gt; @here &lt;https://evil.example|docs&gt; &amp; &lt;@U1&gt;"
	if blocks := string(post.Blocks); post.Text != want || post.Active || strings.Contains(blocks, `\u003c`) || !strings.Contains(blocks, `"verbatim":true`) {
		t.Errorf("got %+v with %s", post, blocks)
	}
}

func TestALinkShowsWhereItLeads(t *testing.T) {
	for text, want := range map[string]string{
		"see https://a.example/pull/7?x=1&y=2.": "see <https://a.example/pull/7?x=1&amp;y=2>.",
		"https://a.example|docs":                "<https://a.example>|docs",
		"https://a.example@evil.example":        "<https://a.example>@evil.example",
	} {
		if got := linked(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSlackRefusals(t *testing.T) {
	server, client := startSlack(t)
	for text, want := range map[string]string{
		`🔒 Approval Required: Workflow "x"`:    "imitates",
		"*ＡPPROVAL*\u200b required — workflow": "imitates",
		`→ Type “yes” to approve`:              "imitates",
		" \n":                                  "empty",
		strings.Repeat("x", MaxText+1):         "over the limit",
	} {
		_, err := client.Send(t.Context(), newCall("k"), say(text))
		wantError(t, err, want)
	}
	if server.Count("") != 0 {
		t.Error("a refused message reached Slack")
	}
	_, err := client.Send(t.Context(), newCall("k"), SlackMessage{Channel: "#typo", Text: "x"})
	wantError(t, err, "/invite")
	_, err = NewSlack(server.APIURL(), "xoxb-wrong").Send(t.Context(), newCall("k"), say("x"))
	wantError(t, err, "SLACK_BOT_TOKEN")
}

func TestSlackAttachesLongTextOnce(t *testing.T) {
	server, client := startSlack(t)
	server.Fail(standin.Call("files.completeUploadExternal"), fault.Fault{Acted: true})
	text, call := strings.Repeat("<&>😀\n", 5000), newCall("k")
	ref := must(client.Send(t.Context(), call, say(text)))
	must(client.Send(t.Context(), again(call), say(text)))
	if posts := server.Posts(""); len(posts) != 2 || posts[1].Thread != ref.TS || posts[1].Files[0].Content != text {
		t.Errorf("got %d posts, want the message and its whole text", len(posts))
	}
}

func TestVisible(t *testing.T) {
	for text, want := range map[string]string{
		"naïve 日本語\t🙂\n":       "naïve 日本語\t🙂\n",
		"✔\ufe0f\ufe0f":        "✔\ufe0f<U+FE0F>",
		"a\u202eb\u2066c":      "a<U+202E>b<U+2066>c",
		"a\rb\x1b\x7f":         "a<U+000D>b<U+001B><U+007F>",
		"\u00a0\u3164\u2800":   "<U+00A0><U+3164><U+2800>",
		"\ufe0f\U000e0041\xff": "<U+FE0F><U+E0041><0xFF>",
	} {
		if got := Visible(text); got != want {
			t.Errorf("Visible(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestHeadIsTheLongestPrefixThatFits(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("a<>&é😀\n")
	size := func(text string) int { return len(utf16.Encode([]rune(Escape(text)))) }
	for range 2000 {
		runes := make([]rune, random.IntN(30))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		text, limit := string(runes), random.IntN(60)
		head := Head(text, limit)
		n := utf8.RuneCountInString(head)
		if !strings.HasPrefix(text, head) || size(head) > limit || n < len(runes) && size(string(runes[:n+1])) <= limit {
			t.Fatalf("Head(%q, %d) = %q", text, limit, head)
		}
	}
}
