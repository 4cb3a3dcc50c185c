package config

import (
	"cmp"
	"slices"
	"strings"
)

// DefaultSandbox is the level of a node that names none and is no effect.
// [immune] sandbox_default and [muscle] default_sandbox are one setting; the default is seccomp.
func (c *Config) DefaultSandbox() string {
	return strings.ToLower(cmp.Or(c.Immune.SandboxDefault, c.Muscle.DefaultSandbox, "seccomp"))
}

// Validation reports whether generated code is validated.
// [immune] command_validation_enabled and [mouth] ast_validation are one setting; the default is true.
func (c *Config) Validation() bool {
	given := cmp.Or(c.Immune.CommandValidationEnabled, c.Mouth.ASTValidation)
	return given == nil || *given
}

func (c *Config) checkTwins() error {
	for _, twin := range [][2]string{
		{"immune.sandbox_default", c.Immune.SandboxDefault},
		{"muscle.default_sandbox", c.Muscle.DefaultSandbox},
	} {
		level := strings.ToLower(twin[1])
		if !slices.Contains([]string{"", "none", "seccomp", "firecracker"}, level) {
			return bad(twin[0], "%q is no sandbox level; use none, seccomp or firecracker", twin[1])
		}
		if level != "" && level != c.DefaultSandbox() {
			return bad(twin[0], "%q disagrees with immune.sandbox_default = %q; they are one setting, so remove one",
				twin[1], c.Immune.SandboxDefault)
		}
	}
	if given := c.Mouth.ASTValidation; given != nil && *given != c.Validation() {
		return bad("mouth.ast_validation", "%t disagrees with immune.command_validation_enabled; they are one setting, so remove one", *given)
	}
	return nil
}
