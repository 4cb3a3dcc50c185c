package test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/guest"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/standin/model"
)

func vmUser(t *testing.T, tables string) *harness.User {
	t.Helper()
	t.Parallel()
	u := harness.New(t)
	u.Configure(guest.Need(t).Settings() + tables)
	return u
}

func runningVMs(u *harness.User) int { return len(guest.VMMs(filepath.Join(u.Home, "vm"))) }

func TestVMSandboxCommandAndDoctor(t *testing.T) {
	u := vmUser(t, "")
	u.Write("in", "text")
	result := u.Exits(127, "sandbox", "--level", "firecracker", "--", "bash", "-c", "id -un >out; cat in >>out; no-such-program")
	mustContain(t, result.Stderr, "vm build --package")
	if got := u.Read("out"); got != "sandbox\ntext" {
		t.Errorf("got %q", got)
	}
	mustContain(t, u.Try("doctor").Stdout, "booted a guest")
}

func TestVMThatIsMissingRefusesTheRunBeforeItsFirstStep(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = "name: effect\nnodes:\n  first:\n    run: touch first\n  act:\n    needs: [first]\n    run: touch acted\n    effect: true\n"
	result := u.Try("run", u.Flow(flow))
	mustContain(t, result.Stdout+result.Stderr, "act", "autonomic vm build", "sandbox: seccomp")
	if left := u.Shell("ls"); result.Exit == 0 || left != "" {
		t.Errorf("left %q: %s", left, result)
	}
	mustContain(t, u.Try("doctor").Stdout, "autonomic vm build")
	u.Run(0, flow+"    sandbox: seccomp\n")
}

func TestVMBuildsARootFromAContainerImage(t *testing.T) {
	t.Parallel()
	u, files := harness.New(t), guest.Need(t)
	files.Rootfs = filepath.Join(u.Home, "own.ext4")
	u.Configure(files.Settings())
	u.Shell(`mkdir -p layer/opt/bin saved; cp -L --parents /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*') layer
		printf '#!/bin/bash\necho "$GREETING"' >layer/opt/bin/greet; chmod +x layer/opt/bin/greet; tar -C layer -czf saved/layer .
		echo '{"config": {"Env": ["PATH=/opt/bin:/bin", "GREETING=from the image"]}}' >saved/config
		echo '[{"Config": "config", "Layers": ["layer"]}]' >saved/manifest.json; tar -C saved -cf image.tar .`)
	mustContain(t, u.Exits(0, "vm", "build", "--from", "image.tar").Stderr, "Keeping the kernel", "Unpacking")
	mustContain(t, u.Exits(0, "sandbox", "--level", "firecracker", "--", "greet").Stdout, "from the image")
}

func TestVMPushesAWorktreeThroughAGrantAndBootsDuringTheApproval(t *testing.T) {
	u := vmUser(t, "")
	remote := t.TempDir()
	backend := &cgi.Handler{
		Path: need.Program(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + remote, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=pusher"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer push-token-1234" {
			http.Error(w, "no token", http.StatusForbidden)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	u.Secret("TOKEN", "push-token-1234")
	u.Repository(map[string]string{"file": "old"})
	u.Shell(fmt.Sprintf("git init -q --bare %s/repo.git; git remote add origin %s/repo.git; echo mine >file", remote, server.URL))
	id := u.Start(fmt.Sprintf(`name: push
workspace: worktree
nodes:
  commit:
    run: echo new >file; git commit -qam two
    sandbox: firecracker
  ok:
    approval: {for: push}
  push:
    needs: [commit]
    run: 'echo "$TOKEN"; git -c "http.extraHeader=Authorization: Bearer $TOKEN" push origin HEAD:refs/heads/done'
    network: ["%s"]
    secrets: [TOKEN]
`, server.Listener.Addr()))
	request := u.Request(id)
	mustContain(t, request.Sandbox+request.Context, "firecracker", "+new")
	u.Eventually("a VM to wait for the step", func() bool { return runningVMs(u) == 1 })
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	if got := u.Shell("git fsck --no-dangling; cat file; git show refs/autonomic/" + id + ":file; git -C " + remote + "/repo.git show done:file"); got != "mine\nnew\nnew" {
		t.Errorf("got %q", got)
	}
	vmKeptSecret(u, "push-token-1234")
}

func vmKeptSecret(u *harness.User, secret string) {
	u.T.Helper()
	if leaks := u.Shell("grep -rlF --exclude-dir=secrets " + secret + " . " + u.Home + " || true"); leaks != "" {
		u.T.Fatalf("the secret is in %s", leaks)
	}
}

func TestVMBootsDuringTheNodeBeforeAndNamesItsMemoryLimit(t *testing.T) {
	u := vmUser(t, "")
	// The first node uses up the VM that the run's start has tried.
	id := u.Start(`name: small
nodes:
  first: &small
    run: touch first
    effect: true
    limits: {memory_mb: 128}
  hold:
    needs: [first]
    run: touch holding; until test -e go; do sleep 0.1; done
  hog:
    <<: *small
    needs: [hold]
    run: head -c 300M /dev/zero >large
`)
	u.Eventually("a VM to wait for the step", func() bool { return u.Shell("ls") == "first\nholding" && runningVMs(u) == 1 })
	u.Write("go", "")
	mustContain(t, u.Await(id, "failed").Nodes["hog"].Error, "memory_mb")
	if left := u.Shell("ls -A"); left != "first\ngo\nholding" {
		t.Errorf("left %q", left)
	}
}

func TestVMThatIsInterruptedLeavesNothing(t *testing.T) {
	const flow = "name: long\nnodes:\n  act:\n    run: touch half; echo started; sleep 600\n    effect: true\n"
	for name, test := range map[string]struct {
		interrupt func(u *harness.User, id string)
		state     string
	}{
		"timeout":       {nil, "failed"},
		"cancel":        {func(u *harness.User, id string) { u.Exits(0, "cancel", id) }, "cancelled"},
		"killed engine": {func(u *harness.User, _ string) { u.Crash() }, "outcome_unknown"},
		"killed VMM": {func(u *harness.User, _ string) {
			u.Shell(fmt.Sprint("kill -KILL ", guest.VMMs(filepath.Join(u.Home, "vm"))[0]))
		}, "outcome_unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			u := vmUser(t, "")
			if test.interrupt == nil {
				mustContain(t, u.Run(1, flow+"    timeout: 3s\n").Nodes["act"].Error, "timed out after 3s")
			} else {
				id := u.Start(flow)
				output := filepath.Join(u.Home, "runs", id, "out")
				u.Eventually("live output", func() bool { return u.Shell("grep -rhs started "+output+" || true") == "started" })
				test.interrupt(u, id)
				u.Eventually("the VM to go", func() bool { return runningVMs(u) == 0 })
				u.Up()
				u.Await(id, test.state)
			}
			if left := u.Shell("ls -A; ls -A " + filepath.Join(u.Home, "vm")); left != "" || runningVMs(u) > 0 {
				t.Errorf("left files %q and %d VMs", left, runningVMs(u))
			}
		})
	}
}

// startPostgres starts the distribution's Postgres, whose version the guest's pg_dump shares.
func startPostgres(t *testing.T) (address, url, password string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address = listener.Addr().String()
	_ = listener.Close()
	_, port, _ := net.SplitHostPort(address)
	server := exec.Command(need.Program(t, "pg_virtualenv"), "-t", "sh", "-c", `echo "ready $PGUSER $PGPASSWORD"; cat`)
	server.Env, server.Dir = []string{"PATH=/usr/bin:/bin", "PGPORT=" + port}, os.TempDir()
	stdin, _ := server.StdinPipe()
	stdout, _ := server.StdoutPipe()
	server.Stderr = server.Stdout
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = server.Wait()
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); t.Log(lines.Text()) {
		if words := strings.Fields(lines.Text()); len(words) == 3 && words[0] == "ready" {
			return address, fmt.Sprintf("postgres://%s:%s@%s/postgres", words[1], words[2], address), words[2]
		}
	}
	t.Fatal("Postgres did not start")
	return "", "", ""
}

// migration is a user of examples/migrate.yaml, whose run waits for its first approval.
type migration struct {
	*harness.User
	first harness.Request
	url   string
}

func startMigration(t *testing.T, sql string) migration {
	t.Helper()
	const schema = "CREATE TABLE people (name text);"
	m := migration{User: vmUser(t, model.Start(t, model.Say(sql)).Config())}
	m.Env = []string{"HOME=" + t.TempDir()}
	scratch, scratchURL, _ := startPostgres(t)
	production, productionURL, password := startPostgres(t)
	t.Cleanup(func() { vmKeptSecret(m.User, password) })
	m.url = productionURL
	m.query(schema + "INSERT INTO people VALUES ('first')")
	m.Secret("SCRATCH_DATABASE_URL", scratchURL)
	m.Secret("PRODUCTION_DATABASE_URL", productionURL)
	m.Write("schema.sql", schema)
	m.Write("checks.sql", "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM people WHERE role IS NULL), 'a person has no role'; END $$;")
	flow := strings.NewReplacer("scratch.db.example:5432", scratch, "production.db.example:5432", production).
		Replace(m.Read(filepath.Join(need.Root(), "examples", "migrate.yaml")))
	m.first = m.Request(m.Start(flow, "--input", "change=give each person a role"))
	mustContain(t, m.Exits(0, "approvals").Stdout, "firecracker", production, sql, "ALTER TABLE\n")
	m.holds("first")
	return m
}

func (m migration) query(sql string) string {
	return m.Shell(fmt.Sprintf("psql -XAtq %s -c %q", m.url, sql))
}

func (m migration) holds(want string) {
	m.T.Helper()
	if rows := m.query("TABLE people"); rows != want {
		m.T.Fatalf("production holds %q, not %q", rows, want)
	}
}

func TestVMMigrationIsAppliedOnlyAsItWasShown(t *testing.T) {
	m := startMigration(t, "ALTER TABLE people ADD COLUMN role text DEFAULT 'guest';")
	shown := m.Read("migration.sql")
	m.Write("migration.sql", "ALTER TABLE people ADD COLUMN role text DEFAULT 'admin';")
	m.Exits(0, "approve", m.first.Request)
	again := m.Request(m.first.Run, m.first.Request)
	mustContain(t, m.Exits(0, "approvals").Stdout, "changed", "migration.sql")
	m.holds("first")
	m.Write("migration.sql", shown)
	m.Exits(0, "approve", again.Request)
	m.Exits(0, "approve", m.Request(again.Run, again.Request).Request)
	m.Await(again.Run, "succeeded")
	m.holds("first|guest")
}

func TestVMMigrationIsRolledBackWithAnApprovalOfItsOwn(t *testing.T) {
	m := startMigration(t, "ALTER TABLE people ADD COLUMN role text;")
	m.Exits(0, "approve", m.first.Request)
	rollback := m.Request(m.first.Run, m.first.Request)
	mustContain(t, m.Exits(0, "approvals").Stdout, "a person has no role", "pg_restore")
	m.holds("first|")
	m.Exits(0, "approve", rollback.Request)
	m.Await(rollback.Run, "failed")
	m.holds("first")
}
