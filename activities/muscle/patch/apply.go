package patch

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// A change lands in four moves, none of which needs space on the disk to undo:
//
//  1. The journal is written, under the name journalPending.
//  2. Each new content is written beside its file.
//  3. Each file is kept under a second name, and then replaced by a rename.
//  4. The journal is renamed to journalDone, which is the moment that the change takes effect.
//
// So a pending journal means "undo", and a done one means "sweep up the kept files".
const (
	journalPending = "patch.pending"
	journalDone    = "patch.done"
	journalVersion = 1
)

// applying keeps two changes from both finding a file as they planned, and then both replacing it.
var applying sync.Mutex

// Outcome is what became of an Apply.
type Outcome struct {
	// Applied is true if all of the change is in place, and false if none of it is.
	Applied bool
	Paths   []string // if Applied
}

type journal struct {
	Version   int      `json:"version"`
	Workspace string   `json:"workspace"`
	Token     string   `json:"token"`
	Folders   []string `json:"folders"` // that it creates, outermost first
	Files     []swap   `json:"files"`

	root *os.Root
}

// swap is one file's part in a journal. A digest is empty for a file that is not there.
type swap struct {
	Path   string `json:"path"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// names are a file's name in its folder, and those of its new and its old content.
type names struct{ file, staged, kept string }

// Apply writes all of the change or none of it. journalDir belongs to this one change and lies
// outside the workspace; after a crash, Recover needs it.
func (c *Change) Apply(journalDir string) error {
	return c.apply(journalDir, func() error { return nil })
}

// apply calls between after each write, so that tests can fail or stop it there.
func (c *Change) apply(journalDir string, between func() error) error {
	applying.Lock()
	defer applying.Unlock()
	if _, err := recoverFrom(journalDir); err != nil {
		return err
	}
	root, err := os.OpenRoot(c.workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	j := c.journal(root)
	pending, done := filepath.Join(journalDir, journalPending), filepath.Join(journalDir, journalDone)
	moves := []func() error{
		func() error { return errors.Join(os.MkdirAll(journalDir, 0o700), ignoreMissing(os.Remove(done))) },
		func() error { return j.write(pending) },
		j.makeFolders,
		func() error {
			return j.each(func(folder *os.Root, s swap, n names) error {
				return errors.Join(stage(folder, n, c.drafts[s.Path]), between())
			})
		},
		func() error {
			return j.each(func(folder *os.Root, s swap, n names) error { return replace(folder, s, n, between) })
		},
		j.syncFolders,
		func() error { return os.Rename(pending, done) },
	}
	for _, move := range moves {
		if err = between(); err == nil {
			err = move()
		}
		if err != nil {
			if _, undoErr := recoverFrom(journalDir); undoErr != nil {
				return fmt.Errorf("%w; and it could not be undone: %w", err, undoErr)
			}
			return fmt.Errorf("%w; no file was changed", err)
		}
	}
	_ = between()
	_, err = recoverFrom(journalDir)
	return err
}

// Recover undoes an Apply that was cut short, or finishes one that had taken effect, and says
// which. It can be called again, and on a folder that Apply never used.
func Recover(journalDir string) (Outcome, error) {
	applying.Lock()
	defer applying.Unlock()
	return recoverFrom(journalDir)
}

func recoverFrom(journalDir string) (outcome Outcome, err error) {
	file := filepath.Join(journalDir, journalDone)
	data, err := os.ReadFile(file)
	if outcome.Applied = err == nil; errors.Is(err, fs.ErrNotExist) {
		file = filepath.Join(journalDir, journalPending)
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return Outcome{}, ignoreMissing(err)
	}
	var j journal
	switch err := json.Unmarshal(data, &j); {
	case j.Version > journalVersion:
		return Outcome{}, fmt.Errorf("%s was written by a newer release; use that one", file)
	case err != nil && outcome.Applied:
		return Outcome{}, fmt.Errorf("%s is damaged: %w", file, err)
	case err != nil: // cut short, so nothing else had begun
		return Outcome{}, os.Remove(file)
	}
	if j.root, err = os.OpenRoot(j.Workspace); err != nil {
		return Outcome{}, err
	}
	defer j.root.Close()
	if !outcome.Applied {
		if err := j.undo(); err != nil {
			return Outcome{}, err
		}
		return Outcome{}, os.Remove(file)
	}
	outcome.Paths = []string{}
	for _, s := range j.Files {
		outcome.Paths = append(outcome.Paths, s.Path)
	}
	// The old contents may go only once the journal's new name is on the disk.
	if err := syncFile(os.Open(journalDir)); err != nil {
		return outcome, err
	}
	return outcome, j.eachPresent(func(folder *os.Root, _ swap, n names) error { return ignoreMissing(folder.Remove(n.kept)) })
}

func (c *Change) journal(root *os.Root) *journal {
	j := &journal{Version: journalVersion, Workspace: c.workspace, Token: rand.Text()[:10], root: root}
	for _, name := range c.Paths() {
		d := c.drafts[name]
		j.Files = append(j.Files, swap{name, digest(d.before), digest(d.after)})
		for folder := path.Dir(name); ; folder = path.Dir(folder) {
			if _, err := root.Lstat(folder); !errors.Is(err, fs.ErrNotExist) || folder == "." {
				break
			}
			j.Folders = append(j.Folders, folder)
		}
	}
	slices.Sort(j.Folders)
	j.Folders = slices.Compact(j.Folders)
	return j
}

func (j *journal) write(name string) error {
	data, err := json.Marshal(j)
	if err == nil {
		err = os.WriteFile(name, data, 0o600)
	}
	if err != nil {
		return err
	}
	return errors.Join(syncFile(os.Open(name)), syncFile(os.Open(filepath.Dir(name))))
}

func (j *journal) in(name string, do func(folder *os.Root) error) error {
	folder, err := openFolder(j.root, path.Dir(name))
	if err == nil {
		err = errors.Join(do(folder), folder.Close())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (j *journal) visit(i int, do func(*os.Root, swap, names) error) error {
	s, stem := j.Files[i], fmt.Sprintf(".autonomic-%s-%d", j.Token, i)
	return j.in(s.Path, func(folder *os.Root) error {
		return do(folder, s, names{path.Base(s.Path), stem + ".new", stem + ".old"})
	})
}

// each visits the files until one fails.
func (j *journal) each(do func(*os.Root, swap, names) error) error {
	for i := range j.Files {
		if err := j.visit(i, do); err != nil {
			return err
		}
	}
	return nil
}

// eachPresent visits every file whose folder is there, whatever fails.
func (j *journal) eachPresent(do func(*os.Root, swap, names) error) (all error) {
	for i := range j.Files {
		if err := j.visit(i, do); !errors.Is(err, ErrStale) {
			all = errors.Join(all, ignoreMissing(err))
		}
	}
	return all
}

func (j *journal) makeFolders() error {
	for _, name := range j.Folders {
		if err := j.in(name, func(parent *os.Root) error { return parent.Mkdir(path.Base(name), 0o777) }); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (j *journal) syncFolders() (err error) {
	parents := map[string]bool{}
	for _, s := range j.Files {
		parents[path.Dir(s.Path)] = true
	}
	for _, name := range j.Folders {
		parents[path.Dir(name)] = true
	}
	for name := range parents {
		if folder, openErr := openFolder(j.root, name); openErr == nil {
			err = errors.Join(err, syncFile(folder.Open(".")), folder.Close())
		}
	}
	return err
}

func (j *journal) undo() error {
	if err := j.eachPresent(restore); err != nil {
		return err
	}
	for _, name := range slices.Backward(j.Folders) {
		// A folder stays if something else has moved in.
		_ = j.in(name, func(parent *os.Root) error { return parent.Remove(path.Base(name) + "/") })
	}
	return j.syncFolders()
}

func stage(folder *os.Root, n names, d *draft) error {
	if d.after == nil {
		return nil
	}
	file, err := folder.OpenFile(n.staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, d.mode)
	if err != nil {
		return err
	}
	_, err = file.Write(d.after)
	if d.original != nil {
		if owner, ok := d.original.Sys().(*syscall.Stat_t); ok {
			_ = file.Chown(int(owner.Uid), int(owner.Gid)) // allowed only to root, who alone needs it
		}
		err = errors.Join(err, file.Chmod(d.mode)) // whatever the umask
	}
	return errors.Join(err, syncFile(file, nil))
}

func replace(folder *os.Root, s swap, n names, between func() error) error {
	current, _, err := readFile(folder, n.file)
	if errors.Is(err, ErrInvalid) || err == nil && digest(current) != s.Before {
		return ErrStale
	} else if err != nil {
		return err
	}
	// A second link keeps the file in place until the rename. Not every file system has links.
	if s.Before == "" {
		err = folder.WriteFile(n.kept, nil, 0o600) // tells restore that a file here is ours
	} else if s.After == "" || folder.Link(n.file, n.kept) != nil {
		err = folder.Rename(n.file, n.kept)
	}
	if err = errors.Join(err, between()); err == nil && s.After != "" {
		err = errors.Join(folder.Rename(n.staged, n.file), between())
	}
	return err
}

// restore puts one file back, unless somebody has written to it since: that work must not be lost.
func restore(folder *os.Root, s swap, n names) error {
	current, _, err := readFile(folder, n.file)
	if err != nil && !errors.Is(err, ErrInvalid) {
		return err
	}
	_, keptErr := folder.Lstat(n.kept)
	switch ours := err == nil && keptErr == nil && (current == nil || digest(current) == s.After); {
	case ours && s.Before != "":
		err = folder.Rename(n.kept, n.file)
	case ours:
		err = folder.Remove(n.file)
	default:
		err = nil
	}
	if err := ignoreMissing(err); err != nil {
		return err
	}
	return errors.Join(ignoreMissing(folder.Remove(n.staged)), ignoreMissing(folder.Remove(n.kept)))
}

func digest(content []byte) string {
	if content == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(content))
}

// syncFile flushes and closes a file that has just been opened.
func syncFile(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
