package model

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"
)

func asItIs(text string) string { return text }

// workspaceOf makes a workspace that has the engine's home inside it, as `state`.
func workspaceOf(t *testing.T, files map[string]string) *Workspace {
	t.Helper()
	dir := t.TempDir()
	files["state/secrets/KEY"] = "private"
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	w, err := OpenWorkspace(dir, filepath.Join(dir, "state"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func TestAQuestionFitsAndSaysWhatWasCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string { return strings.Repeat("é`SECRET\n", random.IntN(1<<random.IntN(12))) }
	contents := map[string]string{}
	for i := range 6 {
		contents[fmt.Sprint(i, ".txt")] = text()
	}
	w := workspaceOf(t, contents)
	for range 500 {
		budget := 300 + random.IntN(8000)
		q := Question{Hide: strings.NewReplacer("SECRET", "******").Replace}
		for range random.IntN(4) {
			q.Text = append(q.Text, Part{Text: "author's words"}, Part{Text: text(), Source: "nodes.a.stdout"})
		}
		q.Files, _ = w.Files([]string{fmt.Sprintf("[0-%d].txt", random.IntN(6))})
		whole := strings.Count(join(q.Text), "é")
		for _, name := range q.Files.names {
			whole += strings.Count(contents[name], "é")
		}
		messages, notes, err := q.Fit(budget)
		if err != nil {
			t.Fatal(err)
		}
		got := messages[0].Text
		if (&Request{Messages: messages}).Tokens() > budget || !utf8.ValidString(got) || strings.ContainsAny(got, "SECRT") ||
			strings.Count(got, "author's words") != len(q.Text)/2 || strings.Count(got, "é") < whole && len(notes) == 0 {
			t.Fatalf("budget %d gave %d tokens, with notes %q:\n%.500s", budget, Tokens(got), notes, got)
		}
	}
	if _, _, err := (&Question{Text: []Part{{Text: strings.Repeat("word ", 100)}}, Hide: asItIs}).Fit(100); err == nil {
		t.Error("the author's words were cut or let through")
	}
}

func TestAFileThatTheTextMentionsComesFirst(t *testing.T) {
	filler := strings.Repeat("x", 2000)
	files, _ := workspaceOf(t, map[string]string{"a.go": filler, "deep/b.go": filler}).Files([]string{"*.go"})
	messages, _, _ := (&Question{Text: []Part{{Text: "./b.go:3: wrong", Source: "log"}}, Files: files, Hide: asItIs}).Fit(1000)
	if !strings.HasPrefix(messages[0].Text, "deep/b.go\n```\n"+filler) {
		t.Errorf("got %.80q", messages[0].Text)
	}
}

func TestPatterns(t *testing.T) {
	w := workspaceOf(t, map[string]string{
		"a.go": "", "x/b.go": "", "x/y/c.go": "", ".env": "", ".git/config": "", ".github/ci.yml": "", "node_modules/d.go": "", "[id].ts": "",
	})
	dir := w.root.Name()
	if err := os.Symlink("state/secrets/KEY", filepath.Join(dir, "x/y/link")); err != nil {
		t.Fatal(err)
	} else if err := syscall.Mkfifo(filepath.Join(dir, "x/y/pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	for pattern, want := range map[string]string{
		"*.go": "a.go x/b.go x/y/c.go", "./*.go": "a.go", "x/*.go": "x/b.go", "x/**/*.go": "x/b.go x/y/c.go", dir + "/a.go": "a.go",
		".env": ".env", ".e*": ".env", ".github": ".github/ci.yml", "node_modules/*": "node_modules/d.go", "[id].ts": "[id].ts",
		"*.yml": "", "state": "", "**/KEY": "", ".git": "", "none/*": "",
		"gone.go": "error", "../*": "error", ".git/config": "error", "state/secrets/KEY": "error", "x/y/link": "error", "x/y/pipe": "error",
	} {
		names, err := w.Match(pattern)
		if got := strings.Join(names, " "); err == nil && got != want || err != nil && want != "error" {
			t.Errorf("%s: got %q and %v, want %q", pattern, got, err, want)
		}
	}
}

func TestBrowsingALongFile(t *testing.T) {
	var lines strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&lines, "add(%d)\n", i+1)
	}
	b := Browser{workspaceOf(t, map[string]string{"a": lines.String(), "wide": "\xff\xfeh\x00i\x00", "binary": "\x00add("}), 200, asItIs}
	var read strings.Builder
	for line, more := 1, true; more; {
		page, err := b.Read("a", line)
		if err != nil || Tokens(page) > b.Tokens {
			t.Fatalf("got %d tokens and %v", Tokens(page), err)
		}
		var rest string
		page, rest, more = strings.Cut(page, "[There is more: read on with start_line ")
		read.WriteString(page)
		_, _ = fmt.Sscanf(rest, "%d", &line)
	}
	if read.String() != lines.String() {
		t.Error("the pages are not the file")
	}
	if wide, err := b.Read("wide", 0); wide != "hi" {
		t.Errorf("UTF-16 gave %q and %v", wide, err)
	}
	if found, err := b.Search(context.Background(), "add(", ""); !strings.HasPrefix(found, "a:1: add(1)\n") || !strings.Contains(found, "There are more") {
		t.Errorf("got %q and %v", found, err)
	}
}

func TestHistoryFitsAndKeepsTheLatestTurn(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func() string { return strings.Repeat("x", random.IntN(1<<random.IntN(17))) }
	for range 200 {
		budget, last, read := 1000+random.IntN(10_000), 1+random.IntN(10_000), 0
		messages, _, err := History(last, budget, func(number int) (turn Turn, _ error) {
			for i := range 1 + random.IntN(3) {
				turn.Calls = append(turn.Calls, Call{ID: fmt.Sprint(number, "-", i), Name: Run, Arguments: text()})
				turn.Results = append(turn.Results, fmt.Sprint(text(), " end of ", number))
			}
			read++
			return turn, nil
		})
		tokens := (&Request{Messages: messages}).Tokens()
		if err != nil || tokens > budget || read > budget/10 || messages[0].Role != Assistant || !strings.HasSuffix(messages[len(messages)-1].Text, fmt.Sprint("end of ", last)) {
			t.Fatalf("budget %d gave %d tokens from %d turns, and %v", budget, tokens, read, err)
		}
	}
}
