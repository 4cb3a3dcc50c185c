package manifest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"autonomic/activities/immune/osv"
)

// project is a set of parsed files, which refer to one another by folder.
type project struct {
	files    []*file
	byFolder map[string][]*file
	// local holds the packages that manifests define or take from a folder.
	local map[localName][]*file
}

type localName struct {
	ecosystem osv.Ecosystem
	name      string
}

// Read takes stock of the given files. Each manifest is read together with its lockfile.
func Read(ctx context.Context, paths []string, read ReadFunc) (*Inventory, error) {
	var p project
	for _, file := range paths {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := p.add(file, formatOf(file), read); err != nil {
			return nil, err
		}
	}
	return p.inventory(p.files)
}

// ReadOne takes stock of one manifest and its lockfile, whichever of the two is named.
func ReadOne(target string, read ReadFunc) (*Inventory, error) {
	kind := guessFormat(target)
	if kind == nil || kind.role == foreign {
		return nil, fmt.Errorf("%s is not a format that the gate reads; those are %s", target, formatNames())
	}
	var p project
	if err := p.add(target, kind, read); err != nil {
		return nil, err
	}
	named := p.files[0]
	for folder := range upwards(target) {
		for i, other := range formats {
			file := path.Join(folder, other.name)
			related := other.role == declares || other.role == locks && kind.role == declares
			if !related || other.ecosystem != kind.ecosystem || kind.role == standalone || file == target {
				continue
			}
			if err := p.add(file, &formats[i], read); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	if kind.role == declares {
		p.markLocal()
		return p.inventory(append(p.lockfiles(named), named))
	}
	return p.inventory(p.byFolder[path.Dir(target)])
}

func (p *project) add(name string, kind *format, read ReadFunc) error {
	f := &file{path: name, format: kind, read: read}
	if kind.role == foreign {
		f.skip("", "a format that the gate does not read")
	} else if err := f.load(); err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	if p.byFolder == nil {
		p.byFolder, p.local = map[string][]*file{}, map[localName][]*file{}
	}
	p.files = append(p.files, f)
	p.byFolder[path.Dir(name)] = append(p.byFolder[path.Dir(name)], f)
	if f.name != "" {
		p.local[f.key(f.name)] = append(p.local[f.key(f.name)], f)
	}
	for _, w := range f.wants {
		if w.source == Path && kind.ecosystem == osv.Crates {
			p.local[f.key(w.name)] = append(p.local[f.key(w.name)], f)
		}
	}
	return nil
}

func (f *file) key(name string) localName {
	return localName{f.format.ecosystem, f.format.ecosystem.Normalize(name)}
}

func (f *file) load() error {
	data, err := f.readText(f.path)
	if err != nil {
		return err
	}
	if err := f.format.parse(f, data); err != nil {
		return err
	}
	f.byName = make(map[string][]*node, len(f.nodes))
	for _, n := range f.nodes {
		f.byName[f.key(n.Name).name] = append(f.byName[f.key(n.Name).name], n)
	}
	return nil
}

func (f *file) readText(name string) ([]byte, error) {
	data, err := f.read(name)
	if err != nil {
		return nil, err
	}
	return Text(data)
}

// upwards yields a file's folder and each folder above it.
func upwards(file string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for folder := path.Dir(file); yield(folder) && folder != "." && folder != "/"; {
			folder = path.Dir(folder)
		}
	}
}

func (p *project) inventory(files []*file) (*Inventory, error) {
	p.markLocal()
	direct := map[*node]bool{}
	for _, f := range files {
		if f.format.role == declares {
			if err := p.settle(f, direct); err != nil {
				return nil, fmt.Errorf("cannot read %s: %w", f.path, err)
			}
		}
	}
	var all Inventory
	for _, f := range files {
		f.trace(direct)
		for _, n := range f.nodes {
			if !n.unlisted {
				all.Packages = append(all.Packages, &n.Package)
			}
			if n.Source != Registry && !n.unlisted && !p.defines(f, n) {
				f.skipSource(n.Name, n.Source)
			}
		}
		all.Packages = append(all.Packages, f.Packages...)
		all.Unchecked = append(all.Unchecked, f.Unchecked...)
	}
	return &all, nil
}

// defines reports whether a locked package is the project's own, rather than a dependency.
func (p *project) defines(lock *file, n *node) bool {
	return n.Source == Path && slices.ContainsFunc(p.local[lock.key(n.Name)], func(f *file) bool { return lock.key(f.name) == lock.key(n.Name) })
}

// markLocal doubts a Cargo.lock: a crate without a source counts as local only if a manifest agrees.
func (p *project) markLocal() {
	for _, f := range p.files {
		for _, n := range f.nodes {
			if n.Ecosystem == osv.Crates && n.Source == Path && p.local[f.key(n.Name)] == nil {
				n.Source = Registry
			}
		}
	}
}

// near returns a folder's files of the same ecosystem as f that have a role.
func (p *project) near(f *file, folder string, role role) []*file {
	return slices.DeleteFunc(slices.Clone(p.byFolder[folder]), func(other *file) bool {
		return other.format.ecosystem != f.format.ecosystem || other.format.role != role
	})
}

// lockfiles returns those beside a manifest, or else those of the workspace that it is a member of.
func (p *project) lockfiles(f *file) []*file {
	for folder := range upwards(f.path) {
		found := slices.DeleteFunc(p.near(f, folder, locks), func(lock *file) bool {
			lockedAsLocal := slices.ContainsFunc(lock.outsiders(f.name), func(n *node) bool { return n.Source == Path })
			return !lockedAsLocal && !p.isMember(f, folder)
		})
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

const maxWildcards = 6

// isMember reports whether a manifest lies in a folder, or belongs to the npm workspace there.
func (p *project) isMember(f *file, folder string) bool {
	relative, inside := strings.CutPrefix(path.Dir(f.path), folder+"/")
	member := path.Dir(f.path) == folder
	if member || !inside && folder != "." {
		return member
	}
	for _, root := range p.near(f, folder, declares) {
		for _, pattern := range root.members {
			pattern, excludes := strings.CutPrefix(pattern, "!")
			if strings.Count(pattern, "*")+strings.Count(pattern, ",") > maxWildcards {
				continue // matching could take for ever; a non-member is only checked more strictly
			}
			if matched, _ := doublestar.Match(path.Clean(pattern), relative); matched {
				member = !excludes
			}
		}
	}
	return member
}

// settle lists each of a manifest's dependencies that its lockfiles do not cover.
func (p *project) settle(f *file, direct map[*node]bool) error {
	lockfiles := p.lockfiles(f)
	for _, w := range f.wants {
		w, ok := p.inherit(f, w)
		if !ok {
			f.skip(w.name, "its version is set by a workspace root that was not found")
			continue
		}
		if w.source != Registry {
			if !slices.ContainsFunc(lockfiles, func(lock *file) bool { return len(lock.outsiders(w.name)) > 0 }) {
				f.skipSource(w.name, w.source)
			}
			continue
		}
		wanted, err := f.resolve(w)
		if err != nil {
			return err
		}
		covered := len(lockfiles) > 0
		for _, lock := range lockfiles {
			if n := p.locked(lock, wanted); n != nil {
				direct[n] = direct[n] || !w.conditional
			} else if !w.conditional || lock.byName[f.key(w.name).name] != nil {
				covered = false
			}
		}
		if !covered && !p.isSibling(f, wanted) {
			f.Packages = append(f.Packages, wanted)
		}
	}
	if len(f.Packages) > 0 && len(lockfiles) == 0 {
		f.skip("", unlocked)
	} else if len(lockfiles) > 0 {
		for _, wanted := range f.Packages {
			f.skip(wanted.Name, "not in the lockfile, so its "+unknownGraph)
		}
	}
	return nil
}

const unlocked = "no lockfile, so " + unknownGraph

// outsiders returns a lockfile's packages of a name that do not come from the registry.
func (f *file) outsiders(name string) []*node {
	return slices.DeleteFunc(slices.Clone(f.byName[f.key(name).name]), func(n *node) bool { return n.Source == Registry || n.unlisted })
}

func (p *project) inherit(f *file, w want) (want, bool) {
	if w.inherits == "" {
		return w, true
	}
	for folder := range upwards(f.path) {
		for _, root := range p.near(f, folder, declares) {
			if shared, ok := root.shared[w.inherits]; ok {
				return shared, true
			}
		}
	}
	return w, false
}

// locked returns the lockfile's package that satisfies a dependency, or nil.
func (p *project) locked(lock *file, wanted *Package) *node {
	candidates := lock.byName[lock.key(wanted.Name).name]
	for _, n := range candidates {
		if n.Source == Registry && wanted.allows(n.Version) {
			return n
		}
	}
	for _, root := range p.near(lock, path.Dir(lock.path), declares) {
		if len(candidates) > 0 && slices.Contains(root.redirected, lock.key(wanted.Name).name) {
			return candidates[0]
		}
	}
	return nil
}

// isSibling reports whether an npm workspace links a dependency to another of its members.
func (p *project) isSibling(f *file, wanted *Package) bool {
	if wanted.Ecosystem != osv.NPM {
		return false
	}
	for _, sibling := range p.local[f.key(wanted.Name)] {
		for folder := range upwards(f.path) {
			if path.Dir(sibling.path) != folder && p.isMember(f, folder) && p.isMember(sibling, folder) &&
				(wanted.Version == "*" || wanted.allows(sibling.version)) {
				return true
			}
		}
	}
	return false
}

func (p *Package) allows(text string) bool {
	v, ok := p.Ecosystem.Scheme().Parse(text)
	if p.Range != nil {
		return ok && p.Range.Allows(v)
	}
	pin, _ := p.Ecosystem.Scheme().Parse(p.Version)
	return ok && pin.Compare(v) == 0
}

// trace gives each locked package its shortest chain from a direct dependency.
func (f *file) trace(direct map[*node]bool) {
	byKey, needed := make(map[string]*node, len(f.nodes)), make(map[*node]bool, len(f.nodes))
	for _, n := range f.nodes {
		for _, key := range n.keys {
			byKey[key] = n
		}
	}
	for _, n := range f.nodes {
		for _, key := range n.needs {
			needed[byKey[key]] = true
		}
	}
	var queue []*node
	reached := make(map[*node]bool, len(f.nodes))
	reach := func(n *node, parent *Package) {
		if n != nil && !reached[n] {
			reached[n], n.parent, queue = true, parent, append(queue, n)
		}
	}
	for _, n := range f.nodes {
		if direct[n] || n.Source == Path || !needed[n] {
			reach(n, nil)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		parent := &queue[0].Package
		if parent.Source == Path {
			parent = nil
		}
		for _, key := range queue[0].needs {
			reach(byKey[key], parent)
		}
	}
}
