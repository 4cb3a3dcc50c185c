package starter

import (
	"context"
	"fmt"
	"strings"
	"time"

	"autonomic/activities/mouth/channels"
	"autonomic/config"
	"autonomic/workers/slackbot"
)

const channelPatience = 15 * time.Second

// channelProbes tries Slack and the mail server, where they are set up. It sends nothing.
func channelProbes(ctx context.Context, cfg *config.Config) []probe {
	probes := slackProbes(ctx, cfg)
	if cfg.SMTP.Host != "" {
		probes = append(probes, tryChannel(ctx, "email", "mend [smtp] in "+cfg.File(), func(ctx context.Context) (string, error) {
			server, err := channels.ConfiguredSMTP(cfg)
			if err != nil {
				return "", err
			}
			return fmt.Sprintf("%s, port %d, over TLS", server.Host, server.Port), server.Probe(ctx)
		}))
	}
	return probes
}

func slackProbes(ctx context.Context, cfg *config.Config) []probe {
	const setUp = "follow docs/slack.md; `autonomic approve` works without Slack"
	if cfg.Mouth.SlackApprovalChannel == "" {
		return []probe{{Name: "slack", Optional: true, Detail: "[mouth] slack_approval_channel is not set", Fix: setUp}}
	}
	slack, err := slackbot.SettingsOf(cfg)
	if err != nil {
		return []probe{{Name: "slack", Optional: true, Detail: strings.ReplaceAll(err.Error(), "\n", "; "), Fix: setUp}}
	}
	return []probe{
		tryChannel(ctx, "slack bot token", "give the app the scopes in docs/slack-manifest.yaml, install it, and put its xoxb- token in the secret "+
			channels.SlackTokenSecret, slack.CheckBotToken),
		tryChannel(ctx, "slack app token", "turn on Socket Mode, and put an xapp- token with the scope connections:write in the secret "+
			channels.SlackAppTokenSecret, slack.CheckAppToken),
		tryChannel(ctx, "slack channel", "check [mouth] slack_approval_channel, and type /invite @Autonomic in that channel", slack.CheckChannel),
		tryChannel(ctx, "slack approvers", "list their member ids under [mouth] slack_approvers", slack.CheckApprovers),
	}
}

func tryChannel(ctx context.Context, name, fix string, check func(context.Context) (string, error)) probe {
	ctx, cancel := context.WithTimeout(ctx, channelPatience)
	defer cancel()
	detail, err := check(ctx)
	if err != nil {
		return probe{Name: name, Optional: true, Detail: err.Error(), Fix: fix}
	}
	return probe{Name: name, Optional: true, OK: true, Detail: detail}
}
