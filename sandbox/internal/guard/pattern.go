package guard

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// anyDepth is the part of a pattern that stands for any number of folders.
const anyDepth = "**"

// ValidatePattern checks the spelling of a protected path or glob.
func ValidatePattern(pattern string) error {
	if !filepath.IsLocal(strings.TrimPrefix(pattern, "/")) {
		return fmt.Errorf("the protected path %q must be relative to the workspace, and inside it", pattern)
	}
	return nil
}

// Matches reports whether a relative path, or a folder above it, matches one of the patterns.
func Matches(patterns []string, rel string) bool {
	names := strings.Split(path.Clean(rel), "/")
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchesFrom(split(pattern), names) })
}

func matchesFrom(parts, names []string) bool {
	switch {
	case len(parts) == 0:
		return true
	case parts[0] == anyDepth:
		return matchesFrom(parts[1:], names) || len(names) > 0 && matchesFrom(parts, names[1:])
	}
	return len(names) > 0 && matchesName(parts[0], names[0]) && matchesFrom(parts[1:], names[1:])
}

func matchesName(part, name string) bool {
	matched, _ := path.Match(part, name) // what is no glob is a plain name
	return matched || part == name
}

func split(pattern string) []string {
	clean := path.Clean(strings.TrimPrefix(pattern, "/"))
	switch {
	case clean == ".":
		return nil
	case !strings.Contains(strings.TrimSuffix(pattern, "/"), "/") && strings.ContainsAny(clean, "*?["):
		clean = anyDepth + "/" + clean
	}
	return slices.CompactFunc(strings.Split(clean, "/"), func(a, b string) bool { return a == anyDepth && b == anyDepth })
}

// Within reports whether a clean path is dir or lies beneath it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && dir != "" && (rest == "" || rest[0] == '/' || dir == "/")
}

// WithinAny reports whether a clean path is within one of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}
