package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/errgroup"

	"autonomic/test/harness"
)

var _ = suite("temporal", benchTemporal)

// tuned is what makes a development server quickest for plain activities.
var tuned = []string{
	"system.enableActivityEagerExecution=true", "history.transferProcessorMaxPollRPS=10000",
	"matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1",
}

// benchTemporal starts runs with Temporal's client, on our engine and as plain activities on its own server.
func benchTemporal(b *bench) {
	if _, err := exec.LookPath("temporal"); err != nil {
		b.row("Plain activities", "", "temporal is not on the PATH")
		return
	}
	u := harness.New(b)
	engine := dial(b, u.Up().Temporal)
	compare := func(work string, runs, count, rounds int, peer string, settings ...string) {
		flow, _ := steps(count, true)
		input := map[string]string{"file": u.Flow(flow), "workspace": u.Workspace}
		plain, stop := plainActivities(b, settings)
		defer stop()
		times := medians(rounds,
			func() { runAll(b, engine, runs, "dag", input) },
			func() { runAll(b, plain, runs, "chain", count) })
		b.versus(work, times[0], peer, times[1])
	}
	compare("Chain of 100 steps", 1, 100, 2, "plain activities on `temporal server start-dev`")
	compare("Chain of 100 steps", 1, 100, 5, "tuned plain activities", tuned...)
	compare("200 five-step runs at once", 200, 5, 3, "tuned plain activities", tuned...)
}

func connect(address string) (client.Client, error) {
	return client.Dial(client.Options{HostPort: address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
}

func dial(b *bench, address string) client.Client {
	temporal, err := connect(address)
	b.must(err)
	b.Cleanup(temporal.Close)
	return temporal
}

func runAll(b *bench, temporal client.Client, runs int, workflowType string, input any) {
	group, ctx := errgroup.WithContext(context.Background())
	for range runs {
		group.Go(func() error {
			run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: rand.Text(), TaskQueue: "autonomic"}, workflowType, input)
			if err != nil {
				return err
			}
			return run.Get(ctx, nil)
		})
	}
	b.must(group.Wait())
}

// plainActivities starts a development server on a file, and a worker whose workflow "chain" runs one activity a step.
func plainActivities(b *bench, settings []string) (temporal client.Client, stop func()) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	_, port, _ := net.SplitHostPort(free.Addr().String())
	b.must(free.Close())
	args := []string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, "--db-filename", filepath.Join(b.TempDir(), "db")}
	if settings != nil {
		args = append(args, "--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=full")
	}
	for _, setting := range settings {
		args = append(args, "--dynamic-config-value", setting)
	}
	server := exec.Command("temporal", args...)
	b.must(server.Start())
	kill := func() { _ = server.Process.Kill(); _ = server.Wait() }
	b.Cleanup(kill)
	for deadline := time.Now().Add(time.Minute); temporal == nil; time.Sleep(100 * time.Millisecond) {
		if temporal, err = connect("127.0.0.1:" + port); time.Now().After(deadline) {
			b.must(fmt.Errorf("the development server did not start: %w", err))
		}
	}
	w := worker.New(temporal, "autonomic", worker.Options{})
	w.RegisterActivity(trivialActivity)
	w.RegisterWorkflowWithOptions(func(ctx workflow.Context, count int) (err error) {
		ctx = workflow.WithStartToCloseTimeout(ctx, time.Minute)
		for i := 0; i < count && err == nil; i++ {
			err = workflow.ExecuteActivity(ctx, trivialActivity).Get(ctx, nil)
		}
		return err
	}, workflow.RegisterOptions{Name: "chain"})
	b.must(w.Start())
	return temporal, func() { w.Stop(); temporal.Close(); kill() }
}

func trivialActivity(ctx context.Context) error { return exec.CommandContext(ctx, trivial).Run() }
