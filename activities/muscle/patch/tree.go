package patch

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"autonomic/sandbox"
)

var (
	errOutside  = invalid("it is outside the workspace; give a path from the workspace's root, with no ..")
	errGit      = invalid("it is part of git's own data, which a patch may not change")
	errTooLarge = invalid("it is larger than the 64 MiB that a patch can edit; use a command")
)

// tree decides which paths of a workspace a patch may touch.
type tree struct {
	root    *os.Root
	homes   []string // the workspace's absolute paths: as given, and with links resolved
	protect []string
}

func newTree(root *os.Root, protect []string) tree {
	t := tree{root: root, homes: []string{root.Name()}, protect: slices.Clone(protect)}
	if resolved, err := filepath.EvalSymlinks(root.Name()); err == nil {
		t.homes = append(t.homes, resolved)
	}
	for _, pattern := range protect { // what a protected link leads to is protected too
		if name, err := t.relative(pattern); err == nil {
			if target, _, err := t.resolve(name); err == nil && target != name {
				t.protect = append(t.protect, "./"+target)
			}
		}
	}
	return t
}

// admit gives the path that a name leads to, if a patch may change it.
func (t tree) admit(name string, unlinks bool) (string, error) {
	if len(name) > 4000 || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
		return "", invalid("the path is too long, or holds characters that cannot be seen; use a plain one")
	}
	name, err := t.relative(strings.ReplaceAll(name, `\`, "/"))
	if err != nil {
		return "", err
	}
	resolved, isLink, err := t.resolve(name)
	if err != nil {
		return "", err
	}
	for _, spelling := range []string{name, resolved} {
		if slices.Contains(strings.Split(strings.ToLower(spelling), "/"), ".git") {
			return "", errGit
		}
		if sandbox.Matches(t.protect, spelling) {
			return "", invalid("it is protected and may not change; solve the task by changing other files")
		}
	}
	if isLink && unlinks {
		return "", invalid("it is a symbolic link, which a patch cannot delete or move; use a command")
	}
	for folder := path.Dir(resolved); folder != "."; folder = path.Dir(folder) {
		if t.isRepository(folder) {
			return "", errGit
		}
	}
	return resolved, nil
}

// isRepository recognises git's data under another name, as in a bare repository.
func (t tree) isRepository(folder string) bool {
	return !slices.ContainsFunc([]string{"HEAD", "objects", "refs"}, func(part string) bool {
		_, err := t.root.Lstat(path.Join(folder, part))
		return err != nil
	})
}

func (t tree) relative(name string) (string, error) {
	name = path.Clean(name)
	for _, home := range t.homes {
		if inside, ok := strings.CutPrefix(name, home+"/"); ok && path.IsAbs(name) {
			name = inside
		}
	}
	if !filepath.IsLocal(name) || strings.HasPrefix(name, "~/") {
		return "", errOutside
	}
	return name, nil
}

// resolve follows the links in a path, whose end need not exist. isLink says that its last part is one.
func (t tree) resolve(name string) (resolved string, isLink bool, err error) {
	resolved, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		if rest = rest[1:]; !filepath.IsLocal(next) {
			return "", false, errOutside
		}
		info, err := t.root.Lstat(next)
		switch {
		case errors.Is(err, syscall.ENOTDIR):
			return "", false, invalidf("%s is a file, not a folder; choose another path", excerpt(resolved))
		case errors.Is(err, syscall.ENAMETOOLONG) || len(path.Base(next)) > 255:
			return "", false, invalid("the name is too long; choose a shorter one")
		case errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&fs.ModeSymlink == 0:
			resolved = next
			continue
		case err != nil:
			return "", false, err
		}
		target, err := t.root.Readlink(next)
		if links++; err != nil || links > 40 {
			return "", false, errors.Join(err, invalid("its symbolic links cannot be followed; name the file itself"))
		}
		if path.IsAbs(target) {
			if target, err = t.relative(target); err != nil {
				return "", false, err
			}
			resolved = "."
		}
		isLink, rest = isLink || len(rest) == 0, append(strings.Split(target, "/"), rest...)
	}
	return resolved, isLink, nil
}

// readFile gives a regular file's content, or nil if there is nothing at the path.
func readFile(root *os.Root, name string) ([]byte, fs.FileInfo, error) {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	case !info.Mode().IsRegular():
		return nil, nil, invalid("it is a folder or a special file; name a regular file")
	case info.Size() > MaxFileBytes:
		return nil, nil, errTooLarge
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe may have taken its place
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	return content, info, err
}

// openFolder opens a folder by a path that has no links, so that a step which swaps one in
// meanwhile cannot steer a write towards a protected place.
func openFolder(root *os.Root, name string) (*os.Root, error) {
	if name == "." {
		return root.OpenRoot(".")
	}
	parent, err := openFolder(root, path.Dir(name))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	named, err := parent.Lstat(path.Base(name))
	if err != nil {
		return nil, err
	}
	if !named.IsDir() {
		return nil, ErrStale
	}
	folder, err := parent.OpenRoot(path.Base(name))
	if err != nil {
		return nil, err
	}
	if opened, err := folder.Stat("."); err != nil || !os.SameFile(named, opened) {
		return nil, errors.Join(ErrStale, err, folder.Close())
	}
	return folder, nil
}
