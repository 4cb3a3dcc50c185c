package channels

import (
	"fmt"

	"autonomic/config"
)

// The secrets that the channels use.
const (
	SlackTokenSecret    = "SLACK_BOT_TOKEN"
	SlackAppTokenSecret = "SLACK_APP_TOKEN"
	GitHubTokenSecret   = "GITHUB_TOKEN"
	SMTPPasswordSecret  = "SMTP_PASSWORD"
)

// Secrets names them all.
func Secrets() []string {
	return []string{SlackTokenSecret, SlackAppTokenSecret, GitHubTokenSecret, SMTPPasswordSecret}
}

// ConfiguredSlack returns a client with the bot's token.
func ConfiguredSlack(cfg *config.Config) (*Slack, error) {
	token, err := cfg.Secret(SlackTokenSecret)
	return NewSlack(cfg.Mouth.SlackAPIURL, token), err
}

// ConfiguredGitHub returns a client for a repository at the configured address.
func ConfiguredGitHub(cfg *config.Config, repo string) (*GitHub, error) {
	token, err := cfg.Secret(GitHubTokenSecret)
	if err != nil {
		return nil, err
	}
	return NewGitHub(cfg.GitHub.APIURL, token, repo)
}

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
