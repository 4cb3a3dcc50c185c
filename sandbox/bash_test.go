package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestBashKeepsItsOwnWords(t *testing.T) {
	words, err := exec.Command("bash", "-c", "compgen -b -k").Output()
	if err != nil || !bytes.Contains(words, []byte("ulimit")) {
		t.Fatal(string(words), err)
	}
	for word := range strings.FieldsSeq(string(words)) {
		if Bash(word+" x").direct != nil {
			t.Errorf("%s would be taken for a program", word)
		}
	}
}

// Whether or not a script is started directly, it must do what Bash alone does with it.
func TestBashShortcutChangesNothing(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"no-shebang": "[[ -n $BASH ]] && echo bash", "startup": "ls() { echo replaced; }", "a=b": "echo program"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	r := New(Options{})
	defer r.Close()
	run := func(cmd Command) string {
		var out bytes.Buffer
		cmd.Stdout, cmd.Stderr = &out, &out
		result, err := r.Run(t.Context(), Policy{Workspace: dir, Reuse: "run"}, cmd)
		return fmt.Sprint(&out, result, err)
	}
	for script, direct := range map[string]bool{
		"true": true, "false\n": true, "ls  -1 --color=never .": true, "/bin/ls missing": true, "printenv PWD": true,
		"./no-shebang": true, "no-such-program": true, "./missing": true, "/tmp": true, "-x": true,
		"true --help": false, "ls *": false, "ls ~": false, "ls\nls": false, "ls\r\n": false, "a=b ls": false, "ls # x": false, "cd /tmp": false, "": false,
	} {
		for _, env := range [][]string{nil, {"BASH_ENV=./startup"}} {
			cmd := Bash(script)
			cmd.Env = env
			if got, want := run(cmd), run(Command{Argv: cmd.Argv, Env: env}); got != want || (cmd.direct != nil) != direct {
				t.Errorf("%q with %q, directly as %q: got %s, want %s", script, env, cmd.direct, got, want)
			}
		}
	}
}
