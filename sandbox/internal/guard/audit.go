package guard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/interior"
)

// quarantineFolder is where Audit moves things, at the top of the root that they were in.
const quarantineFolder = ".autonomic-quarantine"

// Audit is called when a step's processes have all ended. It takes away the
// protected paths that the step created, which is a violation, and makes
// harmless the repositories that steps have made, which it notes.
func (g *Guard) Audit(before *Survey) (violation string, notes []string, err error) {
	defer g.lock()()
	if g.endStep(); g.frozen {
		return "", nil, nil // whatever has appeared is not the step's
	}
	after, err := g.survey(before)
	if err != nil {
		return "", nil, err
	}
	tainted := slices.ContainsFunc(g.indexes, func(x *index) bool { return len(x.tainted) > 0 })
	if len(after.madeDirs)+len(after.madeFiles) == 0 && (after == before || after.Identity == before.Identity && !tainted) {
		g.last = after // the next step need not survey again
		return "", nil, nil
	}
	a := &audit{guard: g, after: after}
	for _, path := range after.strays {
		a.remove(path)
	}
	for _, dir := range after.madeDirs {
		a.disarm(dir)
	}
	for _, path := range after.madeFiles {
		if !a.isKnownGitDir(gitFileTarget(path)) {
			a.remove(path)
		}
	}
	var created []string
	for _, path := range after.ReadOnly() {
		if x := a.indexOf(path); x != nil && (!before.covers(path) || x.tainted[path]) && a.quarantine(path) {
			x.tainted[path] = true
			created = append(created, g.shown(path))
		}
	}
	if len(created) > 0 {
		violation = fmt.Sprintf("the step created the protected path %s, which is now in %s", listed(created), quarantineFolder)
	}
	if len(a.removed) > 0 {
		notes = []string{fmt.Sprintf("a repository that a step makes keeps no hooks, links or settings that git would run or follow: %s moved to %s",
			listed(a.removed), quarantineFolder)}
	}
	if a.err != nil {
		a.err = fmt.Errorf("cannot make safe what the step left in the workspace, so inspect it before running git there: %w", a.err)
	}
	return violation, notes, a.err
}

type audit struct {
	guard   *Guard
	after   *Survey
	removed []string
	err     error
}

// disarm takes from a git folder that a step made all that git would run or follow.
func (a *audit) disarm(dir string) {
	a.create(dir, madeMark, "A sandboxed step made this repository, so its hooks and settings are checked after every step.\n"+
		"Delete this file to adopt it.\n")
	hooks, err := readFolder(dir + "/hooks")
	a.err = errors.Join(a.err, err)
	for _, hook := range hooks {
		if !strings.HasSuffix(hook.Name(), ".sample") {
			a.remove(dir + "/hooks/" + hook.Name())
		}
	}
	for _, legacy := range []string{"remotes", "branches"} {
		if entries, _ := readFolder(dir + "/" + legacy); len(entries) > 0 {
			a.remove(dir + "/" + legacy)
		}
	}
	if !a.isKnownGitDir(plainPath(dir, readSmall(dir+"/commondir"))) {
		a.remove(dir + "/commondir")
	}
	for line := range strings.Lines(readSmall(dir + "/objects/info/alternates")) {
		if a.indexOf(plainPath(dir+"/objects", line)) == nil {
			a.remove(dir + "/objects/info/alternates")
		}
	}
	for _, name := range []string{"config", "config.worktree"} {
		a.disarmConfig(dir, name)
	}
}

func (a *audit) disarmConfig(dir, name string) {
	text := readSmall(dir + "/" + name)
	clean, dropped := harmlessConfig(text, func(path string) bool { return a.indexOf(plainPath(dir, path)) != nil })
	// An unreadable or overlong file must not pass as an empty one.
	if clean == text && text != "" && len(text) < maxConfig {
		return
	}
	if dropped || text == "" {
		a.remove(dir + "/" + name)
	} else {
		a.inFolder(dir, func(fd int) error { return unix.Unlinkat(fd, name, 0) })
	}
	if clean != "" {
		a.create(dir, name, clean)
	}
}

func (a *audit) isKnownGitDir(dir string) bool {
	return a.after.trusted[dir] || slices.Contains(a.after.madeDirs, dir)
}

// indexOf returns the index of a path that steps can write, or nil.
func (a *audit) indexOf(path string) *index {
	for _, x := range a.guard.indexes {
		if Within(path, x.path) && !slices.ContainsFunc(x.hidden, func(dir string) bool { return Within(dir, x.path) && Within(path, dir) }) {
			return x
		}
	}
	return nil
}

func (a *audit) remove(path string) {
	if a.quarantine(path) {
		a.removed = append(a.removed, a.guard.shown(path))
	}
}

// quarantine moves a path away, and reports whether there was anything to move.
func (a *audit) quarantine(path string) (moved bool) {
	root := a.indexOf(path).path
	a.inFolder(filepath.Dir(path), func(parent int) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(parent, filepath.Base(path), &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		store, err := a.openQuarantine(root)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(store) }()
		flat := strings.ReplaceAll(path[len(root):], "/", "_")
		name := fmt.Sprintf("%s%s.held", time.Now().Format("20060102-150405.000000000"), flat[max(0, len(flat)-200):])
		err = unix.Renameat(parent, filepath.Base(path), store, name)
		moved = err == nil
		return err
	})
	return moved
}

// openQuarantine makes the folder, and moves aside anything else that a step put under its name.
func (a *audit) openQuarantine(root string) (int, error) {
	dir := root + "/" + quarantineFolder
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		if err := os.Rename(dir, fmt.Sprint(dir, "-", time.Now().UnixNano())); err != nil {
			return -1, err
		}
	}
	if os.Mkdir(dir, 0o700) == nil {
		a.create(dir, ".gitignore", "*\n")
	}
	fd, err := openBeneath(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, errors.New(dir + ": " + err.Error()) // not to be taken for a path that has gone
	}
	return fd, nil
}

// create writes a new file, unless the name is taken.
func (a *audit) create(dir, name, content string) {
	a.inFolder(dir, func(parent int) error { return interior.WriteNew(parent, name, content) })
}

// inFolder acts in a folder that is reached without links, since another step
// may be running. It is no error if the thing has gone, or is already there.
func (a *audit) inFolder(dir string, act func(fd int) error) {
	fd, err := openBeneath(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		err = act(fd)
		_ = unix.Close(fd)
	}
	if err != nil && !slices.ContainsFunc([]error{unix.ENOENT, unix.ENOTDIR, unix.EEXIST}, func(e error) bool { return errors.Is(err, e) }) {
		a.err = errors.Join(a.err, fmt.Errorf("%s: %w", dir, err))
	}
}

func (g *Guard) shown(path string) string {
	return fmt.Sprintf("%q", strings.TrimPrefix(path, g.workspace+"/"))
}

func listed(items []string) string {
	const most = 5
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
