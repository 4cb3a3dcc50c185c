package words

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTerms(t *testing.T) {
	for text, want := range map[string]string{
		"The tests were FAILING, and she didn’t know": "test fail know",
		"Go went to Zoë's café":                       "go go zoe cafe",
		"HTTPServer URLs":                             "http server httpserver url",
		"max_retries maxRetries":                      "max retri maxretri max retri maxretri",
		"1.12 11.2.":                                  "1 12 1.12 11 2 11.2",
		"\x1b[31mFAIL\x1b[0m it's\nba\u200bd":         "fail bad",
		"src/main.go":                                 "src main go maingo",
		"東京DB":                                        "東 京 東京 db",
		"ｆｕｌｌ ﬁle":                                    "full file",
		"* % .* _ -- ...":                             "",
	} {
		if got := strings.Join(Terms(text), " "); got != want {
			t.Errorf("Terms(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestSummarize(t *testing.T) {
	text := "The build is slow. It takes an hour on a laptop. The cache lives in a bucket. Ask the team for access to it."
	for task, want := range map[string]string{
		"cache":  "…The cache lives in a bucket. Ask the team…",
		"access": "…Ask the team for access to it.",
		"other":  "The build is slow. It takes an hour on a…",
	} {
		if got := Summarize(text, Distinct(task), 13); got != want {
			t.Errorf("for %q: got %q, want %q", task, got, want)
		}
	}
}

func FuzzSummarize(f *testing.F) {
	f.Add("One two. Three\x1b[0m four\u202e five "+strings.Repeat("語", 50), "four", uint8(9))
	f.Add(strings.Repeat("é", 200), "", uint8(3))
	f.Fuzz(func(t *testing.T, text, task string, tokens uint8) {
		text = Flat(text)
		summary := Summarize(text, Distinct(task), int(tokens))
		if Tokens(summary) > int(tokens) || len(summary) > 4*Tokens(summary) || !utf8.ValidString(summary) ||
			!strings.Contains(text, strings.Trim(summary, ellipsis)) {
			t.Errorf("%q in %d tokens became %q", text, tokens, summary)
		}
		for _, term := range Terms(text) {
			if term == "" || len(term) > 2*maxTermBytes || !utf8.ValidString(term) {
				t.Errorf("%q has the term %q", text, term)
			}
		}
	})
}
