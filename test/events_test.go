package test

import (
	"bufio"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"autonomic/test/harness"
	"autonomic/workers/bus"
)

// awaitEvents waits until n events on a subject are stored, and returns all there are.
func awaitEvents(u *harness.User, subject string, n int) (events []bus.Event) {
	u.T.Helper()
	u.Eventually("events on "+subject, func() bool {
		u.JSON(0, &events, "events", subject, "--since", "1h", "--no-follow")
		return len(events) >= n
	})
	return events
}

func TestEventsTellARunsStoryAcrossACrash(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Start(`
name: story
nodes:
  ok: {approval: {risk: low}}
  fail: {needs: [ok], run: echo private; exit 3}
`)
	request := u.Request(run)
	u.Crash()
	u.Up()
	u.Exits(0, "approve", request.Request)
	awaitEvents(u, "autonomic.run.failed.story.*", 1)
	var types []string
	for _, event := range awaitEvents(u, "autonomic.>", 1) {
		if event.Node != "scan" && event.Type != "node.started" {
			types = append(types, event.Type)
		}
	}
	if want := []string{"run.started", "approval.requested", "approval.approved", "node.succeeded", "node.failed", "run.failed"}; !slices.Equal(types, want) {
		t.Errorf("got %v, want %v", types, want)
	}
	if got := u.Exits(0, "events", "--since", "1h", "--no-follow").Stdout; !strings.Contains(got, "exit 3") || strings.Contains(got, "private") {
		t.Errorf("got %s", got)
	}
}

func TestEventsAreFollowed(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Up()
	follow := u.Command("events", "autonomic.run.succeeded.>", "--jsonl", "--since", "1h")
	stdout, err := follow.StdoutPipe()
	if err != nil || follow.Start() != nil {
		t.Fatal("cannot follow", err)
	}
	run := u.Run(0, `nodes: {a: {run: "true"}}`)
	var event bus.Event
	if err := json.NewDecoder(bufio.NewReader(stdout)).Decode(&event); err != nil || event.Run != run.Run {
		t.Errorf("got %+v, %v", event, err)
	}
	_ = follow.Process.Signal(os.Interrupt)
	if err := follow.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAnEventStartsThePinnedWorkflow(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const deploy = `
name: deploy
on: [ci.built]
inputs: {event: {type: object}, subject: {}, stage: {}}
nodes:
  note:
    run: echo "$WHAT" >> deployed
    env: {WHAT: "${{ inputs.stage }} ${{ inputs.subject }} ${{ inputs.event.tag }}"}
`
	if got := u.Exits(2, "events", "add", u.Flow(deploy)).Stderr; !strings.Contains(got, "stage") {
		t.Errorf("got %s", got)
	}
	mustContain(t, u.Exits(2, "events", "add", u.Flow(deploy+"    secrets: [UNSET_KEY]\n"), "--input", "stage=test").Stderr, "UNSET_KEY is not set")
	u.Exits(0, "events", "add", u.Flow(deploy), "--input", "stage=test")
	u.Flow(strings.Replace(deploy, ">> deployed", "> edited", 1))
	if got := u.Exits(0, "events", "list").Stdout; !strings.Contains(got, "ci.built") || !strings.Contains(got, "changed") {
		t.Errorf("got %s", got)
	}
	u.Exits(0, "down")
	conn, err := nats.Connect(u.Up().NATS, nats.Timeout(harness.Patience))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, body := range []string{`{"tag": "$(v1)"}`, `{"tag": "$(v1)"}`, "not an object"} {
		if _, err := conn.RequestMsg(&nats.Msg{Subject: "ci.built", Data: []byte(body), Header: nats.Header{nats.MsgIdHdr: {body}}}, harness.Patience); err != nil {
			t.Fatal(err)
		}
	}
	awaitEvents(u, "autonomic.run.succeeded.deploy.*", 1)
	if refused := awaitEvents(u, "autonomic.trigger.>", 1); refused[0].Reason != "start_failed" || u.Read("deployed") != "test ci.built $(v1)\n" {
		t.Errorf("got %+v and %q", refused, u.Read("deployed"))
	}
	u.Exits(0, "events", "remove", "deploy")
	u.Exits(2, "events", "remove", "deploy")
}

func TestWorkflowsThatStartEachOtherStop(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Exits(0, "events", "add", u.Flow(`{on: ["autonomic.run.succeeded.>"], nodes: {a: {run: echo ping >> log}}}`), "--name", "ping")
	u.Exits(0, "events", "add", u.Flow(`{name: pong, on: ["autonomic.run.succeeded.flow.*"], nodes: {a: {run: echo pong >> log}}}`))
	u.Run(0, `{name: serve, nodes: {a: {run: "true"}}}`)
	if refused := awaitEvents(u, "autonomic.trigger.>", 1); refused[0].Reason != "loop" || u.Read("log") != "ping\npong\n" {
		t.Errorf("got %+v and %q", refused, u.Read("log"))
	}
}

func TestGuardsPublishEventsThatAPlainNATSClientHears(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	conn, err := nats.Connect(u.Up().NATS, nats.Timeout(harness.Patience))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	guards, err := conn.SubscribeSync("autonomic.guard.>")
	if err != nil || conn.Flush() != nil {
		t.Fatal("cannot subscribe", err)
	}
	run := u.Run(1, `
nodes:
  unparsed: {exec: '"if then"'}
  dial: {needs: [unparsed], always: true, run: "echo > /dev/tcp/`+strings.Replace(u.Up().NATS, ":", "/", 1)+`"}
`)
	for _, kind := range []string{"rejection", "violation"} {
		if m, err := guards.NextMsg(harness.Patience); err != nil || m.Subject != "autonomic.guard."+kind+".flow."+run.Run {
			t.Fatalf("got %+v, %v for %+v", m, err, run)
		}
	}
	mustContain(t, u.Exits(2, "events", "run.failed").Stderr, "each begins with")
}
