package test

import (
	"fmt"
	"strings"
	"testing"

	"autonomic/test/advisories"
	"autonomic/test/standin/model"
)

const agentFlow = "nodes:\n  fix:\n    agent: {goal: Mend the sum, protect: [check.sh], max_turns: 12}\n"

func agentFinishes() model.Reply { return model.Use("finish", "summary", "All done") }

func TestAgentMendsAFile(t *testing.T) {
	t.Parallel()
	for _, repository := range []bool{true, false} {
		t.Run(fmt.Sprint("repository=", repository), func(t *testing.T) {
			t.Parallel()
			u, server := withModel(t,
				model.Use("search", "pattern", `\$\(\(`), model.Use("read", "path", "sum.sh"), model.Use("run", "command", "bash check.sh"),
				model.Use("edit", "path", "sum.sh", "search", "2 - 2", "replace", "2 + 2"),
				model.Use("run", "command", "bash check.sh && echo new >made.txt && ln -s made.txt link"), agentFinishes())
			u.Write("sum.sh", "echo $((2 - 2))\n\n")
			u.Write("check.sh", `test "$(bash sum.sh)" = 4 || { echo wrong sum >&2; exit 3; }`)
			if repository {
				u.Repository(nil)
			}
			u.Write("mine.txt", "the user's own change")
			run := u.Run(0, agentFlow)
			for i, want := range []string{"Mend the sum", "sum.sh:1: echo", "echo $((2 - 2))", "wrong sum\n\n[failed: exit status 3]", "done", "exit status 0"} {
				mustContain(t, modelCalls(t, server, 6)[i].Last(), want)
			}
			if run.Nodes["fix.edit-4-1"].State != "succeeded" || run.Nodes["fix.run-3-1"].State != "failed" {
				t.Errorf("the calls are not steps: %+v", run)
			}
			results := modelStatus(u, run.Run).Nodes["fix"].Results
			mustContain(t, results.Text, "All done")
			mustLack(t, results.Diff, "mine.txt")
			u.Write("../agent.diff", results.Diff)
			if left := u.Shell("git apply -R ../agent.diff && ls && cat sum.sh"); left != "check.sh\nmine.txt\nsum.sh\necho $((2 - 2))" {
				t.Errorf("undoing the diff left:\n%s", left)
			}
			if repository && u.Shell("git status --short") != "?? mine.txt" {
				t.Errorf("the user's index changed: %s", u.Shell("git status --short"))
			}
		})
	}
}

func TestAgentIsRefusedAndToldWhy(t *testing.T) {
	t.Parallel()
	refusals := []struct {
		call model.Reply
		why  string
	}{
		{model.Use("run", "command", modelPipesToShell), "validator rejected"},
		{model.Use("edit", "path", "new.sh", "content", modelPipesToShell), "validator rejected"},
		{model.Use("edit", "path", "check.sh", "content", "true"), "protected"},
		{model.Use("run", "command", "echo true >check.sh || rm check.sh || mv check.sh gone"), "failed"},
		{model.Use("read", "path", "../outside"), "outside the workspace"},
		{model.Use("read", "path", "link"), "outside the workspace"},
		{model.Use("search", "pattern", "hunter"), "Nothing matches"},
		{model.Use("fly.away#1", "to", "the moon"), "no tool"},
		{model.Reply{Calls: []model.Call{{Name: "run", Arguments: `{"command": "touch`}}}, "not a JSON object"},
		{model.Reply{Calls: model.Use("run", "command", "touch marker").Calls, Finish: "length"}, "too long"},
		{model.Reply{Calls: append(model.Use("run", "command", "false").Calls, agentFinishes().Calls...)}, "Not done"},
	}
	u, server := withModel(t)
	for _, refusal := range refusals {
		server.Script(refusal.call)
	}
	server.Script(model.Say("I could not do it."))
	u.Secret("PASSWORD", "hunter2-and-more")
	u.Write("check.sh", "false # hunter2-and-more")
	u.Write("../outside", "hunter in the outside")
	u.Shell("ln -s ../outside link")
	run := u.Run(0, agentFlow)
	requests := modelCalls(t, server, len(refusals)+1)
	for i, refusal := range refusals {
		mustContain(t, requests[i+1].Last(), refusal.why)
	}
	if diff := modelStatus(u, run.Run).Nodes["fix"].Results.Diff; diff != "" || u.Shell("ls") != "check.sh\nlink" {
		t.Errorf("the workspace changed: %s", diff)
	}
}

func TestAgentEditsPassTheGate(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]model.Reply{
		"edit": model.Use("edit", "path", "requirements.txt", "content", "leaky==1.0\n"),
		"run":  model.Use("run", "command", "echo leaky==1.0 >requirements.txt"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, server := withModel(t, call, model.Use("run", "command", "touch marker"))
			mirror := t.TempDir()
			if err := advisories.Export(mirror, advisories.New("GHSA-test", "PyPI", "leaky", "2.0", "CRITICAL")); err != nil {
				t.Fatal(err)
			}
			u.Configure(server.Config() + advisories.Serve(t, mirror))
			id := u.Start(agentFlow)
			u.Await(id, "security_hold")
			u.Exits(0, "reject", u.Request(id).Request)
			u.Await(id, "rejected")
			if modelCalls(t, server, 1); name == "edit" && u.Read("requirements.txt") != "" {
				t.Error("the edit landed")
			}
		})
	}
}

func TestAgentWithSecretsAsksForEachCommand(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Use("edit", "path", "note", "content", "a note\n"),
		model.Use("run", "command", `echo "$TOKEN"; touch first`), model.Use("run", "command", "touch second"))
	u.Secret("TOKEN", "a-token-to-hide")
	id := u.Start(agentFlow + "    secrets: [TOKEN]\n")
	first := u.Request(id)
	if mustContain(t, first.Action, "touch first"); first.Node != "fix.run-2-1" || u.Shell("ls") != "note" {
		t.Errorf("got %+v, with files %s", first, u.Shell("ls"))
	}
	u.Exits(0, "approve", first.Request)
	u.Exits(0, "reject", u.Request(id, first.Request).Request)
	u.Await(id, "rejected")
	if mustContain(t, modelCalls(t, server, 3)[2].Last(), "***"); u.Shell("ls") != "first\nnote" {
		t.Errorf("the workspace has %s", u.Shell("ls"))
	}
}

func TestAgentUnderAnApprovalAsksOnce(t *testing.T) {
	t.Parallel()
	u, _ := withModel(t, model.Use("edit", "path", "a", "content", "a\n"), model.Use("run", "command", "cp a b"), model.Use("run", "command", "cp b c"), agentFinishes())
	id := u.Start(agentFlow + "  ok: {approval: {for: fix}}\n")
	request := u.Request(id)
	mustContain(t, request.Action, "Mend the sum")
	u.Exits(0, "approve", request.Request)
	if u.Await(id, "succeeded"); u.Read("c") != "a\n" {
		t.Errorf("the workspace has %s", u.Shell("ls"))
	}
}

func TestAgentWithNoSandboxAsksForEachCommand(t *testing.T) {
	t.Parallel()
	u, _ := withModel(t, model.Use("run", "command", "touch marker"))
	id := u.Start(agentFlow + "    sandbox: none\n  ok: {approval: {for: fix}}\n")
	whole := u.Request(id)
	u.Exits(0, "approve", whole.Request)
	mustContain(t, u.Request(id, whole.Request).Action, "touch marker")
	u.Exits(0, "cancel", id)
	if u.Await(id, "cancelled"); u.Shell("ls") != "" {
		t.Error("the command ran")
	}
}

func TestAgentRecallsFacts(t *testing.T) {
	u, server := memoryUser(t), model.Start(t, model.Use("recall", "task", "release day"), agentFinishes())
	u.Configure(server.Config())
	u.Run(0, `nodes:
  know: {for_each: [The linter is strict, The release is on Friday], remember: "${{ item }}"}
  fix: {needs: [know], agent: {goal: Tidy up, context: linter}}
`)
	requests := modelCalls(t, server, 2)
	mustContain(t, requests[0].Last(), "The linter is strict", "Tidy up")
	mustContain(t, requests[1].Last(), "The release is on Friday")
}

func TestAgentResumesAtTheSameTurn(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Use("run", "command", "echo once >>count"),
		model.Use("run", "command", "touch waiting; until [ -f go ]; do sleep 0.05; done"), agentFinishes())
	id := u.Start(agentFlow)
	u.Eventually("the second command", func() bool { return strings.Contains(u.Shell("ls"), "waiting") })
	u.Crash()
	u.Write("go", "")
	u.Up()
	u.Await(id, "succeeded")
	if modelCalls(t, server, 3); u.Read("count") != "once\n" {
		t.Errorf("the first command gave %q", u.Read("count"))
	}
	mustContain(t, modelStatus(u, id).Nodes["fix"].Results.Diff, "+once")
}

func TestAgentLimitsAndRetry(t *testing.T) {
	t.Parallel()
	again := model.Use("run", "command", "echo again >>count")
	u, server := withModel(t, again, again)
	run := u.Run(1, "nodes:\n  fix: {agent: {goal: Count, max_turns: 2}}\n")
	mustContain(t, run.Nodes["fix"].Error, "max_turns")
	mustContain(t, modelStatus(u, run.Run).Nodes["fix"].Results.Diff, "+again\n+again")
	modelCalls(t, server, 2)

	u.Try("retry", run.Run) // the script is empty, so the third turn fails
	mustContain(t, u.Await(run.Run, "failed").Nodes["fix"].Error, "turn-3", "no reply left")
	server.Script(again, agentFinishes())
	u.Exits(0, "retry", run.Run)
	u.Await(run.Run, "succeeded")
	if modelCalls(t, server, 4); u.Read("count") != strings.Repeat("again\n", 3) {
		t.Errorf("the commands gave %q", u.Read("count"))
	}

	server.Script(again, again)
	mustContain(t, u.Run(1, "nodes:\n  fix: {agent: {goal: Count, max_tokens: 20}}\n").Nodes["fix"].Error, "max_tokens")
	modelCalls(t, server, 5)
}

func TestAgentOutlastsASmallContext(t *testing.T) {
	t.Parallel()
	u, server := withModel(t)
	server.Window = 2048
	for turn := range 10 {
		server.Script(model.Use("run", "command", fmt.Sprintf("seq 20000; echo end of turn %d", turn+1)))
	}
	server.Script(agentFinishes())
	u.Run(0, agentFlow)
	mustContain(t, modelCalls(t, server, 11)[10].Text(), "Mend the sum", "end of turn 10")
}
