package workers

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"autonomic/workflows"
)

// heartDelay keeps the heart out of the way of the run that started the engine.
const heartDelay = 500 * time.Millisecond

// startHeart keeps the heart's schedule as the settings have it, in the background.
func (e *Engine) startHeart() error {
	var scheduling sync.WaitGroup
	e.onClose(scheduling.Wait)
	scheduling.Go(func() {
		for pause := heartDelay; ; pause = min(4*pause, 10*time.Minute) {
			select {
			case <-e.life.Done():
				return
			case <-time.After(pause):
			}
			err := e.scheduleHeart(e.life)
			if err == nil || e.life.Err() != nil {
				return
			}
			e.log.Warn("the heart is not scheduled yet", "error", err)
		}
	})
	return nil
}

func (e *Engine) scheduleHeart(ctx context.Context) error {
	// Each worker of an outside server has its own home to look after, and so its own heart.
	id := "autonomic-heart"
	if !e.backend.Embedded {
		id += "@" + e.cfg.Temporal.Worker
	}
	every := time.Duration(e.cfg.Brain.PruneEveryMinutes) * time.Minute
	spec := client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: every}}}
	schedules := e.backend.Client.ScheduleClient()
	_, err := schedules.Create(ctx, client.ScheduleOptions{
		ID: id, Spec: spec,
		CatchupWindow: every, // of the beats that a stopped engine missed, only the last
		Action:        &client.ScheduleWorkflowAction{ID: id, Workflow: workflows.HeartType, TaskQueue: e.worker.TaskQueue},
	})
	if !errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		return err
	}
	return schedules.GetHandle(ctx, id).Update(ctx, client.ScheduleUpdateOptions{
		DoUpdate: func(current client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
			schedule := current.Description.Schedule
			// An update forgets a missed beat, so there is none without cause.
			if intervals := schedule.Spec.Intervals; len(intervals) == 1 && intervals[0].Every == every {
				return nil, temporal.ErrSkipScheduleUpdate
			}
			schedule.Spec, schedule.Policy.CatchupWindow = &spec, every
			return &client.ScheduleUpdate{Schedule: &schedule}, nil
		},
	})
}

func (e *Engine) registerHeart(w worker.Worker) {
	w.RegisterWorkflowWithOptions(workflows.Heart, workflow.RegisterOptions{Name: workflows.HeartType})
	w.RegisterActivityWithOptions(e.pruneRuns, activity.RegisterOptions{Name: workflows.PruneRunsActivity})
	w.RegisterActivityWithOptions(e.pruneFacts, activity.RegisterOptions{Name: workflows.PruneFactsActivity})
}

func (e *Engine) pruneRuns(ctx context.Context) (int, error) {
	days := e.cfg.Engine.RetentionDays
	if days == 0 {
		return 0, nil
	}
	defer heartbeat(ctx)()
	runs, err := e.store.Prune(time.Now().AddDate(0, 0, -days))
	if err != nil {
		e.log.Warn("retention could not remove every old run", "error", err)
	}
	return runs, err
}

func (e *Engine) pruneFacts(ctx context.Context) (workflows.PrunedFacts, error) {
	defer heartbeat(ctx)()
	pruned, err := e.brain.Prune(ctx)
	if err != nil {
		e.log.Warn("memory could not be pruned", "error", err)
	}
	return workflows.PrunedFacts{Expired: pruned.Expired, Evicted: pruned.Evicted}, err
}

// heartbeat tells Temporal that an activity lives, until stop is called.
func heartbeat(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	return stop
}
