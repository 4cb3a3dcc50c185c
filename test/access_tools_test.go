package test

import (
	"fmt"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

func TestTemporalCommandNeedsOnlyTheAddress(t *testing.T) {
	t.Parallel()
	need.Program(t, "temporal")
	u := harness.New(t)
	address, flow := u.Up().Temporal, u.Flow(awaitsConsent)
	temporal := func(format string, args ...any) string {
		t.Helper()
		return u.Shell("temporal workflow " + fmt.Sprintf(format, args...) + " --address " + address)
	}
	start := func(id, flags string) harness.Request {
		temporal(`start --type dag --task-queue autonomic --workflow-id %s --input '{"file": %q, "workspace": %q, "inputs": {}}' %s`, id, flow, u.Workspace, flags)
		return u.Request(id)
	}
	shows := func(want, command string) {
		t.Helper()
		u.Eventually(fmt.Sprintf("`%s` to show %s", command, want), func() bool { return strings.Contains(temporal("%s", command), want) })
	}

	request := start("demo", "")
	shows("demo", "list")
	shows("MarkerRecorded", "show --workflow-id demo")
	shows("autonomic", "describe --workflow-id demo")
	shows(request.Request, "query --workflow-id demo --type status")
	temporal(`signal --workflow-id demo --name approval --input '{"request": %q, "approve": true}'`, request.Request)
	u.Await("demo", "succeeded")
	shows("COMPLETED", "describe --workflow-id demo")

	for command, status := range map[string]string{"cancel": "CANCELED", "terminate": "TERMINATED"} {
		start(command, "")
		temporal("%s --workflow-id %[1]s", command)
		u.Await(command, "cancelled")
		shows(status, "describe --output json --workflow-id "+command)
	}
	if open := u.Requests(); len(open) > 0 {
		t.Errorf("ended runs still ask: %+v", open)
	}

	u.Exits(0, "retry", "terminate", "--detach")
	u.Exits(0, "approve", u.Request("terminate").Request)
	u.Await("terminate", "succeeded")
}
