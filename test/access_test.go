package test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"autonomic/test/browser"
	"autonomic/test/harness"
	"autonomic/test/need"
)

const awaitsConsent = `name: release
nodes:
  build:
    run: echo built
  consent:
    needs: [build]
    approval: {for: publish, message: "Publish the build?"}
  publish:
    needs: [consent]
    run: touch published
`

// serveInForeground starts a user's engine in its workspace, as a service manager would.
func serveInForeground(t *testing.T, u *harness.User, wrapper ...string) {
	t.Helper()
	words := append(wrapper, harness.Binary(t), "up")
	cmd := u.Program(words[0], words[1:]...)
	cmd.Stderr = t.Output()
	ready, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		t.Cleanup(func() { u.Try("down"); _ = cmd.Wait() })
		_, err = ready.Read(make([]byte, 1))
	}
	if err != nil {
		t.Fatalf("autonomic up: %v", err)
	}
}

func TestAnotherUserGetsNothingFromAnyPort(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user; workers/door tests the same check without it")
	}
	u := harness.New(t)
	u.Request(u.Start(awaitsConsent))
	engine := u.Up()

	var listening []string
	for line := range strings.Lines(u.Shell(need.Program(t, "ss") + " --no-header --listening --tcp --udp --numeric --processes")) {
		if strings.Contains(line, fmt.Sprintf("pid=%d,", engine.PID)) {
			listening = append(listening, strings.Fields(line)[4])
		}
	}
	slices.Sort(listening)
	if want := slices.Sorted(slices.Values([]string{engine.Temporal, engine.UI, strings.TrimPrefix(engine.NATS, "nats://")})); !slices.Equal(listening, want) {
		t.Errorf("the engine listens on %v, but reports %v", listening, want)
	}

	// gRPC and NATS speak first, and the UI answers a request.
	knock := func(address string, uid uint32) string {
		cmd := u.Program("bash", "-c", `trap '' PIPE; exec 3<>"/dev/tcp/${1/://}" && printf 'GET / HTTP/1.0\r\n\r\n' >&3; head -c 1 <&3 | wc -c`, "knock", address)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return strings.TrimSpace(u.Finish(cmd).Stdout)
	}
	for _, address := range listening {
		if owner, stranger := knock(address, 0), knock(address, 65534); owner != "1" || stranger != "0" {
			t.Errorf("%s: the owner read %s bytes and a stranger %s; want 1 and 0", address, owner, stranger)
		}
	}
}

func TestWebPageCannotReadOrApprove(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(awaitsConsent)
	request := u.Request(id)
	ui := "http://" + u.Up().UI
	run := "/api/v1/namespaces/default/workflows/" + id
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	approval := fmt.Sprintf(`{"input": {"payloads": [{"metadata": {"encoding": %q}, "data": %q}]}}`,
		encode("json/plain"), encode(fmt.Sprintf(`{"request": %q, "approve": true}`, request.Request)))

	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<html><body><script>
			const report = text => document.body.append(text);
			fetch(%[1]q + "/signal/approval", {method: "POST", mode: "no-cors", body: %[2]q}).finally(() => report("[posted]"));
			fetch(%[1]q).then(r => r.text()).then(report, () => report("[unreadable]"));
		</script>`, ui+run, approval)
	}))
	defer site.Close()
	page := browser.Open(t)
	for _, origin := range []string{site.URL, strings.Replace(site.URL, "127.0.0.1", "page.example", 1)} {
		page.Show(origin, "[posted]", "[unreadable]")
	}
	page.Show(strings.Replace(ui, "127.0.0.1", "rebound.example", 1)+run, "answers only to localhost")
	if history := u.Shell("curl --silent --noproxy '*' " + ui + run + "/history"); !strings.Contains(history, "EXECUTION_STARTED") || strings.Contains(history, "SIGNALED") {
		t.Fatalf("the run's history: %s", history)
	}

	// The same request does approve when no other page is behind it.
	reply, err := http.Post(ui+run+"/signal/approval", "text/plain", strings.NewReader(approval))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusOK {
		t.Fatalf("the owner's request: %s %s", reply.Status, body)
	}
	u.Await(id, "succeeded")
}

func TestSandboxedStepCannotReachTheEngine(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	engine := u.Up()
	ordinary := httptest.NewServer(http.NotFoundHandler())
	defer ordinary.Close()

	// Even a grant of the very port does not help, though it opens any other.
	knock := u.Write("knock.sh", `exec 3<>"/dev/tcp/${1/://}" && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && [ "$(head -c 1 <&3 | wc -c)" = 1 ] && echo answered`)
	for address, want := range map[string]bool{
		ordinary.Listener.Addr().String(): true,
		engine.Temporal:                   false,
		engine.UI:                         false,
		strings.Replace(engine.UI, "127.0.0.1", "localhost", 1): false,
		strings.TrimPrefix(engine.NATS, "nats://"):              false,
	} {
		flow := u.Flow(fmt.Sprintf("nodes:\n  knock:\n    run: bash %s %s\n    network: [%[2]q]\n    effect: false\n    allow_failure: true\n", knock, address))
		for _, result := range []harness.Result{u.Exits(0, "run", flow), u.Try("sandbox", "--network", address, "--", "bash", knock, address)} {
			if strings.Contains(result.Stdout+result.Stderr, "answered") != want {
				t.Errorf("%s: want an answer: %v, got %s", address, want, result)
			}
		}
	}
	socket := filepath.Join(u.Home, "engine.sock")
	u.Shell("test -S " + socket)
	u.Run(0, "nodes:\n  look:\n    run: test ! -e "+socket+"\n")
}

func TestEngineDialsNobody(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	trace := filepath.Join(t.TempDir(), "trace")
	serveInForeground(t, u, need.Program(t, "strace"), "--follow-forks", "--detach-on=execve", "--trace=bind,connect,sendto,sendmsg,sendmmsg", "--output="+trace)
	id := u.Start(awaitsConsent)
	u.Exits(0, "approve", u.Request(id).Request)
	u.Await(id, "succeeded")
	for _, page := range []string{"", "api/v1/settings", "api/v1/cluster-info", "api/v1/namespaces/default/workflows"} {
		u.Shell("curl --silent --fail --noproxy '*' http://" + u.Up().UI + "/" + page)
	}
	u.Exits(0, "down")

	binds := 0
	for call := range strings.Lines(u.Read(trace)) {
		if strings.Contains(call, "sa_family=AF_INET") && strings.Contains(call, " bind(") {
			binds++
		} else if strings.Contains(call, "sa_family=AF_INET") {
			t.Errorf("the engine made the call %s", call)
		}
	}
	if binds < 2 {
		t.Errorf("the trace shows %d ports opened, so it has missed some calls", binds)
	}
}
