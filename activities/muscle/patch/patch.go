// Package patch turns a model's edit into a change of a workspace: first in memory, where it can
// be scanned, and then on disk, all of it or none.
//
// It reads unified diffs, search-and-replace blocks and whole files, among fences and prose.
// Where an edit could mean two things it is refused, in words that a model can act on.
package patch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Limits on one patch.
const (
	MaxPatchBytes = 32 << 20
	MaxFileBytes  = 64 << 20
	MaxFiles      = 10_000

	maxTotalBytes = 512 << 20  // of the files that it touches
	maxWork       = 50_000_000 // lines compared
)

// ErrInvalid matches each error that a better edit could avoid. Others come from the disk.
var ErrInvalid = errors.New("the patch cannot be applied")

// ErrStale is wrapped by Apply's error when a file has changed since the plan. Nothing was written.
var ErrStale = errors.New("it changed after the patch was planned")

type invalid string

func (e invalid) Error() string      { return string(e) }
func (invalid) Is(target error) bool { return target == ErrInvalid }

func invalidf(format string, args ...any) error { return invalid(fmt.Sprintf(format, args...)) }

// Change is what a patch would do.
type Change struct {
	// Files maps each path that changes, relative to the workspace and with links resolved, to
	// its new content. A deleted file has nil, and an empty one does not.
	Files map[string][]byte

	workspace string
	drafts    map[string]*draft
}

// Paths lists the files that change, sorted.
func (c *Change) Paths() []string {
	return append([]string{}, slices.Sorted(maps.Keys(c.Files))...)
}

// Parse checks that text is a patch, without looking at any file.
func Parse(text string) error {
	_, err := parse(text)
	return err
}

// Plan works out what a patch would do, and writes nothing. protect is as in sandbox.Policy.
func Plan(workspace, text string, protect []string) (*Change, error) {
	edits, err := parse(text)
	if err != nil {
		return nil, err
	}
	return plan(workspace, protect, edits...)
}

// Edit plans to replace the one place where search occurs. An empty search creates the file.
func Edit(workspace, path, search, replace string, protect []string) (*Change, error) {
	return plan(workspace, protect, &edit{action: substitute, paths: []string{path}, search: search, content: replace})
}

// Write plans to give a file this content, creating it if need be.
func Write(workspace, path, content string, protect []string) (*Change, error) {
	return plan(workspace, protect, &edit{action: overwrite, paths: []string{path}, content: content})
}

// Delete plans to remove a file.
func Delete(workspace, path string, protect []string) (*Change, error) {
	return plan(workspace, protect, &edit{action: remove, paths: []string{path}})
}

type action int

const (
	modify     action = iota // by hunks
	create                   // from hunks; the file must be new
	remove                   // hunks, if any, must match
	substitute               // search becomes content
	overwrite                // content is the whole file
)

// edit is what a patch asks of one file.
type edit struct {
	action action
	// paths are the names that a header could mean, likeliest first. The first that exists is taken.
	paths      []string
	moveTo     string
	keepSource bool // moveTo is a copy
	executable *bool
	hunks      []*hunk

	search, content string
	// quoted marks search and content that were cut from a model's prose, and so are whole lines.
	quoted bool
}

// hunk is one run of lines, each marked as in a diff.
type hunk struct {
	lines    []hunkLine
	numbered bool
	start    int    // the first old line as the header claims it, from 1
	heading  string // text that stands somewhere above the hunk
	atEnd    bool   // it belongs at the end of the file
	// oldOpen and newOpen say that this side's last line has no line break.
	oldOpen, newOpen bool
}

type hunkLine struct {
	mark byte // ' ', '-' or '+'
	text string
}

func (h *hunk) without(mark byte) []hunkLine {
	return slices.DeleteFunc(slices.Clone(h.lines), func(l hunkLine) bool { return l.mark == mark })
}

func blank(line string) bool { return strings.TrimSpace(line) == "" }

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

// excerpt quotes a line for a message.
func excerpt(line string) string {
	return fmt.Sprintf("%.160q", strings.TrimRight(line, "\r\n"))
}
