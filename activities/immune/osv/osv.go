// Package osv keeps a local, indexed copy of the OSV advisory database.
//
// The cache is pull-only: what it requests depends on the ecosystem alone, never on a package's name.
// Each ecosystem is one file that is replaced by renaming, so readers need no lock.
package osv

import (
	"strings"

	"autonomic/activities/immune/version"
)

// Ecosystem is a package registry, spelled as OSV spells it.
type Ecosystem string

// The ecosystems that the gate checks.
const (
	Crates Ecosystem = "crates.io"
	Go     Ecosystem = "Go"
	NPM    Ecosystem = "npm"
	PyPI   Ecosystem = "PyPI"
)

// Ecosystems lists them all.
func Ecosystems() []Ecosystem { return []Ecosystem{Crates, Go, NPM, PyPI} }

// Scheme returns the ordering of the ecosystem's versions.
func (e Ecosystem) Scheme() version.Scheme {
	if e == PyPI {
		return version.Python
	}
	return version.Semantic
}

// Normalize gives all spellings of one package's name the same form.
func (e Ecosystem) Normalize(name string) string {
	switch e {
	case PyPI:
		words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' || r == '.' })
		return strings.Join(words, "-")
	case Crates:
		return strings.ReplaceAll(strings.ToLower(name), "_", "-")
	default:
		return name
	}
}
