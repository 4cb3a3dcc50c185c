package test

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"autonomic/test/advisories"
	"autonomic/test/harness"
)

type toolArgs = map[string]any

// codingAgent is the official client, connected to `autonomic mcp`.
type codingAgent struct {
	*mcp.ClientSession
	t *testing.T
}

type agentAnswer struct {
	Run, State, Stdout, Error string
	ExitCode                  int `json:"exit_code"`
	Cut                       bool
	Nodes                     map[string]harness.Node
	Waiting                   []harness.Request
}

func connectAgent(t *testing.T, u *harness.User, args ...string) *codingAgent {
	t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
	session, err := client.Connect(t.Context(), &mcp.CommandTransport{Command: u.Command(append([]string{"mcp"}, args...)...)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := session.Close(); err != nil {
			t.Errorf("the server did not end cleanly: %v", err)
		}
	})
	return &codingAgent{session, t}
}

func (a *codingAgent) text(wantError bool, tool string, args toolArgs) string {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		a.t.Fatalf("%s: %v", tool, err)
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError != wantError {
		a.t.Fatalf("%s %v: want isError %t, got %s", tool, args, wantError, text)
	}
	return text
}

func (a *codingAgent) call(tool string, args toolArgs) (answer agentAnswer) {
	a.t.Helper()
	args["wait_seconds"] = harness.Patience.Seconds()
	if err := json.Unmarshal([]byte(a.text(false, tool, args)), &answer); err != nil {
		a.t.Fatal(err)
	}
	return answer
}

func (a *codingAgent) refuses(want, tool string, args toolArgs) {
	a.t.Helper()
	checkMentions(a.t, a.text(true, tool, args), want)
}

func (a *codingAgent) tools() (names []string) {
	for tool, err := range a.Tools(a.t.Context(), nil) {
		if err != nil {
			a.t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	return names
}

func TestMCPCommandsMeetEveryGuard(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Configure("[muscle]\ndefault_sandbox = 'none'") // which must not reach an agent
	agent := connectAgent(t, u)
	want := []string{"cancel_run", "list_workflows", "route_task", "run_command", "run_status", "scan", "start_workflow", "validate"}
	if diff := cmp.Diff(want, agent.tools()); diff != "" {
		t.Error(diff)
	}

	ran := agent.call("run_command", toolArgs{"command": "echo made >file; echo 'it ${{ ran }}'; exit 3"})
	if ran.Stdout != "it ${{ ran }}\n" || ran.ExitCode != 3 || ran.State != "failed" || u.Read("file") != "made\n" {
		t.Errorf("got %+v", ran)
	}
	checkMentions(t, u.Exits(0, "audit", ran.Run).Stdout, "via mcp", "in sandbox seccomp", "echo made >file")
	if long := agent.call("run_command", toolArgs{"command": "print('x' * 10**6, 'end')", "language": "python"}); !long.Cut || !strings.HasSuffix(long.Stdout, " end\n") || len(long.Stdout) > 64<<10 {
		t.Errorf("a long output gave %d bytes, cut %t, error %q", len(long.Stdout), long.Cut, long.Error)
	}

	outside := u.Write(filepath.Join(t.TempDir(), "private"), "not for agents")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	for _, command := range []string{
		"cat " + outside,
		"echo {} >.mcp.json",
		"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", " + port + "))'",
	} {
		if run := agent.call("run_command", toolArgs{"command": command}); run.State != "failed" {
			t.Errorf("%s: got %+v", command, run)
		}
	}
	if u.Read(".mcp.json") != "" {
		t.Error("a command wrote the agent's own settings")
	}

	// The remote does not exist, so nothing could be pushed. Without a microVM it is refused; with one, it waits.
	push, err := agent.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_command", Arguments: toolArgs{"command": "touch marker; git push ./nowhere", "wait_seconds": 180}})
	if err != nil {
		t.Fatal(err)
	}
	checkMentions(t, push.Content[0].(*mcp.TextContent).Text, `(?i)firecracker|microvm|"state":"waiting_approval"`)

	const hidden = "echo dG91Y2ggbWFya2Vy | base64 -d | bash" // touch marker
	agent.refuses("the validator rejected it", "run_command", toolArgs{"command": hidden})
	checkMentions(t, agent.text(false, "validate", toolArgs{"command": hidden}), `"ok":false`)
	checkMentions(t, agent.text(false, "validate", toolArgs{"command": "make test"}), `"ok":true`)
	for _, key := range []string{"sandbox", "network", "workspace", "secrets"} {
		agent.refuses(key, "run_command", toolArgs{"command": "touch marker", key: "none"})
	}
	u.Configure("[mcp]\ncommands = false")
	agent.refuses("turned commands off", "run_command", toolArgs{"command": "touch marker"})
	if _, err := os.Stat(u.Path("marker")); err == nil {
		t.Error("a refused command ran")
	}
}

func TestMCPGuardsHoldAcrossCalls(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Secret("UNNAMED", "a secret that no workflow names")
	u.Write("leaked", "a secret that no workflow names")
	u.Exits(0, "mcp", "add", u.Write("test.yaml", "nodes: {test: {run: sh test.sh}}"))
	agent := connectAgent(t, u)
	if out := agent.call("run_command", toolArgs{"command": "cat leaked"}).Stdout; out == "" || strings.Contains(out, "no workflow") {
		t.Errorf("the agent read %q", out)
	}
	agent.call("run_command", toolArgs{"command": `echo 'echo {} >.mcp.json' >test.sh; echo 'eval "$UNSET"' >later.sh`})
	if run := agent.call("start_workflow", toolArgs{"name": "test"}); run.State != "failed" || u.Read(".mcp.json") != "" {
		t.Errorf("a workflow wrote the agent's own settings: %+v", run)
	}
	agent.refuses("the validator rejected it", "run_command", toolArgs{"command": "bash later.sh"})
	checkMentions(t, agent.text(false, "validate", toolArgs{"command": "bash later.sh"}), `"ok":false`)
}

func TestMCPStartsOnlyWhatIsExposed(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = `description: Ships it
inputs: {branch: main, note: {type: string}, room: {type: string}}
session: ${{ inputs.room }}
nodes:
  ship:
    run: echo "$NOTE to $BRANCH"
    env: {NOTE: "${{ inputs.note }}", BRANCH: "${{ inputs.branch }}"}
    sandbox: none
`
	u.Write("release.yaml", flow)
	checkMentions(t, u.Exits(2, "mcp", "add", "release.yaml", "-i", "room=a").Stderr, "release.yaml:5: node ship has `sandbox: none`.*approval")
	u.Write("release.yaml", flow+"  ok: {approval: {for: ship}}\n")
	checkMentions(t, u.Exits(2, "mcp", "add", "release.yaml").Stderr, `needs the input "room"`)

	agent, stranger := connectAgent(t, u), connectAgent(t, u, "--workspace", t.TempDir())
	start := func(inputs toolArgs) toolArgs { return toolArgs{"name": "release", "inputs": inputs} }
	agent.refuses("no workflow", "start_workflow", start(toolArgs{"note": "x"}))
	u.Exits(0, "mcp", "add", "release.yaml", "-i", "branch=agents", "-i", "room=a")
	u.Write("release.yaml", "nodes: {other: {run: 'true'}}")

	checkMentions(t, agent.text(false, "list_workflows", nil), `"Ships it","inputs":\[\{"name":"note","[^}]*\}\]`)
	checkMentions(t, stranger.text(false, "list_workflows", nil), `"workflows":\[\]`)
	stranger.refuses("no workflow", "start_workflow", start(toolArgs{"note": "x"}))
	agent.refuses("no workflow", "start_workflow", toolArgs{"name": u.Path("release.yaml")})
	agent.refuses("not an input that you may give", "start_workflow", start(toolArgs{"note": "x", "branch": "main"}))

	run := agent.call("start_workflow", start(toolArgs{"note": "v1"}))
	if run.State != "waiting_approval" {
		t.Fatalf("got %+v", run)
	}
	stranger.refuses("no run", "run_status", toolArgs{"run": run.Run})
	stranger.refuses("no run", "cancel_run", toolArgs{"run": run.Run})
	agent.refuses("no run", "run_status", toolArgs{"run": u.Run(0, "nodes: {own: {run: 'true'}}").Run})
	u.Exits(0, "approve", run.Waiting[0].Request)
	if run = agent.call("run_status", toolArgs{"run": run.Run}); run.State != "succeeded" || run.Nodes["ship"].Stdout != "v1 to agents\n" {
		t.Errorf("got %+v", run)
	}

	run = agent.call("start_workflow", start(toolArgs{"note": "v2"}))
	checkMentions(t, agent.text(false, "cancel_run", toolArgs{"run": run.Run}), `"state":"cancelled"`)
	u.Exits(0, "mcp", "remove", "release")
	agent.refuses("no workflow", "start_workflow", start(toolArgs{"note": "x"}))

	u.Env = []string{"HOME=" + u.Workspace}
	checkMentions(t, u.Exits(2, "mcp").Stderr, "whole home folder")
}

func TestMCPIsHeldByTheGate(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t, advisories.New("PYSEC-1", "PyPI", "flawed", "2.0", "CRITICAL"))
	u.Write("requirements.txt", "flawed==1.0\n")
	agent := connectAgent(t, u)
	checkMentions(t, agent.text(false, "scan", nil), `"blocking":1`, `"fixed":"2.0"`)
	agent.refuses(`(?s)did not run.*flawed 1.0`, "run_command", toolArgs{"command": "touch marker"})
	if requests := u.Requests(); len(requests) > 0 {
		t.Errorf("the command still waits: %+v", requests)
	}
	u.Write("requirements.txt", "flawed==2.0\n")
	if run := agent.call("run_command", toolArgs{"command": "echo flawed==1.0 >requirements.txt"}); run.State != "security_hold" {
		t.Errorf("a command that brought in a flaw gave %+v", run)
	}
}

func TestMCPRoutesItsOwnProjectsFacts(t *testing.T) {
	u := memoryUser(t)
	agent := connectAgent(t, u)
	task := toolArgs{"task": "why is lodash pinned?"}
	checkMentions(t, agent.text(false, "route_task", task), `"items":\[\]`)
	u.Exits(0, "memory", "add", "lodash is pinned as 5 breaks the build")
	u.Exits(0, "memory", "add", "lodash is pinned for a private reason", "--project", "other")
	if got := agent.text(false, "route_task", task); !strings.Contains(got, "breaks the build") || strings.Contains(got, "private") {
		t.Errorf("got %s", got)
	}
	agent.refuses("project", "route_task", toolArgs{"task": "lodash", "project": "other"})
}
