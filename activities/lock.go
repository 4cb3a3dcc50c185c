package activities

import (
	"context"
	"errors"
	"fmt"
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
	// A waiter on this host is woken at once. The poll serves those on others, and after a restart.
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
	s.locks.add(name, s.id)
	holder, err := s.takeLock(ctx, name)
	switch {
	case err != nil:
		return &record.WriteError{Err: fmt.Errorf("lock %q: %w", name, err)}
	case holder == nil:
		return nil
	}
	if err := s.note("it waits for the lock %q, which run %s holds", name, holder.Run); err != nil {
		return err
	}
	return waitFor(workflows.Wait{For: lockPoll, Summary: fmt.Sprintf("`%s` waits for its lock", s.key)})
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
	holder, execution, err := s.lockHolder(ctx, name)
	if err != nil || holder == nil || holder.Step != (workflows.Step{Run: s.id, Key: s.key}) {
		return err
	}
	return s.releaseLock(ctx, name, execution)
}

func (s *session) releaseLock(ctx context.Context, name, execution string) error {
	err := s.Client.SignalWorkflow(ctx, lockID(name), execution, workflows.ReleaseSignal, nil)
	if _, gone := errors.AsType[*serviceerror.NotFound](err); err != nil && !gone {
		return err
	}
	_ = s.Client.GetWorkflow(ctx, lockID(name), execution).Get(ctx, nil) // however it ended, it is free
	// Not from here: this may be a local activity of a run that is to be woken.
	go func() {
		for run := range s.locks.take(name) {
			_ = s.Client.SignalWorkflow(s.life, run, "", workflows.WakeSignal, nil)
		}
	}()
	return ctx.Err()
}

// lockWaiters holds the runs on this host that want each lock.
type lockWaiters struct {
	mu   sync.Mutex
	runs map[string]map[string]bool
}

func (l *lockWaiters) add(name, run string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs == nil {
		l.runs = map[string]map[string]bool{}
	}
	if l.runs[name] == nil {
		l.runs[name] = map[string]bool{}
	}
	l.runs[name][run] = true
}

func (l *lockWaiters) take(name string) map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.runs, name)
	return l.runs[name]
}
