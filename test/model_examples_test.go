package test

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/advisories"
	"autonomic/test/guest"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/standin/model"
)

const brokenAdd = "package calc\n\nfunc Add(a, b int) int { return a - b }\n"

// The workflows share one repository with a failing test, and so its build cache: a cold `go test` is slow.
func TestWorkflowsThatMendAGoModule(t *testing.T) {
	t.Parallel()
	need.Program(t, "go")
	u, mirror := harness.New(t), t.TempDir()
	if err := advisories.Export(mirror, advisories.New("GO-test", "Go", "example.com/leaky", "2.0.0", "CRITICAL")); err != nil {
		t.Fatal(err)
	}
	u.Repository(map[string]string{
		"go.mod": "module calc\n\ngo 1.21\n", "calc.go": brokenAdd,
		"calc_test.go": "package calc\n\nimport \"testing\"\n\nfunc TestAdd(t *testing.T) {\n\tif Add(2, 2) != 4 {\n\t\tt.Fatal(\"wrong sum\")\n\t}\n}\n",
	})
	u.Write("calc.go", "my unfinished work")
	u.Secret("GITHUB_TOKEN", "a-token-for-the-push")
	u.Configure(advisories.Serve(t, mirror))
	u.Run(1, "workspace: worktree\nnodes:\n  warm: {run: go test ./...}\n")
	for _, job := range []struct {
		name string
		test func(*testing.T, *harness.User, *model.Server)
	}{{"fix-and-push", testFixAndPush}, {"third-party-agent", testThirdPartyAgent}, {"microVM", testPushFromAMicroVM}} {
		t.Run(job.name, func(t *testing.T) {
			user, server := *u, model.Start(t)
			user.T = t
			user.Exits(0, "down")
			user.Configure(server.Config() + advisories.Serve(t, mirror))
			job.test(t, &user, server)
			wantFile(t, &user, "calc.go", "my unfinished work")
		})
	}
}

// adaptedExample is a shipped example, with each old text replaced by the new one after it.
func adaptedExample(u *harness.User, name string, changes ...string) string {
	text := u.Read(filepath.Join(need.Root(), "examples", name))
	for i := 0; i < len(changes); i += 2 {
		if !strings.Contains(text, changes[i]) {
			u.T.Fatalf("%s no longer has %q", name, changes[i])
		}
		text = strings.Replace(text, changes[i], changes[i+1], 1)
	}
	return text
}

func replacing(path, search, replace string) model.Reply {
	return model.Say(fmt.Sprintf("%s\n<<<<<<< SEARCH\n%s\n=======\n%s\n>>>>>>> REPLACE\n", path, search, replace))
}

func testFixAndPush(t *testing.T, u *harness.User, server *model.Server) {
	server.Script(replacing("calc_test.go", "!= 4", "!= 0"), replacing("calc.go", "a - b", "a * b"), replacing("calc.go", "a * b", "a + b"))
	remote := filepath.Join(t.TempDir(), "remote.git") // it stands in for GitHub
	u.Shell("git init -q --bare " + remote + " && git config remote.origin.url " + remote)
	local := []string{"network: [github]", fmt.Sprintf("sandbox: seccomp\n          write: [%q]", remote)}
	id := u.Start(adaptedExample(u, "fix-and-push.yaml", local...))

	first := u.Request(id)
	mustContain(t, first.Action+first.Context, `REMOTE="origin"`, `BRANCH="fix-tests"`, "+func Add(a, b int) int { return a * b }")
	u.Exits(0, "reject", first.Request, "--comment", "That only works for two")
	second := u.Request(id, first.Request)
	u.Exits(0, "approve", second.Request)
	u.Await(id, "succeeded")

	requests := modelCalls(t, server, 3)
	mustContain(t, requests[0].Last(), "wrong sum", brokenAdd)
	mustContain(t, requests[1].Last(), "refused", "protected")
	mustContain(t, requests[2].Last(), "That only works for two")
	mustContain(t, second.Action, u.Shell("git -C "+remote+" rev-parse fix-tests"))
	mustContain(t, u.Shell("git -C "+remote+" show fix-tests"), "-func Add(a, b int) int { return a - b }", "a + b")

	server.Script(replacing("calc.go", "a - b", "a / b"))
	gaveUp := u.Run(1, adaptedExample(u, "fix-and-push.yaml", append(local, "max: 6", "max: 2")...))
	mustContain(t, gaveUp.Nodes["gave-up"].Stdout, "a / b", "wrong sum")
	broken := u.Run(1, adaptedExample(u, "fix-and-push.yaml", append(local, "go test ./...", "no-such-compiler")...))
	mustContain(t, broken.Nodes["repair.broken"].Stderr, "a command was not found")
	modelCalls(t, server, 4)
}

// agentCLI stands in for a coding agent: it calls its model, and mends the code only once its session is resumed.
const agentCLI = `#!/bin/bash
set -e
cat >>~/session
curl -sf -H "Authorization: Bearer $ANTHROPIC_API_KEY" -d '{"messages": [{"role": "user", "content": "hello"}]}' %s/chat/completions
if [ -e %q ]; then echo "I can see the rest of home"; fi
case "$*" in *--continue*)
  grep -q "Mend Add" ~/session && grep -q "wrong sum" ~/session
  sed -i 's/a - b/a + b/' calc.go
  echo notes >NOTES && ln -s NOTES link
esac
`

func testThirdPartyAgent(t *testing.T, u *harness.User, server *model.Server) {
	server.Script(model.Say("first"), model.Say("second"))
	endpoint, err := url.Parse(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	cli := u.Write(filepath.Join(home, ".local/share/claude/cli"), fmt.Sprintf(agentCLI, server.URL, u.Write(filepath.Join(home, "diary"), "private")))
	u.Shell(fmt.Sprintf("chmod +x %[1]s && mkdir %[2]s/.local/bin && ln -s %[1]s %[2]s/.local/bin/claude", cli, home))
	u.Env = append(u.Env, "HOME="+home, "PATH="+home+"/.local/bin:"+u.Shell("echo $PATH"))
	u.Secret("ANTHROPIC_API_KEY", "the-agent-key")
	id := u.Start(adaptedExample(u, "third-party-agent.yaml", "api.anthropic.com:443", endpoint.Host), "--input", "task=Mend Add")

	request := u.Request(id)
	mustContain(t, request.Context, "a + b", "+notes", "new file mode 120000")
	u.Exits(0, "approve", request.Request)
	run := u.Await(id, "succeeded")
	mustLack(t, run.Nodes["work.agent"].Stdout, "the rest of home")
	mustContain(t, modelCalls(t, server, 2)[1].Header.Get("Authorization"), "the-agent-key")
	mustContain(t, fmt.Sprint(run.Outputs["diff"]), "a + b", "new file mode 120000")
	mustContain(t, u.Shell("git log --all --format=%s"), "Mend Add")
}

func testPushFromAMicroVM(t *testing.T, u *harness.User, server *model.Server) {
	machine := guest.Need(t)
	server.Script(replacing("calc.go", "a - b", "a + b"))
	u.Configure(u.Read(filepath.Join(u.Home, "config.toml")) + machine.Settings())
	u.Shell("git config remote.origin.url file:///proc/self/cwd") // the one repository that the guest can reach with no network
	id := u.Start(u.Read(filepath.Join(need.Root(), "workflows", "graph", "testdata", "repair.yaml")))
	request := u.Request(id)
	mustContain(t, request.Sandbox+request.Context, "firecracker", "a + b")
	u.Exits(0, "approve", request.Request)
	run := u.Await(id, "succeeded")
	mustContain(t, run.Nodes["push"].Stderr, "HEAD -> fix-tests")
	mustContain(t, modelCalls(t, server, 1)[0].Last(), "wrong sum", brokenAdd)
}
