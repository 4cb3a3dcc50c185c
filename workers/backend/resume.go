package backend

import (
	"context"
	"errors"
	"fmt"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/server/api/adminservice/v1"
	persistencespb "go.temporal.io/server/api/persistence/v1"
	"go.temporal.io/server/common"
	"go.temporal.io/server/common/tasktoken"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// RestartFailure is the application error type of the tasks that [Backend.ResumeInterrupted] fails.
const RestartFailure = "EngineRestarted"

// ResumeInterrupted fails the workflow task and the activities that an earlier process had started for
// each of these workflows, so that they are retried now and not after their timeouts. Unknown and
// finished workflows are passed over.
//
// Call it before any worker starts. With an outside server it does nothing, since a started task may
// be alive on another worker.
func (b *Backend) ResumeInterrupted(ctx context.Context, workflowIDs []string) error {
	if !b.Embedded {
		return nil
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, id := range workflowIDs {
		group.Go(func() error {
			if err := b.resume(ctx, id); err != nil {
				return fmt.Errorf("resuming %q: %w", id, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (b *Backend) resume(ctx context.Context, workflowID string) error {
	described, err := adminservice.NewAdminServiceClient(b.conn).DescribeMutableState(ctx, &adminservice.DescribeMutableStateRequest{
		Namespace: b.Namespace,
		Execution: &commonpb.WorkflowExecution{WorkflowId: workflowID},
	})
	if err != nil {
		return unlessGone(err)
	}
	state := described.GetDatabaseMutableState()
	// Activities go first, so that the next workflow task sees all their failures together.
	for _, activity := range state.GetActivityInfos() {
		if activity.GetStartedEventId() == common.EmptyEventID {
			continue
		}
		_, failErr := workflowservice.NewWorkflowServiceClient(b.conn).RespondActivityTaskFailedById(ctx, &workflowservice.RespondActivityTaskFailedByIdRequest{
			Namespace:  b.Namespace,
			WorkflowId: workflowID,
			RunId:      state.GetExecutionState().GetRunId(),
			ActivityId: activity.GetActivityId(),
			Failure:    restartFailure(),
		})
		err = errors.Join(err, unlessGone(failErr))
	}
	return errors.Join(err, b.failWorkflowTask(ctx, state))
}

// failWorkflowTask answers in place of the dead worker, whose task token can be rebuilt from the state.
func (b *Backend) failWorkflowTask(ctx context.Context, state *persistencespb.WorkflowMutableState) error {
	info := state.GetExecutionInfo()
	if info.GetWorkflowTaskStartedEventId() == common.EmptyEventID {
		return nil
	}
	token, err := tasktoken.NewSerializer().Serialize(tasktoken.NewWorkflowTaskToken(
		info.GetNamespaceId(), info.GetWorkflowId(), state.GetExecutionState().GetRunId(),
		info.GetWorkflowTaskScheduledEventId(), info.GetWorkflowTaskStartedEventId(), nil,
		info.GetWorkflowTaskAttempt(), nil, info.GetWorkflowTaskVersion(),
	))
	if err != nil {
		return err
	}
	_, err = workflowservice.NewWorkflowServiceClient(b.conn).RespondWorkflowTaskFailed(ctx, &workflowservice.RespondWorkflowTaskFailedRequest{
		Namespace: b.Namespace,
		TaskToken: token,
		Cause:     enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
		Failure:   restartFailure(),
	})
	return unlessGone(err)
}

func restartFailure() *failurepb.Failure {
	return &failurepb.Failure{
		Message: "the engine stopped while this task was running",
		FailureInfo: &failurepb.Failure_ApplicationFailureInfo{ApplicationFailureInfo: &failurepb.ApplicationFailureInfo{
			Type:           RestartFailure,
			NextRetryDelay: durationpb.New(1),
		}},
	}
}

// unlessGone drops the error of a workflow or task that has ended by itself.
func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
