package validator

import (
	"cmp"
	"strings"
)

func (p *program) imports(n *node) {
	if p.lang != python {
		p.importJavaScript(n)
		return
	}
	prefix, names := "", n.children
	if n.kind == "import_from_statement" && len(names) > 0 {
		prefix, names = p.module(text(p.identifier(names[0]))).name, names[1:]
	}
	for _, imported := range names {
		name, alias := p.identifier(imported), ""
		if imported.kind == "aliased_import" {
			name, alias = p.identifier(imported.child(0)), p.identifier(imported.child(-1))
		}
		switch {
		case imported.kind == "wildcard_import":
			if len(p.starred) < maxAlternatives {
				p.starred = append(p.starred, prefix)
			}
		case prefix != "":
			p.set(cmp.Or(alias, name), p.member(named(prefix), text(name)))
		case alias != "":
			p.set(alias, p.module(text(name)))
		default:
			p.module(text(name))
			top, _, _ := strings.Cut(name, ".")
			p.set(top, p.module(text(top)))
		}
	}
}

func (p *program) importJavaScript(n *node) {
	if clause := n.find("import_require_clause"); clause.kind != "" {
		p.bind(clause.child(0), p.module(p.eval(clause.child(-1))))
		return
	}
	module := p.module(p.eval(n.find("string")))
	for _, binding := range n.find("import_clause").children {
		switch binding.kind {
		case "identifier":
			p.bind(binding, module)
		case "namespace_import":
			p.bind(binding.child(0), module)
		default:
			for _, specifier := range binding.children {
				p.bind(specifier.child(-1), p.member(module, text(specifier.child(0).text)))
			}
		}
	}
}

// module checks a module that is being imported, and returns it under its usual name.
func (p *program) module(name value) value {
	switch {
	case p.runsUntrusted(name, "the import"):
	case isAddress(name.text):
		p.runsUntrusted(value{traits: downloaded}, "the import")
	case strings.HasPrefix(name.text, "data:"):
		p.report(ruleEval, "importing a data: address runs a string as code")
	}
	files := []string{name.text, name.text + ".js"}
	if p.lang == python {
		files = []string{strings.ReplaceAll(name.text, ".", "/") + ".py"}
	}
	for _, file := range files {
		// Only what this code wrote: the project's own modules are not the model's work.
		if _, ok := p.written[p.resolve(file)]; ok && !strings.HasSuffix(file, ".json") {
			p.runFile(p.lang, text(file), nil, value{})
		}
	}
	switch module := strings.TrimPrefix(name.text, "node:"); module {
	case "posix", "nt":
		return named("os")
	case "fs/promises", "fs-extra", "graceful-fs":
		return named("fs")
	case "node-fetch", "cross-fetch":
		return named("fetch")
	default:
		if !name.known() {
			return named(hole)
		}
		return named(module)
	}
}
