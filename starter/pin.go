package starter

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities"
	"autonomic/activities/pinned"
	"autonomic/workflows/graph"
)

// pin checks a workflow and copies it, with the caller's toolchain settings, for a shelf.
func (e *engine) pin(file, workspace string, inputs []string) (pinned.Workflow, *graph.Workflow, error) {
	launch, err := newLaunch(file, workspace, inputs)
	if err != nil {
		return pinned.Workflow{}, nil, err
	}
	workflow, err := activities.Compile(launch.Source, e.cfg.DefaultSandbox())
	if err != nil {
		return pinned.Workflow{}, nil, err
	}
	folder, err := realWorkspace(launch.Workspace)
	if err != nil {
		return pinned.Workflow{}, nil, err
	}
	return pinned.Workflow{
		Name: workflow.Name, Source: launch.Source, Workspace: folder, Inputs: launch.Inputs, Env: launch.Env, Added: time.Now(),
	}, workflow, e.cfg.MakeHome()
}

func realWorkspace(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return activities.RealFolder(path)
}

// pinnedNote warns that edits to a workflow's file have not taken effect, or is empty.
func pinnedNote(w pinned.Workflow) string {
	if !w.Outdated() {
		return ""
	}
	return fmt.Sprintf("%s runs as it was on %s. %s has changed or gone since; add it again to take the changes.",
		w.Name, w.Added.Local().Format(time.DateTime), w.Source.Path)
}

// claimName gives a workflow its name on a shelf. Only the same job may replace what has that name.
func claimName(shelf pinned.Shelf, w *pinned.Workflow, name string) error {
	if name != "" && !shelfName.MatchString(name) {
		return fmt.Errorf("--name %q: use up to 64 letters, digits, dots, _ and -", name)
	}
	w.Name = cmp.Or(name, w.Name)
	if old, err := shelf.Get(w.Name); err == nil && (old.Workspace != w.Workspace || old.Source.Path != w.Source.Path) {
		return fmt.Errorf("the name %s is taken by %s in %s; choose another with --name, or remove that one first", w.Name, old.Source.Path, old.Workspace)
	}
	return nil
}

var shelfName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// pinOptions are the flags of a command that pins a workflow.
type pinOptions struct {
	name, workspace string
	inputs          []string
}

func (o *pinOptions) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&o.inputs, "input", "i", nil, "fix an input, as NAME=VALUE")
	cmd.Flags().StringVarP(&o.workspace, "workspace", "w", ".", "the folder to work in")
	cmd.Flags().StringVar(&o.name, "name", "", "register it under this name, and not the workflow's")
}

// pinnedListing is what a list shows of any pinned workflow.
type pinnedListing struct {
	Name      string         `json:"name"`
	File      string         `json:"file"`
	Workspace string         `json:"workspace"`
	Inputs    map[string]any `json:"inputs,omitempty"`
	Added     time.Time      `json:"added"`
	Changed   bool           `json:"changed"`
}

func listingOf(w pinned.Workflow) pinnedListing {
	return pinnedListing{w.Name, w.Source.Path, w.Workspace, w.Inputs, w.Added, w.Outdated()}
}

// pinnedList is the output of a list command.
type pinnedList struct {
	workflows []pinned.Workflow
	damage    error
	// listings are for --json, and rows, with their heading, for people.
	listings []any
	rows     [][]string
}

func newPinnedList(shelf pinned.Shelf, heading ...string) *pinnedList {
	workflows, damage := shelf.List()
	return &pinnedList{workflows, damage, []any{}, [][]string{heading}}
}

func (l *pinnedList) add(listing any, row ...string) {
	l.listings, l.rows = append(l.listings, listing), append(l.rows, row)
}

func (l *pinnedList) print(cmd *cobra.Command) error {
	switch {
	case wantsJSON(cmd) && l.damage == nil:
		return printJSON(cmd, l.listings)
	case wantsJSON(cmd):
	case len(l.workflows) > 0:
		printColumns(cmd.OutOrStdout(), l.rows)
		for _, w := range l.workflows {
			if note := pinnedNote(w); note != "" {
				say(cmd, "%s", note)
			}
		}
	case l.damage == nil:
		say(cmd, "None yet. Add one with `%s add FILE`.", cmd.Parent().CommandPath())
	}
	return l.damage
}

func reportRemoved(cmd *cobra.Command, name string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, map[string]string{"removed": name})
	}
	say(cmd, "Removed %s. A run that has begun goes on.", name)
	return nil
}
