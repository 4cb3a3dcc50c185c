package config

import (
	"maps"
	"slices"
	"strings"
)

// MCP is the [mcp] table: what a coding agent's run_command gets.
type MCP struct {
	// Commands offers the tool at all. The default is true.
	Commands bool `toml:"commands"`
	// Network lists the presets that each command may reach. The default is none.
	Network []string `toml:"network"`
	// Protect lists paths that no command may change, beside the settings of the common coding agents.
	Protect []string `toml:"protect"`
	// TimeoutMinutes bounds one command. The default is 10.
	TimeoutMinutes int `toml:"timeout_minutes"`
}

func (t *MCP) defaults(*Config) { *t = MCP{Commands: true, TimeoutMinutes: 10} }

func (t *MCP) check(*Config) error {
	presets := slices.Sorted(maps.Keys(Presets{}.ByName()))
	for i, grant := range t.Network {
		if t.Network[i] = strings.ToLower(grant); !slices.Contains(presets, t.Network[i]) {
			return bad("mcp.network", "%q is no preset; use %s, or expose a workflow that has the grant", grant, strings.Join(presets, ", "))
		}
	}
	if t.TimeoutMinutes < 1 || t.TimeoutMinutes > 24*60 {
		return bad("mcp.timeout_minutes", "%d is out of range; use 1 to 1440, which is a day", t.TimeoutMinutes)
	}
	return nil
}
