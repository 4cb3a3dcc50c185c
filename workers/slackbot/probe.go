package slackbot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/slack-go/slack"
)

// Scopes are those that the manifest gives the bot.
var Scopes = []string{"chat:write", "channels:history", "channels:read", "groups:history", "groups:read", "files:write", "commands"}

// CheckBotToken says whose the bot token is, or what is wrong with it or its scopes.
func (s Settings) CheckBotToken(ctx context.Context) (string, error) {
	identity, err := s.client().API.AuthTestContext(ctx)
	if err != nil {
		return "", err
	}
	granted := strings.Split(strings.ReplaceAll(identity.Header.Get("X-OAuth-Scopes"), " ", ""), ",")
	if missing := slices.DeleteFunc(slices.Clone(Scopes), func(scope string) bool { return slices.Contains(granted, scope) }); len(missing) > 0 {
		return "", fmt.Errorf("the app lacks the scopes %s", strings.Join(missing, ", "))
	}
	return fmt.Sprintf("@%s in %s", identity.User, identity.Team), nil
}

// CheckAppToken asks for a Socket Mode address. It does not connect, which would take answers from the engine.
func (s Settings) CheckAppToken(ctx context.Context) (string, error) {
	_, _, err := s.client().API.StartSocketModeContext(ctx)
	return "Socket Mode is on", err
}

// CheckChannel finds the channel, and reads it and one thread, as catching up does. It posts nothing.
func (s Settings) CheckChannel(ctx context.Context) (string, error) {
	client := s.client()
	id, err := client.ChannelID(ctx, s.Channel)
	if err != nil {
		return "", err
	}
	history, err := client.API.GetConversationHistoryContext(ctx, &slack.GetConversationHistoryParameters{ChannelID: id, Limit: 1})
	if err == nil && len(history.Messages) > 0 {
		_, _, _, err = client.API.GetConversationRepliesContext(ctx, &slack.GetConversationRepliesParameters{
			ChannelID: id, Timestamp: history.Messages[0].Timestamp, Limit: 1,
		})
	}
	return fmt.Sprintf("%s is %s", s.Channel, id), err
}

// CheckApprovers says who decides.
func (s Settings) CheckApprovers(context.Context) (string, error) {
	if len(s.Approvers) == 0 {
		return "", errors.New("nobody is listed, so nobody can decide from Slack")
	}
	return strings.Join(s.Approvers, ", "), nil
}
