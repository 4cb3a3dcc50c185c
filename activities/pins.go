package activities

import "autonomic/activities/pinned"

// PinnedLaunch describes a run of a pinned workflow.
func PinnedLaunch(w pinned.Workflow, use pinned.Use) Launch {
	return Launch{Source: w.Source, Workspace: w.Workspace, Inputs: w.Inputs, Env: w.Env, Trigger: string(use)}
}
