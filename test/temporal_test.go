package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

func viaTemporal(t *testing.T, u *harness.User, args ...string) string {
	t.Helper()
	need.Program(t, "temporal")
	result := u.Temporal(append([]string{"workflow"}, args...)...)
	if result.Exit != 0 {
		t.Fatalf("temporal workflow %s: %s", args[0], result)
	}
	return result.Stdout
}

func startViaTemporal(t *testing.T, u *harness.User, id, flow string) string {
	t.Helper()
	input := fmt.Sprintf(`{"file": %q, "workspace": %q, "inputs": {}}`, u.Flow(flow), u.Workspace)
	viaTemporal(t, u, "start", "--type", "dag", "--task-queue", "autonomic", "--workflow-id", id, "--input", input)
	return id
}

func signalApproval(t *testing.T, u *harness.User, id, payload string) {
	t.Helper()
	viaTemporal(t, u, "signal", "--workflow-id", id, "--name", "approval", "--input", payload)
}

// TestTheMainJob takes a public repository, as Go's module cache has it, through every part of the engine.
func TestTheMainJob(t *testing.T) {
	t.Parallel()
	const flow = `
workspace: worktree
nodes:
  test: {run: go test ./...}
  commit: {needs: [test], run: echo tested >NOTE && git add NOTE && git commit -m "Add a note"}
  ok: {needs: [commit], approval: {for: push, risk: high}}
  push: {needs: [ok], run: git push origin HEAD:refs/heads/noted, sandbox: none}
`
	for _, starter := range []string{"autonomic", "temporal"} {
		t.Run(starter, func(t *testing.T) {
			t.Parallel()
			u := harness.New(t)
			u.Exits(0, "osv", "update", "--from", need.Data(t, "osv"))
			u.Shell(`cp -r --no-preserve=mode "$(go list -C ` + need.Root() + ` -m -f '{{.Dir}}' github.com/google/uuid)/." .`)
			u.Repository(nil)
			u.Shell(`git init -q --bare ../remote.git; git remote add origin ../remote.git
				printf '#!/bin/sh\necho push >>../pushes\n' >../remote.git/hooks/pre-receive; chmod +x ../remote.git/hooks/pre-receive`)
			id := "demo"
			if starter == "temporal" {
				startViaTemporal(t, u, id, flow)
			} else {
				id = u.Start(flow)
			}
			mustContain(t, u.Await(id, "waiting_approval").Nodes["test"].Stdout, "ok  \tgithub.com/google/uuid")
			u.Crash()
			request := u.Request(id)
			mustContain(t, request.Context, "Add a note", "+tested", "remote.git")
			if starter == "temporal" {
				for range 2 {
					u.Temporal("workflow", "signal", "--workflow-id", id, "--name", "approval", "--input", fmt.Sprintf(`{"request": %q, "approve": true}`, request.Request))
				}
			} else {
				u.Exits(0, "approve", request.Request)
			}
			u.Await(id, "succeeded")
			wantFile(t, u, "../pushes", "push\n")
			if subject := u.Shell("git -C ../remote.git log -1 --format=%s noted"); subject != "Add a note" {
				t.Errorf("pushed %q", subject)
			}
		})
	}
}

func TestTemporalsToolsMeetTheSameGuards(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Await(startViaTemporal(t, u, "same-id", "nodes:\n  a: {run: touch marker}\n  b: {run: ls, sandbx: none}\n"), "failed")
	mustContain(t, run.Error, "flow.yaml:3", "sandbox")
	mustContain(t, u.Temporal("workflow", "result", "--workflow-id", "same-id").Stdout, "flow.yaml:3")

	id := startViaTemporal(t, u, "same-id", "nodes:\n  ok: {approval: {for: b, approvers: [U1]}}\n  b: {run: touch marker}\n")
	request := u.Request(id).Request
	for _, payload := range []string{
		`{"request": %q, "approve": true}`,
		`{"request": %q, "approve": true, "by": "U1", "via": "slack", "proof": "00"}`,
		`{"request": %q}`, `{"request": %q, "approve": "yes"}`, `{"request": "not %.3s", "approve": true}`,
	} {
		signalApproval(t, u, id, fmt.Sprintf(payload, request))
	}
	u.Eventually("five refusals", func() bool {
		return strings.Count(u.Read(filepath.Join(u.Home, "runs", id, "journal")), "decision_refused") == 5
	})
	u.Await(id, "waiting_approval")
	viaTemporal(t, u, "cancel", "--workflow-id", id)
	u.Await(id, "cancelled")
	if files := u.Shell("ls"); files != "" {
		t.Errorf("the workspace holds %s", files)
	}
}

func TestOutputStaysOutOfHistory(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(0, "nodes:\n  noisy: {run: yes chatter | head -c 9MB || true}\n  count: {needs: [noisy], run: wc -c, stdin: '${{ nodes.noisy.stdout }}'}\n")
	history := viaTemporal(t, u, "show", "--workflow-id", run.Run, "--output", "json")
	if run.Nodes["count"].Stdout != "9000000\n" || len(history) > 100<<10 {
		t.Errorf("counted %q with a history of %d bytes", run.Nodes["count"].Stdout, len(history))
	}
}
