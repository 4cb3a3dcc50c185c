package slackbot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"autonomic/activities/mouth/channels"
)

// fewThreads is how many threads are quicker to read one by one than to sift through the channel for.
const fewThreads = 10

// catchUp starts reading the threads in which an answer may have been typed while
// no socket was open: Slack replays nothing. It returns a function that stops it.
func (b *Bot) catchUp(ctx context.Context) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.pointed)
	b.reconnected = true
	byChannel := map[string][]*note{}
	for thread, n := range b.byThread {
		if n.Settled && time.Since(n.Expires) > keepSettled {
			b.forget(n)
		}
		if n.stale = !n.Settled && !n.Drained; n.stale {
			byChannel[thread.Channel] = append(byChannel[thread.Channel], n)
			b.schedule(n) // Its alarm stood still if the machine slept.
		}
	}
	connection, stop := context.WithCancel(ctx)
	for channel, notes := range byChannel {
		b.tasks.Go(func() {
			b.insist(connection, "look for answers given while not connected", func() error {
				if len(notes) > fewThreads {
					if err := b.passOverQuiet(connection, channel, notes); err != nil {
						return err
					}
				}
				if notes = slices.DeleteFunc(notes, func(n *note) bool { return b.freshen(ctx, connection, n) }); len(notes) > 0 {
					return fmt.Errorf("%d threads are still unread", len(notes))
				}
				return nil
			})
		})
	}
	return stop
}

// passOverQuiet finds, in one reading of the channel, the threads with no replies.
// Reading a thousand threads one by one would take twenty minutes at Slack's rate.
func (b *Bot) passOverQuiet(ctx context.Context, channel string, notes []*note) error {
	began, oldest := time.Now(), time.Now()
	for _, n := range notes {
		if posted := timeOf(b.look(n).Message.TS); posted.Before(oldest) {
			oldest = posted
		}
	}
	messages, err := b.slack.Read(ctx, channels.SlackRef{Channel: channel}, oldest)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range messages {
		if n := b.byThread[channels.SlackRef{Channel: channel, TS: m.Timestamp}]; n != nil && m.LatestReply == "" && ctx.Err() == nil {
			n.stale, n.Drained = false, began.After(n.Expires)
		}
	}
	return err
}

// freshen has a stale thread read in its turn, and reports whether it is now up to date.
func (b *Bot) freshen(ctx, connection context.Context, n *note) bool {
	if connection.Err() != nil {
		return false
	}
	b.mu.Lock()
	done := b.enqueue(ctx, n, answer{})
	b.mu.Unlock()
	<-done
	b.mu.Lock()
	defer b.mu.Unlock()
	return !n.stale
}

// reread takes the answers in a stale thread, oldest first.
func (b *Bot) reread(ctx context.Context, n *note) error {
	b.mu.Lock()
	was, stale := n.stored, n.stale && !n.Settled
	n.stale = false // A connection made during the reading sets it again.
	b.mu.Unlock()
	if !stale {
		return nil
	}
	began := time.Now()
	replies, err := b.slack.Read(ctx, was.Message, timeOf(was.Message.TS))
	if err != nil {
		if err = b.replaceIfDeleted(n, err); err != nil {
			b.mu.Lock()
			defer b.mu.Unlock()
			n.stale = true
		}
		return err
	}
	for _, m := range replies {
		if a, ok := answerOf(m.Msg); ok {
			b.take(ctx, n, a)
		}
	}
	if began.Before(was.Expires) || ctx.Err() != nil {
		return nil
	}
	return b.change(n, func() { n.Drained = true })
}
