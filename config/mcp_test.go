package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"[mcp]\nnetwork = ['db.example:5432']": `:2: mcp.network: "db.example:5432" is no preset`,
		"[mcp]\ntimeout_minutes = 0":           ":2: mcp.timeout_minutes",
		"[mcp]\ncommands =\u00a0true":          ":2: this line holds a no-break space",
		"[mcp]\rcommands = true\r":             ":1: a line ends in a bare carriage return",
		"```toml\n[mcp]\n```":                  ":1: this is a Markdown fence",
		"[mcp]\nprotect = [\n":                 "write text in double quotes",
	} {
		home := t.TempDir()
		if err := os.WriteFile(filepath.Join(home, "config.toml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadHome(home); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
