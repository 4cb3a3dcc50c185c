package test

import (
	"strings"
	"sync"
	"testing"

	"autonomic/test/harness"
)

const guardedDeploy = `
nodes:
  build: {run: echo v1 >artifact}
  ok: {needs: [build], approval: {for: deploy, risk: high}}
  deploy: {needs: [ok], run: cat artifact >>deployed, env: {TARGET: prod}, effect: true, sandbox: seccomp}
`

func TestAnApprovalIsSingleUse(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(guardedDeploy)
	request := u.Request(id)
	if request.Node != "ok" || request.Kind != "approval" || request.Risk != "high" || request.Sandbox != "seccomp" {
		t.Errorf("%+v", request)
	}
	mustContain(t, request.Action, "cat artifact >>deployed", `TARGET="prod"`)
	wantStates(t, u.Await(id, "waiting_approval"), "build=succeeded ok=waiting deploy=pending")
	mustContain(t, u.Exits(0, "status", id).Stdout, "autonomic approve "+request.Request)
	wantFile(t, u, "deployed", "")

	u.Exits(0, "down")
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	mustContain(t, u.Exits(2, "reject", request.Request).Stderr, "already decided")
	mustContain(t, u.Exits(2, "approve", "req-unknown").Stderr, "no such request")
	wantFile(t, u, "deployed", "v1\n")
}

func TestARejectionSkipsTheGuardedNodeWhateverItSays(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`
nodes:
  ok: {approval: {for: deploy}}
  deploy: {needs: [ok], always: true, when: "true", run: echo >deployed}
  report: {needs: [ok], always: true, run: cat, stdin: "${{ nodes.ok.approved }} ${{ nodes.ok.comment }}"}
`)
	u.Exits(0, "reject", u.Request(id).Request, "--comment", "not today")
	run := u.Await(id, "rejected")
	wantStates(t, run, "ok=rejected deploy=skipped")
	if run.Nodes["report"].Stdout != "false not today" {
		t.Errorf("%+v", run)
	}
	wantFile(t, u, "deployed", "")
}

func TestAChangeDuringTheWaitAsksAgain(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"file":    "echo v2 >artifact",
		"ignored": "echo x >ignored",
		"mode":    "chmod +x artifact",
		"ref":     "git commit -q --allow-empty -m other",
		"remote":  "git remote add elsewhere /nowhere",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := harness.New(t)
			u.Repository(map[string]string{".gitignore": "ignored\n"})
			id := u.Start(guardedDeploy)
			first := u.Request(id)
			u.Shell(change)
			u.Exits(0, "approve", first.Request)
			second := u.Request(id, first.Request)
			wantFile(t, u, "deployed", "")
			u.Shell("git status")
			u.Exits(0, "approve", second.Request)
			u.Await(id, "succeeded")
			wantFile(t, u, "deployed", u.Read("artifact"))
		})
	}
}

func TestReworkRepeatsTheChecksAndAsksAfresh(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Repository(map[string]string{"draft": ""})
	id := u.Start(`
nodes:
  review:
    loop:
      max: 3
      until: nodes.ok.approved
      nodes:
        edit: {run: 'echo "edit $NOTE" >>draft', env: {NOTE: "${{ previous.nodes.ok.comment }}"}}
        test: {needs: [edit], run: echo x >>tests}
        ok: {needs: [test], approval: {for: ship}, allow_failure: true}
        ship: {run: cp draft shipped}
`)
	first := u.Request(id)
	u.Exits(0, "reject", first.Request, "--comment", "shorter")
	second := u.Request(id, first.Request)
	if second.Node != "review.ok" {
		t.Errorf("%+v", second)
	}
	mustContain(t, second.Context, "+edit shorter")
	wantFile(t, u, "tests", "x\nx\n")
	u.Exits(0, "approve", second.Request)
	u.Await(id, "succeeded")
	wantFile(t, u, "shipped", "edit \nedit shorter\n")
}

func TestOneApprovalCoversSeveralNodes(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`
nodes:
  ok: {approval: {for: [backup, apply]}}
  backup: {run: echo backup >>log}
  apply: {needs: [backup], for_each: [a, b], max_parallel: 1, run: echo $DB >>log, env: {DB: "${{ item }}"}}
`)
	request := u.Request(id)
	mustContain(t, request.Action, "echo backup", `DB="a"`, `DB="b"`)
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	wantFile(t, u, "log", "backup\na\nb\n")
}

func TestAnApprovalsTimeoutTakesTheOtherBranch(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(0, `
nodes:
  ok: {approval: {for: deploy}, timeout: 1s, allow_failure: true}
  deploy: {run: echo >deployed}
  fallback: {needs: [ok], when: "!nodes.ok.approved", run: "true"}
`)
	wantStates(t, run, "ok=failed deploy=skipped fallback=succeeded")
	request := u.Shell("ls $AUTONOMIC_HOME/requests/closed")
	mustContain(t, u.Exits(2, "approve", request).Stderr, "too late")
	wantFile(t, u, "deployed", "")
}

func TestRetryAsksForApprovalAgain(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start("nodes:\n  ok: {approval: {for: deploy}}\n  deploy: {run: echo x >>tries; test -e mended}\n")
	first := u.Request(id)
	u.Exits(0, "approve", first.Request)
	u.Await(id, "failed")
	u.Write("mended", "")
	u.Exits(0, "retry", id, "--detach")
	second := u.Request(id, first.Request)
	wantFile(t, u, "tries", "x\n")
	u.Exits(0, "approve", second.Request)
	u.Await(id, "succeeded")
}

func TestRacingAnswersHaveOneWinner(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	for range 8 {
		u.Shell("rm -f deployed")
		id := u.Start(guardedDeploy)
		request := u.Request(id).Request
		var approved, rejected, cancelled bool
		var racers sync.WaitGroup
		racers.Go(func() { approved = u.Try("approve", request).Exit == 0 })
		racers.Go(func() { rejected = u.Try("reject", request).Exit == 0 })
		racers.Go(func() { cancelled = u.Try("cancel", id).Exit == 0 })
		racers.Wait()
		var state string
		u.Eventually("the run to end", func() bool {
			state = u.Status(id).State
			return state != "running"
		})
		deploys := strings.Count(u.Read("deployed"), "\n")
		want := map[string]bool{"cancelled": cancelled, "succeeded": approved && !cancelled && deploys == 1, "rejected": rejected && !cancelled}
		if approved && rejected || !want[state] || deploys > 1 || deploys == 1 && !approved {
			t.Fatalf("approved %t, rejected %t, cancelled %t: the run is %s after %d deploys", approved, rejected, cancelled, state, deploys)
		}
	}
}

func TestARejectionMidwaySkipsAGuardedFanOut(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`
nodes:
  ok: {approval: {for: deploy}}
  deploy: {for_each: [a, b], run: echo >>deployed}
  announce: {needs: [deploy], run: echo >announced}
`)
	first := u.Request(id).Request
	u.Write("changed", "")
	u.Exits(0, "approve", first)
	u.Exits(0, "reject", u.Request(id, first).Request)
	wantStates(t, u.Await(id, "rejected"), "deploy=skipped announce=skipped")
}

func TestRetryAsksAgainForAnAlwaysNode(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`
nodes:
  test: {run: "false"}
  ok: {approval: {for: report}, always: true}
  report: {needs: [test], always: true, run: echo x >>reports}
`)
	first := u.Request(id).Request
	u.Exits(0, "approve", first)
	u.Await(id, "failed")
	u.Exits(0, "retry", id, "--detach")
	u.Request(id, first)
	wantFile(t, u, "reports", "x\n")
}

func TestOnlyApprovedNodesMayChangeWhatWasApproved(t *testing.T) {
	t.Parallel()
	const flow = `
nodes:
  ok_slow: {approval: {for: slow}}
  slow: {run: "echo >began; until test -e $GO; do sleep 0.05; done", sandbox: none, env: {GO: ../go}}
  ok_deploy: {approval: {for: deploy}}
  deploy: {run: echo x >>deployed}
`
	answer := func(u *harness.User, node string) (request string) {
		u.Eventually(node+" to ask", func() bool {
			for _, open := range u.Requests() {
				if open.Node == node {
					request = open.Request
				}
			}
			return request != ""
		})
		u.Exits(0, "approve", request)
		return request
	}
	for _, intruder := range []bool{false, true} {
		u := harness.New(t)
		id := u.Start(flow)
		u.Eventually("both requests", func() bool { return len(u.Requests()) == 2 })
		answer(u, "ok_slow")
		u.Eventually("the first action", func() bool { return u.Read("began") != "" })
		if intruder {
			u.Run(0, "nodes:\n  edit: {run: echo >edited}\n")
			u.Request(id, answer(u, "ok_deploy"))
			wantFile(t, u, "deployed", "")
		}
		answer(u, "ok_deploy")
		u.Eventually("the second action", func() bool { return u.Read("deployed") == "x\n" })
		u.Write("../go", "")
		u.Await(id, "succeeded")
	}
}

func TestARejectedHoldEndsTheRunAndRetryRepeatsOnlyTheScan(t *testing.T) {
	u := holdUser(t, "")
	id := u.Start(`
inputs: {code: "echo x >>count; echo flask==1.0 >requirements.txt"}
nodes:
  other: {approval: {}}
  edit: {exec: inputs.code}
`)
	u.Await(id, "security_hold")
	for _, request := range u.Requests() {
		if request.Kind == "security_hold" {
			u.Exits(0, "reject", request.Request)
		}
	}
	wantStates(t, u.Await(id, "rejected"), "other=skipped edit=rejected")
	u.Write("requirements.txt", "flask==2.0\n")
	u.Exits(0, "retry", id, "--detach")
	u.Exits(0, "approve", u.Request(id).Request)
	u.Await(id, "succeeded")
	wantFile(t, u, "count", "x\n")
}
