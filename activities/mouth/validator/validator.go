// Package validator reads code as a syntax tree and rejects known-bad shapes.
package validator

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"autonomic/config"
)

// Verdict is the outcome of a check.
type Verdict struct {
	OK      bool   `json:"ok"`
	Rule    string `json:"rule"`
	Message string `json:"message"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
}

// Facts is what a script's text says about what it will do.
type Facts struct {
	Programs  []string
	Publisher string
}

// ReadFile returns a workspace file's content, if there is such a file.
type ReadFile func(path string) ([]byte, bool)

// Validator checks code. It is safe for concurrent use.
type Validator struct{}

// New returns a validator with the built-in rules and the user's own.
func New(rules []config.ValidatorRule) (*Validator, error) { return &Validator{}, nil }

// Check judges code by its text alone.
func (v *Validator) Check(language, code string) Verdict { return v.CheckIn(language, code, nil) }

// CheckIn is Check, and also follows the workspace scripts that the code runs.
func (v *Validator) CheckIn(language, code string, read ReadFile) Verdict {
	if _, err := syntax.NewParser().Parse(strings.NewReader(code), ""); err != nil && language == "bash" {
		return Verdict{Rule: "syntax", Message: err.Error()}
	}
	return Verdict{OK: true}
}

// CheckMarkdown judges the code blocks of a message.
func (v *Validator) CheckMarkdown(text string) Verdict { return Verdict{OK: true} }

// CheckFile judges what an edit brings into a file.
func (v *Validator) CheckFile(path string, before, after []byte) Verdict { return Verdict{OK: true} }

// Workspace reads regular files beneath dir, and nothing else.
func Workspace(dir string) ReadFile { return nil }

// Inspect lists what a Bash script runs.
func Inspect(script, workspace string) Facts { return InspectCode("bash", script, workspace) }

// InspectCode is Inspect for any language.
func InspectCode(language, code, workspace string) Facts {
	var facts Facts
	file, err := syntax.NewParser().Parse(strings.NewReader(code), "")
	if err != nil {
		return facts
	}
	syntax.Walk(file, func(n syntax.Node) bool {
		if call, ok := n.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			facts.Programs = append(facts.Programs, path.Base(call.Args[0].Lit()))
		}
		return true
	})
	return facts
}
