package backend

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	persistencespb "go.temporal.io/server/api/persistence/v1"
	"go.temporal.io/server/service/history/tasks"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"autonomic/test/need"
)

// childHome is set when a test runs its own body in a process that can be killed or confined.
const childHome = "BACKEND_TEST_CHILD_HOME"

func child(t *testing.T, home string) *exec.Cmd {
	cmd := exec.CommandContext(patiently(t), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childHome+"="+home)
	return cmd
}

// The timeouts here are longer than the test's patience, so only ResumeInterrupted can make it pass.
func TestKilledTasksGoOnAtOnce(t *testing.T) {
	home, doomed := os.LookupEnv(childHome)
	step := func() (string, error) {
		if doomed {
			fmt.Println("running")
			select {}
		}
		return "again", nil
	}
	flow := func(ctx workflow.Context, local bool) (result string, err error) {
		if local {
			ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{StartToCloseTimeout: time.Hour})
			err = workflow.ExecuteLocalActivity(ctx, step).Get(ctx, &result)
		} else {
			ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Hour})
			err = workflow.ExecuteActivity(ctx, step).Get(ctx, &result)
		}
		return result, err
	}
	register := func(w worker.Worker) { w.RegisterWorkflow(flow); w.RegisterActivity(step) }
	if doomed {
		b := open(t, home, freePorts)
		work(t, b.Client, register)
		wantResult(t, start(t, b.Client, "finished", oneStep, "a"), "a")
		start(t, b.Client, "parked", parked)
		for id, local := range map[string]bool{"activity": false, "workflow-task": true} {
			must(b.Client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: queue, WorkflowTaskTimeout: 2 * time.Minute}, flow, local))
		}
		<-patiently(t).Done()
		return
	}

	home = t.TempDir()
	first := child(t, home)
	first.Stderr = os.Stderr
	lines := bufio.NewScanner(must(first.StdoutPipe()))
	check(t, first.Start())
	for range 2 {
		if !lines.Scan() || lines.Text() != "running" {
			t.Fatalf("the first process said %q", lines.Text())
		}
	}
	check(t, first.Process.Kill())
	_ = first.Wait()

	restarted := time.Now()
	b := open(t, home, freePorts)
	check(t, b.ResumeInterrupted(t.Context(), []string{"activity", "workflow-task", "parked", "finished", "unknown"}))
	for _, id := range []string{"activity", "workflow-task"} {
		state := must(b.Client.DescribeWorkflowExecution(t.Context(), id, ""))
		if state.GetPendingWorkflowTask().GetStartedTime() != nil || len(state.GetPendingActivities()) > 0 && state.GetPendingActivities()[0].GetAttempt() != 2 {
			t.Errorf("%s still waits for the dead process: %v", id, state)
		}
	}
	work(t, b.Client, register)
	wantResult(t, b.Client.GetWorkflow(t.Context(), "activity", ""), "again")
	wantResult(t, b.Client.GetWorkflow(t.Context(), "workflow-task", ""), "again")
	check(t, b.Client.SignalWorkflow(t.Context(), "parked", "", "go", "b"))
	wantResult(t, b.Client.GetWorkflow(t.Context(), "parked", ""), "b")
	t.Logf("all went on within %v", time.Since(restarted))
}

func TestFullDiskLosesNothing(t *testing.T) {
	home, confined := os.LookupEnv(childHome)
	if !confined {
		cmd := child(t, t.TempDir())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil {
			need.Missing(t, "no user namespace for a small disk: %v", err)
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		t.Logf("%s", out)
		return
	}

	check(t, syscall.Mount("tmpfs", home, "tmpfs", 0, "size=16m"))
	b := open(t, home, freePorts)
	work(t, b.Client)
	waiting := start(t, b.Client, "waiting", parked)
	timed := start(t, b.Client, "timed", sleeper, time.Second)
	filler := filepath.Join(home, "filler")
	wantError(t, os.WriteFile(filler, make([]byte, 16<<20), 0o600), "no space")

	var accepted []client.WorkflowRun
	for refused := false; !refused; {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		run, err := b.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: strconv.Itoa(len(accepted)), TaskQueue: queue}, oneStep, strings.Repeat("x", 100))
		cancel()
		if refused = err != nil; !refused {
			accepted = append(accepted, run)
		}
	}

	check(t, os.Remove(filler))
	eventually(t, "a signal to be taken", func() bool { return b.Client.SignalWorkflow(t.Context(), "waiting", "", "go", "room") == nil })
	wantResult(t, waiting, "room")
	wantResult(t, timed, "awake")
	for _, run := range accepted {
		wantResult(t, run, strings.Repeat("x", 100))
	}
	wantResult(t, start(t, b.Client, "after", oneStep, "a"), "a")
}

func TestTimersSurviveClockJumps(t *testing.T) {
	var offset atomic.Int64
	wallClock = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	t.Cleanup(func() { wallClock = time.Now })
	home := t.TempDir()
	b := open(t, home, freePorts)
	stop := work(t, b.Client)

	overnight := start(t, b.Client, "overnight", sleeper, 8*time.Hour)
	eventually(t, "the timer to be set", func() bool {
		return must(b.Client.DescribeWorkflowExecution(t.Context(), "overnight", "")).GetPendingWorkflowTask() == nil
	})
	offset.Store(int64(9 * time.Hour))
	wantResult(t, overnight, "awake")

	offset.Store(0)
	wantResult(t, start(t, b.Client, "set back", sleeper, 50*time.Millisecond), "awake")

	stop()
	check(t, b.Close())
	saveTimerLevel(t, home, time.Now().Add(9*time.Hour))
	b = open(t, home, freePorts)
	work(t, b.Client)
	wantResult(t, start(t, b.Client, "restarted", sleeper, 50*time.Millisecond), "awake")
}

// saveTimerLevel records how far timers were read, as the server does every five minutes.
func saveTimerLevel(t *testing.T, home string, level time.Time) {
	db := must(sql.Open("sqlite", filepath.Join(home, "data", "temporal", "history.db")))
	defer db.Close()
	var data []byte
	check(t, db.QueryRow("SELECT data FROM shards").Scan(&data))
	var shard persistencespb.ShardInfo
	check(t, proto.Unmarshal(data, &shard))
	shard.QueueStates = map[int32]*persistencespb.QueueState{
		tasks.CategoryIDTimer: {ExclusiveReaderHighWatermark: &persistencespb.TaskKey{FireTime: timestamppb.New(level)}},
	}
	must(db.Exec("UPDATE shards SET data = ?", must(proto.Marshal(&shard))))
}
