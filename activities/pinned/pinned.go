// Package pinned keeps the workflows that start with nobody at a terminal: on a schedule, on an
// event, or for an MCP client. Each is a copy in the home, made when its owner registered it, so
// whoever can edit the file cannot change what runs.
package pinned

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

const format = 1

// ErrNone is wrapped by the error for a name that is not registered.
var ErrNone = errors.New("no workflow is registered")

// Use is what starts a pinned workflow. It is also the trigger of its runs.
type Use string

// The uses.
const (
	Schedule Use = "schedule"
	Event    Use = "event"
	MCP      Use = "mcp"
)

// Workflow is all that a run needs, as it was at registration.
type Workflow struct {
	Format    int            `json:"format"`
	Name      string         `json:"name"`
	Source    graph.Source   `json:"source"`
	Workspace string         `json:"workspace"`
	Inputs    map[string]any `json:"inputs,omitempty"`
	// Env is the owner's toolchain settings, from sandbox.KeepEnv.
	Env   []string  `json:"env,omitempty"`
	Added time.Time `json:"added"`
	// On holds an event trigger's subjects, and Schedule a schedule's times.
	On       []string        `json:"on,omitempty"`
	Schedule *graph.Schedule `json:"schedule,omitempty"`
}

// Outdated reports whether the files now differ from the copy.
func (w *Workflow) Outdated() bool {
	now, err := graph.Read(w.Source.Path)
	return err != nil || !maps.EqualFunc(now.Files, w.Source.Files, bytes.Equal)
}

// Shelf is the folder of one use's workflows.
type Shelf string

// In returns a home's shelf for a use.
func In(home string, use Use) Shelf { return Shelf(filepath.Join(home, "pinned", string(use))) }

// Put stores a workflow, in place of any with its name.
func (s Shelf) Put(w Workflow) error {
	w.Format = format
	data, err := json.Marshal(w)
	if err := errors.Join(err, os.MkdirAll(string(s), 0o700)); err != nil {
		return err
	}
	return record.WriteFile(s.file(w.Name), data)
}

// Get returns a workflow by its name.
func (s Shelf) Get(name string) (Workflow, error) {
	w, err := read(s.file(name))
	return w, named(name, err)
}

// Remove drops a workflow.
func (s Shelf) Remove(name string) error { return named(name, os.Remove(s.file(name))) }

// List returns the workflows that can be read, and an error for the rest.
func (s Shelf) List() (workflows []Workflow, damage error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		if w, err := read(filepath.Join(string(s), entry.Name())); err == nil {
			workflows = append(workflows, w)
		} else if !errors.Is(err, fs.ErrNotExist) {
			damage = errors.Join(damage, err)
		}
	}
	return workflows, damage
}

// Files lists the files that a home's pinned workflows were read from. A copy that cannot be read
// starts nothing, so it is left out.
func Files(home string) (paths []string) {
	for _, use := range []Use{Schedule, Event, MCP} {
		workflows, _ := In(home, use).List()
		for _, w := range workflows {
			paths = slices.AppendSeq(paths, maps.Keys(w.Source.Files))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (s Shelf) file(name string) string {
	return filepath.Join(string(s), record.FileName(name)+".json")
}

func named(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w as %q", ErrNone, name)
	}
	return err
}

func read(path string) (w Workflow, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return w, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&w); err != nil {
		return w, fmt.Errorf("%s is damaged (%w); add the workflow again", path, err)
	}
	if w.Format > format {
		return w, fmt.Errorf("%s was written by a newer release; upgrade, or add the workflow again", path)
	}
	return w, nil
}
