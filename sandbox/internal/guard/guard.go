// Package guard keeps a step from leaving anything in its workspace that a
// more trusted step, or the user, would later run: git hooks, git config,
// links in a git folder, a swapped .git, and the paths that a policy protects.
//
// What exists before the step is listed in a Survey, for the caller to mount
// read-only. A mount cannot stop a name from being created, so Audit then moves
// what is new into a quarantine folder. Nothing is deleted, since the user may
// have made it while the step ran.
package guard

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// Guard watches the writable folders of one project. It is not for concurrent use.
type Guard struct {
	workspace string
	frozen    bool
	patterns  []string
	hidden    []string
	indexes   []*index
	// last is the latest survey, which holds while the indexes keep their versions.
	last *Survey
}

// Survey is the state of a project's sensitive paths at one moment.
type Survey struct {
	// versions are those of the indexes.
	versions []int
	// protected holds the paths that must stay as they are.
	protected map[string]bool
	// trusted holds the git folders and .git files that no step made.
	trusted map[string]bool
	// made holds those that a step made. They stay writable, so that a later
	// step can remove them, and are made harmless after every step.
	madeDirs, madeFiles []string
	// strays are links in the git folders that a step made.
	strays []string
	// Sockets lead to programs outside the sandbox.
	Sockets []string
	// Pinned lists the folders that must not be renamed, as they hold something protected or hidden.
	Pinned []string
	// Identity is equal for two surveys if the mounts made for one serve the other.
	Identity string
}

// Open starts to guard a cell's project. Hidden folders are not looked into.
func Open(cell *wire.Cell) *Guard {
	g := &Guard{workspace: cell.Workspace, frozen: cell.Frozen, patterns: cell.Protect, hidden: cell.Hidden}
	for _, root := range slices.Sorted(slices.Values(cell.Guarded)) {
		g.indexes = append(g.indexes, openIndex(root, cell.Hidden))
	}
	return g
}

// Close ends the guard's use of its indexes.
func (g *Guard) Close() {
	for _, x := range g.indexes {
		x.close()
	}
}

// Survey returns the present state. It trusts the repositories that no step made.
func (g *Guard) Survey() (*Survey, error) {
	defer g.lock()()
	return g.survey(nil)
}

// Begin is Survey for a step that is about to start. Audit or Abandon must follow.
func (g *Guard) Begin() (*Survey, error) {
	defer g.lock()()
	s, err := g.survey(nil)
	if err != nil {
		return nil, err
	}
	for _, x := range g.indexes {
		if x.steps++; x.steps == 1 {
			x.trusted, x.tainted = s.trusted, map[string]bool{}
		}
	}
	return s, nil
}

// Abandon is for a step that began but ran nothing.
func (g *Guard) Abandon() {
	defer g.lock()()
	g.endStep()
}

func (g *Guard) endStep() {
	for _, x := range g.indexes {
		x.steps--
	}
}

// lock takes the indexes in the order of their paths, as guards may share some.
func (g *Guard) lock() (unlock func()) {
	for _, x := range g.indexes {
		x.mu.Lock()
	}
	return func() {
		for _, x := range g.indexes {
			x.mu.Unlock()
		}
	}
}

// ReadOnly returns the protected paths, parents first, without those beneath another.
func (s *Survey) ReadOnly() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.protected)), func(path string) bool { return s.covers(filepath.Dir(path)) })
}

// Bars reports whether a step that began at the survey may neither change nor create a path.
func (g *Guard) Bars(s *Survey, path string) bool {
	for dir := filepath.Dir(path); len(dir) > 1; dir = filepath.Dir(dir) {
		if s.trusted[dir] && Matches(gitControls, path[len(dir)+1:]) {
			return true
		}
	}
	rel, inWorkspace := strings.CutPrefix(path, g.workspace+"/")
	return s.covers(path) || inWorkspace && Matches(g.patterns, rel)
}

// covers reports whether a path is protected or beneath a protected folder.
func (s *Survey) covers(path string) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if s.protected[path] {
			return true
		}
	}
	return false
}

// survey trusts only what before trusted, unless that is nil.
func (g *Guard) survey(before *Survey) (*Survey, error) {
	var versions []int
	for _, x := range g.indexes {
		if err := x.refresh(); err != nil {
			return nil, err
		}
		versions = append(versions, x.version)
	}
	if g.last != nil && slices.Equal(versions, g.last.versions) && (before == nil || before == g.last) {
		return g.last, nil
	}
	s := &surveyor{Survey: &Survey{versions: versions, protected: map[string]bool{}, trusted: map[string]bool{}}, guard: g, before: before}
	for _, x := range g.indexes {
		s.index = x
		s.visit(x.root, noRepository)
		if x.path == g.workspace {
			for _, pattern := range g.patterns {
				s.match(x.root, split(pattern), 0)
			}
		}
	}
	s.finish()
	if before == nil {
		g.last = s.Survey
	}
	return s.Survey, nil
}

type surveyor struct {
	*Survey
	guard  *Guard
	before *Survey
	// index is the one being visited.
	index *index
	// finds counts all that the survey has taken note of.
	finds int
}

// search calls look, unless the search of that name is known to find nothing
// in f. So a survey costs as much as what changed, whatever the size of the tree.
func (s *surveyor) search(f *folder, name string, look func()) {
	if slices.Contains(f.fruitless, name) {
		return
	}
	finds := s.finds
	if look(); s.finds == finds {
		f.fruitless = append(f.fruitless, name)
	}
}

func (s *surveyor) protect(path string) {
	s.finds++
	s.protected[path] = true
}

// wasMade reports whether a step made a git folder or .git file.
func (s *surveyor) wasMade(path string, marked bool) bool {
	if s.before != nil {
		return !s.before.trusted[path]
	}
	return marked || s.index.steps > 0 && !s.index.trusted[path]
}

// place says what kind of git folder a folder lies in. As the name of a search, it is unlike any pattern.
type place string

const (
	noRepository      place = "/outside"
	trustedRepository place = "/trusted"
	madeRepository    place = "/made"
)

// visit looks for repositories and sockets at and beneath f.
func (s *surveyor) visit(f *folder, in place) {
	s.search(f, string(in), func() {
		in := s.visitEntries(f, in)
		for _, sub := range f.folders {
			s.visit(sub, in)
		}
	})
}

// visitEntries returns the place that the subfolders of f lie in.
func (s *surveyor) visitEntries(f *folder, in place) place {
	if isGitDir(f) {
		s.finds++
		in = s.visitGitDir(f)
	}
	if kind, ok := f.entries[".git"]; ok && !kind.IsDir() {
		s.finds++
		s.visitGitFile(f.path + "/.git")
	}
	for _, name := range f.odd {
		switch path := f.path + "/" + name; {
		case f.entries[name]&fs.ModeSocket != 0:
			s.finds++
			s.Sockets = append(s.Sockets, path)
		case in == trustedRepository:
			s.protectLink(path, filepath.Base(f.path) == "hooks" || slices.Contains(gitControls, name))
		case in == madeRepository:
			s.finds++
			s.strays = append(s.strays, path)
		}
	}
	return in
}

// maxLinks bounds the links that one pattern is followed through.
const maxLinks = 8

// match protects what the rest of a pattern matches beneath f.
func (s *surveyor) match(f *folder, parts []string, links int) {
	switch {
	case len(parts) == 0:
		s.protect(f.path)
	case parts[0] == anyDepth:
		s.search(f, strings.Join(parts, "/"), func() {
			s.match(f, parts[1:], links)
			for name, sub := range f.folders {
				if len(parts) > 1 && name != ".git" && name != quarantineFolder {
					s.match(sub, parts, links)
				}
			}
		})
	case strings.ContainsAny(parts[0], `*?[\`):
		for name := range f.entries {
			if matchesName(parts[0], name) {
				s.matchEntry(f, name, parts[1:], links)
			}
		}
	case f.has(parts[0]):
		s.matchEntry(f, parts[0], parts[1:], links)
	}
}

// matchEntry goes on from an entry of f that a pattern matches.
func (s *surveyor) matchEntry(f *folder, name string, rest []string, links int) {
	switch kind, path := f.entries[name], f.path+"/"+name; {
	case kind&fs.ModeSymlink != 0:
		s.protectLink(path, len(rest) == 0)
		if target := s.folderAt(resolve(path)); target != nil && len(rest) > 0 && links < maxLinks {
			s.match(target, rest, links+1)
		}
	case f.folders[name] != nil:
		s.match(f.folders[name], rest, links)
	case len(rest) == 0 && !kind.IsDir():
		s.protect(path)
	}
}

// protectLink protects a link and, if asked, what it leads to in the project.
// A link that a step has just made does not get its target quarantined with it.
func (s *surveyor) protectLink(path string, withTarget bool) {
	s.protect(path)
	if !withTarget || s.before != nil && !s.before.protected[path] {
		return
	}
	if target := resolve(path); target != "" && s.folderAt(filepath.Dir(target)) != nil {
		s.protect(target)
	}
}

func (s *surveyor) folderAt(path string) *folder {
	for _, x := range s.guard.indexes {
		if f := x.root.find(path); f != nil {
			return f
		}
	}
	return nil
}

// finish works out the pins and the identity.
func (s *surveyor) finish() {
	slices.Sort(s.Sockets)
	held := slices.Concat(s.ReadOnly(), s.Sockets)
	pinned := map[string]bool{}
	for _, path := range slices.Concat(held, s.guard.hidden) {
		for _, x := range s.guard.indexes {
			for dir := filepath.Dir(path); dir != x.path && Within(dir, x.path) && !pinned[dir]; dir = filepath.Dir(dir) {
				pinned[dir] = true
			}
		}
	}
	s.Pinned = slices.Sorted(maps.Keys(pinned))
	// When the host replaces a file, a mount on the old one goes with it.
	var identity strings.Builder
	for _, path := range slices.Concat([]string{s.guard.workspace}, held, s.Pinned) {
		var stat unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat) // zero if it has gone
		fmt.Fprintln(&identity, path, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
	}
	s.Identity = identity.String()
}

// resolve returns where a path really leads, or nothing.
func resolve(path string) string {
	real, _ := filepath.EvalSymlinks(path)
	return real
}
