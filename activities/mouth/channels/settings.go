package channels

import (
	"fmt"

	"autonomic/config"
)

// The secrets that the channels use.
const (
	SlackTokenSecret   = "SLACK_BOT_TOKEN"
	GitHubTokenSecret  = "GITHUB_TOKEN"
	SMTPPasswordSecret = "SMTP_PASSWORD"
)

// ConfiguredSMTP returns the mail server that the settings name.
func ConfiguredSMTP(cfg *config.Config) (server SMTP, err error) {
	t := cfg.SMTP
	if t.Host == "" {
		return server, fmt.Errorf("no mail server is set; give [smtp] a host and a from in %s", cfg.File())
	}
	server = SMTP{Host: t.Host, Port: t.Port, ImplicitTLS: t.TLS == config.ImplicitTLS, CAFile: t.CAFile, Username: t.Username, From: t.From}
	if t.Username != "" {
		server.Password, err = cfg.Secret(SMTPPasswordSecret)
	}
	return server, err
}
