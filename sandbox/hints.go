package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	if pl.policy.Level != Seccomp {
		return nil
	}
	var hints []string
	for line := range strings.Lines(output) {
		says := func(phrases ...string) bool {
			return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(line), phrase) })
		}
		var explain func(path string) string
		switch {
		case says("read-only file system", "resource busy"):
			explain = pl.explainReadOnly
		case says("no such file", "nonexistent"):
			explain = pl.explainMissing
		case says("permission denied") && os.Geteuid() == 0:
			explain = pl.explainOwner
		default:
			continue
		}
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n:,'\"`‘’()[]", r) }) {
			if !filepath.IsAbs(word) {
				word = filepath.Join(pl.policy.Workspace, word)
			}
			if hint := explain(filepath.Clean(word)); hint != "" && len(hints) < maxPathHints && !slices.Contains(hints, hint) {
				hints = append(hints, hint)
			}
		}
	}
	return hints
}

func (pl *plan) explainReadOnly(path string) string {
	rel, inWorkspace := strings.CutPrefix(path, pl.policy.Workspace+"/")
	switch {
	case strings.Contains(path, ".git/config") || strings.Contains(path, ".git/hooks"):
		return "git's config and hooks are read-only in a step; pass settings with `git -c NAME=VALUE` or `git config --global`"
	case inWorkspace && pl.policy.ReadOnlyWorkspace:
		return "the workspace is read-only; drop `read_only`, or list the folders to change under `write`"
	case inWorkspace && Matches(pl.policy.Protect, rel):
		return fmt.Sprintf("%q is protected, so no step may change it", rel)
	case !pl.canBeShown(path) || guard.WithinAny(path, []string{"/bin", "/usr/bin"}): // programs name themselves
		return ""
	case !exists(path):
		path = filepath.Dir(path)
	}
	return fmt.Sprintf("%q is read-only in the sandbox; to change that, add write: [%q]", path, path)
}

func (pl *plan) explainMissing(path string) string {
	key := "read"
	if !exists(path) {
		key, path = "write", filepath.Dir(path) // the step may have meant to create it
	}
	if t := (tree{pl.cell.Mounts}); !pl.canBeShown(path) || !exists(path) || t.shows(path) || t.at(path).Target == path {
		return ""
	}
	return fmt.Sprintf("%q is outside the sandbox; to show it, add %s: [%q]", path, key, path)
}

// explainOwner is for root, whose steps have no power over the files of other users.
func (pl *plan) explainOwner(path string) string {
	var stat unix.Stat_t
	if !exists(path) {
		path = filepath.Dir(path)
	}
	if !guard.Within(path, pl.policy.Workspace) || unix.Stat(path, &stat) != nil || stat.Uid == 0 {
		return ""
	}
	return fmt.Sprintf("%q belongs to user %d, and root has no special powers in the sandbox; run as that user, or change the owner", path, stat.Uid)
}

// canBeShown reports whether `read` or `write` could be the remedy for a path.
func (pl *plan) canBeShown(path string) bool {
	return path != "/" && !guard.WithinAny(path, append([]string{"/proc", "/dev", "/sys", pl.policy.Workspace}, pl.cell.Hidden...))
}
