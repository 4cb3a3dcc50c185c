package backend

import (
	"database/sql"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	schema "go.temporal.io/server/schema/sqlite"

	"autonomic/test/need"
)

func get(t *testing.T, url string, headers ...string) (int, string) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got %v", part, err)
		}
	}
}

func TestOwnersToolsNeedNoFlags(t *testing.T) {
	b := open(t, filepath.Join(t.TempDir(), "a home? 100% #1"), freePorts)
	work(t, b.Client)
	out, err := exec.Command(need.Program(t, "temporal"), "--address", b.Address, "workflow", "execute",
		"--type", "oneStep", "--task-queue", queue, "--workflow-id", "from-cli", "--input", `"hello"`).CombinedOutput()
	if err != nil || !strings.Contains(string(out), `"hello"`) {
		t.Fatalf("temporal: %v\n%s", err, out)
	}

	ui := "http://" + b.UIAddress
	if status, page := get(t, ui+"/namespaces/default/workflows"); status != http.StatusOK || !strings.Contains(page, "<html") {
		t.Errorf("the UI's page: %d %.200s", status, page)
	}
	eventually(t, "the UI to list the run", func() bool {
		_, list := get(t, ui+"/api/v1/namespaces/default/workflows")
		return strings.Contains(list, "from-cli")
	})
	if _, settings := get(t, ui+"/api/v1/settings"); !strings.Contains(settings, `"DisableNewsFetch":true`) {
		t.Errorf("the UI would fetch news: %s", settings)
	}
	if status, _ := get(t, ui+"/api/v1/namespaces/default/workflows", "Origin", "https://page.example"); status != http.StatusForbidden {
		t.Errorf("another page got status %d", status)
	}
}

// sockets lists this process's TCP sockets as state, local and remote port.
func sockets(t *testing.T) (found [][3]int) {
	t.Helper()
	var inodes []string
	for _, fd := range must(filepath.Glob("/proc/self/fd/*")) {
		target, _ := os.Readlink(fd)
		inodes = append(inodes, strings.Trim(strings.TrimPrefix(target, "socket:"), "[]"))
	}
	hex := func(text string) int {
		return int(must(strconv.ParseInt(text[strings.LastIndex(text, ":")+1:], 16, 32)))
	}
	for _, table := range must(filepath.Glob("/proc/self/net/tcp*")) {
		for line := range strings.Lines(string(must(os.ReadFile(table)))) {
			if fields := strings.Fields(line); slices.Contains(inodes, fields[9]) {
				found = append(found, [3]int{hex(fields[3]), hex(fields[1]), hex(fields[2])})
			}
		}
	}
	return found
}

func TestOnlyTheTwoDoorsAreOpenAndNothingIsDialled(t *testing.T) {
	collector := must(net.Listen("tcp", "127.0.0.1:0"))
	defer collector.Close()
	t.Setenv("OTEL_TRACES_EXPORTER", "otlp")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://"+collector.Addr().String())
	before := sockets(t)
	b := open(t, t.TempDir(), freePorts)
	work(t, b.Client)
	wantResult(t, start(t, b.Client, "one", oneStep, "a"), "a")

	const listening = 10
	var ports []int
	for _, socket := range sockets(t) {
		switch {
		case slices.Contains(before, socket):
		case socket[0] == listening:
			ports = append(ports, socket[1])
		default:
			t.Errorf("a connection to port %d", socket[2])
		}
	}
	slices.Sort(ports)
	if want := slices.Sorted(slices.Values(b.Ports())); len(want) != 2 || !slices.Equal(ports, want) {
		t.Errorf("listening on %v, but Ports gives %v", ports, want)
	}
}

func TestPortInUse(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	home := t.TempDir()
	_, err := tryOpen(t, configure(t, home, fmt.Sprintf("listen = \"127.0.0.1:0\"\nui_listen = %q", taken.Addr())))
	wantError(t, err, taken.Addr().String()+" is already in use", "[temporal] ui_listen")
	if _, err := os.Stat(filepath.Join(home, "data")); err == nil {
		t.Error("the failed start left a database")
	}
}

func TestStoreVersionStandsForTheServersSchema(t *testing.T) {
	if got := [3]any{storeVersion, schema.Version, schema.VisibilityVersion}; got != [3]any{1, "0.11", "0.1"} {
		t.Errorf("store version and schemas are %v: a new schema needs a new store version and a migration", got)
	}
}

func TestNewerOrDamagedStoreIsRefusedAndKept(t *testing.T) {
	for want, spoil := range map[string]func(path string){
		"newer release": func(path string) {
			db := must(sql.Open("sqlite", path))
			defer db.Close()
			must(db.Exec("PRAGMA user_version = 2"))
		},
		"restore": func(path string) { check(t, os.WriteFile(path, []byte(strings.Repeat("junk", 2000)), 0o600)) },
	} {
		cfg := configure(t, t.TempDir(), freePorts)
		path := cfg.Path("data", "temporal", "history.db")
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		spoil(path)
		before := must(os.ReadFile(path))
		_, err := tryOpen(t, cfg)
		wantError(t, err, path, want)
		if !slices.Equal(before, must(os.ReadFile(path))) {
			t.Errorf("%s: the file was changed", want)
		}
	}
}

func TestWaitingRunOutlivesClose(t *testing.T) {
	home := t.TempDir()
	b := open(t, home, freePorts)
	stop := work(t, b.Client)
	run := start(t, b.Client, "waits", parked)
	followed := make(chan error)
	go func() {
		_, err := workflowservice.NewWorkflowServiceClient(b.conn).PollActivityTaskQueue(patiently(t), &workflowservice.PollActivityTaskQueueRequest{Namespace: "default", TaskQueue: &taskQueue})
		followed <- err
	}()
	stop()
	closing := time.Now()
	check(t, b.Close())
	<-followed
	t.Logf("closed in %v", time.Since(closing))

	b = open(t, home, freePorts)
	work(t, b.Client)
	check(t, b.Client.SignalWorkflow(t.Context(), run.GetID(), "", "go", "later"))
	wantResult(t, b.Client.GetWorkflow(t.Context(), run.GetID(), ""), "later")
}

func TestTwoHundredRunsAtOnce(t *testing.T) {
	const runs = 200
	b := open(t, t.TempDir(), freePorts)
	var arrived sync.WaitGroup
	arrived.Add(runs)
	meet := func() error { arrived.Done(); arrived.Wait(); return nil }
	together := func(ctx workflow.Context) (string, error) {
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Hour})
		return "met", workflow.ExecuteActivity(ctx, meet).Get(ctx, nil)
	}
	work(t, b.Client, func(w worker.Worker) { w.RegisterWorkflow(together); w.RegisterActivity(meet) })
	var started []client.WorkflowRun
	for i := range runs {
		started = append(started, start(t, b.Client, strconv.Itoa(i), together))
	}
	for _, run := range started {
		wantResult(t, run, "met")
	}
}

func TestStartIsEager(t *testing.T) {
	b := open(t, t.TempDir(), freePorts)
	started, err := b.Client.WorkflowService().StartWorkflowExecution(t.Context(), &workflowservice.StartWorkflowExecutionRequest{
		Namespace: "default", WorkflowId: "eager", WorkflowType: &workflowType, TaskQueue: &taskQueue, RequestEagerExecution: true,
	})
	if err != nil || started.GetEagerWorkflowTask() == nil {
		t.Fatalf("no first task came with the start: %v, %v", started, err)
	}
}

func TestScheduleRunsAgainAndAgain(t *testing.T) {
	b := open(t, t.TempDir(), freePorts)
	work(t, b.Client)
	// Skipping overlaps means that a second run starts only if the end of the first was noticed.
	schedule, err := b.Client.ScheduleClient().Create(t.Context(), client.ScheduleOptions{
		ID:      "often",
		Spec:    client.ScheduleSpec{CronExpressions: []string{"* * * * * * *"}, TimeZoneName: "Europe/Oslo"},
		Overlap: enumspb.SCHEDULE_OVERLAP_POLICY_SKIP,
		Action:  &client.ScheduleWorkflowAction{ID: "tick", Workflow: oneStep, Args: []any{"tock"}, TaskQueue: queue},
	})
	check(t, err)
	var actions []client.ScheduleActionResult
	eventually(t, "two scheduled runs", func() bool {
		actions = must(schedule.Describe(t.Context())).Info.RecentActions
		return len(actions) >= 2
	})
	wantResult(t, b.Client.GetWorkflow(t.Context(), actions[1].StartWorkflowResult.WorkflowID, ""), "tock")
	listed := func() bool {
		return must(b.Client.ScheduleClient().List(t.Context(), client.ScheduleListOptions{})).HasNext()
	}
	eventually(t, "the schedule to be listed", listed)
	check(t, schedule.Delete(t.Context()))
	eventually(t, "the schedule to leave the list", func() bool { return !listed() })
}
