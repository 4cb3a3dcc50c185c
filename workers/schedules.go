package workers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"autonomic/activities"
	"autonomic/activities/pinned"
	"autonomic/workers/control"
	"autonomic/workflows"
)

// schedules keeps a Temporal schedule for each workflow on the home's shelf.
//
// Temporal gives the one catch-up run: it queues every missed time at once, starts the first, and
// skips the rest as overlaps.
type schedules struct {
	*Engine
	shelf pinned.Shelf
	// changing keeps the shelf and Temporal in step, and changed wakes the watch.
	changing sync.Mutex
	changed  chan struct{}
}

func (e *Engine) startSchedules() error {
	e.schedules = &schedules{Engine: e, shelf: pinned.In(e.cfg.Home, pinned.Schedule), changed: make(chan struct{}, 1)}
	var watching sync.WaitGroup
	watching.Go(e.schedules.watch)
	e.onClose(watching.Wait)
	return nil
}

func (e *Engine) handleSchedules(mux *http.ServeMux) {
	s := e.schedules
	handle(mux, control.PathSchedule, func(ctx context.Context, workflow pinned.Workflow) (any, error) {
		if err := s.add(ctx, workflow); err != nil {
			return nil, err
		}
		table, _ := s.timetable(ctx, workflow.Name) // it is added, though an outside server may be slow to describe it
		return table, nil
	})
	handle(mux, control.PathDescribeSchedule, func(ctx context.Context, name string) (any, error) { return s.timetable(ctx, name) })
	handle(mux, control.PathUnschedule, func(ctx context.Context, name string) (any, error) { return name, s.remove(ctx, name) })
}

func (s *schedules) handle(ctx context.Context, name string) client.ScheduleHandle {
	return s.backend.Client.ScheduleClient().GetHandle(ctx, s.worker.ScheduleID(name))
}

// add refuses now what would otherwise fail in the night, such as a missing secret.
func (s *schedules) add(ctx context.Context, workflow pinned.Workflow) error {
	if err := s.worker.Check(activities.PinnedLaunch(workflow, pinned.Schedule)); err != nil {
		return err
	}
	ctx, cancel := steady(ctx)
	defer cancel()
	s.changing.Lock()
	defer s.changing.Unlock()
	earlier, missing := s.shelf.Get(workflow.Name)
	if err := s.shelf.Put(workflow); err != nil {
		return err
	}
	if err := s.install(ctx, workflow); err != nil && missing != nil {
		return errors.Join(err, s.shelf.Remove(workflow.Name))
	} else if err != nil {
		return errors.Join(err, s.shelf.Put(earlier))
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
	return nil
}

// install makes the Temporal schedule, or updates it so that it still knows its run under way.
func (s *schedules) install(ctx context.Context, workflow pinned.Workflow) error {
	id := s.worker.ScheduleID(workflow.Name)
	spec := client.ScheduleSpec{CronExpressions: workflow.Schedule.Lines(), TimeZoneName: workflow.Schedule.Timezone}
	action := &client.ScheduleWorkflowAction{
		ID: id, Workflow: workflows.DAGType, TaskQueue: s.worker.TaskQueue,
		StaticSummary: workflow.Name,
		Args:          []any{workflows.Input{Schedule: workflow.Name, File: workflow.Source.Path, Workspace: workflow.Workspace}},
	}
	_, err := s.backend.Client.ScheduleClient().Create(ctx, client.ScheduleOptions{
		ID: id, Spec: spec, Action: action, Overlap: enumspb.SCHEDULE_OVERLAP_POLICY_SKIP,
	})
	if errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		err = s.handle(ctx, workflow.Name).Update(ctx, client.ScheduleUpdateOptions{
			DoUpdate: func(current client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
				schedule := current.Description.Schedule
				if old, ok := schedule.Action.(*client.ScheduleWorkflowAction); !ok || old.Workflow != workflows.DAGType {
					return nil, errors.New("something else has that id; choose another with --name")
				}
				schedule.Spec, schedule.Action = &spec, action
				return &client.ScheduleUpdate{Schedule: &schedule}, nil
			},
		})
	}
	if err != nil {
		return fmt.Errorf("the Temporal schedule %s: %w", id, err)
	}
	return nil
}

func (s *schedules) remove(ctx context.Context, name string) error {
	ctx, cancel := steady(ctx)
	defer cancel()
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.handle(ctx, name).Delete(ctx); err != nil && !isNotFound(err) {
		return err
	}
	if err := s.shelf.Remove(name); !errors.Is(err, pinned.ErrNone) {
		return err
	}
	return nil
}

// describe also puts back a schedule that Temporal lacks, as after a move to another server.
func (s *schedules) describe(ctx context.Context, name string) (*client.ScheduleDescription, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	workflow, err := s.shelf.Get(name)
	if err != nil {
		return nil, err
	}
	description, err := s.handle(ctx, name).Describe(ctx)
	if !isNotFound(err) {
		return description, err
	}
	if err := s.install(ctx, workflow); err != nil {
		return nil, err
	}
	return s.handle(ctx, name).Describe(ctx)
}

func (s *schedules) timetable(ctx context.Context, name string) (table control.Timetable, _ error) {
	description, err := s.describe(ctx, name)
	if err != nil {
		return table, err
	}
	info := description.Info
	table.Runs, table.Skipped = info.NumActions, info.NumActionsSkippedOverlap+info.NumActionsMissedCatchupWindow
	table.Paused, table.LastRun = description.Schedule.State.Paused, lastRun(info)
	if len(info.NextActionTimes) > 0 && !table.Paused {
		table.Next = info.NextActionTimes[0]
	}
	return table, nil
}

func lastRun(info client.ScheduleInfo) (id string) {
	for _, action := range info.RecentActions {
		if action.StartWorkflowResult != nil {
			id = action.StartWorkflowResult.WorkflowID
		}
	}
	return id
}

func isNotFound(err error) bool {
	_, is := errors.AsType[*serviceerror.NotFound](err)
	return is
}
