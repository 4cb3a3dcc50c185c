package activities

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/workflows"
	"autonomic/workflows/graph"
)

// localWait is how long a local activity waits for a step. Signals wait behind it, and a longer
// step pays for an ordinary activity.
const localWait = 400 * time.Millisecond

// Register adds the activities to a Temporal worker.
func (w *Worker) Register(registry worker.ActivityRegistry) {
	for name, function := range map[string]any{
		workflows.OpenActivity:       w.open,
		workflows.LocateActivity:     w.locate,
		workflows.StepActivity:       w.step,
		workflows.AttachActivity:     w.attach,
		workflows.DecideActivity:     w.decide,
		workflows.CancelActivity:     w.cancelled,
		workflows.CheckpointActivity: func() error { return nil },
	} {
		registry.RegisterActivityWithOptions(function, activity.RegisterOptions{Name: name})
	}
	registry.RegisterDynamicActivity(w.namedStep, activity.DynamicRegisterOptions{})
}

// brokenRunError is a fault that no retry can mend.
type brokenRunError struct{ error }

// forTemporal lets an error's type decide whether Temporal tries again.
func forTemporal(err error) error {
	if _, broken := errors.AsType[*brokenRunError](err); broken || errors.Is(err, record.ErrNoRun) {
		return temporal.NewNonRetryableApplicationError(err.Error(), "Refused", nil)
	}
	return err
}

// open takes a run. One that Temporal's own tools started is checked and recorded here.
func (w *Worker) open(ctx context.Context, opening workflows.Opening) (workflows.Opened, error) {
	opened := workflows.Opened{Elsewhere: opening.TaskQueue != w.TaskQueue, Parallel: w.Config.Engine.MaxParallel}
	if opened.Elsewhere || opening.Recorded {
		return opened, nil
	}
	if earlier, err := w.Store.Read(opening.Run, nil); err == nil && earlier.Execution == opening.Execution {
		return opened, nil
	} else if err == nil {
		if err := w.setAside(ctx, opening.Run); err != nil {
			return opened, err
		}
	}
	launch, err := w.launchFor(opening.Input)
	launch.ID, launch.execution = opening.Run, opening.Execution
	if err == nil {
		_, err = w.Create(launch)
	}
	if _, passing := errors.AsType[*record.WriteError](err); err == nil || passing || errors.Is(err, ErrExists) {
		return opened, err
	}
	if !errors.Is(err, pinned.ErrNone) { // a schedule that is being removed has not failed
		launch.Source.Path = opening.File
		_ = w.Refuse(launch, err)
	}
	return opened, forTemporal(&brokenRunError{err})
}

func (w *Worker) launchFor(input workflows.Input) (launch Launch, err error) {
	if input.Schedule != "" {
		return w.scheduledLaunch(input.Schedule)
	}
	launch = Launch{Workspace: input.Workspace, Inputs: input.Inputs, Trigger: "temporal"}
	if !filepath.IsAbs(input.File) || !filepath.IsAbs(input.Workspace) {
		return launch, errors.New(`the input needs absolute paths: {"file": "/abs/flow.yaml", "workspace": "/abs/repo", "inputs": {}}`)
	}
	launch.Source, err = graph.Read(input.File)
	return launch, err
}

// setAside keeps the record of an earlier run whose workflow id is being used again.
func (w *Worker) setAside(ctx context.Context, id string) error {
	if err := w.Abandon(id, record.Cancelled, "a new run took its id"); err != nil {
		return err
	}
	for ctx.Err() == nil {
		w.mu.Lock()
		s := w.sessions[id]
		w.mu.Unlock()
		if s == nil || s.evict() {
			return w.Store.SetAside(id)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}

// locate answers with this host's queue if the run's files are here.
func (w *Worker) locate(_ context.Context, input workflows.Input) (string, error) {
	if input.Worker != "" {
		return workflows.HostQueue(input.Worker), nil
	}
	for _, path := range []string{input.File, input.Workspace} {
		if _, err := os.Stat(path); err != nil {
			return "", temporal.NewApplicationErrorWithOptions(fmt.Sprintf("%s: %v", w.TaskQueue, err), "Elsewhere",
				temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
		}
	}
	return w.TaskQueue, nil
}

func (w *Worker) step(ctx context.Context, step workflows.Step) (workflows.Outcome, error) {
	return w.follow(ctx, step, localWait, func() bool { return false })
}

// namedStep is step under an activity type that holds the node's name.
func (w *Worker) namedStep(ctx context.Context, arguments converter.EncodedValues) (workflows.Outcome, error) {
	var step workflows.Step
	if err := arguments.Get(&step); err != nil {
		return workflows.Outcome{}, forTemporal(&brokenRunError{err})
	}
	return w.step(ctx, step)
}

func (w *Worker) attach(ctx context.Context, step workflows.Step) (workflows.Outcome, error) {
	outcome, err := w.follow(ctx, step, time.Second, func() bool {
		activity.RecordHeartbeat(ctx)
		return true
	})
	if ctx.Err() != nil && w.life.Err() == nil {
		// The workflow has continued as new, or was terminated, in which case nobody else would end the step.
		if err := w.Reconcile(w.life, step.Run); err != nil {
			w.Log.Warn("cannot tell whether a run is still open", "run", step.Run, "error", err)
		}
	}
	return outcome, err
}

// follow waits for a step's task, asking at each interval whether to wait on.
func (w *Worker) follow(ctx context.Context, step workflows.Step, interval time.Duration, waitOn func() bool) (workflows.Outcome, error) {
	s, err := w.acquire(step.Run)
	if err != nil {
		return workflows.Outcome{}, forTemporal(err)
	}
	defer s.release()
	t, err := s.task(step.Key)
	if err != nil {
		return workflows.Outcome{}, err
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-t.done:
			outcome, err := s.collect(t)
			if _, broken := errors.AsType[*brokenRunError](err); broken {
				_ = w.Abandon(step.Run, record.Failed, err.Error())
			}
			return outcome, forTemporal(err)
		case <-ctx.Done():
			return workflows.Outcome{}, ctx.Err()
		case <-ticker.C:
			if !waitOn() {
				return workflows.Outcome{Running: true}, nil
			}
		}
	}
}

// cancelled records a cancellation that came through Temporal, unless Cancel caused it.
func (w *Worker) cancelled(_ context.Context, step workflows.Step) error {
	_, err := w.cancel(step.Run, w.Owner, true)
	if errors.Is(err, ErrEnded) {
		return nil
	}
	return forTemporal(err)
}
