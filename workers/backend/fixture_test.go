package backend

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"autonomic/config"
)

const (
	queue     = "test"
	freePorts = "listen = \"127.0.0.1:0\"\nui_listen = \"127.0.0.1:0\"\n"
)

func init() { worker.SetBinaryChecksum("test") } // or the SDK hashes the executable

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func patiently(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 3*time.Minute)
	tb.Cleanup(cancel)
	return ctx
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for ctx := patiently(tb); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// configure writes a home's [temporal] table and loads it.
func configure(tb testing.TB, home, table string) *config.Config {
	tb.Helper()
	check(tb, os.MkdirAll(home, 0o700))
	check(tb, os.WriteFile(filepath.Join(home, "config.toml"), []byte("[temporal]\n"+table), 0o600))
	cfg, err := config.LoadHome(home)
	check(tb, err)
	return cfg
}

func tryOpen(tb testing.TB, cfg *config.Config) (*Backend, error) {
	b, err := Open(patiently(tb), cfg, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err == nil {
		tb.Cleanup(func() { check(tb, b.Close()) })
	}
	return b, err
}

func open(tb testing.TB, home, table string) *Backend {
	tb.Helper()
	b, err := tryOpen(tb, configure(tb, home, table))
	check(tb, err)
	return b
}

// work starts a worker for the workflows below, and returns the function that stops it.
func work(tb testing.TB, c client.Client, more ...func(worker.Worker)) func() {
	tb.Helper()
	w := worker.New(c, queue, worker.Options{DeadlockDetectionTimeout: time.Minute})
	w.RegisterWorkflow(oneStep)
	w.RegisterWorkflow(parked)
	w.RegisterWorkflow(sleeper)
	for _, register := range more {
		register(w)
	}
	check(tb, w.Start())
	stop := sync.OnceFunc(w.Stop)
	tb.Cleanup(stop)
	return stop
}

func start(tb testing.TB, c client.Client, id string, flow any, args ...any) client.WorkflowRun {
	tb.Helper()
	run, err := c.ExecuteWorkflow(tb.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: queue, EnableEagerStart: true}, flow, args...)
	check(tb, err)
	return run
}

func wantResult(tb testing.TB, run client.WorkflowRun, want string) {
	tb.Helper()
	var got string
	check(tb, run.Get(patiently(tb), &got))
	if got != want {
		tb.Fatalf("workflow %s returned %q, want %q", run.GetID(), got, want)
	}
}

func echoStep(text string) (string, error) { return text, nil }

func oneStep(ctx workflow.Context, text string) (result string, err error) {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{StartToCloseTimeout: time.Hour})
	err = workflow.ExecuteLocalActivity(ctx, echoStep, text).Get(ctx, &result)
	return result, err
}

func parked(ctx workflow.Context) (string, error) {
	var text string
	workflow.GetSignalChannel(ctx, "go").Receive(ctx, &text)
	return oneStep(ctx, text)
}

func sleeper(ctx workflow.Context, d time.Duration) (string, error) {
	return "awake", workflow.Sleep(ctx, d)
}

var (
	taskQueue    = taskqueuepb.TaskQueue{Name: queue}
	workflowType = commonpb.WorkflowType{Name: "oneStep"}
)
