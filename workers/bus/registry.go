package bus

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

const triggerFormat = 1

// Trigger is a registered workflow. Its source is pinned, so that a step which
// edits the file does not change what an event starts.
type Trigger struct {
	Format    int            `json:"format"`
	Name      string         `json:"name"`
	On        []string       `json:"on"`
	Workspace string         `json:"workspace"`
	Inputs    map[string]any `json:"inputs"`
	Source    graph.Source   `json:"source"`
	// Added is when it was first registered. Earlier events do not start it.
	Added time.Time `json:"added"`
}

// Registry is an $AUTONOMIC_HOME, seen as a list of triggers. After a change, a
// running bus needs [Client.Reload].
type Registry string

// Add registers a trigger, in place of any with its name.
func (r Registry) Add(t Trigger) error {
	for _, subject := range t.On {
		if err := CheckSubject(subject); err != nil {
			return err
		}
		if strings.HasPrefix(subject, Prefix+"trigger.") || strings.HasPrefix(subject, externalPrefix) || strings.ContainsAny(subject[:1], "$_") {
			return fmt.Errorf("messages on %q never start a workflow; see docs/events.md for those that do", subject)
		}
	}
	t.Format, t.Added = triggerFormat, time.Now()
	if old, err := readTrigger(r.file(t.Name)); err == nil && slices.Equal(old.On, t.On) {
		t.Added = old.Added
	}
	return writeJSON(r.file(t.Name), t)
}

// Remove drops a trigger.
func (r Registry) Remove(name string) error {
	err := os.Remove(r.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no workflow named %q is registered; see `autonomic events list`", name)
	}
	return err
}

// List returns the triggers that can be read, and an error for the rest.
func (r Registry) List() (triggers []Trigger, failure error) {
	entries, err := os.ReadDir(r.path("triggers"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		t, err := readTrigger(r.path("triggers", entry.Name()))
		if failure = errors.Join(failure, err); err == nil {
			triggers = append(triggers, t)
		}
	}
	return triggers, failure
}

func (r Registry) file(name string) string { return r.path("triggers", record.FileName(name)+".json") }

func (r Registry) path(parts ...string) string {
	return filepath.Join(string(r), "events", filepath.Join(parts...))
}

func readTrigger(path string) (t Trigger, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return t, err
	}
	if err := json.Unmarshal(data, &t); err != nil {
		return t, fmt.Errorf("%s is damaged (%w); add the workflow again", path, err)
	}
	if t.Format > triggerFormat {
		return t, fmt.Errorf("%s was written by a newer release; upgrade, or add the workflow again", path)
	}
	return t, nil
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return record.WriteFile(path, data)
}

// CheckSubject refuses a subject that is malformed, or that no event of the engine could match.
func CheckSubject(subject string) error {
	if !server.IsValidSubject(subject) {
		return fmt.Errorf("%q is not a NATS subject; write words joined by dots, with * for one word or a final > for the rest", subject)
	}
	if !strings.HasPrefix(subject, Prefix) {
		return nil
	}
	matches := func(subject string) bool {
		return server.SubjectsCollide(subject, externalPrefix+">") ||
			slices.ContainsFunc(Types, func(t string) bool { return server.SubjectsCollide(subject, Prefix+t+".*.*") })
	}
	switch {
	case matches(subject):
		return nil
	case matches(subject + ".>"):
		return fmt.Errorf("no event has the subject %q, as the workflow and the run come last; write %q", subject, subject+".>")
	}
	return fmt.Errorf("no event has the subject %q; subjects are %sTYPE.WORKFLOW.RUN, and the types are %s", subject, Prefix, strings.Join(Types, ", "))
}
