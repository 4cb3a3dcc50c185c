package guard

import (
	"slices"
	"strings"
)

// setting is one "key = value" line of a git config.
type setting struct {
	// section and key are in lower case.
	section, subsection, key, value string
}

// parseConfig reads the lines of a git config that have the form that git writes.
func parseConfig(text string) []setting {
	var settings []setting
	var section, subsection string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if header, ok := strings.CutPrefix(line, "["); ok {
			header, line, _ = strings.Cut(header, "]")
			section, subsection, _ = strings.Cut(header, " ")
			section, subsection = strings.ToLower(section), strings.Trim(subsection, `"`)
		}
		if key, value, ok := strings.Cut(line, "="); ok {
			settings = append(settings, setting{section, subsection, strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)})
		}
	}
	return settings
}

// harmlessKeys are the settings that a repository made by a step may keep.
const harmlessKeys = `core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.symlinks core.ignorecase
	core.autocrlf core.sparsecheckout core.sparsecheckoutcone extensions.objectformat extensions.refstorage
	extensions.worktreeconfig user.name user.email advice.detachedhead gc.auto pull.rebase init.defaultbranch
	remote.fetch remote.tagopt remote.mirror remote.promisor remote.partialclonefilter branch.merge submodule.active`

// harmlessConfig writes out anew the settings that cannot make git run a
// program or touch files outside the project. So git reads only lines that
// were written here, however it would have read the original.
func harmlessConfig(text string, insideProject func(path string) bool) (clean string, dropped bool) {
	var out strings.Builder
	var last string
	for _, s := range parseConfig(text) {
		name := s.section + "." + s.key
		var keep bool
		switch name {
		case "remote.url", "branch.remote", "submodule.url":
			keep = !strings.Contains(s.value, "::") && !strings.HasPrefix(s.value, "-")
		case "core.worktree":
			keep = insideProject(s.value)
		default:
			keep = slices.Contains(strings.Fields(harmlessKeys), name)
		}
		if !keep || strings.ContainsFunc(s.subsection+s.value, func(r rune) bool { return r < ' ' || strings.ContainsRune(`"\#;`, r) }) {
			dropped = true
			continue
		}
		header := "[" + s.section + "]\n"
		if s.subsection != "" {
			header = "[" + s.section + ` "` + s.subsection + "\"]\n"
		}
		if header != last {
			out.WriteString(header)
		}
		last = header
		out.WriteString("\t" + s.key + " = " + s.value + "\n")
	}
	return out.String(), dropped
}
