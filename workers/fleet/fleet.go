// Package fleet reports on runs across the workers of an outside Temporal server.
//
// A run's record lies with its worker, so a report is a query that only that worker answers. That is
// also how a lost worker shows: the server goes on listing its pollers for five minutes.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/errgroup"

	"autonomic/activities/record"
	"autonomic/workflows"
)

const (
	// Query asks a run for its record.Report.
	Query = "status"
	// Patience is how long a worker has to answer before it counts as lost.
	Patience = 10 * time.Second
	// maxNodes keeps a report within a payload's size.
	maxNodes = 5000
)

// Run is a run and the worker that has it.
type Run struct {
	record.Report
	// Worker is empty until one has taken the run.
	Worker string `json:"worker"`
	// WorkerLost is set when the run waits for its worker to come back. Only its id is then known.
	WorkerLost bool `json:"worker_lost"`
}

// Answering returns the interpreter with Query added. Reading the journal there is safe, since a
// query leaves no trace in history.
func Answering(home record.Home) func(workflow.Context, workflows.Input) (*workflows.Result, error) {
	return func(ctx workflow.Context, input workflows.Input) (*workflows.Result, error) {
		id := workflow.GetInfo(ctx).WorkflowExecution.ID
		err := workflow.SetQueryHandlerWithOptions(ctx, Query, func() (record.Report, error) {
			view, err := home.Read(id, nil)
			if err != nil {
				return record.Report{}, err
			}
			return outline(view), nil
		}, workflow.QueryHandlerOptions{Description: "The state of each node, and the open requests"})
		if err != nil {
			return nil, err
		}
		return workflows.DAG(ctx, input)
	}
}

// outline holds names and states alone: output, commands and diffs stay on the worker.
func outline(view *record.View) record.Report {
	report := record.Report{
		Run: view.ID, Workflow: view.Workflow, State: view.State(), File: view.File, Workspace: view.Workspace,
		Started: view.Started, Ended: view.Ended, Nodes: map[string]record.NodeReport{},
	}
	lines := view.Lines()
	for _, line := range lines[:min(len(lines), maxNodes)] {
		node := record.NodeReport{State: line.State, Seconds: line.Duration().Seconds()}
		if line.Result != nil {
			node.ExitCode = line.Result.ExitCode
		}
		report.Nodes[line.ID] = node
	}
	for _, r := range view.Waiting() {
		report.Waiting = append(report.Waiting, &record.Request{
			ID: r.ID, Run: r.Run, Workflow: r.Workflow, Node: r.Node, Kind: r.Kind, Opened: r.Opened, Risk: r.Risk, Sandbox: r.Sandbox,
		})
	}
	return report
}

// Find reports on one run, or fails with record.ErrNoRun.
func Find(ctx context.Context, temporal client.Client, id string) (Run, error) {
	described, err := temporal.DescribeWorkflowExecution(ctx, id, "")
	info := described.GetWorkflowExecutionInfo()
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone || err == nil && info.GetType().GetName() != workflows.DAGType {
		return Run{}, fmt.Errorf("%w %q on any worker; `autonomic status` lists them", record.ErrNoRun, id)
	} else if err != nil {
		return Run{}, err
	}
	return ask(ctx, temporal, info)
}

// Open reports on the open runs of every worker but one.
func Open(ctx context.Context, temporal client.Client, except string) ([]Run, error) {
	var infos []*workflowpb.WorkflowExecutionInfo
	query := fmt.Sprintf("ExecutionStatus = 'Running' AND WorkflowType = %q AND TaskQueue != %q", workflows.DAGType, workflows.HostQueue(except))
	for request := (&workflowservice.ListWorkflowExecutionsRequest{Query: query}); ; {
		page, err := temporal.ListWorkflow(ctx, request)
		if err != nil {
			return nil, err
		}
		infos = append(infos, page.GetExecutions()...)
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			break
		}
	}
	byQueue := map[string][]int{}
	for i, info := range infos {
		byQueue[info.GetTaskQueue()] = append(byQueue[info.GetTaskQueue()], i)
	}
	runs := make([]Run, len(infos))
	group, ctx := errgroup.WithContext(ctx)
	for _, places := range byQueue {
		group.Go(func() (err error) {
			lost := false // a lost worker is waited for once, however many runs it has
			for _, i := range places {
				if lost {
					runs[i] = unheard(infos[i])
				} else if runs[i], err = ask(ctx, temporal, infos[i]); err != nil {
					return err
				}
				lost = runs[i].WorkerLost
			}
			return nil
		})
	}
	return runs, group.Wait()
}

func ask(ctx context.Context, temporal client.Client, info *workflowpb.WorkflowExecutionInfo) (Run, error) {
	run := unheard(info)
	asking, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	answer, err := temporal.QueryWorkflow(asking, run.Run, "", Query)
	switch {
	case err == nil:
		run.WorkerLost = false
		return run, answer.Get(&run.Report)
	case ctx.Err() != nil:
		return run, ctx.Err()
	case isSilence(err):
		return run, nil
	}
	if _, answered := errors.AsType[*serviceerror.QueryFailed](err); answered {
		run.WorkerLost = false // it has no record yet
		return run, nil
	}
	return run, fmt.Errorf("asking worker %s about run %s: %w", run.Worker, run.Run, err)
}

// isSilence matches each way in which the server says that no worker took a query.
func isSilence(err error) bool {
	_, late := errors.AsType[*serviceerror.DeadlineExceeded](err)
	_, noPoller := errors.AsType[*serviceerror.FailedPrecondition](err)
	_, notBegun := errors.AsType[*serviceerror.WorkflowNotReady](err)
	return late || noPoller || notBegun || errors.Is(err, context.DeadlineExceeded)
}

// unheard is what the server alone knows of a run.
func unheard(info *workflowpb.WorkflowExecutionInfo) Run {
	run := Run{WorkerLost: true, Report: record.Report{
		Run: info.GetExecution().GetWorkflowId(), State: record.Failed, Started: info.GetStartTime().AsTime(), Nodes: map[string]record.NodeReport{},
	}}
	if worker, taken := strings.CutPrefix(info.GetTaskQueue(), workflows.HostQueue("")); taken {
		run.Worker = worker
	}
	switch info.GetStatus() {
	case enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW:
		run.State = record.Running
	case enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED:
		run.State = record.Succeeded
	case enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED, enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED:
		run.State = record.Cancelled
	}
	return run
}
