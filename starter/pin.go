package starter

import (
	"fmt"
	"path/filepath"
	"time"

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
	folder, err := filepath.EvalSymlinks(launch.Workspace)
	if err != nil {
		return pinned.Workflow{}, nil, fmt.Errorf("the workspace %s is not a folder; create it or name another", launch.Workspace)
	}
	return pinned.Workflow{
		Name: workflow.Name, Source: launch.Source, Workspace: folder, Inputs: launch.Inputs, Env: launch.Env, Added: time.Now(),
	}, workflow, e.cfg.MakeHome()
}

// pinnedNote warns that edits to a workflow's file have not taken effect, or is empty.
func pinnedNote(w pinned.Workflow) string {
	if !w.Outdated() {
		return ""
	}
	return fmt.Sprintf("%s runs as it was on %s. %s has changed or gone since; add it again to take the changes.",
		w.Name, w.Added.Local().Format(time.DateTime), w.Source.Path)
}
