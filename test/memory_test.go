package test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"autonomic/memory"
	"autonomic/test/harness"
	"autonomic/test/need"
)

func memoryUser(t *testing.T) *harness.User {
	t.Helper()
	t.Parallel()
	if err := memory.Available(memory.Options{}); err != nil {
		need.Missing(t, "%v", err)
	}
	return harness.New(t)
}

// routes checks the summaries that a task gets, in order.
func routes(t *testing.T, u *harness.User, want string, args ...string) {
	t.Helper()
	var routed memory.Routed
	u.JSON(0, &routed, append([]string{"memory", "route"}, args...)...)
	var got []string
	for _, item := range routed.Items {
		got = append(got, item.Summary)
	}
	if strings.Join(got, "; ") != want {
		t.Errorf("memory route %q: got %q, want %q", args, got, want)
	}
}

func memorySays(t *testing.T, u *harness.User, status int, want string, args ...string) {
	t.Helper()
	if result := u.Exits(status, append([]string{"memory"}, args...)...); !strings.Contains(result.Stdout+result.Stderr, want) {
		t.Errorf("memory %q: want %q, got %s", args, want, result)
	}
}

func postgresIsDown(u *harness.User) bool {
	_, err := os.Stat(filepath.Join(u.Home, "memory", "postgres", "data", "postmaster.pid"))
	return errors.Is(err, fs.ErrNotExist)
}

func TestMemoryCommandsWithoutAnEngine(t *testing.T) {
	u := memoryUser(t)
	u.Env = []string{"PGDATABASE=other", "PGUSER=other", "PGPORT=1", "PGOPTIONS=-c default_transaction_read_only=on", "PGDATA=" + t.TempDir()}
	u.Write("facts.jsonl", `{"id": "shop/1", "text": "the shop's port is 8443", "scope_key": "shop"}
{"text": "the blog's port is 8080", "scope_key": "blog"}
{"text": "port 22 is closed everywhere", "scope": "global"}
{"text": "the old port was 80", "scope_key": "shop", "invalid_at": "2001-01-01"}
`)
	memorySays(t, u, 0, "4 added", "import", "facts.jsonl")
	memorySays(t, u, 0, "4 already known", "import", "facts.jsonl")
	routes(t, u, "the shop's port is 8443; port 22 is closed everywhere", "shop port", "--project", "shop")
	routes(t, u, "the shop's port is 8443", "shop port", "--project", "shop", "--limit", "1")
	routes(t, u, "port 22 is closed everywhere", "shop port")
	memorySays(t, u, 0, `"items": []`, "route", "*", "--project", "shop", "--json")

	memorySays(t, u, 0, "1 expired", "prune")
	archives, _ := filepath.Glob(filepath.Join(u.Home, "memory", "archive", "*.jsonl.gz"))
	memorySays(t, u, 0, "1 added", append([]string{"restore"}, archives...)...)
	var exported []struct{ Text string }
	if u.JSON(0, &exported, "memory", "export", "--project", "shop"); len(exported) != 2 {
		t.Errorf("exported %v", exported)
	}

	memorySays(t, u, 2, `project "shop" has one`, "forget", "shop/1")
	memorySays(t, u, 2, "--project is empty", "forget", "--all", "--project", "")
	memorySays(t, u, 0, "1 forgotten", "forget", "shop/1", "--project", "shop")
	routes(t, u, "", "8443", "--project", "shop")

	u.Write("bad.jsonl", `{"text": "kiwi", "scope_key": "shop"}`+"\n"+`{"text": "kiwi", "confidence": 7}`)
	memorySays(t, u, 2, "bad.jsonl:2: confidence 7 is out of range", "import", "bad.jsonl")
	routes(t, u, "", "kiwi", "--project", "shop")
	if !postgresIsDown(u) {
		t.Error("Postgres outlived the commands")
	}
}

func TestMemoryCommandsRaceOnANewHome(t *testing.T) {
	u := memoryUser(t)
	harness.Binary(t)
	var writers sync.WaitGroup
	for writer := range 6 {
		writers.Go(func() {
			for i := range 4 {
				if result := u.Try("memory", "add", fmt.Sprint("note ", writer, " ", i)); result.Exit != 0 {
					t.Error(result)
				}
			}
		})
	}
	writers.Wait()
	if lines := strings.Count(u.Exits(0, "memory", "export").Stdout, "\n"); lines != 24 {
		t.Errorf("%d facts were kept, want 24", lines)
	}
}

func TestPostgresEndsAfterItsCommandIsKilled(t *testing.T) {
	u := memoryUser(t)
	need.Program(t, "flock")
	// An endpoint that never answers holds the command just after its write.
	endpoint, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer endpoint.Close()
	u.Configure(fmt.Sprintf("[llm]\nembedding_url = \"http://%s/v1\"", endpoint.Addr()))
	cmd := u.Command("memory", "add", "it was written")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	asked, err := endpoint.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer asked.Close()
	if request, _ := bufio.NewReader(asked).ReadString('\n'); !strings.HasPrefix(request, "POST /v1/embeddings ") {
		t.Errorf("the endpoint got %q", request)
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	u.Eventually("Postgres to stop", func() bool { return postgresIsDown(u) })
	u.Configure("")
	routes(t, u, "it was written", "written")
}

func TestAProjectKeepsItsFactsAcrossWorktrees(t *testing.T) {
	u := memoryUser(t)
	u.Shell(`git init -q repo && cd repo && git -c user.name=t -c user.email=t@mail.example commit -q --allow-empty -m first
		git worktree add -q ../tree && mkdir ../tree/sub ../impostor && cp ../tree/.git ../impostor/.git`)
	root := u.Workspace
	u.Workspace = filepath.Join(root, "repo")
	u.Exits(0, "memory", "add", "deploys go through staging")
	u.Workspace = filepath.Join(root, "tree", "sub")
	routes(t, u, "deploys go through staging", "deploy")
	u.Workspace = filepath.Join(root, "impostor")
	routes(t, u, "", "deploy")
}
