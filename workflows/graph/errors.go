package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Limits on a workflow, its children included.
const (
	MaxFileBytes = 4 << 20
	MaxFiles     = 256
	MaxNodes     = 10_000
	MaxEdges     = 100_000
	MaxItems     = 100_000 // of one for_each
	MaxNesting   = 16      // loops and children inside one another
	MaxPasses    = 100_000

	maxSourceBytes = 16 << 20
	maxYAMLDepth   = 100
	maxExpansion   = 64 << 20 // weight of the YAML once aliases and defaults are written out
	maxNameLength  = 64
	maxErrors      = 100
)

// Error is one fault in a workflow.
type Error struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (e Error) Error() string { return fmt.Sprintf("%s:%d: %s; %s", e.File, e.Line, e.Cause, e.Remedy) }

// Errors are all the faults of a workflow, in the order of their lines.
type Errors []Error

func (errs Errors) Error() string {
	lines := make([]string, len(errs))
	for i, e := range errs {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

func (errs Errors) sorted() Errors {
	slices.SortStableFunc(errs, func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Cause, b.Cause))
	})
	return errs
}

// suggest offers the nearest of the known words, or else lists them.
func suggest(word string, known []string) string {
	const listed = 12
	if near := nearest(word, known); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	switch {
	case len(known) == 0:
		return "there are none"
	case len(known) > listed:
		return "use one of " + strings.Join(known[:listed], ", ") + ", ..."
	}
	return "use one of " + strings.Join(known, ", ")
}

func nearest(word string, known []string) (best string) {
	if len(word) > maxNameLength {
		return ""
	}
	word = strings.ToLower(word)
	limit := min(len(word)/4+2, len(word))
	for _, candidate := range known {
		if len(candidate) > len(word)+limit {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); distance < limit {
			best, limit = candidate, distance
		}
	}
	return best
}

// excerpt shortens text for a message.
func excerpt(text string) string {
	const most = 80
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strings.Join(strings.Fields(text), " ")
}
