package graph

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

const childExample = `inputs: {n: {type: integer}, tag: v1}
outputs: {total: nodes.sum.json}
nodes:
  sum: {run: echo 1}
`

// Each file has one fault, on the line that ends in a #.
var faultyFiles = map[string][]string{
	"nodes:\n  a:\n    aproval: {for: b} #\n":                                                        {`unknown key "aproval"`, `did you mean "approval"?`},
	"nodes:\n  a:\n    run: x\n    sandbx: none #\n":                                                 {`did you mean "sandbox"?`},
	"nodes:\n  a:\n    run: x\n    Needs: [] #\n":                                                    {`did you mean "needs"?`},
	"steps: #\n  a: {run: x}\n":                                                                      {`did you mean "nodes"?`},
	"nodes:\n  a:\n    prompt:\n      text: x\n      needs: [] #\n":                                  {"check its indentation"},
	"nodes:\n  a:\n    run: x\n    sandbox: secomp #\n":                                              {`did you mean "seccomp"?`},
	"nodes:\n  a: {run: x}\n  a: {run: y} #\n":                                                       {"given twice, first on line 2"},
	"nodes:\n  a:\n    run: x\n    approval: {} #\n":                                                 {"both `run` and `approval`"},
	"nodes:\n  a: {needs: []} #\n":                                                                   {"does nothing"},
	"nodes:\n  a: echo #\n":                                                                          {"node a is text"},
	"nodes: {} #\n":                                                                                  {"at least one"},
	"nodes:\n  a.b: {run: x} #\n":                                                                    {"cannot be a name"},
	"nodes:\n  build: {run: x}\n  b:\n    run: x\n    needs:\n    - biuld #\n":                       {`did you mean "build"?`},
	"nodes:\n  a:\n    run: x\n    needs: b #\n  b: {run: x, needs: a}\n":                            {"cycle: a needs b needs a"},
	"nodes:\n  a: {run: x} #\n  ok: {needs: a, approval: {for: a}}\n":                                {"ok approves a, so it cannot come after it"},
	"nodes:\n  ok: {approval: {for: psh}} #\n  push: {run: x}\n":                                     {`did you mean "push"?`},
	"nodes:\n  a:\n    run: |\n      one\n      echo ${{ inputs.x }} #\n":                            {"`run` takes no ${{ }}", "env"},
	"nodes:\n  a:\n    run: [ -f x ] #\n":                                                            {"in quotes"},
	"nodes:\n  a:\n    run: ! grep x f #\n":                                                          {"leading !"},
	"nodes:\n  a:\n    run: echo a: b #\n":                                                           {"not valid YAML", "in quotes"},
	"nodes:\n  a:\n    run: x\n  b:\n    run: x\n   needs: a #\n  c: {run: x}\n":                     {"not valid YAML"},
	"nodes:\n  a:\n    run: x\n\tneeds: a #\n":                                                       {"tabs"},
	"nodes:\n  a:\n    run: x\n    env: {A: ${{ run.id }}} #\n":                                      {"put the value that holds ${{ }} in quotes"},
	"nodes:\n  a:\n    run: caf\xe9 #\n":                                                             {"UTF-8"},
	"nodes: {a: {run: x}}\n--- #\nnodes: {b: {run: x}}\n":                                            {"second YAML document"},
	"nodes:\n  a: {run: x, timeout: soon} #\n":                                                       {"30s"},
	"nodes:\n  a: {run: x, timeout: -5s} #\n":                                                        {"above zero"},
	"nodes:\n  a: {run: x, network: [a/b]} #\n":                                                      {"write host:port"},
	"nodes:\n  a: {run: x, network: ['${{ run.id }}']} #\n":                                          {"takes no ${{ }}"},
	"nodes:\n  a: {run: x, protect: [/etc]} #\n":                                                     {"workspace's root"},
	"nodes:\n  a: {run: x, language: python} #\n":                                                    {"belongs beside `exec`"},
	"nodes:\n  a: {run: x, env: {A-B: 1}} #\n":                                                       {"cannot be a name in env"},
	"nodes:\n  a:\n    loop: #\n      nodes: {b: {run: x}}\n":                                        {"loop has no `max`"},
	"nodes:\n  a: {run: x, when: ondes.b} #\n":                                                       {`did you mean "nodes"?`},
	"nodes:\n  a: {run: x, when: 'pass > 1'} #\n":                                                    {"inside a `loop`"},
	"nodes:\n  a: {run: x, when: item} #\n":                                                          {"for_each"},
	"nodes:\n  a: {run: x, for_each: item} #\n":                                                      {"no item here"},
	"nodes:\n  a: {run: x, stdin: '${{ rejection }}'} #\n":                                           {"on_reject.prompt"},
	"nodes:\n  a: {run: x, stdin: '${{ run.id '} #\n":                                                {"never closed"},
	"nodes:\n  a: {run: x, when: '1 +'} #\n":                                                         {"Syntax error"},
	"nodes:\n  a: {run: x, when: '1 + 1'} #\n":                                                       {"an integer, not a boolean"},
	"nodes:\n  a: {run: x, when: run.id.startswith('x')} #\n":                                        {`did you mean "startsWith"?`},
	"nodes:\n  a: {exec: rm -rf build} #\n":                                                          {"use `run`"},
	"inputs: {branch: x}\nnodes:\n  a: {run: x, stdin: '${{ inputs.brnch }}'} #\n":                   {`did you mean "branch"?`},
	"inputs:\n  n: {type: integer, default: many} #\nnodes: {a: {run: x}}\n":                         {"must be an integer"},
	"nodes:\n  a: {run: x}\n  b: {run: x, stdin: '${{ nodes.a.stdout }}'} #\n":                       {"add `needs: [a]` to b"},
	"nodes:\n  a: {run: x}\n  b: {run: x, needs: a, when: nodes.a.exitcode == 0} #\n":                {`did you mean "exit_code"?`},
	"nodes:\n  a: {run: x}\n  b: {run: x, needs: a, when: nodes.a.stdout} #\n":                       {"a string, not a boolean"},
	"nodes:\n  a: {run: x}\n  b: {run: x, needs: a, when: nodes.a.exit_code == '0'} #\n":             {"an integer never equals a string"},
	"nodes:\n  a: {run: x}\n  b: {run: x, needs: a, when: nodes.a.state == 'succeded'} #\n":          {`did you mean "succeeded"?`},
	"nodes:\n  a: {run: x, for_each: [1]}\n  b: {exec: nodes.a.stdout, needs: a} #\n":                {"nodes.a[0].stdout"},
	"nodes:\n  l: {loop: {max: 2, nodes: {t: {run: x}}}}\n  b: {exec: nodes.t.stdout, needs: l} #\n": {"write nodes.l.nodes.t"},
	"nodes:\n  a: {run: x}\n  l: {loop: {max: 2, nodes: {t: {exec: nodes.a.stdout}}}} #\n":           {"add `needs: [a]` to l"},
	"nodes:\n  a:\n    prompt: {text: x, schema: {properties: {verdict: {}}}}\n  b: {run: x, needs: a, when: nodes.a.json.verdit} #": {`did you mean "verdict"?`},
	"nodes:\n  a:\n    prompt:\n      text: |\n        ${{ run.id }}\n\n        ${{ run.idd }} #\n":                                  {`did you mean "id"?`},
	"nodes:\n  a:\n    prompt: {text: x, schema: {required: 3}} #\n":                                                                 {"not a JSON Schema"},
	"nodes:\n  a: {run: x}\n  m: {needs: a, email: {to: '${{ nodes.a.stdout }}', subject: s, body: b}} #\n":                          {"the author's to choose"},
	"nodes:\n  m: {for_each: [a], github: {repo: '${{ item }}', action: issue, title: t}} #\n":                                       {"the author's to choose"},
	"nodes:\n  m: {github: {repo: a/b, action: comment, body: t}} #\n":                                                               {"has no `number`"},
	"nodes:\n  m: {approval: {approvers: [a, a], quorum: 2}} #\n":                                                                    {"can never be met"},
	"nodes:\n  m: {remember: {text: x, confidence: 80}} #\n":                                                                         {"from 0 to 1"},
	"nodes:\n  m: {remember: {text: x, invalid_at: 2030}} #\n":                                                                       {"2030-01-31"},
	"nodes:\n  a:\n    run: \"$GO\" test #\n":                                                                                        {"not valid YAML", "| block"},
	"nodes:\n  a:\n    run: '' #\n":                                                                                                  {"run is empty"},
	"```yaml #\nnodes: {a: {run: x}}\n```\n":                                                                                         {"Markdown fence"},
	"name:\u00a0x\nnodes: {a: {run: x}} #\n":                                                                                         {"no-break space"},
	"schedule: '0 0 31 2 *' #\nnodes: {a: {run: x}}\n":                                                                               {"never comes"},
	"schedule: every night #\nnodes: {a: {run: x}}\n":                                                                                {"0 3 * * *"},
	"schedule: {cron: '@daily', timezone: Paris} #\nnodes: {a: {run: x}}\n":                                                          {"IANA"},
	"defaults: {effect: false} #\nnodes: {a: {run: x}}\n":                                                                            {`unknown key "effect"`},
	"nodes:\n  c: {workflow: flow.yaml} #\n":                                                                                         {"includes itself"},
	"nodes:\n  c: {workflow: child.yaml} #\n":                                                                                        {`needs the input "n"`},
	"nodes:\n  c: {workflow: child.yaml, with: {n: 1, tga: x}} #\n":                                                                  {`has no input "tga"`},
	"nodes:\n  c: {workflow: child.yaml, with: {n: many}} #\n":                                                                       {"must be an integer"},
	"nodes:\n  c: {workflow: child.yaml, with: {n: 1}}\noutputs: {x: nodes.c.outputs.totl} #\n":                                      {`did you mean "total"?`},
}

func TestFaultsNameTheirLine(t *testing.T) {
	for file, parts := range faultyFiles {
		_, err := compile(file, childExample)
		line := 1 + strings.Count(file[:strings.LastIndex(file, "#")], "\n")
		if all, _ := errors.AsType[Errors](err); len(all) != 1 {
			t.Errorf("want one error from\n%s\ngot: %v", file, err)
		}
		wantError(t, err, append(parts, fmt.Sprintf("/w/flow.yaml:%d: ", line))...)
	}
}

func TestAChildIsNoWayToChooseARecipient(t *testing.T) {
	const child = "inputs: {to: , body: }\nnodes: {m: {email: {to: '${{ inputs.to }}', subject: s, body: '${{ inputs.body }}'}}}"
	parent := func(with string) string {
		return "nodes:\n  a: {prompt: hi}\n  c: {needs: a, workflow: child.yaml, with: {" + with + "}}"
	}
	mustCompile(t, parent("to: a@b.example, body: '${{ nodes.a.text }}'"), child)
	_, err := compile(parent("body: hi, to: '${{ nodes.a.text }}'"), child)
	wantError(t, err, "flow.yaml:3: ", "the author's to choose")
}

func TestAQuestionMarkInsideBracesIsText(t *testing.T) {
	w := mustCompile(t, "nodes:\n  a: {run: ls a?b}\n  b:\n    run: echo $?\n  ok: {approval: {message: Ship it?}}")
	message, _ := w.Graph.Node("ok").Approval.Message.Static()
	if got := w.Graph.Node("a").Run + w.Graph.Node("b").Run + message; got != "ls a?becho $?Ship it?" {
		t.Errorf("got %q", got)
	}
}

func TestAllFaultsAreReported(t *testing.T) {
	_, err := compile("nodes:\n  a: {run: x, when: nodes.z.x}\n  b: {rnu: x}\n  c: {workflow: child.yaml, needs: q}\n", "nodes:\n  d: {run: x, lokc: y}\n")
	wantError(t, err, "flow.yaml:2: ", "flow.yaml:3: ", "flow.yaml:4: ", "child.yaml:2: ")
}

const everyKey = `name: everything
description: Uses each kind
schedule: {cron: "0 3 * * 7", timezone: Europe/Paris}
on: ["autonomic.run.*.failed"]
session: "${{ inputs.branch }}"
scan: new
inputs: {branch: main, version: 1.10, count: {default: 3, type: integer, description: How many}, token: {required: true}}
outputs: {total: nodes.child.outputs.total, both: {a: "${{ inputs.count }}"}}
defaults: {timeout: 90, retry: {max: 2, backoff: 1.5s}, sandbox: seccomp, env: {A: 1, B: 2}, limits: {memory_mb: 64, cpus: 2}, protect: [ci], network: [go]}
nodes:
  first: &base {run: true, env: {B: 1.10}, limits: {cpus: 0.5}, protect: ["*_test.go"], network: [], home: run, idle_timeout: 1d12h}
  second: {<<: *base, run: git push, unattended: true}
  ask: {prompt: {text: hi, schema: {type: object, properties: {why: {type: string}, ok: {type: boolean}}}}}
  code: {exec: nodes.ask.text, needs: ask, language: py, on_reject: {prompt: "${{ rejection }}"}}
  agent: {agent: {goal: fix, protect: [docs]}}
  scan: {gate: osv}
  ok: {approval: }
  loop: {env: {C: 3}, secrets: [S], network: [], unattended: true, loop: {max: 2, nodes: {inner: {run: x}}}}
  child: {workflow: child.yaml, with: {n: "${{ inputs.count }}"}}
  post: {slack: {text: hi}}
  mail: {email: {to: a@b.example, subject: s, body: b}}
  api: {github: {repo: a/b, action: api, method: POST, path: /x, json: {n: 1}}, retry: 1}
  fact: {remember: {text: x, confidence: 0.5, expires_in: 7d}}
`

func TestDefaultsAndShorthands(t *testing.T) {
	w := mustCompile(t, everyKey, childExample)
	env := func(n *Node) map[string]string {
		rendered := map[string]string{}
		for name, value := range n.Env {
			rendered[name], _ = value.Render(Scope{})
		}
		return rendered
	}
	node := w.Graph.Node
	first := node("first")
	same(t, "first", []any{"true", map[string]string{"A": "1", "B": "1.10"}, Limits{MemoryMB: 64, CPUs: 0.5}, []string{"ci", "*_test.go"}, 0, 90 * time.Second, 36 * time.Hour, 2},
		[]any{first.Run, env(first), first.Limits, first.Protect, len(first.Network), first.Timeout, first.IdleTimeout, first.Retries})
	same(t, "an effect ignores defaults", Plan{Effect: true, EffectWhy: "it runs git push", Sandbox: SandboxFirecracker, Programs: []string{"git"}}, node("second").Plan)
	same(t, "schema order", `{"type":"object","properties":{"why":{"type":"string"},"ok":{"type":"boolean"}}}`, string(node("ask").Prompt.Schema))
	same(t, "output", OutputJSON, node("ask").Prompt.Output)
	same(t, "language", "python", node("code").Exec.Language)
	same(t, "agent", []string{"ci", "docs"}, node("agent").Protect)
	same(t, "an approval waits for ever", time.Duration(0), node("ok").Timeout)
	inner := node("loop").Loop.Graph.Node("inner")
	same(t, "handed down", []any{map[string]string{"A": "1", "B": "2", "C": "3"}, []string{"S"}}, []any{env(inner), inner.Secrets})
	sum := node("child").Child.Graph.Node("sum")
	same(t, "a child keeps only protect", []any{[]string{"ci"}, 0}, []any{sum.Protect, len(sum.Env)})
	same(t, "slack", Plan{Effect: true, EffectWhy: "it calls slack"}, node("post").Plan)
	same(t, "an effect's own retry", 1, node("api").Retries)
	same(t, "generated code", []string{SandboxSeccomp, SandboxFirecracker}, []string{node("code").PlanFor(Facts{}).Sandbox, node("code").PlanFor(Facts{Publisher: "npm publish"}).Sandbox})
}

func TestEffects(t *testing.T) {
	for settings, want := range map[string]Plan{
		"run: x, network: [go]":                  {Sandbox: SandboxSeccomp},
		"run: x, secrets: [S]":                   {Sandbox: SandboxSeccomp},
		"run: x, network: ['db:5432']":           {Effect: true, EffectWhy: "it may reach db:5432", Sandbox: SandboxFirecracker},
		"run: x, network: [go], secrets: [S]":    {Effect: true, EffectWhy: "it has both secrets and network", Sandbox: SandboxFirecracker},
		"run: x, network: ['db:1'], effect: no":  {Sandbox: SandboxSeccomp},
		"run: x, effect: true, sandbox: seccomp": {Effect: true, EffectWhy: "it says so", Sandbox: SandboxSeccomp},
	} {
		same(t, settings, want, mustCompile(t, "nodes: {a: {"+settings+"}}").Graph.Node("a").Plan)
	}
}

func TestBind(t *testing.T) {
	w := mustCompile(t, "inputs: {s: a, v: 1.10, n: 3, f: 1.0, b: false, l: [], o: {type: object, required: false}, who: }\nnodes: {a: {run: x}}")
	bound, err := w.Bind(map[string]any{"who": "007"})
	same(t, "defaults", []any{map[string]any{"s": "a", "v": "1.10", "n": int64(3), "f": int64(1), "b": false, "l": []any{}, "o": nil, "who": "007"}, nil}, []any{bound, err})
	bound, err = w.Bind(map[string]any{"who": 1.0, "s": "", "v": 2.0, "n": "12", "f": "0.5", "b": "Yes", "l": `["a",1]`, "o": `{"id":9007199254740993}`})
	same(t, "given", []any{map[string]any{"s": "", "v": "2", "n": int64(12), "f": 0.5, "b": true, "l": []any{"a", int64(1)}, "o": map[string]any{"id": int64(9007199254740993)}, "who": int64(1)}, nil}, []any{bound, err})
	_, err = w.Bind(map[string]any{"woh": "x", "n": "1.5", "l": "a,b"})
	wantError(t, err, `no input "woh"`, `"n" must be an integer`, `"l" must be a list, such as`, "--input who=VALUE")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const file = "nodes:\n  a:\n    run: |\n      echo é\n      true\n"
	crlf := strings.ReplaceAll(file, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, saved := range []string{crlf, "\ufeff" + file, utf16, "\n\n---\n" + file + "\n\n---\n", strings.ReplaceAll(file, "\n", "\r")} {
		same(t, fmt.Sprintf("%q", saved), "echo é\ntrue\n", mustCompile(t, saved).Graph.Node("a").Run)
	}
}

func TestReadSnapshotsChildren(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"flow.yaml":      "nodes: {l: {loop: {max: 1, nodes: {c: {workflow: sub/child.yaml}}}}}",
		"sub/child.yaml": "nodes: {c: {workflow: leaf.yaml}}",
		"sub/leaf.yaml":  "nodes: {a: {run: leaf}}",
		"broken.yaml":    "nodes:\n  c: {workflow: gone.yaml}",
		"huge.yaml":      strings.Repeat("#", MaxFileBytes+1),
	} {
		if err := errors.Join(os.MkdirAll(filepath.Join(dir, "sub"), 0o755), os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	source, _ := Read(filepath.Join(dir, "flow.yaml"))
	broken, _ := Read(filepath.Join(dir, "broken.yaml"))
	_, err := Read(filepath.Join(dir, "huge.yaml"))
	wantError(t, err, "limit of 4 MiB")

	var stored Source
	encoded, _ := json.Marshal(source)
	if err := errors.Join(json.Unmarshal(encoded, &stored), os.RemoveAll(dir)); err != nil {
		t.Fatal(err)
	}
	w, err := Compile(stored, Options{})
	if err != nil {
		t.Fatal(err)
	}
	scripts := map[string]string{}
	w.Graph.Walk(func(id string, n *Node) { scripts[id] = n.Run })
	same(t, "leaf", "leaf", scripts["l.c.c.a"])
	_, err = Compile(broken, Options{})
	wantError(t, err, "broken.yaml:2: ", "gone.yaml: no such file")
}

// chain writes a workflow in which each node needs the one before, and has the given keys.
func chain(nodes int, keys func(i int) string) string {
	var file strings.Builder
	file.WriteString("nodes:\n  n0:\n    run: echo 0\n")
	for i := 1; i < nodes; i++ {
		fmt.Fprintf(&file, "  n%d:\n    run: echo %[1]d\n    needs: [n%d]\n    %s\n", i, i-1, keys(i))
	}
	return file.String()
}

func TestLimits(t *testing.T) {
	bomb := "nodes:\n  a:\n    run: x\n    env:\n      A0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("      A%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	none := func(int) string { return "" }
	for want, file := range map[string]string{
		"expand past":           bomb,
		"alias contains itself": "nodes: &n {a: {loop: {max: 1, nodes: *n}}}",
		"nests more than":       "nodes: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
		"nest deeper":           strings.Repeat("nodes: {a: {loop: {max: 1, ", MaxNesting+1) + "nodes: {a: {run: x}}" + strings.Repeat("}}}", MaxNesting+1),
		"limit of 10000 nodes":  chain(MaxNodes+1, none),
		`there is no node "zz"`: "defaults: {env: {A: '${{ nodes.zz.stdout }}'}}\n" + chain(MaxNodes, none),
		"there are more errors": chain(500, func(int) string { return "when: nodes.zz.x" }),
	} {
		_, err := compile(file)
		wantError(t, err, want)
	}
	mustCompile(t, chain(MaxNodes, func(int) string { return "stdin: ${{ nodes.n0.stdout }}" }))
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	var s jsonschema.Schema
	encoded, _ := json.Marshal(Schema())
	if err := json.Unmarshal(encoded, &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	for file, valid := range map[string]bool{
		contractExample: true, everyKey: true, childExample: true,
		"nodes: {a: {run: x, sandbx: none}}": false, "nodes: {a: {run: x, gate: osv}}": false, "nodes: {a: {run: x, with: {}}}": false,
		"nodes: {a: {loop: {max: 1, nodes: {b: {run: x, sandbox: weak}}}}}": false, "name: x": false,
	} {
		var document any
		if err := yaml.Unmarshal([]byte(file), &document); err != nil {
			t.Fatal(err)
		}
		_, compileErr := compile(file, childExample)
		if schemaErr := resolved.Validate(document); (schemaErr == nil) != valid || (compileErr == nil) != valid {
			t.Errorf("%s\nschema: %v\nparser: %v", file, schemaErr, compileErr)
		}
	}
}

func TestMermaid(t *testing.T) {
	w := mustCompile(t, "nodes: {end: {loop: {max: 2, nodes: {a: {run: x}}}}, ok: {approval: {for: push}}, push: {run: git push, needs: end}}")
	same(t, "chart", `flowchart TD
  subgraph n0 ["end (loop, max 2)"]
    n3["a<br>run, failed"]
  end
  n1{{"ok<br>approval"}}
  n2["push<br>run, effect"]
  n0 -.-> n1
  n0 --> n2
  n1 ==>|approves| n2
  classDef failed fill:#ffcdd2,color:#000
  class n3 failed
`, w.Mermaid(map[string]string{"end.a": "failed"}))
}

func FuzzCompile(f *testing.F) {
	f.Add(contractExample)
	f.Add(everyKey)
	for file := range faultyFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		w, err := compile(file, childExample)
		if all, _ := errors.AsType[Errors](err); (w == nil) == (len(all) == 0) {
			t.Fatalf("workflow %v, error %v", w, err)
		}
		if w != nil {
			w.Mermaid(nil)
		}
	})
}

func BenchmarkCompile(b *testing.B) {
	for name, keys := range map[string]func(int) string{
		"plain":      func(int) string { return "" },
		"references": func(i int) string { return fmt.Sprintf("stdin: ${{ nodes.n%d.stdout }}", i/2) },
		"conditions": func(i int) string { return fmt.Sprintf("when: nodes.n%d.exit_code == 0", i-1) },
	} {
		for _, nodes := range []int{100, 5000} {
			file := chain(nodes, keys)
			b.Run(fmt.Sprint(name, "/", nodes), func(b *testing.B) {
				for b.Loop() {
					mustCompile(b, file)
				}
			})
		}
	}
}
