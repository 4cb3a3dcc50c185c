package activities

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/workflows"
)

// retriedRunsSought bounds the journals that a scheduled run reads before it starts.
const retriedRunsSought = 100

// PinnedLaunch describes a run of a pinned workflow.
func PinnedLaunch(w pinned.Workflow, use pinned.Use) Launch {
	return Launch{Source: w.Source, Workspace: w.Workspace, Inputs: w.Inputs, Env: w.Env, Trigger: string(use), name: w.Name}
}

// ScheduleID is a schedule's id in Temporal. Each worker of an outside server has schedules of its own.
func (w *Worker) ScheduleID(name string) string {
	return name + strings.TrimPrefix(w.TaskQueue, workflows.TaskQueue)
}

func (w *Worker) scheduledLaunch(name string) (Launch, error) {
	workflow, err := pinned.In(w.Config.Home, pinned.Schedule).Get(name)
	workflow.Name = name
	if err == nil {
		err = w.checkNoneRetried(name)
	}
	return PinnedLaunch(workflow, pinned.Schedule), err
}

// checkNoneRetried looks for an overlap that Temporal cannot see: an earlier run that `retry` has reopened.
func (w *Worker) checkNoneRetried(name string) error {
	folders, err := os.ReadDir(filepath.Dir(w.Store.RunDir(name)))
	var earlier []string // oldest first, as each id ends in its time
	for _, folder := range folders {
		id, _ := url.QueryUnescape(folder.Name())
		due, ours := strings.CutPrefix(id, w.ScheduleID(name)+"-")
		if _, err := time.Parse(time.RFC3339, due); ours && err == nil {
			earlier = append(earlier, id)
		}
	}
	for _, id := range earlier[max(len(earlier)-retriedRunsSought, 0):] {
		retried := false
		view, err := w.Store.Read(id, func(_ *record.View, e *record.Entry) { retried = retried || e.Kind == record.RunRetried })
		if err == nil && retried && view.Result == nil {
			return fmt.Errorf("schedule %s did not run, as its earlier run %s was retried and has not ended", name, id)
		}
	}
	return err
}
