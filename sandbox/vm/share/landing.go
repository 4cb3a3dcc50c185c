package share

import (
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// stagePrefix starts the name of the folder, inside a share, where new files wait to be renamed into place.
	stagePrefix = ".autonomic-incoming-"
	spent       = "-spent"
	// journalPrefix carries the version of the journal's format.
	journalPrefix = "landing-v1-"
)

// landing is a set of changes on its way in. Its plan is journalled before each stage, so that
// Recover can undo the work of a process that was killed.
type landing struct {
	plan
	state    string
	journal  *os.File
	encoder  *gob.Encoder
	reserved int
	stuck    bool // undoing failed, so the old files must be kept
}

type plan struct {
	// Stages maps a share's path to the name of the stage in it.
	Stages map[string]string
	Moves  []move
	// Modes lists a folder before those within it.
	Modes []modeChange
}

// move sets Target aside as Old, and puts New, if any, in its place. All three lie beneath Root.
type move struct{ Root, Target, New, Old string }

// modeChange is a folder that is open to its owner during the moves, and has the mode After afterwards.
type modeChange struct {
	Root, Path    string
	Before, After uint32
	// Made and Gone mark a folder that exists only after, or only before, the moves.
	Made, Gone bool
}

// Recover undoes the landings that killed processes left unfinished under state.
func Recover(state string) error {
	names, _ := filepath.Glob(filepath.Join(state, journalPrefix+"*"))
	var errs []error
	for _, name := range names {
		journal, err := os.Open(name)
		if err != nil {
			continue
		}
		if unix.Flock(int(journal.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			_ = journal.Close() // its owner is alive
			continue
		}
		l := &landing{journal: journal}
		for decoder := gob.NewDecoder(journal); ; {
			var next plan
			if decoder.Decode(&next) != nil {
				break
			}
			l.plan = next
		}
		errs = append(errs, l.undo())
		l.finish()
	}
	return errors.Join(errs...)
}

// reserve returns an unused path, relative to root, in the share's stage.
func (l *landing) reserve(root string) (string, error) {
	if l.Stages[root] == "" {
		if l.Stages == nil {
			l.Stages = map[string]string{}
		}
		l.Stages[root] = stagePrefix + rand.Text()
		if err := l.note(plan{Stages: l.Stages}); err != nil {
			return "", err
		}
		if err := os.Mkdir(filepath.Join(root, l.Stages[root]), 0o700); err != nil {
			return "", err
		}
		// Another step's `git add -A` must not see it.
		if err := inParent(root, l.Stages[root]+"/.gitignore", func(parent int, base string) error {
			return writeFile(parent, base, 0o600, strings.NewReader("*\n"))
		}); err != nil {
			return "", err
		}
	}
	l.reserved++
	return path.Join(l.Stages[root], strconv.Itoa(l.reserved)), nil
}

func (l *landing) note(p plan) (err error) {
	if l.journal == nil {
		if l.journal, err = os.CreateTemp(l.state, journalPrefix); err != nil {
			return err
		}
		l.encoder = gob.NewEncoder(l.journal)
		if err := unix.Flock(int(l.journal.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
	}
	return l.encoder.Encode(p)
}

func (l *landing) commit() error {
	if len(l.Moves)+len(l.Modes) == 0 {
		return nil
	}
	err := l.note(l.plan)
	if err == nil {
		err = l.apply()
	}
	if err == nil {
		err = l.note(plan{Stages: l.Stages}) // from here on there is nothing to undo
	}
	if err != nil {
		return errors.Join(err, l.undo())
	}
	return nil
}

func (l *landing) apply() error {
	for _, m := range l.Modes {
		if !m.Made {
			if err := chmod(m.Root, m.Path, m.Before|0o700); err != nil {
				return err
			}
		}
	}
	for _, m := range l.Moves {
		if err := m.make(); err != nil {
			return fmt.Errorf("%q: %w", m.Target, err)
		}
	}
	for _, m := range slices.Backward(l.Modes) {
		if !m.Gone {
			if err := chmod(m.Root, m.Path, m.After); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m move) make() error {
	if err := rename(m.Root, m.Target, m.Old); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if m.New == "" {
		return nil
	}
	return rename(m.Root, m.New, m.Target)
}

// undo reads from the files how far apply got, so it is right after any interruption, its own too.
func (l *landing) undo() error {
	var errs []error
	for _, m := range l.Modes {
		_ = chmod(m.Root, m.Path, m.Before|0o700)
	}
	for _, m := range slices.Backward(l.Moves) {
		if m.New != "" {
			if waiting, err := stampAt(m.Root, m.New); err == nil && waiting == (stamp{}) {
				errs = append(errs, rename(m.Root, m.Target, m.New))
			}
		}
		errs = append(errs, rename(m.Root, m.Old, m.Target))
	}
	for _, m := range slices.Backward(l.Modes) {
		if !m.Made {
			errs = append(errs, chmod(m.Root, m.Path, m.Before))
		}
	}
	err := errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, fs.ErrNotExist) })...)
	if l.stuck = err != nil; l.stuck {
		return fmt.Errorf("cannot take back a microVM's half-applied changes; the former files are in %s*: %w", stagePrefix, err)
	}
	return nil
}

func (l *landing) finish() {
	if l.journal == nil {
		return
	}
	defer l.journal.Close()
	defer os.Remove(l.journal.Name())
	if l.stuck {
		return
	}
	for root, stage := range l.Stages {
		// Under another name it is out of undo's reach, which would take a half-emptied stage for moves made.
		_ = rename(root, stage, stage+spent)
		removeStage(filepath.Join(root, stage+spent))
	}
}

func removeStage(stage string) {
	if os.RemoveAll(stage) == nil {
		return
	}
	_ = filepath.WalkDir(stage, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = chmod(name, ".", 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(stage)
}

func rename(root, from, to string) error {
	return inParent(root, from, func(fromParent int, fromBase string) error {
		return inParent(root, to, func(toParent int, toBase string) error {
			return unix.Renameat(fromParent, fromBase, toParent, toBase)
		})
	})
}

func chmod(root, name string, mode uint32) error {
	folder, err := openBeneath(root, name, unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		defer folder.Close()
		err = unix.Chmod("/proc/self/fd/"+strconv.Itoa(int(folder.Fd())), mode)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}
