package validator

import "strings"

// checkPythonSyntax rejects what the grammar forgives and Python 3 does not:
// wrong indentation and the old print statement.
func (p *program) checkPythonSyntax(n *node) {
	switch {
	case n.kind == "block" && len(n.children) == 0:
		p.source.at = n.start
		p.report(ruleSyntax, "this is not valid python: an indented block is missing")
	case n.kind == "print_statement" && n.child(0).kind != "chevron":
		p.source.at = n.start
		p.report(ruleSyntax, "this is not valid python: print needs parentheses")
	case n.kind == "block", n.kind == "root":
		p.checkIndentation(n)
	}
	for _, child := range n.children {
		p.checkPythonSyntax(child)
	}
}

func (p *program) checkIndentation(block *node) {
	want, seen := "", block.kind == "root"
	for _, statement := range block.children {
		before := strings.TrimRight(p.source.text[:statement.start], " \t")
		if before != "" && !strings.HasSuffix(before, "\n") || strings.HasSuffix(before, "\\\n") {
			continue // it shares a line with something else
		}
		indent := p.source.text[len(before):statement.start]
		if seen && indent != want {
			p.source.at = statement.start
			p.report(ruleSyntax, "this is not valid python: the indentation is unexpected")
			return
		}
		want, seen = indent, true
	}
}

// checkEncoding rejects a Python source whose coding line makes the
// interpreter read other text than we do.
func (p *program) checkEncoding() {
	lines := strings.SplitN(p.source.text, "\n", 3)
	for _, line := range lines[:min(2, len(lines))] {
		_, declared, ok := strings.Cut(strings.ToLower(line), "coding")
		if ok && strings.HasPrefix(strings.TrimSpace(line), "#") && matches("*utf*7*|*u7*|*escape*|*rot*13*|*punycode*|*idna*", declared) {
			p.runsUntrusted(value{traits: decoded}, "the coding line")
		}
	}
}
