package slackbot

import (
	"context"
	"encoding/json"
	"time"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"

	"autonomic/activities/mouth/channels"
)

// ackWithin is how long Slack waits for an acknowledgement.
const ackWithin = 3 * time.Second

// listen keeps a Socket Mode connection, and takes what comes over it.
func (b *Bot) listen(ctx context.Context) {
	socket := socketmode.New(b.slack.API)
	b.tasks.Go(func() {
		b.insist(ctx, "connect to Slack; check the secret "+channels.SlackAppTokenSecret, func() error { return socket.RunContext(ctx) })
	})
	ack := func(event socketmode.Event, payload any) {
		ctx, cancel := context.WithTimeout(ctx, ackWithin)
		defer cancel()
		_ = socket.AckCtx(ctx, event.Request.EnvelopeID, payload) // Slack sends again what it misses.
	}
	stopCatchingUp := func() {}
	for {
		var event socketmode.Event
		select {
		case event = <-socket.Events:
		case <-ctx.Done():
			return
		}
		switch data := event.Data.(type) {
		case *socketmode.ConnectedEvent:
			stopCatchingUp()
			stopCatchingUp = b.catchUp(ctx)
		case *slack.ConnectionErrorEvent:
			b.logger.Warn("cannot connect to Slack; the command line still decides", "error", data.ErrorObj, "retry", data.Backoff)
		case slack.SlashCommand:
			b.tasks.Go(func() {
				ack(event, map[string]any{"response_type": slack.ResponseTypeEphemeral, "text": channels.Escape(b.command(ctx, data)), "mrkdwn": false})
			})
		case slack.InteractionCallback:
			b.onClick(ctx, data)
			ack(event, nil)
		default:
			if event.Type == socketmode.EventTypeEventsAPI {
				b.onEvent(ctx, event.Request)
				ack(event, nil)
			}
		}
	}
}

func (b *Bot) onClick(ctx context.Context, click slack.InteractionCallback) {
	for _, action := range click.ActionCallback.BlockActions {
		message := channels.SlackRef{Channel: click.Container.ChannelID, TS: click.Container.MessageTs}
		b.hear(ctx, message, answer{ts: action.ActionTs, user: click.User.ID, action: action.ActionID})
	}
}

func (b *Bot) onEvent(ctx context.Context, request *socketmode.Request) {
	var payload struct {
		Event slack.Msg `json:"event"`
	}
	if json.Unmarshal(request.Payload, &payload) != nil || payload.Event.Type != "message" {
		return
	}
	m := payload.Event
	switch a, ok := answerOf(m); {
	case !ok:
	case m.ThreadTimestamp != "" && m.ThreadTimestamp != m.Timestamp:
		b.hear(ctx, channels.SlackRef{Channel: m.Channel, TS: m.ThreadTimestamp}, a)
	case a.action != unclear && a.comment == "":
		b.tasks.Go(func() {
			b.pointToThread(ctx, channels.SlackRef{Channel: m.Channel, TS: m.Timestamp}, request.RetryAttempt > 0)
		})
	}
}
