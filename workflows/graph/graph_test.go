package graph

import (
	_ "embed"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

//go:embed testdata/repair.yaml
var contractExample string

func testOptions() Options {
	return Options{
		Inspect: func(script string) Facts {
			if strings.Contains(script, "git push") {
				return Facts{Programs: []string{"git"}, Publisher: "git push"}
			}
			return Facts{}
		},
		IsPreset: func(grant string) bool { return !strings.Contains(grant, ":") },
		CheckGrant: func(grant string) error {
			if strings.Contains(grant, "/") {
				return errors.New("write host:port")
			}
			return nil
		},
	}
}

// compile checks flow.yaml and, if given, child.yaml.
func compile(files ...string) (*Workflow, error) {
	source := Source{Path: "/w/flow.yaml", Files: map[string][]byte{}}
	for i, content := range files {
		source.Files[[]string{"/w/flow.yaml", "/w/child.yaml"}[i]] = []byte(content)
	}
	return Compile(source, testOptions())
}

func mustCompile(t testing.TB, files ...string) *Workflow {
	t.Helper()
	w, err := compile(files...)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func same(t *testing.T, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("want an error with %q, got: %v", parts, err)
	}
}

func lookupOf(results map[string]map[string]any) Lookup {
	return func(id string) (map[string]any, bool) {
		found, ok := results[id]
		return found, ok
	}
}

type textBlob string

func (b textBlob) Open() (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(string(b))), nil
}
func (b textBlob) Size() int64 { return int64(len(b)) }

func TestFixAndPush(t *testing.T) {
	w := mustCompile(t, contractExample)
	var ids []string
	w.Graph.Walk(func(id string, _ *Node) { ids = append(ids, id) })
	same(t, "ids", []string{"fetch", "repair", "repair.test", "repair.propose", "repair.apply", "commit", "ok", "push"}, ids)
	same(t, "fetch", Plan{Sandbox: SandboxSeccomp}, w.Graph.Node("fetch").Plan)
	push := w.Graph.Node("push")
	same(t, "push", Plan{Effect: true, EffectWhy: "it says so", Sandbox: SandboxFirecracker, Programs: []string{"git"}}, push.Plan)
	same(t, "guards", []string{"ok"}, push.Guards)

	loop := w.Graph.Node("repair").Loop
	scope := Scope{Pass: 1, Nodes: lookupOf(map[string]map[string]any{"test": {"state": "failed", "exit_code": 1.0, "stdout": textBlob("boom")}})}
	done, err := loop.Until.Bool(scope)
	same(t, "until", []any{false, nil}, []any{done, err})
	again, err := loop.Graph.Node("propose").When.Bool(scope)
	same(t, "when", []any{true, nil}, []any{again, err})
	parts, err := loop.Graph.Node("propose").Prompt.Text.Parts(scope)
	same(t, "prompt", []any{[]Part{{Text: "Fix this failure: "}, {Text: "boom", Source: "nodes.test.stdout"}}, nil}, []any{parts, err})
}
