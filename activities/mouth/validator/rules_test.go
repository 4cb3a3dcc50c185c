package validator

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// sample is code that is only ever parsed, and the rule that must reject it ("" for none).
type sample struct{ language, rule, code string }

// samples reads testdata/LANGUAGE.txt: one model-labelled sample a line under
// its rule's name, with ⏎ for a newline and ␍ for a carriage return.
func samples(tb testing.TB, languages ...string) []sample {
	tb.Helper()
	var all []sample
	for _, language := range languages {
		data, err := os.ReadFile("testdata/" + language + ".txt")
		if err != nil {
			tb.Fatal(err)
		}
		for _, section := range txtar.Parse(data).Files {
			for line := range strings.Lines(string(section.Data)) {
				code := strings.NewReplacer("⏎", "\n", "␍", "\r").Replace(strings.TrimSuffix(line, "\n"))
				all = append(all, sample{language, strings.TrimPrefix(section.Name, "ok"), code})
			}
		}
	}
	return all
}

func wantRule(t *testing.T, verdict Verdict, rule, about string) {
	t.Helper()
	if verdict.Rule != rule || verdict.OK != (rule == "") {
		t.Errorf("%.200q: got %s, want %s. %s", about, cmp.Or(verdict.Rule, "ok"), cmp.Or(rule, "ok"), verdict.Message)
	}
}

func TestSamples(t *testing.T) {
	for _, s := range samples(t, bash, python, javascript, typescript, sql) {
		wantRule(t, new(Validator).Check(s.language, s.code), s.rule, s.code)
	}
}

func TestJavaScriptSamplesHoldInTypeScript(t *testing.T) {
	for _, s := range samples(t, javascript) {
		wantRule(t, new(Validator).Check(typescript, s.code), s.rule, s.code)
	}
}
