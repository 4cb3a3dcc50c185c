package config

// Mouth is the [mouth] table.
type Mouth struct {
	// ASTValidation is read through Config.Validation.
	ASTValidation               *bool    `toml:"ast_validation"`
	SlackApprovalChannel        string   `toml:"slack_approval_channel"`
	SlackApprovalTimeoutMinutes int      `toml:"slack_approval_timeout_minutes"`
	SlackApprovers              []string `toml:"slack_approvers"`
}

func (t *Mouth) defaults(*Config) { t.SlackApprovalTimeoutMinutes = 30 }

func (t *Mouth) check(*Config) error { return nil }
