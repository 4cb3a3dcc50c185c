// Package validator reads Bash, Python, TypeScript, JavaScript and SQL as
// syntax and rejects known-bad shapes before they are run or sent.
//
// It follows values through variables, pipes and files, and code into the code
// that it starts, but runs nothing. A general-purpose program can always
// compute what no reader foresees, so this is a filter and not a boundary: the
// sandbox is the boundary.
package validator

import (
	"fmt"
	"strings"
	"time"

	"autonomic/config"
)

// Verdict is the outcome of a check.
type Verdict struct {
	OK bool `json:"ok"`
	// Rule names the built-in or user's rule that rejected the code.
	Rule string `json:"rule"`
	// Message gives the place, the cause and a safer way, in words for a model.
	Message string `json:"message"`
	// Line and Column count from 1, in the text that was given. For code inside
	// code they point at the command that runs it.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
}

// Validator checks code. It is safe for concurrent use.
type Validator struct {
	rules []userRule
	off   ruleSet
}

// New returns a validator with the built-in rules and the user's own.
func New(rules []config.ValidatorRule) (*Validator, error) {
	v := &Validator{}
	for i, rule := range rules {
		if err := v.add(rule); err != nil {
			return nil, fmt.Errorf("[[validator.rules]] entry %d (%q): %w", i+1, rule.Name, err)
		}
	}
	return v, nil
}

// Check judges code by its text alone. An empty language means Bash.
func (v *Validator) Check(language, code string) Verdict {
	return v.check(language, code, nil)
}

// CheckIn is Check, and also judges each script that the code runs and that
// read can supply.
func (v *Validator) CheckIn(language, code string, read ReadFile) Verdict {
	if read == nil {
		return v.Check(language, code)
	}
	return v.check(language, code, func(path string) (storedFile, bool) {
		content, ok := read(path)
		return storedFile{content: content}, ok
	})
}

// CheckWorkspace is CheckIn for the files beneath dir. A script that has not
// changed since the run started is the project's own, like gradlew or
// configure: it may be hard to read, but not plainly harmful.
func (v *Validator) CheckWorkspace(language, code, dir string, started time.Time) Verdict {
	return v.check(language, code, folder(dir, started))
}

func (v *Validator) check(language, code string, stored storage) Verdict {
	lang, err := Language(language)
	if err != nil {
		return Verdict{Rule: "language", Message: err.Error()}
	}
	return firstOf(v.findings(lang, code, stored, 0))
}

// CheckFile judges what an edit brings into a file. Whatever the file already
// did stays allowed, and so does any file that is not in one of our languages.
func (v *Validator) CheckFile(path string, before, after []byte) Verdict {
	lang := languageOfFile(path, string(after))
	if !parsed(lang) || len(after) == 0 {
		return Verdict{OK: true}
	}
	found := v.findings(lang, string(after), nil, 0)
	if len(found) == 0 {
		return Verdict{OK: true}
	}
	inherited := map[findingKey]int{}
	for _, f := range v.findings(lang, string(before), nil, 0) {
		inherited[f.key()]++
	}
	for _, f := range found {
		if inherited[f.key()]--; inherited[f.key()] < 0 || f.rule == ruleLimit {
			verdict := f.verdict()
			verdict.Message = path + ", " + verdict.Message
			return verdict
		}
	}
	return Verdict{OK: true}
}

func (v *Validator) findings(lang, code string, stored storage, waived ruleSet) []finding {
	c := newChecker(stored)
	c.rules, c.waived = v.rules, v.off|waived
	c.code(lang, "", text(code), nil, value{})
	return c.findings
}

func firstOf(found []finding) Verdict {
	if len(found) == 0 {
		return Verdict{OK: true}
	}
	// At one place, known harm says more than unreadable code.
	for _, f := range found {
		if f.outer.at == found[0].outer.at && f.rule&unreadable == 0 {
			return f.verdict()
		}
	}
	return found[0].verdict()
}

// The languages that are parsed. TSX is TypeScript's dialect with markup.
const (
	bash       = "bash"
	python     = "python"
	javascript = "javascript"
	typescript = "typescript"
	tsx        = "tsx"
	sql        = "sql"
)

// Language returns the usual name for a language or one of its aliases.
func Language(name string) (string, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "bash", "sh", "shell", "zsh", "ksh", "dash":
		return bash, nil
	case "python", "python3", "py":
		return python, nil
	case "javascript", "js", "jsx", "mjs", "cjs", "node", "nodejs":
		return javascript, nil
	case "typescript", "ts", "mts", "cts":
		return typescript, nil
	case "tsx":
		return tsx, nil
	case "sql", "postgres", "postgresql", "psql", "pgsql", "plpgsql", "mysql", "sqlite", "sqlite3":
		return sql, nil
	}
	return "", fmt.Errorf("unknown language %q: use bash, python, typescript, javascript or sql", name)
}

func parsed(lang string) bool {
	return oneOf(lang, "bash python javascript typescript tsx sql")
}
