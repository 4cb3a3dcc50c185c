package validator

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxSize is the largest piece of code that is read, in bytes.
const MaxSize = 1 << 20

const (
	maxLayers = 16   // of code inside code
	maxDepth  = 1000 // of syntax inside syntax
	maxCalls  = 5000 // to the code's own functions that are followed

	// One budget bounds the time that any input can take. Its unit is a byte copied.
	workBudget   = 512 << 20
	costPerParse = 128 // for each byte
	costPerStep  = 256
	costPerItem  = 2048 // of a list that is copied, which bounds memory too
)

// checker holds what is known part-way through one piece of code.
type checker struct {
	rules  []userRule
	waived ruleSet
	// inherited is the part of waived that only the current script file earned.
	inherited ruleSet
	findings  []finding
	reported  map[place]bool
	facts     *Facts // gathered only when not nil

	source, outermost *source
	scope             *shellScope
	disk

	layers, depth, calls, spent int
	// branches counts the enclosing constructs that may not run.
	branches int
}

// source is one layer of code, and the offset that is being read in it.
type source struct {
	label, text string
	at          int
}

// place is an offset in a layer of code, with the offset in the outermost
// layer from which it was reached.
type place struct {
	rule      ruleSet
	outer, at int
	layer     int
}

type finding struct {
	rule                ruleSet
	name, cause, advice string
	outer, inner        source
}

// findingKey identifies a finding wherever an edit moves it.
type findingKey struct{ name, code string }

func newChecker(stored storage) *checker {
	return &checker{disk: disk{stored: stored, cwd: "."}, scope: &shellScope{}}
}

// code checks a program that an interpreter is about to run, and returns what
// it prints. args are its arguments from $0, and in its standard input.
func (c *checker) code(lang, label string, program value, args []value, in value) value {
	if c.runsUntrusted(program, label) {
		return unknown(program)
	}
	if strings.TrimSpace(program.text) == "" || c.spent > workBudget {
		return value{}
	}
	if program.opaque() {
		c.report(ruleDynamic, "%s runs code that cannot be known from the text", cmp.Or(label, "it"))
		return unknown(in)
	}
	caller := c.source
	c.source = &source{label: label, text: strings.TrimPrefix(program.text, "\ufeff")}
	if c.layers++; caller == nil {
		c.outermost = c.source
	}
	defer func() { c.source = caller; c.layers-- }()

	switch nul := strings.IndexByte(c.source.text, 0); {
	case len(program.text) > MaxSize:
		c.report(ruleLimit, "the code is larger than %d MiB", MaxSize>>20)
	case c.layers > maxLayers:
		c.report(ruleLimit, "code is nested in code more than %d times", maxLayers)
	case !c.spend(len(program.text) * costPerParse):
	case nul >= 0:
		c.source.at = nul
		c.report(ruleSyntax, "the code holds a NUL byte, so it is not UTF-8 text")
	case lang == bash:
		return c.bash(args, in)
	case lang == sql:
		c.sql()
	case parsed(lang):
		return c.program(lang, in)
	default:
		c.foreign(lang, in)
	}
	return unknown(in)
}

// runsUntrusted rejects running something that came from the network or out of a decoder.
func (c *checker) runsUntrusted(v value, runner string) bool {
	switch {
	case v.is(downloaded) && c.waived&ruleDownload == 0:
		c.report(ruleDownload, "%s runs something that was downloaded", cmp.Or(runner, "it"))
	case v.is(decoded) && c.waived&ruleDecoded == 0:
		c.report(ruleDecoded, "%s runs something that was decoded", cmp.Or(runner, "it"))
	default:
		return false
	}
	return true
}

// waive switches rules off until the returned function is called.
func (c *checker) waive(rules ruleSet) (restore func()) {
	before := c.waived
	c.waived |= rules
	return func() { c.waived = before }
}

// spend charges work to the budget, and reports whether any is left.
func (c *checker) spend(work int) bool {
	if c.spent += work; c.spent <= workBudget {
		return true
	}
	// Nothing after this point is read, so no waiver may hide the fact.
	waived := c.waived
	c.waived = 0
	if c.spent-work <= workBudget {
		c.report(ruleLimit, "the code takes too much work to follow")
	}
	c.waived = waived
	return false
}

// descend enters one more level of syntax. If it succeeds, the caller must ascend.
func (c *checker) descend() bool {
	if c.depth >= maxDepth {
		c.reportTooDeep()
		return false
	}
	if !c.spend(costPerStep) {
		return false
	}
	c.depth++
	return true
}

func (c *checker) ascend() { c.depth-- }

func (c *checker) reportTooDeep() { c.report(ruleLimit, "the code is nested too deeply") }

// follow reports whether one more call to the code's own functions may be followed.
func (c *checker) follow() bool {
	if c.calls++; c.calls > maxCalls {
		c.report(ruleLimit, "the code makes more than %d calls to its own functions", maxCalls)
	}
	return c.calls <= maxCalls
}

func (c *checker) report(rule ruleSet, format string, args ...any) {
	if c.isNew(rule) {
		name, advice := rule.describe()
		c.record(finding{rule: rule, name: name, advice: advice, cause: fmt.Sprintf(format, args...)})
	}
}

func (c *checker) reportUser(rule userRule, what string) {
	if c.isNew(ruleUser) {
		cause := fmt.Sprintf("%s is forbidden by the rule %q", quote(what), rule.name)
		c.record(finding{rule: ruleUser, name: rule.name, advice: rule.advice, cause: cause})
	}
}

// isNew keeps a function that is called many times from counting as many findings.
func (c *checker) isNew(rule ruleSet) bool {
	if c.facts != nil || c.waived&rule != 0 {
		return false
	}
	if c.source == nil {
		return true
	}
	here := place{rule, c.outermost.at, c.source.at, c.layers}
	seen := c.reported[here]
	put(&c.reported, here, true)
	return !seen
}

func (c *checker) record(f finding) {
	if c.source != nil {
		f.outer, f.inner = *c.outermost, *c.source
	}
	c.findings = append(c.findings, f)
}

func (f finding) verdict() Verdict {
	line, column := f.outer.position()
	where := fmt.Sprintf("line %d, column %d", line, column)
	if f.inner.label != "" {
		innerLine, _ := f.inner.position()
		where += fmt.Sprintf(" (in %s, line %d)", f.inner.label, innerLine)
	}
	message := fmt.Sprintf("%s: %s. %s", where, strings.ReplaceAll(f.cause, hole, "$"), f.advice)
	return Verdict{Rule: f.name, Message: strings.TrimSpace(message), Line: line, Column: column}
}

func (f finding) key() findingKey {
	if f.rule == ruleSyntax {
		return findingKey{name: f.name}
	}
	const enough = 400
	rest := f.inner.text[min(f.inner.at, len(f.inner.text)):]
	line, _, _ := strings.Cut(rest[:min(len(rest), enough)], "\n")
	return findingKey{f.name, strings.TrimSpace(line)}
}

func (s source) position() (line, column int) {
	before := s.text[:min(s.at, len(s.text))]
	start := strings.LastIndexByte(before, '\n') + 1
	return strings.Count(before, "\n") + 1, utf8.RuneCountInString(before[start:]) + 1
}

// quote makes a piece of the input short and printable, for a message.
func quote(s string) string { return fmt.Sprintf("%.60q", s) }

// put assigns to a map that is made on first use: most commands need none.
func put[K comparable, V any](m *map[K]V, key K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = v
}
