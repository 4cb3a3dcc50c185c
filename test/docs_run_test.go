package test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/need"
)

func TestReadmeFirstScreen(t *testing.T) {
	t.Parallel()
	commands := strings.Split(strings.TrimSpace(readManualPage(t, "README.md").blocks[0].text), "\n")
	if len(commands) != 2 || commands[1] != "make test" {
		t.Fatalf("want the example and `make test`, got %q", commands)
	}
	u := harness.New(t)
	harness.Binary(t) // has run `make build`, which must not replace the program under the other tests
	u.Env = []string{"MAKEFLAGS=-n", "TMPDIR=" + u.Workspace, "TERM=xterm", "SHELL=/bin/sh"}
	terminal := u.Program(need.Program(t, "script"), "-qec", commands[0], "/dev/null")
	terminal.Dir = need.Root()
	keyboard, _ := terminal.StdinPipe()
	output, _ := terminal.StdoutPipe()
	if err := terminal.Start(); err != nil {
		t.Fatal(err)
	}
	var screen strings.Builder
	for shown, answered := bufio.NewReader(output), false; ; {
		text, err := shown.ReadString(']')
		if screen.WriteString(text); err != nil {
			break
		}
		if !answered && strings.Contains(text, "Approve ok?") {
			_, _ = io.WriteString(keyboard, "yes\n")
			answered = true
		}
	}
	if err := terminal.Wait(); err != nil {
		t.Error(err)
	}
	checkMentions(t, screen.String(), `(?s)hello from C.*the validator rejected it.*Approve ok.*│.* shipped.*Run \S+ succeeded`)
}

// tutorialStep is a command, with its exit status and the lines that the page shows of its output.
type tutorialStep struct {
	command, status string
	shown           []string
}

func tutorialSteps(t *testing.T) (steps []tutorialStep) {
	t.Helper()
	for _, block := range readManualPage(t, "docs/tutorial.md").blocks {
		if file := regexp.MustCompile("Save this as `(.*)`:$").FindStringSubmatch(block.before); file != nil {
			steps = append(steps, tutorialStep{command: "cat >" + file[1] + " <<'SAVED'\n" + block.text + "SAVED", status: "0"})
			continue
		}
		for line := range strings.Lines(block.text) {
			command, isCommand := strings.CutPrefix(strings.TrimSpace(line), "$ ")
			if !isCommand {
				steps[len(steps)-1].shown = append(steps[len(steps)-1].shown, command)
				continue
			}
			command, status, fails := strings.Cut(command, "# exits ")
			if !fails {
				status = "0"
			}
			command = strings.ReplaceAll(command, "REQUEST", `"$(autonomic approvals --json | jq -r '.[0].request')"`)
			steps = append(steps, tutorialStep{command: command, status: status})
		}
	}
	return steps
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	need.Program(t, "jq")
	u, _ := scanUser(t, advisories.New("GHSA-8q59-q68h-6hv4", "PyPI", "pyyaml", "5.4", "CRITICAL").With("aliases", []string{"CVE-2020-14343"}))
	userHome := filepath.Dir(u.Write(filepath.Join(t.TempDir(), ".gitconfig"), "[user]\nname = Reader\nemail = reader@example.invalid\n"))
	u.Env = []string{"HOME=" + userHome, "PATH=" + filepath.Dir(harness.Binary(t)) + ":" + os.Getenv("PATH")}

	const mark = "\n-- status "
	steps := tutorialSteps(t)
	script := fmt.Sprintf("exec 2>&1\nautonomic() { timeout %.0f autonomic \"$@\"; }\n", harness.Patience.Seconds())
	for _, step := range steps {
		script += step.command + "\nprintf '" + mark + "%s\\n' $?\n"
	}
	rest := u.Shell("set +e\n" + script)
	for _, step := range steps {
		var output, status string
		output, rest, _ = strings.Cut("\n"+rest, mark)
		status, rest, _ = strings.Cut(rest, "\n")
		pattern := "(?m)"
		for _, line := range step.shown {
			pattern += `(?s:.*)^ *` + strings.NewReplacer("…", ".*", " ", " +").Replace(regexp.QuoteMeta(line)) + "$"
		}
		if status != step.status || !regexp.MustCompile(pattern).MatchString(output) {
			t.Fatalf("$ %s\nwant exit %s and:\n%s\ngot exit %s and:%s", step.command, step.status, strings.Join(step.shown, "\n"), status, output)
		}
	}
}
