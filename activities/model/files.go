package model

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"autonomic/sandbox"
)

const (
	maxImages     = 16
	maxImageBytes = 20 << 20
	// secretSlack is read beyond what can be shown, so that a secret which straddles the cut is seen whole.
	secretSlack = 64 << 10
)

// Workspace reads files for a model, and none from outside, whatever their links say.
type Workspace struct {
	root *os.Root
	// barred is a folder inside it that is not part of it, or empty.
	barred string
}

// OpenWorkspace opens a folder. If the engine's home lies inside it, that stays closed.
func OpenWorkspace(dir, home string) (*Workspace, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	w := &Workspace{}
	if home, err = filepath.EvalSymlinks(home); err != nil {
		return nil, err
	} else if inner, err := filepath.Rel(dir, home); err == nil && filepath.IsLocal(inner) {
		w.barred = inner
	}
	w.root, err = os.OpenRoot(dir)
	return w, err
}

// Close releases the folder.
func (w *Workspace) Close() error { return w.root.Close() }

func (w *Workspace) relative(name string) (string, error) {
	name = path.Clean(name)
	if name == w.root.Name() {
		return ".", nil
	} else if inside, ok := strings.CutPrefix(name, w.root.Name()+"/"); ok {
		return inside, nil
	} else if !filepath.IsLocal(name) || strings.HasPrefix(name, "~/") {
		return "", fmt.Errorf("%q is outside the workspace; give a path from the workspace's root", name)
	}
	return name, nil
}

// open opens a regular file.
func (w *Workspace) open(name string) (*os.File, error) {
	name, err := w.relative(name)
	if err != nil {
		return nil, err
	}
	target, err := filepath.EvalSymlinks(filepath.Join(w.root.Name(), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q: there is no such file in the workspace", name)
	} else if err != nil {
		return nil, err
	}
	if target, err = w.relative(target); err != nil || w.bars(target) {
		return nil, fmt.Errorf("%q leads outside the workspace", name)
	}
	file, err := w.root.OpenFile(target, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a pipe
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%q is not a regular file", name), file.Close())
	}
	return file, nil
}

// bars covers git's own data too, where the address of a remote may hold a password.
func (w *Workspace) bars(name string) bool {
	return slices.Contains(strings.Split(name, "/"), ".git") || w.barred == "." || w.barred != "" && strings.HasPrefix(name+"/", w.barred+"/")
}

// text reads the start of a text file.
func (w *Workspace) text(name string, limit int) (string, error) {
	file, err := w.open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	reader := bufio.NewReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if start, _ := reader.Peek(reader.Size()); slices.Contains(start, 0) {
		return "", fmt.Errorf("%q is not text", name)
	}
	content, err := io.ReadAll(io.LimitReader(reader, int64(limit)))
	return string(content), err
}

// Match lists the files that a path, folder or glob stands for, the shallowest first.
func (w *Workspace) Match(pattern string) (names []string, err error) {
	given := pattern
	if pattern, err = w.relative(pattern); err != nil {
		return nil, err
	}
	info, missing := w.root.Stat(pattern)
	switch {
	case missing == nil && !info.IsDir() || missing != nil && !strings.ContainsAny(pattern, "*?["):
		file, err := w.open(pattern)
		if err != nil {
			return nil, err
		}
		return []string{pattern}, file.Close()
	case missing == nil:
		return w.walk(pattern, pattern)
	}
	start := path.Dir(pattern[:strings.IndexAny(pattern, "*?[")] + "x")
	if strings.Contains(given, "/") {
		pattern = "./" + pattern // so that ./*.go stays at the top
	}
	return w.walk(start, pattern)
}

func (w *Workspace) walk(start, pattern string) (names []string, err error) {
	err = fs.WalkDir(w.root.FS(), start, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // what cannot be listed matches nothing
		case w.bars(name) || name != start && incidental(entry.Name(), pattern):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && (start == pattern || sandbox.Matches([]string{pattern}, name)):
			names = append(names, name)
		}
		return nil
	})
	slices.SortStableFunc(names, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
	return names, err
}

// incidental reports whether a name is one that a wildcard does not mean: hidden, or of others' code.
func incidental(name, pattern string) bool {
	if name[0] != '.' && !slices.Contains([]string{"node_modules", "vendor", "target", "venv", "__pycache__"}, name) {
		return false
	}
	return !slices.ContainsFunc(strings.Split(pattern, "/"), func(part string) bool {
		matched, _ := path.Match(part, name)
		return matched && part[0] == name[0]
	})
}

// Files are the files that a prompt includes.
type Files struct {
	workspace *Workspace
	names     []string
	// Unmatched lists the globs that matched nothing.
	Unmatched []string
}

// Files finds the files of several patterns, each once.
func (w *Workspace) Files(patterns []string) (*Files, error) {
	files, seen := &Files{workspace: w}, map[string]bool{}
	for _, pattern := range patterns {
		names, err := w.Match(pattern)
		if err != nil {
			return nil, err
		} else if len(names) == 0 {
			files.Unmatched = append(files.Unmatched, pattern)
		}
		for _, name := range names {
			if !seen[name] {
				seen[name], files.names = true, append(files.names, name)
			}
		}
	}
	return files, nil
}

// Images reads the files as pictures.
func (f *Files) Images() (images []Image, err error) {
	if len(f.Unmatched) > 0 {
		return nil, fmt.Errorf("%q matches no file in the workspace", f.Unmatched[0])
	} else if len(f.names) > maxImages {
		return nil, fmt.Errorf("%d files match, and the limit is %d; use `for_each`", len(f.names), maxImages)
	}
	for _, name := range f.names {
		file, err := f.workspace.open(name)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
		kind := http.DetectContentType(data)
		switch err = errors.Join(err, file.Close()); {
		case err != nil:
			return nil, err
		case !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp"}, kind):
			return nil, fmt.Errorf("%q is not a PNG, JPEG, GIF, WebP or BMP image", name)
		case len(data) > maxImageBytes:
			return nil, fmt.Errorf("%q is larger than the limit of %d MiB; scale it down", name, maxImageBytes>>20)
		}
		images = append(images, Image{Name: name, Type: kind, Data: data})
	}
	return images, nil
}

// render shows whole files while there is room, starting with those that the text mentions,
// and then the start of the first that did not fit.
func (f *Files) render(room int, text string, hide func(string) string) (shown string, notes []string) {
	if f == nil {
		return "", nil
	}
	var out strings.Builder
	var tooLong, unreadable []string
	left := func() int { return room*bytesPerToken - out.Len() }
	var first string
	for _, name := range f.byMention(text) {
		if left() < leastExcerpt*bytesPerToken {
			tooLong = append(tooLong, name)
			continue
		}
		content, err := f.workspace.text(name, left()+secretSlack)
		if err != nil {
			unreadable = append(unreadable, name)
			continue
		}
		if whole := fenced(name, hide(content)); len(whole) <= left() && len(content) < left()+secretSlack {
			out.WriteString(whole)
		} else if tooLong = append(tooLong, name); len(tooLong) == 1 {
			first = hide(content)
		}
	}
	if len(tooLong) > 0 {
		title := tooLong[0] + " (only its start)"
		if kept := left() - (len(fenced(title, first)) - len(first)) - 1; first != "" && kept >= leastExcerpt*bytesPerToken {
			out.WriteString(fenced(title, prefix(first, kept)))
			notes, tooLong = append(notes, fmt.Sprintf("cut %s to its first %d bytes", tooLong[0], kept)), tooLong[1:]
		}
	}
	if len(tooLong) > 0 {
		notes = append(notes, "cut these files for lack of room: "+some(tooLong))
	}
	if len(unreadable) > 0 {
		notes = append(notes, "left out what is not a text file inside the workspace: "+some(unreadable))
	}
	return out.String(), notes
}

func (f *Files) byMention(text string) []string {
	mentioned := map[string]int{}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n:,;/()[]\"'`", r) }) {
		if path.Ext(word) != "" {
			mentioned[strings.TrimRight(word, ".")] = 1
		}
	}
	names := slices.Clone(f.names)
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(mentioned[path.Base(b)], mentioned[path.Base(a)]) })
	return names
}

// fenced sets a file in a fence that is longer than any inside it.
func fenced(title, content string) string {
	longest, run := 2, 0
	for i := range len(content) {
		if run++; content[i] != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	return title + "\n" + fence + "\n" + strings.TrimSuffix(content, "\n") + "\n" + fence + "\n\n"
}

func some(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
