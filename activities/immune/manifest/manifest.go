// Package manifest finds out what a project depends on, from its manifests and lockfiles.
// It opens no file itself and runs no package manager.
package manifest

import (
	"fmt"
	"slices"
	"strings"

	"autonomic/activities/immune/osv"
	"autonomic/activities/immune/version"
)

// Source says where a package comes from, when that is not its ecosystem's registry.
// Advisories describe what the registry serves, so they may not apply to such a package.
type Source string

// The sources. Toolchain is the Go release that a go.mod suggests; a newer one may be used instead.
const (
	Registry  Source = ""
	Git       Source = "git"
	Path      Source = "path"
	URL       Source = "url"
	Toolchain Source = "toolchain"
)

// Package is one dependency.
type Package struct {
	Ecosystem osv.Ecosystem `json:"ecosystem"`
	Name      string        `json:"name"`
	// Version is a version or, if nothing pins one, the range as the manifest writes it.
	Version string `json:"version"`
	Source  Source `json:"source,omitempty"`
	// Manifest is the file that names the package, and Line the place in it, if known.
	Manifest string `json:"manifest"`
	Line     int    `json:"line,omitempty"`
	// Range is set when Version is a range.
	Range *version.Range `json:"-"`

	parent *Package
}

// Via lists the packages that bring this one in, from the direct dependency down.
func (p *Package) Via() []string {
	const longest = 20
	via := []string{}
	for at := p.parent; at != nil; at = at.parent {
		if len(via) == longest {
			via = append(via, "…")
			break
		}
		via = append(via, at.Name+" "+at.Version)
	}
	slices.Reverse(via)
	return via
}

// Unchecked is something that no advisory can be matched against.
type Unchecked struct {
	Manifest string `json:"manifest"`
	// Name is empty when the entry is about the whole file.
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason"`
}

// unknownGraph ends the reason of whatever a lockfile would settle.
const unknownGraph = "transitive dependencies are unknown"

// AwaitsLock reports whether a complete lockfile would make the entry checkable.
func (u Unchecked) AwaitsLock() bool { return strings.HasSuffix(u.Reason, unknownGraph) }

func (u Unchecked) String() string {
	if u.Name == "" {
		return u.Manifest + ": " + u.Reason
	}
	return fmt.Sprintf("%s (in %s): %s", u.Name, u.Manifest, u.Reason)
}

// Inventory is what a set of files depends on. A package appears once for each mention.
type Inventory struct {
	Packages  []*Package
	Unchecked []Unchecked
}

// ReadFunc returns a file's bytes, given its slash-separated path from the project's root.
// For a file that is not there, the error matches fs.ErrNotExist.
type ReadFunc func(path string) ([]byte, error)

// file is a parsed manifest or lockfile.
type file struct {
	Inventory // what needs no resolving
	path      string
	format    *format
	read      ReadFunc

	// A manifest's own package, and what it asks for.
	name, version string
	wants         []want
	// shared holds what a workspace's members can inherit, and members the patterns of their folders.
	shared  map[string]want
	members []string
	// redirected names packages whose locked version or source stands, whatever a manifest asks for.
	redirected []string

	// A lockfile's graph.
	nodes  []*node
	byName map[string][]*node
}

// want is one dependency as a manifest states it.
type want struct {
	name, text string
	dialect    version.Dialect
	source     Source
	// inherits is a key of an enclosing workspace's shared table.
	inherits string
	// conditional marks an override, which applies only if something else needs the package.
	conditional bool
}

// node is one locked package. Its needs are other nodes' keys.
type node struct {
	Package
	keys, needs []string
	// unlisted marks an npm workspace's own folder, whose name says nothing about the registry.
	unlisted bool
}

func (f *file) newPackage(name, version string, source Source) Package {
	return Package{Ecosystem: f.format.ecosystem, Name: name, Version: version, Source: source, Manifest: f.path}
}

func (f *file) addNode(name, version string, source Source, keys ...string) *node {
	n := &node{Package: f.newPackage(name, version, source), keys: keys}
	f.nodes = append(f.nodes, n)
	return n
}

func (f *file) share(key string, w want) {
	if f.shared == nil {
		f.shared = map[string]want{}
	}
	f.shared[key] = w
	w.conditional = true
	f.wants = append(f.wants, w)
}

func (f *file) skip(name, reason string) {
	f.Unchecked = append(f.Unchecked, Unchecked{Manifest: f.path, Name: name, Reason: reason})
}

func (f *file) skipSource(name string, source Source) {
	f.skip(name, fmt.Sprintf("a %s dependency", source))
}

// resolve turns a want into a package: a pinned version, or else a range.
func (f *file) resolve(w want) (*Package, error) {
	allowed, err := w.dialect.ParseRange(w.text)
	if err != nil && w.dialect != version.NPM {
		return nil, fmt.Errorf("%s: %w", w.name, err)
	}
	if err != nil {
		allowed = version.Semantic.Any() // a tag, such as "latest", may point at any version
	}
	p := f.newPackage(w.name, allowed.Pin, Registry)
	if allowed.Pin == "" {
		if p.Version, p.Range = w.text, &allowed; w.text == "" {
			p.Version = "*"
		}
	}
	return &p, nil
}
