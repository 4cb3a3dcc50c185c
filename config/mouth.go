package config

import "strings"

// maxApprovalMinutes is a year.
const maxApprovalMinutes = 365 * 24 * 60

// Mouth is the [mouth] table.
type Mouth struct {
	// ASTValidation is read through Config.Validation.
	ASTValidation *bool `toml:"ast_validation"`
	// SlackApprovalChannel is the #name or id of the channel for requests. Empty turns the bot off.
	SlackApprovalChannel string `toml:"slack_approval_channel"`
	// SlackApprovalTimeoutMinutes is how long a posted request takes answers. The default is 30.
	SlackApprovalTimeoutMinutes int `toml:"slack_approval_timeout_minutes"`
	// SlackApprovers are the ids of the members who may decide. With none, nobody decides from Slack.
	SlackApprovers []string `toml:"slack_approvers"`
	// SlackAPIURL is the address of Slack's Web API.
	SlackAPIURL string `toml:"slack_api_url"`
}

func (t *Mouth) defaults(*Config) {
	t.SlackApprovalTimeoutMinutes = 30
	t.SlackAPIURL = "https://slack.com/api/"
}

func (t *Mouth) check(*Config) error {
	if minutes := t.SlackApprovalTimeoutMinutes; minutes < 1 || minutes > maxApprovalMinutes {
		return bad("mouth.slack_approval_timeout_minutes", "%d is out of range; write 1 to %d", minutes, maxApprovalMinutes)
	}
	for _, id := range t.SlackApprovers {
		// Anyone can take any display name, so only ids identify.
		if len(id) < 2 || id[0] != 'U' && id[0] != 'W' || strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789") != "" {
			return bad("mouth.slack_approvers", "%q is not a member id, such as \"U024BE7LH\"; in Slack, open the profile and choose Copy member ID", id)
		}
	}
	t.SlackApprovalChannel = strings.TrimSpace(t.SlackApprovalChannel)
	return checkTokenURL("mouth.slack_api_url", t.SlackAPIURL)
}
