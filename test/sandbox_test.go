package test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"autonomic/sandbox/sandboxtest"
	"autonomic/test/harness"
	"autonomic/test/need"
)

// sandboxPtrace makes a forbidden call, with arguments that the kernel would reject anyway.
var sandboxPtrace = fmt.Sprintf("perl -e 'syscall(%d, -1, -1, 0, 0)'", syscall.SYS_PTRACE)

func TestSandboxCommandExitsAsItsCommandDid(t *testing.T) {
	u := sandboxUser(t)
	cmd := u.Command("sandbox", "--env", "WORD=two", "--", "sh", "-c", "cat; echo $WORD >&2; exit 7")
	cmd.Stdin = strings.NewReader("one")
	if got := u.Finish(cmd); got != (harness.Result{Stdout: "one", Stderr: "two\n", Exit: 7}) {
		t.Error(got)
	}
	mustContain(t, u.Exits(127, "sandbox", "--", "no-such-program").Stderr, "command not found")
	mustContain(t, u.Exits(159, "sandbox", "--", "sh", "-c", sandboxPtrace+" || true").Stderr, "SIGSYS", "ptrace")
	u.Exits(0, "sandbox", "--level", "none", "--", "sh", "-c", sandboxPtrace)
	mustContain(t, u.Exits(124, "sandbox", "--timeout", "50ms", "--", "sleep", "200").Stderr, "time limit")
	mustContain(t, u.Exits(2, "sandbox", "--level", "docker", "--", "true").Stderr, "the levels are")
	mustContain(t, u.Exits(2, "sandbox", "--network", "https://a.example", "--", "true").Stderr, "host:port")
	u.Secret("KEY", "value-1234")
	mustContain(t, u.Exits(0, "sandbox", "--secret", "KEY", "--", "printenv", "KEY").Stdout, "***\n")
}

// A failed test, a missing compiler, a denial and a limit must each be told from the others.
func TestSandboxFailuresNameTheirCause(t *testing.T) {
	u := sandboxUser(t)
	outside := u.Write("../outside/table.csv", "1")
	run := u.Run(1, fmt.Sprintf(`nodes:
  test: {run: exit 3}
  compiler: {run: no-such-compiler}
  call:
    run: (%s || true); touch after
  narrowed: {run: mkdir made, syscalls: [-files]}
  path: {run: cat %s}
  frozen: {run: touch frozen, read_only: true}
  output: {run: yes, limits: {output_mb: 1}}
  slow: {run: sleep 200, timeout: 1s}
  silent: {run: sleep 200, idle_timeout: 1s}
`, sandboxPtrace, outside))
	for node, parts := range map[string][]string{
		"test": {"exit status 3"}, "compiler": {"a command was not found"},
		"call": {"SIGSYS", "ptrace"}, "narrowed": {"SIGSYS", "syscalls: [-files]"},
		"path": {fmt.Sprintf("read: [%q]", outside)}, "frozen": {"read_only"},
		"output": {"output limit", "output_mb"}, "slow": {"1s"}, "silent": {"idle_timeout"},
	} {
		mustContain(t, run.Nodes[node].State+run.Nodes[node].Error, append(parts, "failed")...)
	}
	if code := run.Nodes["call"].ExitCode; code == nil || *code != 159 || u.Shell("ls") != "" {
		t.Errorf("got %+v, and the files %q", run.Nodes["call"], u.Shell("ls"))
	}
}

func TestSandboxNamesTheLimitThatWasHit(t *testing.T) {
	u := sandboxUser(t)
	if refusal := u.Try("sandbox", "--memory-mb", "64", "--cpus", "1", "--processes", "9", "--", "true"); refusal.Exit != 0 {
		need.Missing(t, "%s", refusal)
	}
	run := u.Run(1, `nodes:
  memory_mb:
    run: perl -e '$x = "x" x 1e8'
    limits: {memory_mb: 32}
  processes:
    run: perl -e 'for (1..16) { defined($p = fork) or exit 1; $p or sleep(100), exit }'
    limits: {processes: 8}
  cpus:
    run: while true; do true; done
    limits: {cpus: 0.01}
    timeout: 3s
`)
	for _, key := range []string{"memory_mb", "processes", "cpus"} {
		mustContain(t, run.Nodes[key].Error, "limits: {"+key)
	}
}

// The command runs in a mount namespace of the test's own, where the file is one that the test made.
func TestSandboxEndsTheStepThatOpensShadow(t *testing.T) {
	u := sandboxUser(t)
	u.Write("stand-in", "made by the test")
	const script = `mount --bind stand-in /etc/shadow && exec "$0" sandbox --level "$1" -- cat /etc/shadow`
	try := func(level string) string {
		return u.Finish(u.Program(need.Program(t, "unshare"), "-Urm", "sh", "-c", script, harness.Binary(t), level)).String()
	}
	mustContain(t, try("none"), "exit 0\nstdout: made by the test")
	mustContain(t, try("seccomp"), "exit 159\nstdout: \n", "SIGSYS", "/etc/shadow")
}

func TestSandboxGrantsOnePortAndNeverTheEngines(t *testing.T) {
	need.Program(t, "curl")
	u := sandboxUser(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	defer server.Close()
	ours, ui := server.Listener.Addr().String(), strings.TrimPrefix(u.Up().UI, "http://")
	grant := func(address string) string { return fmt.Sprintf("network: [%q]", address) }
	get := func(status int, address string, keys ...string) harness.Node {
		return u.Run(status, sandboxFlow("curl -sS "+address, append(keys, "effect: false")...)).Nodes["step"]
	}
	mustContain(t, get(1, ours).Error, "SIGSYS", grant(ours))
	mustContain(t, get(1, ours, "syscalls: [sockets]").Error, grant(ours))
	patient := u.Run(1, sandboxFlow("until curl -s "+ours+"; do sleep 0.1; done", "syscalls: [sockets]", "timeout: 3s"))
	mustContain(t, patient.Nodes["step"].Error, "timed out", grant(ours))
	mustContain(t, get(0, ours, grant(ours)).Stdout, "served")
	mustContain(t, u.Exits(159, "sandbox", "--", "curl", "-sS", ours).Stderr, fmt.Sprintf("--network %q", ours))
	mustContain(t, u.Exits(0, "sandbox", "--network", ours, "--", "curl", "-sS", ours).Stdout, "served")

	// The settings say port 0, so only the running engine knows its ports.
	get(0, ui, "sandbox: none")
	mustContain(t, get(1, ui, grant(ui)).Error, "the engine's own")
	_, port, _ := net.SplitHostPort(ui)
	alone := u.Try("sandbox", "--network", "localhost:"+port, "--", "curl", "-sS", ui)
	if mustContain(t, alone.Stderr, "the engine's own"); alone.Exit == 0 {
		t.Error(alone)
	}
}

func TestSandboxKeepsStepsFromTheWorkflowAndTheHome(t *testing.T) {
	u := sandboxUser(t)
	u.Secret("KEY", "value-1234")
	flow := sandboxFlow(fmt.Sprintf("! echo >>flow.yaml && ! rm flow.yaml && ! test -e %s/secrets/KEY && ! printenv KEY", u.Home))
	u.Env = append(u.Env, "KEY=value-1234")
	u.Exits(0, "run", u.Write("flow.yaml", flow))
	if u.Read("flow.yaml") != flow {
		t.Errorf("the workflow became %q", u.Read("flow.yaml"))
	}
}

func TestSandboxKeepsTheCacheFromWhatAnApprovalEmpowers(t *testing.T) {
	u := sandboxUser(t)
	u.Secret("KEY", "value-1234")
	id := u.Start(`defaults: {sandbox: seccomp}
nodes:
  plant: {run: touch /var/cache/sandbox/planted}
  ok: {needs: [plant], approval: {for: [plain, secret, around]}}
  plain: {run: test -e /var/cache/sandbox/planted}
  secret: {run: test ! -e /var/cache/sandbox/planted, secrets: [KEY]}
  around:
    loop:
      max: 1
      nodes:
        effect: {run: test ! -e /var/cache/sandbox/planted, effect: true, sandbox: seccomp}
`)
	u.Exits(0, "approve", u.Request(id).Request)
	u.Await(id, "succeeded")
}

func TestSandboxMasksSecretsBeforeTheyAreStored(t *testing.T) {
	need.Program(t, "temporal")
	u := sandboxUser(t)
	lines := []string{"FAKE-first-line-0123456789", "FAKE-second-line-9876543210"}
	key := "{\n" + strings.Join(lines, "\n") + "\n}"
	u.Secret("KEY", key)
	run := u.Run(1, `outputs: {seen: nodes.next.stdout}
nodes:
  print:
    secrets: [KEY]
    run: |
      echo "$KEY"
      printf %s "${KEY:0:12}"; sleep 0.1; printf '%s\n' "${KEY:12}"
      printf %s "$KEY" | base64 | tee /dev/stderr
      sed -n 3p <<<"$KEY"
      echo '{"braces": "survive"}'
  next:
    needs: [print]
    stdin: ${{ nodes.print.stdout }}
    run: cat; echo "${KEY-unset}"
  fail:
    secrets: [KEY]
    run: echo "$KEY" >&2; exit 1
`)
	mustContain(t, run.Nodes["next"].Stdout, "***\n***\n***\n***\n{\"braces\": \"survive\"}\nunset\n")

	history := u.Temporal("workflow", "show", "--workflow-id", run.Run, "--detailed")
	mustContain(t, history.Stdout, "WorkflowExecutionStarted")
	places := map[string]string{
		"history": history.Stdout, "result": fmt.Sprint(run),
		"logs": u.Exits(0, "logs", run.Run).String(), "audit": u.Exits(0, "audit", run.Run).String(),
	}
	// The home holds the journal, the outputs, the engine's log and Temporal's database.
	_ = filepath.WalkDir(u.Home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && filepath.Base(filepath.Dir(path)) != "secrets" {
			places[path] = u.Read(path)
		}
		return nil
	})
	mustContain(t, fmt.Sprint(places), "survive")
	for place, text := range places {
		for _, form := range append(lines, lines[0][10:], base64.StdEncoding.EncodeToString([]byte(key))[:40]) {
			if strings.Contains(text, form) {
				t.Errorf("%s holds %q", place, form)
			}
		}
	}
}

func TestSandboxLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	// The daemon is deaf to SIGTERM. The shell says when it hears it.
	const script = `trap 'touch asked; exit 1' TERM
		(trap '' TERM; ` + sandboxtest.LockHolder + `); until test -e locked; do sleep 0.01; done; touch ready; sleep 200 & wait`
	for _, level := range []string{"none", "seccomp"} {
		for _, ending := range []string{"crash", "cancel", "timeout"} {
			t.Run(level+"/"+ending, func(t *testing.T) {
				u := sandboxUser(t)
				keys := []string{"sandbox: " + level}
				if ending == "timeout" {
					keys = append(keys, "timeout: 10s")
				}
				id := u.Start(sandboxFlow(script, keys...))
				u.Eventually("the daemon's start", func() bool { _, err := os.Stat(u.Path("ready")); return err == nil })
				switch ending {
				case "crash":
					u.Crash()
					u.Eventually("the daemon's end", func() bool { return !sandboxtest.IsLocked(u.Path("lock")) })
					return
				case "cancel":
					u.Exits(0, "cancel", id)
					u.Await(id, "cancelled")
				default:
					u.Await(id, "failed")
				}
				if _, err := os.Stat(u.Path("asked")); err != nil || sandboxtest.IsLocked(u.Path("lock")) {
					t.Errorf("the polite signal: %v; the daemon lives: %t", err, sandboxtest.IsLocked(u.Path("lock")))
				}
			})
		}
	}
}

// The test's own user namespace forbids further ones, as a locked-down machine does.
func TestSandboxThatIsUnavailableRunsNothing(t *testing.T) {
	u := sandboxUser(t)
	locked := func(args ...string) string {
		const script = `echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"`
		return u.Finish(u.Program(need.Program(t, "unshare"), append([]string{"-Ur", "sh", "-c", script, "sh", harness.Binary(t)}, args...)...)).String()
	}
	const fix = "sysctl -w user.max_user_namespaces"
	mustContain(t, locked("doctor"), "exit 1", "broken   sandbox seccomp", fix)
	mustContain(t, locked("sandbox", "--", "touch", "marker"), "exit 2", fix)
	mustContain(t, locked("run", u.Flow(sandboxFlow("touch marker"))), "exit 2", fix)
	if files := u.Shell("ls"); files != "" {
		t.Errorf("a step ran, and left %q", files)
	}
	mustContain(t, u.Try("doctor").Stdout, "ok       sandbox seccomp")
}

func TestSandboxHostsAnAgentFromTheUsersHome(t *testing.T) {
	u := sandboxUser(t)
	u.Env = append(u.Env, "HOME="+u.Path("../user"))
	u.Write("../user/private", "kept")
	u.Write("../user/agent/cli", `cat >>~/session; wc -l <~/session; test ! -e "$(dirname "$(realpath "$0")")/../private"`)
	run := u.Run(0, `nodes:
  turns:
    loop:
      max: 3
      nodes:
        agent: {run: sh ~/agent/cli, read: [~/agent], home: run, stdin: "turn\n"}
`)
	mustContain(t, run.Nodes["turns.agent"].Stdout, "3\n")
}

func TestSandboxServesAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as an ordinary user")
	}
	u := sandboxUser(t)
	root := filepath.Dir(u.Workspace)
	flow := u.Flow(sandboxFlow("git init -q; python3 -c 'import socket; socket.create_server((\"localhost\", 0))'; id -u; ! test -e " + u.Home + "/config.toml"))
	u.Shell(fmt.Sprintf("cp %q ../autonomic; chmod 755 ../..; chown -R 65534:65534 ..", harness.Binary(t)))
	u.Env = append(u.Env, "HOME="+root, "PATH=/usr/bin:/bin")
	asNobody := func(args ...string) string {
		cmd := u.Program(filepath.Join(root, "autonomic"), args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return u.Finish(cmd).String()
	}
	defer asNobody("down")
	mustContain(t, asNobody("run", "--json", flow), "exit 0", `65534\n`)
	mustContain(t, asNobody("sandbox", "--", "sh", "-c", sandboxPtrace), "exit 159")
	mustContain(t, asNobody("sandbox", "--memory-mb", "64", "--", "true"), "exit 2", "cgroup")
	mustContain(t, asNobody("doctor"), "ok       sandbox seccomp")
}
