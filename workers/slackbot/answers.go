package slackbot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/slack-go/slack"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
)

// unclear is the action of a reply that starts with yes and goes on.
const unclear = "unclear"

// answer is a reply or a click. The zero answer only has a stale thread read.
type answer struct {
	// ts is Slack's timestamp for it, which every copy shares.
	ts, user string
	// action is a button's id, or unclear.
	action, comment string
}

// answerOf reads a message. Bots, edits and every other subtype never answer.
func answerOf(m slack.Msg) (answer, bool) {
	if m.BotID != "" || m.BotProfile != nil || m.User == "" || m.Edited != nil || m.SubType != "" && m.SubType != slack.MsgSubTypeThreadBroadcast {
		return answer{}, false
	}
	action, comment := parseAnswer(m.Text)
	return answer{ts: m.Timestamp, user: m.User, action: action, comment: comment}, action != ""
}

func parseAnswer(text string) (action, comment string) {
	text = strings.TrimSpace(text)
	rest := strings.TrimLeftFunc(text, unicode.IsLetter)
	next, _ := utf8.DecodeRuneInString(rest)
	const punctuation = ",.:;!—–"
	switch word := strings.ToLower(text[:len(text)-len(rest)]); {
	case word == "yes" && rest == "":
		return approveButton, ""
	case word == "yes":
		return unclear, ""
	case word == "no" && (rest == "" || unicode.IsSpace(next) || strings.ContainsRune(punctuation, next)):
		rest = strings.TrimSpace(strings.TrimLeft(rest, punctuation+" "))
		rest = strings.TrimPrefix(rest, "- ")
		return rejectButton, strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&").Replace(rest)
	}
	return "", ""
}

// hear routes an answer to its thread's note.
func (b *Bot) hear(ctx context.Context, thread channels.SlackRef, a answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := b.byThread[thread]; n != nil {
		b.enqueue(ctx, n, a)
	} else if b.early != nil {
		b.early[thread] = append(b.early[thread], a)
	}
}

// enqueue deals with a note's answers in the order of their coming. It needs the lock.
// The channel that it returns is closed when this one is done.
func (b *Bot) enqueue(ctx context.Context, n *note, a answer) <-chan struct{} {
	before, turn := n.turn, make(chan struct{})
	n.turn = turn
	b.tasks.Go(func() {
		defer close(turn)
		if before != nil {
			<-before
		}
		// An answer that the socket missed came first, so it wins.
		if err := b.reread(ctx, n); err != nil && ctx.Err() == nil {
			b.logger.Warn("cannot read a request's thread for missed answers", "request", n.Request, "error", err)
		}
		if a.ts != "" {
			b.take(ctx, n, a)
		}
	})
	return turn
}

// take acts on an answer, once.
func (b *Bot) take(ctx context.Context, n *note, a answer) {
	was := b.look(n)
	if slices.Contains(was.Heard, a.ts) {
		return
	}
	reply, err := b.act(ctx, n, was, a)
	if errors.Is(err, record.ErrClosed) || errors.Is(err, record.ErrNotAllowed) || errors.Is(err, record.ErrNoRequest) {
		reply, err = "That decides nothing ("+err.Error()+").", nil
	}
	if err != nil && ctx.Err() != nil {
		return // The next start finds it in the thread.
	}
	if err != nil {
		b.logger.Error("cannot record an answer", "request", n.Request, "error", err)
		reply = "The engine could not record that; its log says why. Please answer again."
	}
	if err := b.change(n, func() { n.Heard = append(slices.Clip(n.Heard), a.ts) }); err != nil {
		b.logger.Error("cannot save a note", "request", n.Request, "error", err)
	}
	if reply != "" {
		b.tasks.Go(func() {
			b.say(ctx, was.call(a.ts), was.Message, "<@"+channels.Escape(a.user)+"> "+channels.Escape(channels.Head(reply, blockLimit)))
		})
	}
}

// act returns what to reply, if anything.
func (b *Bot) act(ctx context.Context, n *note, was stored, a answer) (string, error) {
	decision := record.Decision{
		Request: n.Request, Via: record.ViaSlack, By: a.user, Comment: a.comment,
		Approve: a.action == approveButton || a.action == runAgainButton, Again: a.action == runAgainButton,
	}
	// What counts is when the answer was given, not when it reached us.
	given := timeOf(a.ts)
	early, late := was.Ready.IsZero() || given.Before(was.Ready), given.After(was.Expires)
	if !early && !late && (decision.Approve || a.action == rejectButton) {
		_, err := b.engine.Decide(ctx, decision)
		return "", err
	}
	request, err := b.request(n)
	if err != nil || request == nil {
		return "", err
	}
	if err := request.Admit(decision, b.Approvers); err != nil {
		return "", err
	}
	switch {
	case a.action == askAgainButton:
		return "", b.askAgain(n)
	case late:
		return `That decides nothing: this message has expired. The run is still waiting; press "Ask again", or answer the newer message.`, nil
	case early:
		return "That decides nothing: the request was not yet all there. Read the attachments, then answer again.", nil
	}
	return `That decides nothing. Type just "yes" to approve, or "no" and your reason to reject.`, nil
}

// pointToThread answers a bare yes or no in the channel.
func (b *Bot) pointToThread(ctx context.Context, message channels.SlackRef, redelivered bool) {
	b.mu.Lock()
	var newest channels.SlackRef
	for thread, n := range b.byThread {
		if thread.Channel == message.Channel && !n.Settled && thread.TS > newest.TS {
			newest = thread
		}
	}
	done := b.pointed[message.TS]
	b.pointed[message.TS] = true
	b.mu.Unlock()
	if done || newest.TS == "" {
		return
	}
	where := "the request's thread"
	if link, err := b.slack.API.GetPermalinkContext(ctx, &slack.PermalinkParameters{Channel: newest.Channel, Ts: newest.TS}); err == nil {
		where += fmt.Sprintf(" (<%s|the newest request>)", channels.Escape(link))
	}
	call := channels.Call{Key: "pointer " + message.TS, Since: time.Now(), Repeat: redelivered}
	b.say(ctx, call, message, "An answer in the channel decides nothing. Reply in "+where+", or use its buttons.")
}

func (b *Bot) say(ctx context.Context, call channels.Call, thread channels.SlackRef, markup string) {
	reply := channels.SlackPost{Channel: thread.Channel, Thread: thread.TS, Text: markup, Blocks: []slack.Block{channels.MarkupSection(markup)}}
	if _, err := b.slack.Post(ctx, call, reply); err != nil && ctx.Err() == nil {
		b.logger.Warn("cannot reply", "error", err)
	}
}
