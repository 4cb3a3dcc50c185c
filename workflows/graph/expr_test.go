package graph

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// fieldOf compiles text as the stdin of a node that can see one node of each shape.
func fieldOf(text string) (*Template, error) {
	quoted, _ := json.Marshal(text)
	w, err := compile(`inputs: {n: 3, dry-run: false}
nodes:
  a: {run: x}
  run-tests: {run: x}
  skipped: {run: x}
  fan: {run: x, for_each: [1, 2]}
  fix: {loop: {max: 2, nodes: {test: {run: x}}}}
  outer:
    needs: [a, run-tests, skipped, fan, fix]
    loop:
      max: 2
      nodes:
        here: {run: x, for_each: [1], stdin: ` + string(quoted) + "}\n")
	if err != nil {
		return nil, err
	}
	return w.Graph.Node("outer").Loop.Graph.Node("here").Stdin, nil
}

func mustField(t testing.TB, text string) *Template {
	t.Helper()
	template, err := fieldOf(text)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func testScope(stdout any) Scope {
	notJSON := Lazy(func() (any, error) { return nil, errors.New("the output is not JSON") })
	ran := func(stdout any) map[string]any {
		return map[string]any{"state": "succeeded", "exit_code": json.Number("0"), "stdout": stdout, "stderr": "", "json": notJSON}
	}
	a := ran(stdout)
	a["json"] = Lazy(func() (any, error) {
		return map[string]any{"list": []any{"a", "<b>"}, "big": json.Number("9007199254740993"), "million": 1e6, "half": 0.5, "none": nil}, nil
	})
	return Scope{
		Inputs: map[string]any{"n": 3.0, "dry-run": true}, Run: map[string]any{"id": "r1"}, Item: map[string]any{"name": "x"}, Pass: 1,
		Nodes: lookupOf(map[string]map[string]any{
			"a": a, "run-tests": ran("ok"), "skipped": {"state": "skipped"},
			"fan": {"state": "succeeded", "results": []any{ran(textBlob("one")), map[string]any{"state": "skipped"}}},
			"fix": {"state": "succeeded", "passes": 2, "nodes": lookupOf(map[string]map[string]any{"test": ran("last")})},
		}),
	}
}

var renderings = map[string]string{
	`nodes.a.json.list`:    `["a","<b>"]`,
	`nodes.a.json.list[1]`: `<b>`,
	`nodes.a.json.big`:     `9007199254740993`,
	`nodes.a.json.million`: `1000000`,
	`nodes.a.json.none`:    ``,
	`[inputs.n + 1, inputs.n / 2, nodes.a.json.half * 10, inputs.n * 0.5, inputs.n-1]`: `[4,1,5,1.5,2]`,
	`nodes.a.json.half < 1 && inputs.n == 3.0`:                                         `true`,
	`nodes.run-tests.stdout + nodes["run-tests"].stdout + ".run-tests"`:                `okok.run-tests`,
	`inputs.dry-run`: `true`,
	`[nodes.skipped, nodes.skipped.stdout, nodes.skipped.json.a.b, nodes.skipped.state]`: `[null,null,null,"skipped"]`,
	`nodes.skipped == null && nodes.a != null && nodes.skipped.exit_code != 0`:           `true`,
	`[nodes.fan[0].stdout, nodes.fan.results[0].stdout, nodes.fan[1].stdout]`:            `["one","one",null]`,
	`nodes.fan.map(r, r.stdout) + [size(nodes.fan.results), nodes.fan[pass - 1].stdout]`: `["one",null,2,"one"]`,
	`nodes.fix.nodes.test.stdout`: `last`,
	`nodes.fix`:                   `{"error":null,"nodes":{"test":{"error":null,"exit_code":0,"json":null,"state":"succeeded","stderr":"","stdout":"last"}},"passes":2,"state":"succeeded"}`,
	`[previous == null, previous.nodes.here.state, previous.here[0].stdout]`:                      `[true,null,null]`,
	`[has(nodes.a.json.list), has(nodes.a.json.nope), has(nodes.run-tests.json), has(item.name)]`: `[true,false,false,true]`,
	`nodes.a.json.?nope.orValue("fallback")`:                                                      `fallback`,
	`nodes.a.json.map(k, k) + {"z": 1, "y": 2, "x": 3}.filter(k, true)`:                           `["big","half","list","million","none","x","y","z"]`,
	`[1, 2].map(item, item * 2) + [item.name]`:                                                    `[2,4,"x"]`,
	`nodes.a.stdout.lines().map(l, l.upperAscii()).join("+")`:                                     `P+Q`,
	`fromJSON(toJSON({"a": {"b": 1.0}})).a.b`:                                                     `1`,
	`"${{ }}"`:        `${{ }}`,
	`{"a": {"b": 1}}`: `{"a":{"b":1}}`,
	`run.id.matches("^r[0-9]$") ? [3, 1].sort() : []`: `[1,3]`,
}

func TestRender(t *testing.T) {
	for source, want := range renderings {
		template, err := fieldOf("${{ " + source + " }}")
		if err != nil {
			t.Error(err)
			continue
		}
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				got, err := template.Render(testScope(textBlob("p\r\n\nq\n")))
				same(t, source, []any{want, nil}, []any{got, err})
			})
		}
		all.Wait()
	}
}

func TestRunTimeErrorsNameTheirCause(t *testing.T) {
	for source, want := range map[string]string{
		`nodes.a.json.lits`:                  `nodes.a.json has no field "lits"; did you mean "list"?`,
		`size(nodes.a.json.lits) > 0`:        `has no field "lits"`,
		`nodes.a.json.none.x`:                `nodes.a.json.none is null`,
		`nodes.a.json.list[2]`:               `its length is 2`,
		`nodes.fan[2].stdout`:                `its length is 2`,
		`nodes.run-tests.json.x`:             `the output is not JSON`,
		`[item].map(i, i.nmae)`:              `nmae`,
		`nodes.skipped.stdout.contains("x")`: `a skipped node's results are null`,
		`1.0 / 0.0`:                          `not a finite number`,
		`[lists.range(900000)].exists(l, l.exists(a, l.exists(b, b == 0) && a < 0)) || true`: `too much work`,
		`lists.range(100000).map(i, nodes.a.stdout + "x").size()`:                            `too much work`,
	} {
		_, err := mustField(t, "${{ "+source+" }}").Render(testScope(strings.Repeat("x", 8<<20)))
		wantError(t, err, "flow.yaml:13: stdin: ", want)
	}
}

func TestValuesKeepTheirType(t *testing.T) {
	w := mustCompile(t, `inputs: {l: [a, b]}
outputs: {whole: "${{ inputs.l }}", text: " ${{ inputs.l }}", bare: inputs.l, word: hello, number: 2, tree: {a: [true, "${{ size(inputs.l) }}", ~]}}
nodes: {a: {for_each: [x, "${{ inputs.l[0] }}"], when: "${{ item != 'x' }}", prompt: {text: t, files: [c, "${{ inputs.l }}"]}}}`)
	inputs, _ := w.Bind(nil)
	scope, got := Scope{Inputs: inputs, Item: "a"}, map[string]any{}
	for name, output := range w.Outputs {
		got[name], _ = output.Value(scope)
	}
	list := []any{"a", "b"}
	same(t, "outputs", map[string]any{"whole": list, "text": ` ["a","b"]`, "bare": list, "word": "hello", "number": int64(2), "tree": map[string]any{"a": []any{true, int64(2), nil}}}, got)
	a := w.Graph.Node("a")
	items, _ := a.ForEach.List(scope)
	files, _ := a.Prompt.Files.Render(scope)
	when, _ := a.When.Bool(scope)
	same(t, "node", []any{[]any{"x", "a"}, []string{"c", "a", "b"}, true, true}, []any{items, files, when, a.When.UsesItem()})
	same(t, "nodes", []string{"fan", "a"}, mustField(t, "${{ nodes.fan[0].stdout }} ${{ nodes.a.stdout + nodes.a.stderr }} ${{ previous.here }}").Nodes())
}

func TestAnyBytesPassUnchanged(t *testing.T) {
	template := mustField(t, "<${{ nodes.a.stdout }}|${{ '' + nodes.a.stdout }}>")
	rapid.Check(t, func(t *rapid.T) {
		data := string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + "${{ run.id }}"
		rendered, _ := template.Render(testScope(textBlob(data)))
		reader, err := template.Reader(testScope(textBlob(data)))
		if err != nil {
			t.Fatal(err)
		}
		if streamed, _ := io.ReadAll(reader); rendered != "<"+data+"|"+data+">" || string(streamed) != rendered {
			t.Fatalf("%q became %q and %q", data, rendered, streamed)
		}
	})
}

type hugeBlob struct{}

func (hugeBlob) Read(p []byte) (int, error) { return len(p), nil }
func (hugeBlob) Size() int64                { return 1 << 32 }
func (b hugeBlob) Open() (io.ReadCloser, error) {
	return io.NopCloser(io.LimitReader(b, b.Size())), nil
}

func TestHugeOutputStreams(t *testing.T) {
	for _, source := range []string{"nodes.a.stdout", `nodes["a"].stdout`} {
		template := mustField(t, "${{ "+source+" }}!")
		reader, err := template.Reader(testScope(hugeBlob{}))
		if err != nil {
			t.Fatal(err)
		}
		size, err := io.Copy(io.Discard, reader)
		same(t, "size", []any{int64(1<<32 + 1), nil, nil}, []any{size, err, reader.Close()})
		_, err = template.Render(testScope(hugeBlob{}))
		wantError(t, err, "4096 MiB", "stdin")
	}
}

func FuzzTemplate(f *testing.F) {
	for source := range renderings {
		f.Add("a ${{ " + source + " }} b")
	}
	f.Fuzz(func(t *testing.T, text string) {
		template, err := fieldOf(text)
		if err != nil {
			return
		}
		first, err := template.Render(testScope("x"))
		if err != nil && strings.Contains(err.Error(), "internal error") {
			t.Fatal(err)
		}
		if second, _ := template.Render(testScope("x")); first != second {
			t.Fatalf("%q, then %q", first, second)
		}
	})
}
