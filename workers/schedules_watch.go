package workers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/slack-go/slack"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"autonomic/activities"
	"autonomic/activities/mouth/channels"
	"autonomic/activities/pinned"
	"autonomic/activities/record"
)

const (
	// scheduleGrace is how long Temporal gets to act on a time before the watch looks at it.
	scheduleGrace = 2 * time.Second
	// longestWatchPause makes up for timers, which stand still while the machine sleeps.
	longestWatchPause = time.Minute
	// reportInterval keeps a frequent schedule that cannot run from flooding the channel.
	reportInterval = time.Hour
)

// watch looks at each schedule just after each of its times, since Temporal skips one in silence.
func (s *schedules) watch() {
	for pause := scheduleGrace; ; {
		select {
		case <-s.life.Done():
			return
		case <-s.changed:
		case <-time.After(pause):
		}
		pause = longestWatchPause
		workflows, damage := s.shelf.List()
		for _, workflow := range workflows {
			next, err := s.inspect(workflow)
			if damage = errors.Join(damage, err); !next.IsZero() {
				pause = min(pause, max(time.Until(next), 0)+scheduleGrace)
			}
		}
		if damage != nil && s.life.Err() == nil {
			s.log.Warn("a schedule may not run", "error", damage)
		}
	}
}

func (s *schedules) inspect(workflow pinned.Workflow) (next time.Time, _ error) {
	ctx, cancel := context.WithTimeout(s.life, callTimeout)
	defer cancel()
	description, err := s.describe(ctx, workflow.Name)
	if errors.Is(err, pinned.ErrNone) || err == nil && description.Schedule.State.Paused {
		return next, nil
	} else if err != nil {
		return next, err
	}
	if times := description.Info.NextActionTimes; len(times) > 0 {
		next = times[0]
	}
	return next, s.recordSkip(ctx, workflow, description.Info)
}

// recordSkip makes a failed run of a time that passed while the latest run was open: at most one a
// day, since the date is its id.
func (s *schedules) recordSkip(ctx context.Context, workflow pinned.Workflow, info client.ScheduleInfo) error {
	view, err := s.store.Read(lastRun(info), nil)
	if info.NumActionsSkippedOverlap == 0 || errors.Is(err, record.ErrNoRun) {
		return nil
	} else if err != nil {
		return err
	}
	from := slices.MaxFunc([]time.Time{view.Started, info.LastUpdateAt}, time.Time.Compare)
	until := time.Now().Add(-scheduleGrace / 2)
	if view.Result != nil && view.Ended.Before(until) {
		until = view.Ended
	}
	if !from.Before(until) {
		return nil
	}
	id := s.worker.ScheduleID(workflow.Name)
	due, err := s.backend.Client.WorkflowService().ListScheduleMatchingTimes(ctx, &workflowservice.ListScheduleMatchingTimesRequest{
		Namespace: s.backend.Namespace, ScheduleId: id, StartTime: timestamppb.New(from), EndTime: timestamppb.New(until),
	})
	times := due.GetStartTime()
	if len(times) == 0 {
		return err
	}
	skipped := times[len(times)-1].AsTime()
	launch := activities.PinnedLaunch(workflow, pinned.Schedule)
	launch.ID = id + "-" + skipped.Format(time.DateOnly) + "-skipped"
	err = s.worker.Refuse(launch, fmt.Errorf("schedule %s did not run at %s, as its run %s had not ended; see `autonomic status %[3]s`",
		workflow.Name, skipped.Format(time.RFC3339), view.ID))
	if errors.Is(err, activities.ErrExists) {
		return nil
	}
	return err
}

// reportMissedRuns tells of a scheduled run that failed before its first node. A later failure is
// the workflow's own to report.
func (e *Engine) reportMissedRuns() error {
	failed := make(chan string, 100)
	e.store.Subscribe(func(header *record.Header, entry *record.Entry) {
		if header.Trigger == string(pinned.Schedule) && entry.Kind == record.RunEnded && entry.Result.State == record.Failed {
			select {
			case failed <- header.ID:
			default: // Slack is not answering, and `status` has them all
			}
		}
	})
	go func() {
		reported := map[string]time.Time{}
		for {
			select {
			case <-e.life.Done():
				return
			case id := <-failed:
				view, err := e.store.Read(id, nil)
				if err != nil || view.Result == nil || slices.ContainsFunc(view.Nodes, func(node string) bool { return !view.Steps[node].Began.IsZero() }) {
					continue
				}
				e.log.Warn("a scheduled workflow did not run", "run", id, "error", view.Result.Error)
				// Round drops the monotonic clock, which does not count the machine's sleep.
				if key := view.Workspace + view.File; time.Since(reported[key]) > reportInterval && e.postMissedRun(view) {
					reported[key] = time.Now().Round(0)
				}
			}
		}
	}()
	return nil
}

func (e *Engine) postMissedRun(view *record.View) (posted bool) {
	channel := e.cfg.Mouth.SlackApprovalChannel
	api, err := channels.ConfiguredSlack(e.cfg)
	if channel == "" || err != nil {
		return false
	}
	headline := fmt.Sprintf("The scheduled workflow %s did not run (%s).", view.Workflow, view.ID)
	detail := channels.Head(channels.Visible(headline+"\n"+view.Result.Error), channels.SectionLimit)
	ctx, cancel := context.WithTimeout(e.life, callTimeout)
	defer cancel()
	_, err = api.Post(ctx, channels.Call{Key: "missed " + view.ID, Since: view.Started}, channels.SlackPost{
		Channel: channel, Text: channels.Escape(headline), Blocks: []slack.Block{channels.PlainSection(detail)},
	})
	if err != nil {
		e.log.Warn("cannot report that in Slack", "run", view.ID, "error", err)
	}
	return err == nil
}
