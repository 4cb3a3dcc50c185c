package activities

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"autonomic/activities/immune"
	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
	"autonomic/sandbox"
	"autonomic/workflows/graph"
)

// ErrExists is wrapped by Create's error when the id is taken.
var ErrExists = errors.New("exists already")

// Launch describes a run to start.
type Launch struct {
	// ID is the run's. Empty makes one up.
	ID        string         `json:"id,omitempty"`
	Source    graph.Source   `json:"source"`
	Workspace string         `json:"workspace"`
	Inputs    map[string]any `json:"inputs,omitempty"`
	// Env is the caller's, from sandbox.KeepEnv. Nil selects the engine's.
	Env []string `json:"env,omitempty"`
	// Trigger is cli, temporal, schedule, event or mcp.
	Trigger string `json:"trigger"`
	// Causes is the header's, for a run that an event starts.
	Causes []string `json:"causes,omitempty"`
	// ModelSince is when a model began to write in the workspace, if that was before this run.
	ModelSince time.Time `json:"model_since,omitzero"`

	// name is the workflow's, for the record of a run that is refused. Empty takes the file's.
	name      string
	execution string
}

// Snapshot is what a run keeps of its start, so that no later edit alters it.
type Snapshot struct {
	Source         graph.Source   `json:"source"`
	Inputs         map[string]any `json:"inputs"`
	Env            []string       `json:"env"`
	DefaultSandbox string         `json:"default_sandbox"`
	Exceptions     []byte         `json:"exceptions,omitempty"`
	ModelSince     time.Time      `json:"model_since,omitzero"`
}

// Create checks that the workflow can run here, and records the run. No step has run when it returns.
func (w *Worker) Create(launch Launch) (*record.Header, error) {
	header, snapshot, err := w.admit(launch)
	if err != nil {
		return nil, err
	}
	return header, w.record(*header, snapshot)
}

// Check is Create without the record.
func (w *Worker) Check(launch Launch) error {
	_, _, err := w.admit(launch)
	return err
}

func (w *Worker) admit(launch Launch) (*record.Header, *Snapshot, error) {
	snapshot := Snapshot{Source: launch.Source, Env: launch.Env, ModelSince: launch.ModelSince, DefaultSandbox: w.Config.DefaultSandbox()}
	if snapshot.Env == nil {
		snapshot.Env = sandbox.KeepEnv(os.Environ())
	}
	workflow, err := w.compiled.compile(snapshot.Source, snapshot.DefaultSandbox)
	if err != nil {
		return nil, nil, err
	}
	if snapshot.Inputs, err = workflow.Bind(launch.Inputs); err != nil {
		return nil, nil, err
	}
	header := w.header(launch)
	header.Workflow = workflow.Name
	if header.Workspace, err = RealFolder(launch.Workspace); err != nil {
		return nil, nil, err
	}
	if home, _ := filepath.EvalSymlinks(w.Config.Home); header.Workspace == home {
		return nil, nil, fmt.Errorf("the workspace %s is the engine's own home; run in a project's folder", home)
	}
	header.Project, header.Commit = workspace.ProjectKey(header.Workspace), workspace.Head(header.Workspace)
	for _, node := range workflow.Graph.Nodes {
		header.Nodes = append(header.Nodes, node.ID)
	}
	if err := w.preflight(workflow, &header, &snapshot); err != nil {
		return nil, nil, err
	}
	if snapshot.Exceptions, err = immune.ReadExceptions(header.Workspace); err != nil {
		return nil, nil, err
	}
	return &header, &snapshot, nil
}

func (w *Worker) header(launch Launch) record.Header {
	return record.Header{
		ID:        cmp.Or(launch.ID, "wf-"+time.Now().Format("20060102")+"-"+randomName(8)),
		Workflow:  cmp.Or(launch.name, strings.TrimSuffix(filepath.Base(launch.Source.Path), filepath.Ext(launch.Source.Path))),
		File:      launch.Source.Path,
		Workspace: launch.Workspace,
		Requester: w.Owner,
		Trigger:   launch.Trigger,
		Causes:    launch.Causes,
		Execution: launch.execution,
	}
}

// Refuse records a run that failed to start, since nobody is at a terminal to read why.
func (w *Worker) Refuse(launch Launch, why error) error {
	if err := w.record(w.header(launch), &Snapshot{}); err != nil {
		return err
	}
	return w.Abandon(launch.ID, record.Failed, why.Error())
}

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

// RealFolder resolves a workspace, as a run records it.
func RealFolder(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("the workspace %q is not an absolute path", path)
	}
	resolved, err := filepath.EvalSymlinks(path)
	if info, statErr := os.Stat(resolved); err != nil || statErr != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder; create it or name another", path)
	}
	return resolved, nil
}

// record writes a new run's first entry, and leaves its session open for the first step.
func (w *Worker) record(header record.Header, snapshot *Snapshot) error {
	created := false
	s, err := w.acquireWith(header.ID, func() (*record.Journal, error) {
		if journal, err := w.Store.Journal(header.ID); !errors.Is(err, record.ErrNoRun) {
			return journal, err
		}
		created = true
		w.listAsBusy(header.ID) // first, or a crash could leave a run that Temporal never hears of and nothing ends
		return w.Store.Create(header, snapshot)
	})
	if err != nil {
		return err
	}
	defer s.release()
	if !created {
		return fmt.Errorf("run %s %w", header.ID, ErrExists)
	}
	s.markBusy()
	return nil
}
