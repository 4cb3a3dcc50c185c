package validator

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"autonomic/test/need"
)

// corpus reads public, harmless commands from the data kept beside the checkout.
func corpus(tb testing.TB, name string) []string {
	tb.Helper()
	data, err := os.ReadFile(need.Data(tb, "commands", name))
	if err != nil {
		tb.Fatal(err)
	}
	var commands []string
	for line := range bytes.Lines(data) {
		var row struct{ Command string }
		if err := json.Unmarshal(line, &row); err != nil {
			tb.Fatal(err)
		}
		commands = append(commands, row.Command)
	}
	return commands
}

func TestHarmlessCommandsPass(t *testing.T) {
	for name, allowed := range map[string]func(total int) int{
		"ordinary.jsonl":  func(total int) int { return total * 2 / 1000 },
		"lookalike.jsonl": func(int) int { return 1 },
	} {
		commands, rejected := corpus(t, name), 0
		for _, command := range commands {
			if verdict := new(Validator).Check("bash", command); !verdict.OK {
				rejected++
				t.Logf("%.300q: %s", command, verdict.Message)
			}
		}
		if limit := allowed(len(commands)); rejected > limit {
			t.Errorf("%s: rejected %d of %d, want at most %d", name, rejected, len(commands), limit)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	commands := corpus(b, "ordinary.jsonl")
	for i := 0; b.Loop(); i++ {
		new(Validator).Check("bash", commands[i%len(commands)])
	}
}

func BenchmarkInspect(b *testing.B) {
	for b.Loop() {
		Inspect(`go test ./... 2>&1 | tee test.log && git push origin "HEAD:$BRANCH"`, "")
	}
}
