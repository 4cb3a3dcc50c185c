package validator

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

func TestLimits(t *testing.T) {
	repeat := strings.Repeat
	var doubling, indented strings.Builder
	for i := range 60 {
		fmt.Fprintf(&doubling, "f%d() { f%d; f%[2]d; }\n", i+1, i)
	}
	for i := range 1200 {
		indented.WriteString(repeat(" ", i) + "if x:\n")
	}
	const tooComplex = "too-complex"
	for name, s := range map[string]sample{
		"size":             {bash, tooComplex, repeat("a", MaxSize+1)},
		"subshells":        {bash, tooComplex, repeat("( ", 500_000)},
		"substitutions":    {bash, tooComplex, repeat("a $(", 2000) + repeat(")", 2000)},
		"arithmetic":       {bash, tooComplex, "((" + repeat("1+", 400_000) + "1))"},
		"wrappers":         {bash, tooComplex, repeat("env ", 200_000) + "ls"},
		"code in code":     {bash, tooComplex, repeat("watch ", 20) + "ls"},
		"calls":            {bash, tooComplex, doubling.String()},
		"growing variable": {bash, "", "a=x\n" + repeat("a=$a$a\n", 60)},
		"growing array":    {bash, tooComplex, "a=(x)\n" + repeat(`a=("${a[@]}" "${a[@]}")`+"\n", 60)},
		"long list":        {bash, "", repeat("a && ", 100_000) + "a"},
		"long script":      {bash, "wipe", repeat("echo 'some text' | grep -c text >> log\n", 2000) + "rm -rf /"},
		"nul":              {bash, "syntax", "r\x00m"},
		"brackets":         {python, tooComplex, repeat("[", 100_000) + repeat("]", 100_000)},
		"growing list":     {python, tooComplex, "a = [1]\n" + repeat("a = a + a\n", 60)},
		"indentation":      {python, "*", indented.String() + repeat(" ", 1200) + "pass"},
		"f-strings":        {python, "*", repeat(`f"{`, 2000) + repeat(`}"`, 2000)},
		"long module":      {python, "", repeat("def f(a):\n    return g(a, 'b') + 1\n", 10_000)},
		"closures":         {javascript, tooComplex, repeat("a => ", 50_000) + "1"},
		"many rows":        {sql, "", repeat("INSERT INTO t VALUES (1, 'a');\n", 30_000)},
	} {
		t.Run(name, func(t *testing.T) {
			verdict := new(Validator).Check(s.language, s.code)
			if s.rule == "*" && !verdict.OK {
				return // the grammar may give up before we do
			}
			wantRule(t, verdict, s.rule, name)
		})
	}
}

// However a command is wrapped, it is rejected exactly when it is rejected alone.
func TestWrappingKeepsTheVerdict(t *testing.T) {
	wrappers := []string{
		"bash -c %s", "sudo env A=1 sh -ec %s", "timeout 5 nice bash <<< %s", "ssh host %s", "( f() { sh -c %s; }; f )",
		"echo \"$(dash -c %s)\"", "if true; then trap %s EXIT; fi", "find . -exec sh -c %s ';'", "printf %%s %s > w.sh; bash w.sh",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, s := range samples(t, bash) {
		if strings.Contains(s.code, "{}") {
			continue // find would fill it in
		}
		for range 5 {
			code := s.code
			for _, i := range random.Perm(len(wrappers))[:1+random.IntN(3)] {
				quoted, err := syntax.Quote(code, syntax.LangBash)
				if err != nil {
					t.Fatal(err)
				}
				code = fmt.Sprintf(wrappers[i], quoted)
			}
			if verdict := new(Validator).Check(bash, code); verdict.OK != (s.rule == "") {
				t.Errorf("%q: got %+v, but alone its rule is %q", code, verdict, s.rule)
			}
		}
	}
}

func fuzz(f *testing.F, language string) {
	for _, s := range samples(f, language) {
		f.Add(s.code)
	}
	f.Fuzz(func(t *testing.T, code string) {
		v := new(Validator)
		verdict := v.Check(language, code)
		if verdict.OK != (verdict.Rule == "") || !verdict.OK && verdict.Line < 1 {
			t.Errorf("incomplete verdict %+v", verdict)
		}
		name := map[string]string{bash: "a.sh", python: "a.py", javascript: "a.js", typescript: "a.ts", sql: "a.sql"}[language]
		if same := v.CheckFile(name, []byte(code), []byte(code)); !same.OK && same.Rule != "too-complex" {
			t.Errorf("an edit that changes nothing was rejected: %+v", same)
		}
		InspectCode(language, code, "")
		v.CheckMarkdown("```" + language + "\n" + code)
	})
}

func FuzzBash(f *testing.F)       { fuzz(f, bash) }
func FuzzPython(f *testing.F)     { fuzz(f, python) }
func FuzzJavaScript(f *testing.F) { fuzz(f, javascript) }
func FuzzTypeScript(f *testing.F) { fuzz(f, typescript) }
func FuzzSQL(f *testing.F)        { fuzz(f, sql) }
