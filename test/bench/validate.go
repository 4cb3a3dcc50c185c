package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"autonomic/activities/mouth/validator"
	"autonomic/test/harness"
	"autonomic/test/need"
)

var _ = suite("validate", benchValidate)

func benchValidate(b *bench) {
	const command = "git diff --name-only | grep '[.]go$' | xargs gofmt -l"
	u := harness.New(b)
	process := func(prepare func() *exec.Cmd, input string) func() {
		return func() {
			cmd := prepare()
			cmd.Stdin = strings.NewReader(input)
			if result := u.Finish(cmd); result.Exit != 0 {
				b.Fatalf("%s", result)
			}
		}
	}
	const work, peer = "One command, whole process", "cc-safety-net"
	ours := process(func() *exec.Cmd { return u.Command("validate") }, command)
	if _, err := exec.LookPath(peer); err == nil {
		event, err := json.Marshal(map[string]any{
			"hook_event_name": "PreToolUse", "tool_name": "Bash", "cwd": u.Workspace,
			"tool_input": map[string]string{"command": command},
		})
		b.must(err)
		u.Env = append(u.Env, "HOME="+b.TempDir())
		times := medians(20, ours, process(func() *exec.Cmd { return u.Program(peer, "hook", "--claude-code") }, string(event)))
		b.versus(work, times[0], peer, times[1])
	} else {
		b.row(work, medians(20, ours)[0], "under 40ms")
	}
	b.row("Listing a command's programs", medians(1000, func() { validator.Inspect(command, "") })[0], "")
	benchCommandSet(b, "ordinary", "at most 0.2%")
	benchCommandSet(b, "lookalike", "at most 1")
}

func benchCommandSet(b *bench, set, goal string) {
	data, err := os.ReadFile(need.DataDir("commands", set+".jsonl"))
	if err != nil {
		b.row("The "+set+" commands", "no data", goal)
		return
	}
	v, err := validator.New(nil)
	b.must(err)
	var times []time.Duration
	rejected := 0
	for line := range bytes.Lines(data) {
		var row struct{ Command string }
		b.must(json.Unmarshal(line, &row))
		var verdict validator.Verdict
		times = append(times, medians(3, func() { verdict = v.Check("bash", row.Command) })[0])
		if !verdict.OK {
			rejected++
		}
	}
	b.row("False rejections, "+set, fmt.Sprintf("%d of %d", rejected, len(times)), goal)
	b.row("One "+set+" command, median", percentile(times, 50), "under 50µs")
	b.row("One "+set+" command, 99th percentile", percentile(times, 99), "")
}
