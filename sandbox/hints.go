package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"autonomic/sandbox/internal/guard"
)

// presetManifests are the files that show a project to use a preset's ecosystem.
var presetManifests = [][2]string{
	{presetGitHub, "."}, {"go", "go.mod"}, {"crates", "Cargo.toml"}, {"npm", "package.json"},
	{"pypi", "pyproject.toml"}, {"pypi", "requirements.txt"}, {"maven", "pom.xml"},
}

// presetPrograms are the programs that show a step to use a preset's ecosystem.
var presetPrograms = [][2]string{
	{"go", "go"}, {"crates", "cargo"}, {"npm", "npm"}, {"npm", "npx"}, {"npm", "pnpm"},
	{"pypi", "pip"}, {"pypi", "pip3"}, {"pypi", "python"}, {"pypi", "python3"}, {"pypi", "uv"}, {"maven", "mvn"},
}

// explainDenial adds the YAML line that would allow it. For a failed step it
// takes the time to find a preset, which unlike a host does not make the node an effect.
func (pl *plan) explainDenial(d denial, programs []string, failed bool) string {
	if d.missing == (grant{}) {
		return d.text
	}
	var likely []string
	for _, pair := range presetPrograms {
		if slices.Contains(programs, pair[1]) {
			likely = append(likely, pair[0])
		}
	}
	for _, pair := range presetManifests {
		if exists(filepath.Join(pl.policy.Workspace, pair[1])) {
			likely = append(likely, pair[0])
		}
	}
	for _, name := range likely {
		if !failed || !isHostName(d.missing.host) {
			break
		}
		grants, _ := pl.caller.preset(name) // without the toolchain, the host must do
		if slices.ContainsFunc(grants, func(g grant) bool { return g.covers(d.missing.host) }) {
			return fmt.Sprintf("%s, add network: [%s]", d.text, name)
		}
	}
	return d.text + ", add " + grantLine(d.missing.String())
}

// maxPathHints bounds what explainPaths reports.
const maxPathHints = 3

// explainPaths finds, in the end of a failed step's output, complaints about
// paths that the host has and the sandbox hid or made read-only. The kernel
// does not report these refusals, and watching every call would slow builds.
func (pl *plan) explainPaths(output string) []string {
	t := tree{mounts: pl.cell.Mounts}
	var hints []string
	for line := range strings.Lines(output) {
		lower := strings.ToLower(line)
		readOnly := strings.Contains(lower, "read-only file system") || strings.Contains(lower, "resource busy")
		if pl.policy.Level != Seccomp || !readOnly && !strings.Contains(lower, "no such file") && !strings.Contains(lower, "nonexistent") {
			continue
		}
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n:,'\"`‘’()[]", r) }) {
			if hint := pl.explainPath(&t, word, readOnly); hint != "" && len(hints) < maxPathHints && !slices.Contains(hints, hint) {
				hints = append(hints, hint)
			}
		}
	}
	return hints
}

func (pl *plan) explainPath(t *tree, path string, readOnly bool) string {
	if readOnly && (strings.Contains(path, ".git/config") || strings.Contains(path, ".git/hooks")) {
		return "git's config and hooks are read-only in a step; pass settings with `git -c NAME=VALUE` or `git config --global`"
	}
	if !filepath.IsAbs(path) || guard.WithinAny(path, append([]string{"/proc", "/dev", "/sys", pl.policy.Workspace}, pl.cell.Hidden...)) {
		return ""
	}
	path = filepath.Clean(path)
	if _, err := os.Stat(path); readOnly && !guard.Within(path, "/bin") && !guard.Within(path, "/usr/bin") {
		if err != nil {
			path = filepath.Dir(path)
		}
		return fmt.Sprintf("%q is read-only in the sandbox; to change that, add write: [%q]", path, path)
	} else if err == nil && !t.shows(path) {
		return fmt.Sprintf("%q is outside the sandbox; to show it, add read: [%q]", path, path)
	}
	return ""
}
