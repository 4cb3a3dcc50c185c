package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"autonomic/test/harness"
)

const flowToCheck = `name: ship
inputs: {branch: main}
nodes:
  fix:
    agent: {goal: Fix the tests, protect: ["*_test.go"]}
    network: [go]
  ok:
    approval: {for: push, risk: high}
  push:
    needs: [fix]
    run: git log -1; env A=1 git -C . push
    network: [github]
    secrets: [GITHUB_TOKEN]
`

func checkMentions(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %q in:\n%s", pattern, text)
		}
	}
}

func TestCheckShowsThePlanWithNoEngine(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Write("flow.yaml", flowToCheck)
	type node struct {
		ID, Sandbox                 string
		Effect                      bool
		Network, Secrets, Approvals []string
	}
	var plan struct{ Nodes []node }
	u.JSON(0, &plan, "check", "flow.yaml")
	want := []node{
		{ID: "fix", Sandbox: "seccomp", Network: []string{"go"}},
		{ID: "ok"},
		{ID: "push", Sandbox: "firecracker", Effect: true, Network: []string{"github"}, Secrets: []string{"GITHUB_TOKEN"}, Approvals: []string{"ok"}},
	}
	if diff := cmp.Diff(want, plan.Nodes); diff != "" {
		t.Error(diff)
	}
	checkMentions(t, u.Exits(0, "check", "flow.yaml").Stdout,
		`effect +because it runs git push`, `approval +ok`, `sandbox +firecracker`, `secrets +GITHUB_TOKEN`, `protects +\*_test.go`, `writes +workspace`)
	if left, _ := os.ReadDir(u.Home); len(left) != 1 {
		t.Errorf("check left more than the settings in the home: %v", left)
	}
}

func TestCheckReportsEveryErrorWithItsLine(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Write("flow.yaml", `nodes:
  a:
    aproval: {for: b}
  b:
    run: echo "${{ inputs.x }}"
    sandbx: none
    network: [githb]
    syscalls: [socket]
  c: {run: "true", sandbox: none, read_only: true}
  "\e[2J": {run: "true"}
`)
	result := u.Exits(2, "check", "flow.yaml")
	checkMentions(t, result.Stderr, `(?m)^flow.yaml:3: .*"approval"`, `flow.yaml:5: .*env`, `flow.yaml:6: .*"sandbox"`,
		`flow.yaml:7: .*github`, `flow.yaml:8: .*sockets`, `flow.yaml:9: .*read-only`, `flow.yaml:10: `)
	if result.Stdout != "" || strings.Contains(result.Stderr, "\x1b") {
		t.Errorf("want only plain errors, got %s", result)
	}
	var report struct{ Errors []struct{ Line int } }
	if u.JSON(2, &report, "check", "flow.yaml"); len(report.Errors) != 7 || report.Errors[0].Line != 3 {
		t.Errorf("got %+v", report)
	}
	checkMentions(t, u.Exits(2, "check", "gone.yaml").Stderr, "gone.yaml: no such file")
}

func TestCheckRefusesAnUnseenPush(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	unguarded := strings.Replace(flowToCheck, "for: push, ", "", 1)
	checkMentions(t, u.Exits(2, "check", u.Flow(unguarded)).Stderr, `flow.yaml:9: node push .* agent node fix.*unattended: true`)
	checkMentions(t, u.Exits(0, "check", u.Flow(unguarded+"    unattended: true\n")).Stdout, "none: unattended")
}

func TestSchemaDescribesEachKind(t *testing.T) {
	t.Parallel()
	var schema struct {
		Defs struct {
			Node struct{ Properties map[string]any }
		} `json:"$defs"`
	}
	harness.New(t).JSON(0, &schema, "schema")
	for _, key := range strings.Fields("run exec prompt agent patch gate approval loop workflow slack email github remember") {
		if schema.Defs.Node.Properties[key] == nil {
			t.Errorf("the schema has no %s", key)
		}
	}
}

func TestGraphOfAFileAndOfARun(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = `nodes:
  scan: {run: "false", allow_failure: true}
  retry:
    for_each: [1, 2]
    loop:
      max: 3
      until: nodes.test.exit_code == 0
      nodes:
        test: {run: 'test "$N" = 2', env: {N: "${{ pass }}"}, allow_failure: true}
  never: {needs: [retry], when: false, run: "true"}
`
	checkMentions(t, u.Exits(0, "graph", u.Flow(flow)).Stdout, `^flowchart TD\n`, `test<br>run"`, `n1 --> n2`)
	id := u.Run(0, flow).Run
	u.Write(filepath.Join(filepath.Dir(u.Workspace), "flow.yaml"), "edited since")
	checkMentions(t, u.Exits(0, "graph", id).Stdout, `scan<br>run, failed`, `test<br>run, succeeded`, `never<br>run, skipped`)
	checkMentions(t, u.Exits(2, "graph", "nothing").Stderr, "neither a file nor a run")
}
