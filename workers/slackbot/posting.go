package slackbot

import (
	"context"
	"errors"
	"time"

	"github.com/slack-go/slack"

	"autonomic/activities/mouth/channels"
)

// post puts up a note's message, unless its request has closed meanwhile.
func (b *Bot) post(ctx context.Context, n *note) error {
	was := b.look(n)
	if was.Settled || was.Message.TS != "" {
		return nil
	}
	request, err := b.request(n)
	if err != nil {
		return err
	}
	tried := !was.Began.IsZero()
	if request == nil || request.Closed != nil {
		return b.withdraw(ctx, n, tried)
	}
	if err := b.change(n, func() {
		if b.early, b.reconnected = map[channels.SlackRef][]answer{}, false; !tried {
			n.Began = time.Now()
		}
		was = n.stored
	}); err != nil {
		return err
	}
	card := newCard(request, b.Timeout)
	whole := len(card.files) == 0
	status := card.status(standing{ready: whole})
	call, message := was.call("message"), card.message(status)
	call.Repeat, message.Channel = tried, b.Channel
	ref, err := b.slack.Post(ctx, call, message)
	if err != nil {
		return errors.Join(err, b.change(n, func() {
			if b.early = nil; !errors.Is(err, channels.ErrUnknownOutcome) {
				n.Began = time.Time{} // Nothing is there to look for.
			}
		}))
	}
	return b.change(n, func() {
		n.Message, n.Expires, n.stale = ref, timeOf(ref.TS).Add(b.Timeout), tried || b.reconnected
		if n.Status = status.text; whole {
			n.Ready = timeOf(ref.TS)
		}
		b.byThread[ref] = n
		for _, a := range b.early[ref] {
			b.enqueue(ctx, n, a)
		}
		if b.early = nil; n.stale {
			b.enqueue(ctx, n, answer{})
		}
		b.schedule(n)
	})
}

// withdraw deals with a request that closed before its message was known to be up.
func (b *Bot) withdraw(ctx context.Context, n *note, tried bool) (err error) {
	var ref channels.SlackRef
	if was := b.look(n); tried {
		if ref, err = b.slack.Find(ctx, was.call("message"), b.Channel, ""); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if ref.TS == "" {
		b.forget(n)
		return nil
	}
	n.Message, n.Expires, b.byThread[ref] = ref, timeOf(ref.TS), n
	b.schedule(n)
	return nil
}

// update makes a posted message say what is now true.
func (b *Bot) update(ctx context.Context, n *note) error {
	request, err := b.request(n)
	was := b.look(n)
	if err != nil || was.Settled {
		return err
	}
	if request == nil {
		return b.change(n, func() { n.Settled = true })
	}
	card := newCard(request, b.Timeout)
	if was.Ready.IsZero() && request.Closed == nil {
		if err := b.attach(ctx, n, card.files); err != nil {
			return b.replaceIfDeleted(n, err)
		}
	}
	status := card.status(b.standing(n))
	if status.text != was.Status {
		if err := b.slack.Update(ctx, was.Message, card.message(status)); err != nil {
			return b.replaceIfDeleted(n, err)
		}
	}
	if status.text == was.Status && !status.final {
		return nil
	}
	return b.change(n, func() { n.Status, n.Settled = status.text, status.final })
}

func (b *Bot) attach(ctx context.Context, n *note, files []file) error {
	was := b.look(n)
	for _, f := range files {
		call := was.call(f.name)
		call.Repeat = true
		if err := b.slack.Attach(ctx, call, was.Message, call.Mark()+"-"+f.name, f.content); err != nil {
			return err
		}
	}
	return b.change(n, func() { n.Ready = time.Now() })
}

// standing also sets the alarm for the note's expiry.
func (b *Bot) standing(n *note) standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := time.Until(n.Expires)
	if n.expiry != nil {
		n.expiry.Stop()
	}
	if left > 0 {
		n.expiry = time.AfterFunc(left, func() { b.updates.push(n) })
	}
	return standing{ready: !n.Ready.IsZero(), expired: left <= 0, replaced: b.latest[n.Request] != n}
}

// askAgain gives a request a new message in place of n's.
func (b *Bot) askAgain(n *note) error {
	b.mu.Lock()
	if b.latest[n.Request] != n {
		b.mu.Unlock()
		return nil
	}
	next := &note{stored: stored{Run: n.Run, Request: n.Request, Round: n.Round + 1}}
	b.latest[n.Request] = next
	b.mu.Unlock()
	return b.change(next, func() {
		b.schedule(next)
		b.schedule(n)
	})
}

func (b *Bot) replaceIfDeleted(n *note, err error) error {
	refusal, _ := errors.AsType[slack.SlackErrorResponse](err)
	if refusal.Err != "message_not_found" && refusal.Err != "thread_not_found" {
		return err
	}
	return errors.Join(b.change(n, func() { n.Settled = true }), b.askAgain(n))
}
