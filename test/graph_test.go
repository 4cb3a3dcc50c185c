package test

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"autonomic/test/harness"
)

// wantStates checks nodes' states, given as "id=state id=state".
func wantStates(t *testing.T, run harness.Run, states string) {
	t.Helper()
	for pair := range strings.FieldsSeq(states) {
		if id, state, _ := strings.Cut(pair, "="); run.Nodes[id].State != state {
			t.Errorf("node %s is %+v, want %s", id, run.Nodes[id], state)
		}
	}
}

func wantFile(t *testing.T, u *harness.User, name, want string) {
	t.Helper()
	if got := u.Read(name); got != want {
		t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func TestOutcomesSpread(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(1, `
nodes:
  fails: {run: exit 3}
  after_failure: {needs: [fails], run: "true"}
  two_after: {needs: [after_failure], run: "true"}
  cleanup: {needs: [fails], always: true, run: 'echo $CODE', env: {CODE: "${{ nodes.fails.exit_code }}"}}
  allowed: {run: "false | true", allow_failure: true}
  after_allowed: {needs: [allowed], run: "true"}
  unwanted: {when: "false", run: "true"}
  after_skip: {needs: [unwanted], run: "true"}
  own_when: {needs: [unwanted], when: nodes.unwanted.stdout == null, run: "true"}
  always_after_skip: {needs: [unwanted], always: true, run: "true"}
`)
	wantStates(t, run, `fails=failed after_failure=skipped two_after=skipped cleanup=succeeded allowed=failed
		after_allowed=succeeded unwanted=skipped after_skip=skipped own_when=succeeded always_after_skip=succeeded`)
	if run.State != "failed" || *run.Nodes["fails"].ExitCode != 3 || run.Nodes["cleanup"].Stdout != "3\n" {
		t.Errorf("%+v", run)
	}
	u.Run(0, "nodes:\n  a: {run: exit 1, allow_failure: true}\n")
}

func TestIndependentNodesRunInParallel(t *testing.T) {
	t.Parallel()
	harness.New(t).Run(0, `
defaults: {timeout: 2m}
nodes:
  a: {run: "touch a; until test -e b; do sleep 0.02; done"}
  b: {run: "touch b; until test -e a; do sleep 0.02; done"}
`)
}

func TestDataStaysData(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Env = []string{"CALLERS_TOKEN=private"}
	text := "it's \"quoted\"\n$(touch marker) `touch marker` ${{ inputs.text }}\n\n"
	run := u.Run(0, `
inputs: {text: ""}
outputs: {second: "${{ nodes.list.json[1] }}"}
nodes:
  by_env: {run: 'printf %s "$TEXT"', env: {TEXT: "${{ inputs.text }}"}}
  by_stdin: {needs: [by_env], run: cat, stdin: "${{ nodes.by_env.stdout }}"}
  list: {run: 'echo ''["a", "b"]'''}
  as_json: {needs: [list], run: 'printf %s "$LIST"', env: {LIST: "${{ nodes.list.json }}"}}
  question: {run: false || echo $? why??}
  closed: {run: 'cat; echo "[${CALLERS_TOKEN:-}]"'}
  bytes: {run: head -c 5000000 /dev/urandom | tee bytes}
  sum: {needs: [bytes], run: sha256sum, stdin: "${{ nodes.bytes.stdout }}"}
`, "--input", "text="+text)
	got := []any{run.Nodes["by_stdin"].Stdout, run.Nodes["as_json"].Stdout, run.Nodes["closed"].Stdout, run.Nodes["sum"].Stdout, run.Outputs["second"], run.Nodes["question"].Stdout}
	want := []any{text, `["a","b"]`, "[]\n", fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(u.Read("bytes")))), "b", "1 why??\n"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if u.Exits(0, "logs", run.Run, "bytes").Stdout != u.Read("bytes") {
		t.Error("logs did not give the output byte for byte")
	}
	if files := u.Shell("ls"); files != "bytes" {
		t.Errorf("the workspace holds %q", files)
	}

	run = u.Run(1, `
nodes:
  data: {run: 'echo ''{"items": []}'''}
  in_text: {needs: [data], run: "true", env: {X: "${{ nodes.data.json.itms }}"}}
  in_when: {needs: [data], run: "true", when: size(nodes.data.json.itms) == 0}
`)
	mustContain(t, run.Nodes["in_text"].Error, "itms")
	mustContain(t, run.Nodes["in_when"].Error, "itms")
}

func TestLoops(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = `
inputs: {goal: 3}
nodes:
  count:
    loop:
      max: 4
      until: nodes.add.json >= inputs.goal
      nodes:
        add:
          run: echo $((BEFORE + 1)); echo $PASS >>passes
          env: {BEFORE: "${{ previous == null ? 0 : previous.nodes.add.json }}", PASS: "${{ pass }}"}
  report:
    needs: [count]
    run: echo $TEXT
    env: {TEXT: "${{ nodes.count.passes }} ${{ nodes.count.nodes.add.json }}"}
`
	run := u.Run(0, flow)
	if run.Nodes["report"].Stdout != "3 3\n" || run.Nodes["count.add"].Stdout != "3\n" {
		t.Errorf("%+v", run)
	}
	wantFile(t, u, "passes", "1\n2\n3\n")
	run = u.Run(1, flow, "--input", "goal=9")
	wantStates(t, run, "count=failed count.add=succeeded report=skipped")
	mustContain(t, run.Nodes["count"].Error, "still false after pass 4")
}

func TestFanOutAndChildren(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Write(filepath.Join(u.Workspace, "..", "double.yaml"), `
inputs: {n: {type: integer}}
outputs: {twice: nodes.double.json}
nodes:
  double: {run: 'mkdir busy; sleep 0.05; rmdir busy; test $N != 13; echo $((2 * N))', env: {N: "${{ inputs.n }}"}}
`)
	const flow = `
inputs: {numbers: [1, 2, 3]}
outputs: {all: "${{ nodes.each.results.map(r, r.outputs.twice) }}"}
nodes:
  each: {for_each: inputs.numbers, max_parallel: 1, workflow: double.yaml, with: {n: "${{ item }}"}}
  none: {for_each: "[]", run: exit 1}
`
	if diff := cmp.Diff([]any{2.0, 4.0, 6.0}, u.Run(0, flow).Outputs["all"]); diff != "" {
		t.Error(diff)
	}
	wantStates(t, u.Run(1, flow, "--input", "numbers=[1,13,3]"), "each=failed each[0]=succeeded each[1]=failed each[2]=succeeded none=succeeded")
}

func TestALongRunContinuesAsNew(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(0, `
nodes:
  slow: {run: "echo slow >>slow; until test -e done; do sleep 0.1; done"}
  list: {run: 'echo "[$(seq -s, 2500)]"'}
  many: {needs: [list], for_each: nodes.list.json, when: item % 500 == 0, run: "echo $N >>items", env: {N: "${{ item }}"}}
  done: {needs: [many], run: touch done}
`)
	wantStates(t, run, "many[0]=skipped many[2499]=succeeded")
	wantFile(t, u, "slow", "slow\n")
	if items := u.Shell("sort -n items | xargs"); items != "500 1000 1500 2000 2500" {
		t.Errorf("ran items %s", items)
	}
}

func TestMoreWaitingStepsThanOneHistoryHolds(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`
nodes:
  list: {run: 'echo "[$(seq -s, 1100)]"'}
  many: {needs: [list], for_each: nodes.list.json, max_parallel: 1100, loop: {max: 1, nodes: {ok: {approval: {}}}}}
`)
	u.Eventually("every request", func() bool {
		open, _ := filepath.Glob(filepath.Join(u.Home, "requests", "open", "req-??????????"))
		return len(open) == 1100
	})
	u.Exits(0, "approve", u.Requests()[7].Request)
	u.Exits(0, "cancel", id)
	u.Await(id, "cancelled")
}

func TestRetriesAndTimeouts(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(1, `
nodes:
  flaky: {run: "echo x >>flaky; test $(wc -l <flaky) = 3", retry: {max: 2, backoff: 10ms}}
  hopeless: {run: "echo x >>hopeless; false", retry: {max: 1, backoff: 10ms}}
  slow: {run: "sleep 600", timeout: 300ms}
  silent: {run: "echo one; sleep 600", idle_timeout: 300ms}
  endless:
    timeout: 500ms
    loop: {max: 1000, nodes: {nap: {run: sleep 0.2, allow_failure: true}}}
  missing: {run: no-such-compiler}
`)
	wantStates(t, run, "flaky=succeeded hopeless=failed slow=failed silent=failed endless=failed")
	wantFile(t, u, "hopeless", "x\nx\n")
	for id, want := range map[string]string{"slow": "timed out", "silent": "idle_timeout", "endless": "timed out", "missing": "not found"} {
		mustContain(t, run.Nodes[id].Error, want)
	}
}

func TestRetryGoesOnFromTheFailedNode(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	run := u.Run(1, `
nodes:
  first: {run: "echo first >>log; echo kept"}
  items: {needs: [first], for_each: [a, b], max_parallel: 1, run: 'echo $ITEM >>log; test $ITEM = a -o -e mended', env: {ITEM: "${{ item }}"}}
  last: {needs: [items], run: "cat >>log", stdin: "${{ nodes.first.stdout }}"}
  cleanup: {needs: [last], always: true, run: "echo cleanup >>log"}
`)
	u.Flow("nodes:\n  edited: {run: touch edited}\n")
	u.Exits(1, "retry", run.Run)
	u.Write("mended", "")
	u.Exits(0, "down")
	u.Exits(0, "retry", run.Run)
	wantFile(t, u, "log", "first\na\nb\ncleanup\nb\ncleanup\nb\nkept\ncleanup\n")
	mustContain(t, u.Exits(2, "retry", run.Run).Stderr, "nothing to retry")
}

func TestALockKeepsRunsApart(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	var runs []string
	for range 3 {
		runs = append(runs, u.Start("nodes:\n  use: {for_each: [1, 2], lock: db, run: mkdir held; sleep 0.1; rmdir held}\n"))
	}
	for _, id := range runs {
		u.Await(id, "succeeded")
	}
}

func TestGeneratedCodeIsValidatedFirst(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = "inputs: {code: ''}\nnodes:\n  it: {exec: inputs.code}\n"
	// Each would do no more than leave the marker.
	for _, code := range []string{"echo touch marker | bash", "eval touch marker", "echo dG91Y2ggbWFya2Vy | base64 -d | sh", "touch marker; if"} {
		mustContain(t, u.Run(1, flow, "--input", "code="+code).Nodes["it"].Error, "the validator rejected it")
	}
	if out := u.Run(0, flow, "--input", "code=echo 'a | sh'; ls").Nodes["it"].Stdout; out != "a | sh\n" {
		t.Errorf("got %q", out)
	}
}

func TestAWorktreeLeavesTheUsersFilesAlone(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = "workspace: worktree\nnodes:\n  edit: {run: cat file; echo run >file; git commit -qam edit}\n"
	mustContain(t, u.Exits(2, "run", u.Flow(flow)).Stderr, "needs a git repository")
	u.Repository(map[string]string{"file": "committed\n"})
	u.Write("file", "unsaved\n")
	run := u.Run(0, flow)
	if run.Nodes["edit"].Stdout != "committed\n" {
		t.Errorf("%+v", run)
	}
	wantFile(t, u, "file", "unsaved\n")
	if kept := u.Shell("git log -1 --format='%s by %an' refs/autonomic/" + run.Run); kept != "edit by Test" {
		t.Errorf("the run's commit is %q", kept)
	}
}

func TestAParentsRetryRepeatsNoEffect(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Run(1, `
nodes:
  plain:
    retry: {max: 2, backoff: 10ms}
    loop: {max: 1, nodes: {step: {run: "echo x >>plain; false"}}}
  effect:
    retry: {max: 2, backoff: 10ms}
    loop: {max: 1, nodes: {step: {run: "echo x >>effect; false", effect: true, sandbox: seccomp}}}
`)
	wantFile(t, u, "plain", "x\nx\nx\n")
	wantFile(t, u, "effect", "x\n")
}

func TestAnEditCannotReachAHomeInsideTheWorkspace(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Secret("TOKEN", "first line of a secret\nsecond line")
	const flow = "inputs: {edit: ''}\nnodes:\n  apply: {patch: inputs.edit}\n"
	for _, path := range []string{"home/new.txt", "home/secrets/TOKEN"} {
		edit := "edit=--- a/" + path + "\n+++ b/" + path + "\n@@ -1 +1 @@\n-first line of a secrit\n+new\n"
		if refusal := u.Run(1, flow, "--workspace", "..", "--input", edit).Nodes["apply"].Error; !strings.Contains(refusal, "protected") || strings.Contains(refusal, "second line") {
			t.Errorf("%s: %s", path, refusal)
		}
	}
	mustContain(t, u.Exits(2, "run", u.Flow(oneStep), "--workspace", u.Home).Stderr, "own home")
}
