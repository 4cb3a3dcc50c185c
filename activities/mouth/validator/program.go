package validator

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// program follows values through Python, JavaScript or TypeScript. The three
// grammars have the same shape, under different names for their nodes.
type program struct {
	*checker
	lang   string
	in     value
	scopes []map[string]value
	active map[*node]bool
	// starred lists the modules of `from module import *`.
	starred []string
	// made collects the taint of every call's result: any of them may be printed.
	made traits
	// returned is what the function being read gives back.
	returned value
}

// functionName is the name of a function that the code defines.
const functionName = "<function>"

func (c *checker) program(lang string, in value) value {
	root := c.parseTree(lang)
	if root == nil {
		return unknown(in)
	}
	p := &program{checker: c, lang: lang, in: in, scopes: []map[string]value{{}}}
	top := root.children
	if lang == python {
		p.checkEncoding()
		p.checkPythonSyntax(root)
	} else {
		// JavaScript's imports exist before the first statement runs.
		slices.SortStableFunc(top, func(a, b *node) int { return hoisting(a) - hoisting(b) })
	}
	p.evalAll(top)
	// A function sees names that are bound after it, so each is read again at the end.
	for _, n := range top {
		if matches("*function_d*|class_d*|decorated_definition|export_statement", n.kind) {
			p.eval(n)
		}
	}
	return unknown(in).with(p.made & tainted)
}

func hoisting(n *node) int {
	if n.kind == "import_statement" {
		return 0
	}
	return 1
}

func (p *program) eval(n *node) value {
	if n.kind == "" || !p.descend() {
		return unknown()
	}
	defer p.ascend()
	p.source.at = n.start
	switch n.kind {
	case "identifier", "shorthand_property_identifier":
		return p.lookup(p.identifier(n))
	case "attribute", "member_expression":
		return p.member(p.eval(n.child(0)), text(p.identifier(n.child(-1))))
	case "subscript", "subscript_expression":
		return p.index(n)
	case "call", "call_expression", "new_expression":
		result := p.call(n)
		p.made |= result.traits
		return result
	case "this":
		if len(p.scopes) == 1 {
			return named("globalThis")
		}
	case "import":
		return named("require")
	case "string", "template_string":
		return p.stringLiteral(n)
	case "integer", "number", "true", "false", "none", "null":
		return text(n.text)
	case "concatenated_string":
		return p.join(p.evalAll(n.children), "")
	case "binary_operator", "binary_expression", "boolean_operator":
		return p.binary(n.operator(), p.eval(n.child(0)), p.eval(n.child(-1)))
	case "conditional_expression", "ternary_expression":
		return either(p.evalAll(n.children)...)
	case "list", "tuple", "array", "set", "dictionary", "object", "expression_list":
		return list(p.evalAll(n.children))
	case "keyword_argument", "pair":
		key := strings.Trim(n.child(0).text, `"'`)
		if n.kind == "pair" {
			p.eval(n.child(0))
		}
		v := p.eval(n.child(-1))
		v.key = key
		return v
	case "parenthesized_expression", "sequence_expression", "await", "await_expression", "type_assertion":
		all := p.evalAll(n.children)
		return at(all, len(all)-1)
	case "as_expression", "satisfies_expression", "non_null_expression", "list_splat", "spread_element":
		return p.eval(n.child(0))
	case "list_comprehension", "generator_expression", "set_comprehension", "dictionary_comprehension":
		p.evalAll(n.children[min(1, len(n.children)):])
		return unknown(p.eval(n.child(0)))
	}
	return p.statement(n)
}

func (p *program) statement(n *node) value {
	switch n.kind {
	case "assignment", "assignment_expression", "variable_declarator", "named_expression":
		v := unknown()
		if len(n.children) > 1 {
			v = p.eval(n.child(-1))
		}
		p.bind(n.child(0), v)
		return v
	case "augmented_assignment", "augmented_assignment_expression":
		p.bind(n.child(0), p.binary(strings.TrimSuffix(n.operator(), "="), p.eval(n.child(0)), p.eval(n.child(-1))))
	case "as_pattern":
		p.bind(n.child(-1), p.eval(n.child(0)))
	case "for_statement", "for_in_clause", "for_in_statement":
		rest := n.children
		if len(rest) > 1 && (p.lang == python || n.kind == "for_in_statement") {
			p.bind(rest[0], element(p.eval(rest[1])))
			rest = rest[2:]
		}
		p.conditional(rest)
	case "if_statement", "while_statement", "try_statement", "match_statement", "switch_statement":
		if n.kind == "while_statement" && matches("*os.fork()*", n.text) && oneOf(n.child(0).text, "True 1") &&
			!matches("*break*|*exit*|*return*|*wait*", n.text) {
			p.report(ruleDisrupt, "forking in an endless loop is a fork bomb")
		}
		p.conditional(n.children)
	case "function_definition", "function_declaration", "generator_function_declaration":
		p.bind(n.child(0), p.define(n))
	case "lambda", "arrow_function", "function_expression", "function", "generator_function", "method_definition":
		return p.define(n)
	case "class_definition":
		defer p.enterScope()()
		p.evalAll(n.children[min(1, len(n.children)):])
	case "return_statement":
		p.returned = unknown(p.returned, p.eval(n.child(0)))
	case "import_statement", "import_from_statement":
		p.imports(n)
	case "exec_statement":
		p.report(ruleEval, "exec runs a string as code")
	case "expression_statement":
		if only := n.child(0); only.kind == "identifier" && strings.Contains(only.text, hole) {
			p.report(ruleDynamic, "a whole statement is filled in at run time")
		}
		p.evalAll(n.children)
	default:
		return unknown(p.evalAll(n.children)...)
	}
	return unknown()
}

func (p *program) evalAll(nodes []*node) []value {
	values := make([]value, 0, len(nodes))
	for _, n := range nodes {
		v := p.eval(n)
		if oneOf(n.kind, "list_splat spread_element") && v.items != nil && p.spend(len(v.items)*costPerItem) {
			values = append(values, v.items...)
			continue
		}
		switch n.kind {
		case "shorthand_property_identifier":
			v.key = n.text
		case "keyword_argument", "pair":
		default:
			v.key = ""
		}
		values = append(values, v)
	}
	return values
}

func (p *program) conditional(nodes []*node) {
	p.branches++
	p.evalAll(nodes)
	p.branches--
}

func (p *program) enterScope() (leave func()) {
	p.scopes = append(p.scopes, map[string]value{})
	return func() { p.scopes = p.scopes[:len(p.scopes)-1] }
}

// bound looks a name up from the innermost scope outwards.
func (p *program) bound(name string) (value, bool) {
	for _, scope := range slices.Backward(p.scopes) {
		if v, ok := scope[name]; ok {
			return v, true
		}
	}
	return value{}, false
}

// define reads a function where it stands, and returns a value that can be called.
func (p *program) define(n *node) value {
	p.function(n, nil)
	return value{text: hole, name: functionName, definition: n}
}

// function reads a function's body: once where it is defined, with nothing
// known of its arguments, and again for each call.
func (p *program) function(n *node, args []value) value {
	if p.active[n] {
		return unknown(args...)
	}
	put(&p.active, n, true)
	defer p.enterScope()()
	returned, branches := p.returned, p.branches
	p.returned, p.branches = unknown(), 0
	defer func() { delete(p.active, n); p.returned, p.branches = returned, branches }()

	parameters := n.find("parameters lambda_parameters formal_parameters").children
	if n.kind == "arrow_function" && len(n.children) > 1 && n.child(0).kind == "identifier" {
		parameters = n.children[:1]
	}
	for i, parameter := range parameters {
		v, target := unknown(), parameter
		if oneOf(parameter.kind, "default_parameter typed_parameter typed_default_parameter assignment_pattern required_parameter optional_parameter") {
			if target = parameter.child(0); len(parameter.children) > 1 {
				v = either(v, p.eval(parameter.child(-1)))
			}
		}
		if given, ok := options(args).get(target.text); ok {
			v = given
		} else if i < len(args) && args[i].key == "" {
			v = args[i]
		}
		p.bind(target, v)
	}
	return unknown(p.eval(n.child(-1)), p.returned)
}

func (p *program) bind(target *node, v value) {
	switch target.kind {
	case "identifier", "shorthand_property_identifier_pattern":
		p.set(p.identifier(target), v)
	case "object_pattern":
		for _, field := range target.children {
			name := field.text
			if len(field.children) > 0 {
				name = strings.Trim(field.child(0).text, `"'`)
			}
			into := field
			if field.kind == "pair_pattern" {
				into = field.child(-1)
			}
			p.bind(into, p.member(v, text(name)))
		}
	case "pattern_list", "tuple_pattern", "list_pattern", "array_pattern":
		for i, each := range target.children {
			if len(v.items) == len(target.children) {
				p.bind(each, v.items[i])
			} else {
				p.bind(each, element(v))
			}
		}
	case "as_pattern_target", "list_splat_pattern", "rest_pattern":
		p.bind(target.child(0), v)
	case "assignment_pattern", "object_assignment_pattern":
		p.eval(target.child(-1))
		p.bind(target.child(0), v)
	case "attribute", "member_expression":
		p.eval(target.child(0))
		p.scopes[len(p.scopes)-1][target.text] = v
	default:
		p.eval(target)
	}
}

func (p *program) set(name string, v value) {
	v.key = ""
	old, bound := p.bound(name)
	if !bound {
		old = named(name)
	}
	switch {
	case p.branches == 0:
	case p.isSensitive(old.name):
		// A rebinding that may not happen must not hide what the name meant.
		return
	case bound && v.name == "" && v.items == nil:
		v = either(old, v)
	}
	p.scopes[len(p.scopes)-1][name] = v
}

// identifier returns a name as the interpreter sees it.
func (p *program) identifier(n *node) string {
	if p.lang == python {
		return norm.NFKC.String(n.text)
	}
	return unescape(n.text, true)
}

func named(name string) value { return value{text: hole, name: name} }

func list(items []value) value {
	v := unknown(items...)
	v.items = items
	return v
}

// element is any one of the things that iterating over v gives.
func element(v value) value {
	if len(v.items) > 0 {
		return either(v.items...)
	}
	return unknown(v).with(v.traits & (recursive | piped)).withPaths(v.paths)
}

func (p *program) lookup(name string) value {
	if v, ok := p.bound(name); ok {
		p.spend(len(v.text))
		return v
	}
	for _, module := range p.starred {
		if full := module + "." + name; p.effectOf(full) != noEffect {
			return p.reference(named(full))
		}
	}
	return p.reference(named(name))
}

// reference rejects any mention of eval, since it can be passed on and called
// elsewhere, and gives the value of names that stand for a constant.
func (p *program) reference(v value) value {
	switch v.name {
	case "eval", "exec", "execfile":
		if p.lang == python || v.name == "eval" {
			p.report(ruleEval, "%s runs a string as code", v.name)
		}
	case "sys.executable":
		v.text = "python3"
	case "process.execPath":
		v.text = "node"
	case "os.sep", "os.path.sep", "path.sep":
		v.text = "/"
	case "os.environ.HOME", "process.env.HOME":
		v.text = home
	case "sys.stdin", "process.stdin":
		return v.with(p.in.traits&tainted | piped)
	case "sys.argv", "process.argv", "os.environ", "process.env":
		return v.with(piped)
	}
	return v
}

func (p *program) member(object, property value) value {
	if field, ok := options(object.items).get(property.text); ok {
		return field
	}
	name := property.text
	if !property.known() {
		name = hole
	}
	if v, ok := p.bound(object.name + "." + name); ok {
		return v
	}
	v := element(object)
	switch {
	case oneOf(name, "__dict__ __call__ default promises") && object.name != "":
		return object
	case oneOf(name, "__builtins__ __globals__ mainModule"):
		v.name = "builtins"
	case name == "constructor" && (object.name == functionName || strings.HasSuffix("."+object.name, ".constructor")):
		v.name = "Function"
	case object.name == "sys.modules":
		v.name = name
	case p.isGlobalObject(object.name) && name != hole:
		v.name = name
	case name == "parent" && strings.HasPrefix(object.text, "/"):
		return text(object.text + "/..")
	case len(object.name) < 200:
		v.name = object.name + "." + name
	}
	return p.reference(v)
}

func (p *program) isGlobalObject(name string) bool {
	if p.lang == python {
		return oneOf(name, "builtins __builtins__ __builtin__ globals() locals()")
	}
	return oneOf(name, "globalThis global window self builtins")
}

func (p *program) index(n *node) value {
	object, key := p.eval(n.child(0)), at(p.evalAll(n.children[min(1, len(n.children)):]), len(n.children)-2)
	if slice := n.child(-1); slice.kind == "slice" {
		if strings.ReplaceAll(slice.text, " ", "") == "::-1" && object.is(stringy) {
			return reversed(object)
		}
		return element(object)
	}
	if i, err := strconv.Atoi(key.text); err == nil && i >= 0 && i < len(object.items) {
		return object.items[i]
	}
	return p.member(object, key)
}

func reversed(v value) value {
	if !v.known() {
		return unknown(v)
	}
	letters := []rune(v.text)
	slices.Reverse(letters)
	return v.withText(string(letters))
}

func (p *program) binary(operator string, left, right value) value {
	switch {
	case operator == "+" && (left.items != nil || right.items != nil) && p.spend((len(left.items)+len(right.items))*costPerItem):
		return list(slices.Concat(elements(left), elements(right)))
	case operator == "+":
		return p.join([]value{left, right}, "")
	case operator == "/" && p.lang == python:
		return p.joinPath([]value{left, right})
	case operator == "%" && left.is(stringy):
		formatted, _ := p.format(left, elements(right))
		return formatted
	case oneOf(operator, "or || ??"):
		if p.isSensitive(left.name) {
			return left
		}
		return either(left, right)
	}
	return unknown(left, right)
}

// elements returns a list's items, or else the value as the only one.
func elements(v value) []value {
	if v.items != nil {
		return v.items
	}
	return []value{v}
}

// joinPath starts afresh at an absolute element, as Python does.
func (p *program) joinPath(parts []value) value {
	for i := len(parts) - 1; i > 0 && p.lang == python; i-- {
		if strings.HasPrefix(parts[i].text, "/") {
			return p.join(parts[i:], "/")
		}
	}
	return p.join(parts, "/")
}

func (p *program) stringLiteral(n *node) value {
	var pieces []value
	raw := false
	for _, part := range n.children {
		switch part.kind {
		case "string_start":
			raw = strings.ContainsAny(part.text, "rR")
		case "string_end":
		case "interpolation", "template_substitution":
			v := at(p.evalAll(part.children), 0)
			pieces = append(pieces, value{text: v.text, traits: v.traits, paths: v.paths})
		default:
			if raw {
				pieces = append(pieces, text(part.text))
			} else {
				pieces = append(pieces, text(unescape(part.text, p.lang != python)))
			}
		}
	}
	return p.join(pieces, "").with(stringy)
}
