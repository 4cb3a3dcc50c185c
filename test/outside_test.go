package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/temporald"
)

// hostsOwn is a path that leads each worker to its own folder, as if the two had different disks.
const hostsOwn = "/proc/self/cwd"

const countsItsSteps = `name: release
nodes:
  build:
    run: echo build >>steps; echo private-output
  consent:
    needs: [build]
    approval: {for: publish}
  publish:
    needs: [consent]
    run: echo publish >>steps; sleep 1
`

type workersRun struct {
	harness.Run
	Worker     string
	WorkerLost bool `json:"worker_lost"`
	Waiting    []harness.Request
}

func TestOutsideServerWithTwoWorkers(t *testing.T) {
	t.Parallel()
	server := temporald.Start(t)
	north, south := harness.New(t), harness.New(t)
	for name, u := range map[string]*harness.User{"north": north, "south": south} {
		u.Configure(server.Settings(name))
		u.Env = server.Env()
		u.Write(name+"/steps", "")
		serveInForeground(t, u)
	}
	flow := south.Flow(countsItsSteps)
	start := func(id, workspace, more string) {
		south.Shell(fmt.Sprintf(`temporal workflow start --type dag --task-queue autonomic --workflow-id %s --input '{"file": %q, "workspace": %q%s}'`, id, flow, workspace, more))
	}
	signal := func(id, request string) {
		south.Shell(fmt.Sprintf(`temporal workflow signal --workflow-id %s --name approval --input '{"request": %q, "approve": true}'`, id, request))
	}
	seenFromSouth := func(id string) (run workersRun) {
		south.JSON(0, &run, "status", id)
		return run
	}

	// Each run finds the worker that has its workspace, or the one that it names.
	start("up-north", hostsOwn+"/north", "")
	start("down-south", hostsOwn+"/south", "")
	shared := t.TempDir()
	start("named", shared, `, "worker": "south"`)
	request := north.Request("up-north")
	for _, id := range []string{"down-south", "named"} {
		south.Exits(0, "approve", south.Request(id).Request)
		south.Await(id, "succeeded")
	}
	if got := south.Read("south/steps") + south.Read(shared+"/steps"); got != "build\npublish\nbuild\npublish\n" {
		t.Errorf("the south's steps: %q", got)
	}

	run := seenFromSouth("up-north")
	if run.Worker != "north" || run.WorkerLost || run.State != "waiting_approval" || run.Nodes["build"].State != "succeeded" ||
		len(run.Waiting) != 1 || run.Waiting[0].Request != request.Request {
		t.Errorf("from the other worker, the run is %+v", run)
	}
	if said := south.Shell("temporal workflow query -w up-north --type status; temporal workflow show -w up-north -o json"); strings.Contains(said, "private-output") {
		t.Errorf("a step's output or script has reached the server: %s", said)
	}
	if result := south.Exits(2, "status", "nowhere"); !strings.Contains(result.Stderr, "no such run") {
		t.Errorf("an unknown run: %s", result)
	}

	// An approval that comes while the worker is lost waits for it, and the other worker leaves it alone.
	north.Crash()
	signal("up-north", request.Request)
	if run := seenFromSouth("up-north"); run.Worker != "north" || !run.WorkerLost {
		t.Errorf("with its worker killed, the run is %+v", run)
	}
	for _, result := range []harness.Result{south.Exits(0, "status"), north.Exits(0, "status", "up-north")} {
		if !strings.Contains(result.Stdout, "Worker north is lost") {
			t.Errorf("status does not name the lost worker: %s", result)
		}
	}
	serveInForeground(t, north)
	north.Await("up-north", "succeeded")
	if got := north.Read("north/steps"); got != "build\npublish\n" {
		t.Errorf("the north's steps: %q", got)
	}

	// A step that was under way starts again on its own worker.
	id := north.Start("nodes:\n  slow:\n    run: echo began >>tries; [ $(wc -l <tries) = 2 ] || sleep 600\n")
	north.Eventually("the step to be attached", func() bool {
		return strings.Contains(north.Shell("temporal workflow describe -w "+id), "Pending Activities: 1")
	})
	north.Crash()
	serveInForeground(t, north)
	north.Await(id, "succeeded")

	start("terminated", hostsOwn+"/north", "")
	north.Request("terminated")
	var listed []workersRun
	south.Eventually("the other worker to list the run", func() bool {
		south.JSON(0, &listed, "status")
		return slices.ContainsFunc(listed, func(run workersRun) bool {
			return run.Run.Run == "terminated" && run.Worker == "north" && !run.WorkerLost
		})
	})
	south.Shell("temporal workflow terminate -w terminated")
	north.Await("terminated", "cancelled")

	if records, _ := os.ReadDir(filepath.Join(south.Home, "runs")); slices.ContainsFunc(records, func(record os.DirEntry) bool {
		return slices.Contains([]string{"up-north", id, "terminated"}, record.Name())
	}) {
		t.Errorf("the south has taken one of the north's runs: %v", records)
	}

	// Two homes on one host get names of their own, and may not take one that is in use.
	var names []string
	for range 2 {
		twin := harness.New(t)
		twin.Configure(server.Settings("south"))
		mustContain(t, twin.Exits(2, "up", "--detach").Stderr, `"south" is in use`)
		twin.Configure(strings.Replace(server.Settings("south"), "worker = ", "# ", 1))
		var run workersRun
		twin.JSON(0, &run, "status", twin.Run(0, oneStep).Run)
		names = append(names, run.Worker)
	}
	if names[0] == names[1] {
		t.Errorf("both homes are named %q", names[0])
	}

	stranger := harness.New(t)
	stranger.Configure(strings.Split(server.Settings("stranger"), "tls_cert")[0])
	if result := stranger.Exits(2, "up", "--detach"); !strings.Contains(result.Stderr, "tls_cert") {
		t.Errorf("a worker with no certificate: %s", result)
	}
}
