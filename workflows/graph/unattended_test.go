package graph

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestUnattended(t *testing.T) {
	const refused, allowed = true, false
	words := strings.NewReplacer("PATCH", `patch: "'p'"`, "EXEC", `exec: "'c'"`, "PUSH", "run: git push")
	for nodes, want := range map[string]bool{
		"p: {PATCH}, s: {PUSH, needs: p}":                                                                                     refused,
		"p: {PATCH}, s: {run: x, secrets: S, needs: p}":                                                                       refused,
		"p: {agent: go}, s: {run: x, sandbox: none, needs: p}":                                                                refused,
		"p: {PATCH}, s: {run: x, network: go, needs: p}":                                                                      allowed,
		"p: {PATCH}, s: {PUSH, needs: p, unattended: true}":                                                                   allowed,
		"p: {PATCH}, s: {slack: hi, needs: p}":                                                                                allowed,
		"p: {PATCH, needs: s}, s: {PUSH}":                                                                                     allowed,
		"p: {PATCH}, s: {PUSH}":                                                                                               refused,
		"p: {PATCH}, s: {PUSH}, ok: {approval: {for: s}}":                                                                     refused,
		"p: {PATCH}, s: {PUSH, needs: p}, ok: {approval: {for: s}}":                                                           allowed,
		"p: {PATCH}, s: {PUSH, needs: ok}, ok: {approval: {}, needs: p}":                                                      refused,
		"ok: {approval: {for: s}}, p: {PATCH, needs: ok}, s: {PUSH, needs: p}":                                                refused,
		"ok: {approval: {for: [p, s]}}, p: {PATCH}, s: {PUSH, needs: p}":                                                      allowed,
		"ok: {approval: {for: [p, s]}}, p: {agent: go}, s: {PUSH, needs: p}":                                                  refused,
		"s: {EXEC, secrets: S}":                                                                                               refused,
		"ok: {approval: {for: s}}, q: {prompt: hi}, s: {exec: nodes.q.text, needs: q, secrets: S}":                            allowed,
		"ok: {approval: {for: s}}, q: {prompt: hi, needs: ok}, s: {exec: nodes.q.text, needs: q, secrets: S}":                 refused,
		"ok: {approval: {for: s}}, q: {prompt: hi, needs: ok}, s: {exec: item, for_each: nodes.q.json, needs: q, secrets: S}": refused,
		"s: {agent: go, secrets: S}":                                                                                          allowed,
		"s: {agent: go, sandbox: none}":                                                                                       refused,

		"l: {loop: {max: 2, nodes: {s: {PUSH}, p: {PATCH, needs: s}}}}":                           refused,
		"l: {loop: {max: 1, nodes: {s: {PUSH}, p: {PATCH, needs: s}}}}":                           allowed,
		"l: {for_each: [1, 2], loop: {max: 1, nodes: {s: {PUSH}, p: {PATCH, needs: s}}}}":         refused,
		"l: {loop: {max: 2, nodes: {ok: {approval: {for: s}}, s: {PUSH}, p: {PATCH, needs: s}}}}": allowed,
		"ok: {approval: {for: l}}, l: {loop: {max: 2, nodes: {s: {PUSH}, p: {PATCH, needs: s}}}}": refused,
		"l: {loop: {max: 2, nodes: {p: {PATCH}}}}, s: {PUSH, needs: l}":                           refused,
		"p: {PATCH}, c: {workflow: child.yaml, needs: p}":                                         refused,
		"p: {PATCH}, c: {workflow: child.yaml, needs: p}, ok: {approval: {for: c}}":               allowed,
		"p: {PATCH}, l: {needs: p, loop: {max: 2, nodes: {ok: {approval: {for: s}}, s: {PUSH}}}}": allowed,
		"p: {PATCH}, l: {loop: {max: 2, nodes: {ok: {approval: {for: s}}, s: {PUSH}}}}":           refused,
	} {
		_, err := compile(words.Replace("nodes: {"+nodes+"}"), "nodes: {s: {run: git push}}")
		if (err != nil) != want || err != nil && !strings.Contains(err.Error(), "unattended: true") {
			t.Errorf("%s\nwant refused=%v, got: %v", nodes, want, err)
		}
	}
}

func TestApprovalsWaitForTheirAction(t *testing.T) {
	g := mustCompile(t, `nodes:
  build: {run: x}
  docs: {run: x}
  one: {approval: {for: ship}}
  two: {approval: {for: ship}}
  backup: {run: x, needs: [one, docs]}
  ship: {run: x, needs: [build, backup]}`).Graph
	same(t, "needs", []string{"build", "backup", "one", "two"}, g.Node("ship").Needs)
	same(t, "one", []string{"build", "docs"}, g.Node("one").After)
	same(t, "two", []string{"build", "backup", "docs"}, g.Node("two").After)
}

// Whatever is accepted must be able to run, and in every order that it can run in, a push that
// starts after a patch has started must have an approval that was asked after the patch ended.
func TestAcceptedGraphsAreSafeInAnyOrder(t *testing.T) {
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(2, 7).Draw(t, "nodes")
		file := "nodes:\n"
		for i := range count {
			var needs []string
			for j := range i {
				if rapid.Bool().Draw(t, "edge") {
					needs = append(needs, fmt.Sprint("n", j))
				}
			}
			approval := fmt.Sprintf("approval: {for: n%d}", rapid.IntRange(i, count-1).Draw(t, "for")+1)
			kind := rapid.SampledFrom([]string{"agent: go", "run: git push", approval, approval}).Draw(t, "kind")
			file += fmt.Sprintf("  n%d: {%s, needs: [%s]}\n", i, kind, strings.Join(needs, ","))
		}
		w, err := compile(file + fmt.Sprintf("  n%d: {run: x}\n", count))
		if err != nil {
			return
		}
		accepted++
		position := map[string]int{}
		for step := 1; step <= len(w.Graph.Nodes); step++ {
			ready := slices.DeleteFunc(slices.Clone(w.Graph.Nodes), func(n *Node) bool {
				return position[n.ID] > 0 || slices.ContainsFunc(slices.Concat(n.Needs, n.After), func(id string) bool { return position[id] == 0 })
			})
			if len(ready) == 0 {
				t.Fatalf("deadlock in\n%s", file)
			}
			next := ready[rapid.IntRange(0, len(ready)-1).Draw(t, "next")]
			position[next.ID] = step
			for _, other := range w.Graph.Nodes {
				if at := position[other.ID]; next.Effect && other.Agent != nil && at > 0 && !slices.ContainsFunc(next.Guards, func(id string) bool { return position[id] > at }) {
					t.Fatalf("%s ran unseen after %s in\n%s", next.ID, other.ID, file)
				}
			}
		}
	})
	if accepted == 0 {
		t.Error("no graph was accepted")
	}
}
