package test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"autonomic/memory/cluster"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/recall"
	"autonomic/test/standin/model"
)

const askMemory = "  ask:\n    prompt: {text: Go on, context: deploy}\n"

// recallingUser has a model that answers every prompt, and more settings after its own.
func recallingUser(t *testing.T, settings string) (*harness.User, *model.Server) {
	t.Helper()
	u, m := memoryUser(t), model.Start(t)
	for range 20 {
		m.Script(model.Say("ok"))
	}
	u.Configure(m.Config() + settings)
	return u, m
}

// wantShown checks which of the facts "deploy WORD" the model's latest prompt held.
func wantShown(t *testing.T, m *model.Server, words ...string) {
	t.Helper()
	requests := m.Requests()
	text := requests[len(requests)-1].Text()
	for _, word := range words {
		mustContain(t, text, "- deploy "+word)
	}
	if strings.Count(text, "- deploy ") != len(words) {
		t.Errorf("want only %q in:\n%s", words, text)
	}
}

func TestRunReadsItsProjectItsSessionAndGlobalFacts(t *testing.T) {
	u, m := recallingUser(t, "")
	u.Write("../child.yaml", "nodes:\n"+askMemory)
	run := u.Run(0, `nodes:
  project: {remember: deploy project}
  twice: {needs: [project], remember: " deploy  project "}
  session: {remember: {text: deploy session, scope: session}}
  global: {remember: {text: deploy global, scope: global, expires_in: 30d}}
  doubtful: {remember: {text: deploy doubtful, confidence: "${{ 0.1 + 0.1 }}"}}
  early: {remember: {text: deploy early, valid_from: 2999-01-01}}
  late: {remember: {text: deploy late, invalid_at: 2001-01-01}}
  child:
    needs: [twice, session, global, doubtful, early, late]
    workflow: child.yaml
outputs:
  same: ${{ nodes.project.id == nodes.twice.id }}
`)
	if wantShown(t, m, "project", "session", "global"); run.Outputs["same"] != true {
		t.Error("one text got two ids")
	}
	if text := m.Requests()[0].Text(); strings.Contains(text, run.Run) || strings.Contains(text, u.Workspace) {
		t.Errorf("the model saw a fact's source or key:\n%s", text)
	}
	u.Run(0, "nodes:\n"+askMemory)
	wantShown(t, m, "project", "global")
	u.Run(0, "nodes:\n"+askMemory, "--workspace", t.TempDir())
	wantShown(t, m, "global")

	u.Repository(nil)
	u.Run(0, "workspace: worktree\nnodes:\n"+askMemory)
	wantShown(t, m, "project", "global")
	routes(t, u, "deploy session", "session", "--session", run.Run)
}

func TestAgentRecallsWithinItsScopeAndCap(t *testing.T) {
	u := memoryUser(t)
	m := model.Start(t, model.Use("recall", "task", "*"), model.Use("recall", "task", "plums"),
		model.Use("recall", "task", "pears"), model.Use("recall", "task", "figs"), model.Say("done"))
	u.Configure(m.Config() + "[brain]\nmax_facts_per_run = 2")
	u.Write("facts.jsonl", `{"text": "deploy apples"}
{"text": "deploy pears"}
{"text": "deploy figs"}
{"text": "deploy plums", "scope_key": "elsewhere"}`)
	u.Exits(0, "memory", "import", "facts.jsonl", "--project", u.Workspace)
	u.Run(0, "nodes:\n  work:\n    agent: {goal: Look around, context: apples}\n")
	wantShown(t, m, "apples", "pears")
}

func TestNamedSessionSpansRunsOfOneProject(t *testing.T) {
	u, m := recallingUser(t, "")
	const named = "session: ${{ inputs.ticket }}\ninputs:\n  ticket: {default: T-1}\nnodes:\n"
	const note = "  note: {remember: {text: deploy ticket, scope: session}}\n"
	u.Run(0, named+note)
	u.Write("../child.yaml", "nodes:\n"+askMemory)
	u.Run(0, named+"  child: {workflow: child.yaml}\n")
	wantShown(t, m, "ticket")
	u.Run(0, named+askMemory, "--input", "ticket=T-2")
	wantShown(t, m)
	u.Run(0, named+askMemory, "--workspace", t.TempDir())
	wantShown(t, m)
	mustContain(t, u.Run(1, named+note, "--input", "ticket=").Error, "`session` is empty")
}

func TestReusedWorkflowIDGetsAFreshSession(t *testing.T) {
	u, m := recallingUser(t, "")
	need.Program(t, "temporal")
	execute := func(flow string) {
		input := fmt.Sprintf(`{"file": %q, "workspace": %q}`, u.Flow(flow), u.Workspace)
		if result := u.Temporal("workflow", "execute", "--type", "dag", "--task-queue", "autonomic", "--workflow-id", "demo", "--input", input); result.Exit != 0 {
			t.Fatal(result)
		}
	}
	execute("nodes:\n  note: {remember: {text: deploy first, scope: session}}\n" + askMemory + "    needs: [note]\n")
	wantShown(t, m, "first")
	execute("nodes:\n" + askMemory)
	wantShown(t, m)
}

func TestRunsCapOnFactsSurvivesACrash(t *testing.T) {
	u, m := recallingUser(t, "[brain]\nmax_facts_per_run = 1")
	u.Exits(0, "memory", "add", "deploy apples")
	u.Exits(0, "memory", "add", "deploy pears")
	id := u.Start(`nodes:
  first: {prompt: {text: Go on, context: apples}}
  pause: {needs: [first], approval: {message: Go on}}
  second: {needs: [pause], prompt: {text: Go on, context: pears apples}}
`)
	request := u.Request(id)
	u.Crash()
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	wantShown(t, m, "apples")
	mustContain(t, u.Exits(0, "audit", id).Stdout, "facts were withheld")
	u.Run(0, "nodes:\n"+askMemory)
	if last := m.Requests()[2].Text(); strings.Count(last, "- deploy ") != 1 {
		t.Errorf("a new run got:\n%s", last)
	}
}

func TestFactsHoldNoSecretsAndBadOnesFailAtOnce(t *testing.T) {
	u := memoryUser(t)
	const secret = "kiwi-0123456789-token"
	u.Secret("TOKEN", secret)
	const flow = `inputs:
  text: {default: ""}
  until: {default: ""}
nodes:
  use: {run: "true", secrets: [TOKEN]}
  note:
    remember: {text: "${{ inputs.text }}", invalid_at: "${{ inputs.until }}"}
    retry: {max: 5, backoff: 1h}
`
	run := u.Run(0, flow, "--input", "text=log in with "+secret)
	exported := u.Exits(0, "memory", "export").Stdout
	if mustContain(t, exported, "log in with", "run "+run.Run+", node note"); strings.Contains(exported, secret) {
		t.Errorf("the secret was stored: %s", exported)
	}
	mustContain(t, u.Run(1, flow).Error, "the text is empty")
	mustContain(t, u.Run(1, flow, "--input", "text=a", "--input", "until=soon").Error, `invalid_at: "soon" is not a time`)
}

func TestMemoryIsRefusedUpFrontWithoutPostgres(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Env = []string{"PATH=/usr/bin:/bin"}
	refusal := u.Exits(2, "run", u.Flow(marksFlow("", "")+"  note: {needs: [mark], remember: done}\n"))
	if mustContain(t, refusal.Stderr, "flow.yaml:9: node note", cluster.Install); u.Read("ran") != "" {
		t.Error("a step ran before the refusal")
	}
	u.Run(0, marksFlow("", ""))
}

// rememberTwice stores a fact, waits for the file "go", and stores another.
const rememberTwice = `nodes:
  before: {remember: deploy before}
  wait: {needs: [before], run: "touch waiting; until [ -e go ]; do sleep 0.02; done"}
  after: {needs: [wait], remember: deploy after}
`

func startRememberingTwice(u *harness.User) string {
	u.Shell("rm -f go waiting")
	id := u.Start(rememberTwice)
	u.Eventually("the first fact", func() bool { _, err := os.Stat(u.Path("waiting")); return err == nil })
	return id
}

func TestRunOutlivesItsPrivatePostgres(t *testing.T) {
	u := memoryUser(t)
	id := startRememberingTwice(u)
	line, _, _ := strings.Cut(u.Read(filepath.Join(u.Home, "memory/postgres/data/postmaster.pid")), "\n")
	if pid, err := strconv.Atoi(line); err != nil || pid < 2 || syscall.Kill(pid, syscall.SIGKILL) != nil {
		t.Fatalf("cannot kill this home's Postgres, process %q", line)
	}
	u.Write("go", "")
	u.Await(id, "succeeded")
	mustContain(t, u.Exits(0, "memory", "route", "deploy").Stdout, "deploy before", "deploy after")
	if u.Exits(0, "down"); !postgresIsDown(u) {
		t.Error("Postgres outlived the engine")
	}
}

// offerPostgres serves a cluster on a socket in dir, as an outside server, until the returned function cuts it off.
func offerPostgres(t *testing.T, server *cluster.Cluster, dir string) (cut func()) {
	t.Helper()
	listener, err := net.Listen("unix", filepath.Join(dir, ".s.PGSQL.5432"))
	if err != nil {
		t.Fatal(err)
	}
	gone := make(chan struct{})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			backend, err := server.Dial(t.Context())
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(client, backend) }()
			go func() { _, _ = io.Copy(backend, client) }()
			go func() { <-gone; _, _ = client.Close(), backend.Close() }()
		}
	}()
	cut = sync.OnceFunc(func() { _ = listener.Close(); close(gone) })
	t.Cleanup(cut)
	return cut
}

func TestRunWaitsForAnOutsidePostgres(t *testing.T) {
	u, dir := memoryUser(t), t.TempDir()
	server, err := cluster.Join(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Leave() })
	// Creating the cluster can outlast a client's patience.
	if first, err := server.Dial(t.Context()); err != nil || first.Close() != nil {
		t.Fatal(err)
	}
	u.Configure(fmt.Sprintf("[brain]\ndatabase_url = \"postgres://%s:hunter22@/postgres?host=%s\"", cluster.User, dir))
	cut := offerPostgres(t, server, dir)

	id := startRememberingTwice(u)
	cut()
	u.Write("go", "")
	u.Eventually("the second write to wait", func() bool { return u.Status(id).Nodes["after"].State == "running" })
	cut = offerPostgres(t, server, dir)
	u.Await(id, "succeeded")

	id = startRememberingTwice(u)
	cut()
	u.Write("go", "")
	failure := u.Await(id, "failed").Error
	if mustContain(t, failure, "Postgres has been away", "database_url"); strings.Contains(failure, "hunter22") {
		t.Errorf("the password is in %q", failure)
	}
	offerPostgres(t, server, dir)
	u.Exits(0, "retry", id)
	if _, err := os.Stat(filepath.Join(u.Home, "memory", "postgres")); err == nil {
		t.Error("a private cluster was made too")
	}
}

func TestEngineEmbedsWhatItStoredWhileTheEndpointWasDown(t *testing.T) {
	down := model.Start(t) // it has no embeddings to give
	u, m := recallingUser(t, fmt.Sprintf("embedding_url = %q", down.URL))
	run := u.Run(0, "nodes:\n  note: {remember: deploy needs a puppy}\n"+askMemory+"    needs: [note]\n")
	wantShown(t, m, "needs a puppy")
	mustContain(t, u.Exits(0, "audit", run.Run).Stdout, "full text stands in")
	u.Exits(0, "down")

	url, stop, err := recall.Serve()
	if err != nil {
		need.Missing(t, "%v", err)
	}
	defer stop()
	u.Configure(m.Config() + fmt.Sprintf("embedding_url = %q", url))
	u.Up()
	u.Eventually("the fact's vector", func() bool { return strings.Contains(u.Exits(0, "memory", "route", "young dog").Stdout, "puppy") })
	u.Run(0, "nodes:\n  ask:\n    prompt: {text: Go on, context: young dog}\n")
	wantShown(t, m, "needs a puppy")
}
