package activities

import (
	"context"
	"fmt"
	"strings"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/workflows"
)

// PinnedLaunch describes a run of a pinned workflow.
func PinnedLaunch(w pinned.Workflow, use pinned.Use) Launch {
	return Launch{Source: w.Source, Workspace: w.Workspace, Inputs: w.Inputs, Env: w.Env, Trigger: string(use), name: w.Name}
}

// ScheduleID is a schedule's id in Temporal. Each worker of an outside server has schedules of its own.
func (w *Worker) ScheduleID(name string) string {
	return name + strings.TrimPrefix(w.TaskQueue, workflows.TaskQueue)
}

func (w *Worker) scheduledLaunch(ctx context.Context, name, run string) (Launch, error) {
	workflow, err := pinned.In(w.Config.Home, pinned.Schedule).Get(name)
	workflow.Name = name
	launch := PinnedLaunch(workflow, pinned.Schedule)
	if err != nil {
		return launch, err
	}
	// Temporal keeps its own starts apart, but does not know of an earlier run that `retry` has reopened.
	description, err := w.Client.ScheduleClient().GetHandle(ctx, w.ScheduleID(name)).Describe(ctx)
	if err != nil {
		return launch, fmt.Errorf("cannot tell whether schedule %s has a run under way: %w", name, err)
	}
	for _, action := range description.Info.RecentActions {
		if started := action.StartWorkflowResult; started != nil && started.WorkflowID != run {
			retried := false
			view, err := w.Store.Read(started.WorkflowID, func(_ *record.View, e *record.Entry) { retried = retried || e.Kind == record.RunRetried })
			if err == nil && retried && view.Result == nil {
				return launch, fmt.Errorf("schedule %s did not run, as its earlier run %s was retried and has not ended", name, view.ID)
			}
		}
	}
	return launch, nil
}
