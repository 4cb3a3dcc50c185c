package activities

import (
	"path/filepath"
	"slices"
	"strings"

	"autonomic/activities/immune"
	"autonomic/activities/pinned"
)

// agentSettings are where coding agents keep the hooks and servers that they run with no sandbox.
var agentSettings = []string{".mcp.json", ".claude", ".codex", ".cursor", ".gemini", ".vscode"}

var globQuoter = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// protected lists what this step must not change: the node's own list, and what the engine trusts.
func (s *step) protected() []string {
	p, _ := s.plan()
	trusted, _ := derive(s.session, "trusted files", func() ([]string, error) {
		paths := []string{"/" + immune.ExceptionsFile}
		for _, file := range distinct(append(sortedKeys(p.Source.Files), pinned.Files(s.Config.Home)...)) {
			paths = append(paths, patternsFor(s.Header().Workspace, file)...)
		}
		if s.overMCP() {
			paths = slices.Concat(paths, agentSettings, s.Config.MCP.Protect)
		}
		return paths, nil
	})
	return slices.Concat(s.node.Protect, trusted)
}

// protectedFromEdits adds the engine's home, which no sandbox hides from an edit that the worker makes.
func (s *step) protectedFromEdits() []string {
	return append(s.protected(), patternsFor(s.frame.dir, s.Config.Home)...)
}

func (s *session) overMCP() bool { return s.Header().Trigger == string(pinned.MCP) }

// patternsFor matches a path, and its target if it is a link, where they lie in the workspace.
func patternsFor(workspace, path string) (patterns []string) {
	folder, _ := filepath.EvalSymlinks(filepath.Dir(path))
	target, _ := filepath.EvalSymlinks(path)
	for _, path := range distinct([]string{filepath.Join(folder, filepath.Base(path)), target}) {
		if inner, err := filepath.Rel(workspace, path); err == nil && filepath.IsLocal(inner) {
			patterns = append(patterns, "/"+globQuoter.Replace(inner))
		}
	}
	return patterns
}
