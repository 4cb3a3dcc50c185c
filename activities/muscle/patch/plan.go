package patch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// draft is one file, as it is and as the edits so far would leave it.
type draft struct {
	before, after []byte      // nil for a file that is not there
	original      fs.FileInfo // nil for a new file
	mode          fs.FileMode
	overwritten   bool
}

// planner applies edits to drafts.
type planner struct {
	tree
	drafts     map[string]*draft
	work, held int
}

func plan(workspace string, protect []string, edits ...*edit) (*Change, error) {
	workspace, err := filepath.Abs(workspace)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	p := &planner{tree: newTree(root, protect), drafts: map[string]*draft{}}
	var faults []error
	for _, e := range edits {
		if err := p.apply(e); err != nil {
			faults = append(faults, err)
		}
		if len(p.drafts) > MaxFiles || p.held > maxTotalBytes || p.work > maxWork && len(faults) == 0 {
			return nil, invalidf("the patch is too large: the limits are %d files, %d MiB of them, and a few hundred separate edits to one long file; split it", MaxFiles, maxTotalBytes>>20)
		}
		if len(faults) == 5 || p.work > maxWork { // enough for a model to work on
			break
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	return p.change(workspace)
}

func (p *planner) change(workspace string) (*Change, error) {
	c := &Change{Files: map[string][]byte{}, workspace: workspace, drafts: p.drafts}
	for name, d := range p.drafts {
		if (d.before == nil) == (d.after == nil) && bytes.Equal(d.before, d.after) && (d.original == nil || d.mode == d.original.Mode().Perm()) {
			continue
		}
		c.Files[name] = d.after
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if other := p.drafts[folder]; other != nil && other.after != nil {
				return nil, invalidf("%s: the patch makes it both a file and a folder; choose one", folder)
			}
		}
	}
	return c, nil
}

func (p *planner) apply(e *edit) error {
	name := e.paths[0]
	if i := slices.IndexFunc(e.paths, p.exists); i >= 0 {
		name = e.paths[i]
	}
	unlinks := e.action == remove || e.moveTo != "" && !e.keepSource
	d, err := p.open(name, unlinks)
	if err == nil && e.moveTo != "" {
		d, err = p.move(d, e)
	}
	if err == nil {
		err = p.edit(d, e)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Trim(excerpt(name), `"`), err)
	}
	return nil
}

func (p *planner) exists(name string) bool {
	d, err := p.open(name, false)
	return err == nil && d.after != nil
}

func (p *planner) open(name string, unlinks bool) (*draft, error) {
	resolved, err := p.admit(name, unlinks)
	if err != nil {
		return nil, err
	}
	if p.drafts[resolved] == nil {
		content, info, err := readFile(p.root, resolved)
		if err != nil {
			return nil, err
		}
		d := &draft{before: content, after: content, original: info, mode: 0o666}
		if info != nil {
			d.mode = info.Mode().Perm()
		}
		p.drafts[resolved], p.held = d, p.held+len(content)
	}
	return p.drafts[resolved], nil
}

var errMissing = invalid("there is no such file; give its path from the workspace's root, or create it with --- /dev/null")

func (p *planner) move(source *draft, e *edit) (*draft, error) {
	target, err := p.open(e.moveTo, true)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", excerpt(e.moveTo), err)
	case source.after == nil:
		return nil, errMissing
	case target == source:
		return target, nil
	case target.after != nil:
		return nil, invalidf("it cannot move to %s, which exists; delete that first", excerpt(e.moveTo))
	}
	target.after, target.mode = source.after, source.mode
	if e.keepSource {
		p.held += len(source.after)
	} else {
		source.after = nil
	}
	return target, nil
}

func (p *planner) edit(d *draft, e *edit) error {
	content, err := p.content(d, e)
	if err != nil {
		return err
	}
	if len(content) > MaxFileBytes {
		return errTooLarge
	}
	if d.after = append([]byte{}, content...); e.action == remove {
		d.after = nil
	}
	if e.executable != nil {
		if d.mode &^= 0o111; *e.executable {
			d.mode |= d.mode & 0o444 >> 2
		}
	}
	return nil
}

func (p *planner) content(d *draft, e *edit) (string, error) {
	current, exists := string(d.after), d.after != nil
	onlyAdds := len(e.hunks) == 1 && len(e.hunks[0].without('+')) == 0 && e.hunks[0].start <= 1
	switch {
	case e.action == create || e.action == modify && !exists && onlyAdds:
		if fresh := newContent(e.hunks); current == "" || current == fresh {
			return fresh, nil
		}
		return "", invalid("the patch creates it, but it exists; edit it, or send its whole content in a fence")
	case e.action == substitute && (e.search == "" || e.quoted && blank(e.search)):
		if !blank(current) {
			return "", invalid("the SEARCH text is empty, which creates a file, but this one exists; quote the lines to change")
		}
		return e.content, nil
	case e.action == overwrite:
		return p.overwrite(d, e)
	case !exists:
		return "", errMissing
	case e.action != substitute && len(e.hunks) == 0:
		return current, nil
	case strings.ContainsRune(current, 0):
		return "", invalid("it is not UTF-8 text, so it has no lines to edit; use a command")
	case e.action == substitute:
		return newDocument(current, &p.work).substitute(e)
	}
	return newDocument(current, &p.work).apply(e.hunks, "the hunk")
}

// newContent gives a new file's text. A line that lost its + is content too.
func newContent(hunks []*hunk) string {
	var text strings.Builder
	for _, h := range hunks {
		for _, l := range h.without('-') {
			text.WriteString(l.text + "\n")
		}
	}
	if len(hunks) > 0 && hunks[len(hunks)-1].newOpen {
		return strings.TrimSuffix(text.String(), "\n")
	}
	return text.String()
}

// overwrite takes a whole file, unless it is plainly only a part: that would delete the rest.
func (p *planner) overwrite(d *draft, e *edit) (string, error) {
	const advice = "; send all of the file, or a SEARCH/REPLACE block"
	if d.overwritten {
		return "", invalid("the patch gives its whole content twice; give it once, or use a SEARCH/REPLACE block")
	}
	d.overwritten = true
	old := newDocument(string(d.after), &p.work)
	lines := slices.Collect(strings.Lines(e.content))
	for _, line := range lines {
		if len(old.lines) > 0 && len(line) < 200 && old.where(line) == nil && patterns().elision.MatchString(line) {
			return "", invalidf("the new content stands in for part of the file with %s%s", excerpt(line), advice)
		}
	}
	if first := slices.IndexFunc(old.lines, func(line string) bool { return !blank(line) }); e.quoted && first >= 0 {
		keepsStart := newDocument(e.content, &p.work).where(old.lines[first]) != nil
		keepsSome := slices.ContainsFunc(lines, func(line string) bool { return len(strings.TrimSpace(line)) > 10 && old.where(line) != nil })
		if shorter := len(old.lines) - len(lines); !keepsStart && (shorter > max(len(lines), 20) || shorter > 0 && keepsSome && isPreamble(old.lines[first])) {
			return "", invalidf("the new content has %d of its %d lines, and not the first, so it looks like only a part%s", len(lines), len(old.lines), advice)
		}
	}
	if old.mark != "" {
		return old.mark + old.convert(strings.TrimPrefix(e.content, byteOrderMark)), nil
	}
	return old.convert(e.content), nil
}

// isPreamble recognises the first lines that a rewrite keeps and an excerpt leaves out.
func isPreamble(line string) bool {
	word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return slices.Contains([]string{"package", "module", "{", "<?php"}, word) || strings.HasPrefix(word, "#!")
}
