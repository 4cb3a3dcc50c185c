package model

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// An empty answer in these tables must be refused.

var codeAnswers = map[string]string{
	"ls -l\n":                       "ls -l",
	"`ls -l`":                       "ls -l",
	"```ls -l```":                   "ls -l",
	"```sh\r\n$ ls\r\n```\r\n":      "ls",
	"Run:\n```\nls\n```\nIt lists.": "ls",
	"```bash\nls\n```\nOutput:\n```text\na\n```":     "ls",
	"```bash\ncat <<E\n```go\nx\n```\nE\n```":        "cat <<E\n```go\nx\n```\nE",
	"````bash\ncat <<E\n```\nx\n```\nE\n````":        "cat <<E\n```\nx\n```\nE",
	"cat >README <<'E'\n```sh\nmake clean\n```\nE":   "cat >README <<'E'\n```sh\nmake clean\n```\nE",
	"```bash\nls\n```\nor\n```bash\nmake clean\n```": "",
	"```bash\n```": "",
}

var jsonAnswers = map[string]string{
	` {"a": "}"} `:                    `{"a": "}"}`,
	"42":                              "42",
	"```json\n[1, 2]\n```":            "[1, 2]",
	`As [1] says: {"a": [1]}. Enjoy!`: `{"a": [1]}`,
	`{"a": {"b": 1}, "c":`:            "",
	`Here: [{"a": 1}, {"a"`:           "",
	`{"a": 1} or {"a": 2}`:            "",
	"There are 3.":                    "",
}

func TestWhatIsTakenFromAnAnswer(t *testing.T) {
	anyJSON, err := JSON(nil)
	if err != nil {
		t.Fatal(err)
	}
	for form, answers := range map[*Form]map[string]string{new(Code("bash")): codeAnswers, &anyJSON: jsonAnswers} {
		for answer, want := range answers {
			if got, err := form.Read(answer); got != want || (err == nil) != (want != "") {
				t.Errorf("%q: got %q and %v, want %q", answer, got, err, want)
			}
		}
	}
	if _, err := Patch().Read("You should change the sign."); err == nil {
		t.Error("prose passed for a patch")
	}
}

func TestReasoningIsDropped(t *testing.T) {
	for text, want := range map[string]string{
		"<think>a\n</think>\n\nb":      "b",
		"a\n</think>\nb":               "b",
		"<think>never done":            "",
		"Use <think>\n</think>\ntags.": "Use <think>\n</think>\ntags.",
		" kept </think> as it is\n":    " kept </think> as it is\n",
	} {
		if got := withoutReasoning(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestCallsThatArriveAsText(t *testing.T) {
	const call = `{"name": "run", "arguments": {"command": "ls"}}`
	want := []Call{{"c00007000", "run", `{"command": "ls"}`}}
	for text, want := range map[string][]Call{
		call: want, "```json\n" + call + "\n```": want, "Next:<tool_call>\n" + call + "</tool_call>": want,
		"The file holds " + call: nil, `{"name": "calc"}`: nil,
	} {
		reply := Reply{Text: text}
		if reply.Settle(7); !cmp.Equal(reply.Calls, want) {
			t.Errorf("%q: got %v", text, reply.Calls)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for _, answers := range []map[string]string{codeAnswers, jsonAnswers} {
		for answer := range answers {
			f.Add(answer)
		}
	}
	anyJSON, _ := JSON(nil)
	f.Fuzz(func(t *testing.T, answer string) {
		if code, err := readCode(answer, "bash"); err == nil && !strings.Contains(strings.ReplaceAll(answer, "\r\n", "\n"), code) {
			t.Errorf("%q is not in the answer", code)
		}
		if value, err := anyJSON.Read(answer); err == nil && !json.Valid([]byte(value)) {
			t.Errorf("%q is not JSON", value)
		}
		(&Reply{Text: withoutReasoning(answer)}).Settle(1)
	})
}
