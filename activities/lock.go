package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"autonomic/activities/record"
	"autonomic/workflows"
)

const (
	lockMemo = "lock"
	// A waiter on this host is woken in its turn. The poll serves those on others, and after a restart.
	lockPoll     = 5 * time.Second
	maxLockBytes = 200
)

// lock takes the node's named lock, or pauses until it may be free. A lock is a workflow's id,
// so it holds across hosts, crashes and any wait.
func (s *step) lock(ctx context.Context) error {
	if s.node.Lock == nil || s.isFan() || s.call != "" {
		return nil
	}
	name, err := s.node.Lock.Render(s.scope())
	if err != nil {
		return err
	} else if name == "" || len(name) > maxLockBytes {
		return fmt.Errorf("its lock's name has %d bytes; use 1 to %d", len(name), maxLockBytes)
	}
	if known, err := s.recall(lockMemo, new("")); err != nil {
		return err
	} else if !known {
		if err := s.remember(lockMemo, name); err != nil {
			return err
		}
	}
	me := workflows.Step{Run: s.id, Key: s.key}
	ahead := s.locks.join(name, me)
	holder, err := s.takeLock(ctx, name)
	switch {
	case err != nil:
		return &record.WriteError{Err: fmt.Errorf("lock %q: %w", name, err)}
	case holder == nil:
		s.locks.leave(name, me)
		return nil
	}
	waits := fmt.Sprintf("it waits for the lock %q", name)
	if !slices.ContainsFunc(s.state().Notes, func(note string) bool { return strings.HasPrefix(note, waits) }) {
		if err := s.note("%s, which run %s held first", waits, holder.Run); err != nil {
			return err
		}
	}
	return waitFor(workflows.Wait{For: lockPoll * time.Duration(1+ahead), Summary: fmt.Sprintf("`%s` waits for its lock", s.key)})
}

// takeLock returns nil once the step has the lock, and else its holder.
func (s *step) takeLock(ctx context.Context, name string) (*workflows.Holder, error) {
	for {
		holder, execution, err := s.lockHolder(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case holder == nil:
			me := workflows.Holder{Lock: name, Step: workflows.Step{Run: s.id, Key: s.key}}
			_, err = s.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
				ID: lockID(name), TaskQueue: s.TaskQueue, Memo: map[string]any{lockMemo: me},
				WorkflowExecutionErrorWhenAlreadyStarted: true,
			}, workflows.LockType, me)
			if _, taken := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); !taken {
				return nil, err
			}
			continue
		case holder.Run == s.id && record.Within(s.key, holder.Key):
			return nil, nil //nolint:nilnil // no other holder
		}
		alive, err := s.IsOpen(ctx, holder.Run)
		if holder.Run == s.id {
			alive = s.Node(holder.Key).Result == nil
		}
		if err != nil || alive {
			return holder, err
		}
		if err := s.releaseLock(ctx, name, execution); err != nil {
			return nil, err
		}
	}
}

func lockID(name string) string { return "autonomic-lock/" + name }

func (s *session) lockHolder(ctx context.Context, name string) (holder *workflows.Holder, execution string, err error) {
	description, err := s.Client.DescribeWorkflowExecution(ctx, lockID(name), "")
	info := description.GetWorkflowExecutionInfo()
	if _, free := errors.AsType[*serviceerror.NotFound](err); free || info.GetCloseTime() != nil {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	holder = &workflows.Holder{}
	return holder, info.GetExecution().GetRunId(), converter.GetDefaultDataConverter().FromPayload(info.GetMemo().GetFields()[lockMemo], holder)
}

// unlock releases the lock of a step that has ended, if it holds one.
func (s *step) unlock(ctx context.Context) error {
	var name string
	if s.node == nil || s.node.Lock == nil {
		return nil
	} else if held, err := s.recall(lockMemo, &name); !held || err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	me := workflows.Step{Run: s.id, Key: s.key}
	s.locks.leave(name, me)
	holder, execution, err := s.lockHolder(ctx, name)
	if err == nil && holder != nil && holder.Step == me {
		err = s.releaseLock(ctx, name, execution)
	}
	if next, ok := s.locks.first(name); ok {
		// Not from here: this may be a local activity of the run that is to be woken.
		go func() {
			if s.Client.SignalWorkflow(s.life, next.Run, "", workflows.WakeSignal, next.Key) != nil {
				s.locks.leave(name, next) // its run is gone, and the others poll
			}
		}()
	}
	return err
}

func (s *session) releaseLock(ctx context.Context, name, execution string) error {
	err := s.Client.SignalWorkflow(ctx, lockID(name), execution, workflows.ReleaseSignal, nil)
	if _, gone := errors.AsType[*serviceerror.NotFound](err); err != nil && !gone {
		return err
	}
	_ = s.Client.GetWorkflow(ctx, lockID(name), execution).Get(ctx, nil) // however it ended, it is free
	return ctx.Err()
}

// lockWaiters holds the steps on this host that want each lock, in order of arrival.
type lockWaiters struct {
	mu     sync.Mutex
	queues map[string][]workflows.Step
}

// join returns the number of steps ahead.
func (l *lockWaiters) join(name string, step workflows.Step) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if place := slices.Index(l.queues[name], step); place >= 0 {
		return place
	}
	l.queues[name] = append(l.queues[name], step)
	return len(l.queues[name]) - 1
}

func (l *lockWaiters) leave(name string, step workflows.Step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queues[name] = slices.DeleteFunc(l.queues[name], func(other workflows.Step) bool { return other == step }); len(l.queues[name]) == 0 {
		delete(l.queues, name)
	}
}

func (l *lockWaiters) first(name string) (workflows.Step, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queues[name]) == 0 {
		return workflows.Step{}, false
	}
	return l.queues[name][0], true
}
