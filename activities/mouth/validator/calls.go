package validator

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// invocation is one call of a function or a method.
type invocation struct {
	name     string
	receiver value
	args     []value // the positional ones
	keywords options // with the fields of a JavaScript options object
}

// argument returns an argument that may be given by position or by one of some keywords.
func (call invocation) argument(position int, keywords string) value {
	if v, ok := call.keywords.get(keywords); ok {
		return v
	}
	return at(call.args, position)
}

func (call invocation) enabled(keyword string) bool {
	v, ok := call.keywords.get(keyword)
	return ok && !oneOf(v.text, "False false None null 0")
}

func (p *program) call(n *node) value {
	var callee, receiver value
	target, method := n.child(0), ""
	if oneOf(target.kind, "attribute member_expression") {
		receiver, method = p.eval(target.child(0)), p.identifier(target.child(-1))
		callee = p.member(receiver, text(method))
	} else {
		callee = p.eval(target)
	}
	var all []value
	if last := n.child(-1); oneOf(last.kind, "argument_list arguments") {
		all = p.evalAll(last.children)
	} else if last != target {
		all = []value{p.eval(last)}
	}
	if p.lang != python && oneOf(method, "call apply bind") && receiver.name != "" {
		if callee, all = receiver, from(all, 1); method == "bind" && len(all) == 0 {
			return callee
		} else if method == "apply" {
			all = at(all, 0).items
		}
	}
	if oneOf(callee.name, "Reflect.apply Reflect.construct") {
		callee, all = at(all, 0), at(all, len(all)-1).items
	}
	p.source.at = n.start
	if callee.definition != nil && slices.ContainsFunc(all, isInformative) && p.mayReread() {
		return p.function(callee.definition, all)
	}
	result := p.invoke(callee, receiver, method, all)
	p.callBack(result, all)
	return result
}

// mayReread bounds the extra readings of functions. Each is read where it is
// defined in any case, so a large module need not be refused.
func (p *program) mayReread() bool {
	const deepest = 4
	return len(p.active) < deepest && p.spent < workBudget/2
}

func isInformative(v value) bool {
	return v.text != hole || v.traits != 0 || v.items != nil || v.paths != nil || v.name != ""
}

// callBack reads again the functions that are passed to a download, with what it gives them.
func (p *program) callBack(result value, args []value) {
	for _, arg := range args {
		if arg.definition != nil && result.is(tainted) && p.mayReread() {
			p.function(arg.definition, []value{unknown(result)})
		}
	}
}

func (p *program) invoke(callee, receiver value, method string, all []value) value {
	call := invocation{name: callee.name, receiver: receiver}
	for _, arg := range all {
		switch {
		case arg.key != "":
			call.keywords = append(call.keywords, arg)
		case p.lang != python && at(arg.items, 0).key != "":
			call.keywords = append(call.keywords, arg.items...)
		default:
			call.args = append(call.args, arg)
		}
	}
	p.applyCallRules(call.name)
	if owner, ok := strings.CutSuffix(call.name, "."+hole); ok && p.isSensitive(owner) {
		p.report(ruleDynamic, "the function that is called in %s is chosen at run time", owner)
	}
	if strings.HasSuffix(call.name, ".constructor()") {
		p.report(ruleEval, "calling a function's constructor runs a string as code")
	}
	result := unknown(unknown(all...), callee).with(callee.traits & piped)
	if call.name != "" {
		result.name = call.name + "()"
	}
	if effect := p.effectOf(call.name); effect != noEffect {
		p.danger(effect, call)
		return p.outcome(effect, call, result)
	}
	if v, ok := p.stringMethod(method, call); ok {
		return v
	}
	return p.objectMethod(method, call, result)
}

// danger applies the rules to a call of a library function.
func (p *program) danger(effect effect, call invocation) {
	first := at(call.args, 0)
	if len(call.args) == 0 {
		first, _ = call.keywords.get("args cmd command path file stmt")
	}
	switch effect {
	case evaluates:
		p.report(ruleEval, "%s runs data as code", call.name)
	case evaluatesString:
		if p.lang == python && first.is(stringy) {
			p.code(python, call.name, first, nil, value{})
		} else if !p.runsUntrusted(value{traits: first.traits}, call.name) && first.is(stringy) {
			p.report(ruleEval, "%s runs a string as code", call.name)
		}
	case deserializes:
		if call.name != "yaml.load" && !p.runsUntrusted(first, call.name) && first.known() && first.is(stringy) {
			p.report(ruleEval, "%s can run code that is hidden in its input", call.name)
		}
	case runsShell:
		p.made |= p.shellCode(call.name, first, nil, p.inputOf(call)).traits
	case runsArguments:
		p.spawn(call, first)
	case runsProgram:
		args := call.args
		if strings.HasPrefix(call.name, "os.spawn") {
			args = from(args, 1)
		}
		rest := from(args, 1)
		if strings.HasPrefix(call.name, "os.") {
			if items := at(rest, 0).items; items != nil {
				rest = items
			}
			rest = from(rest, 1)
		}
		p.launch(append([]value{at(args, 0)}, rest...), p.inputOf(call))
	case runsFile:
		if call.enabled("eval") {
			p.report(ruleEval, "%s runs a string as code", call.name)
		}
		p.runFile(p.lang, first, nil, value{})
	case redirects:
		if first.is(downloaded) {
			p.report(ruleRemoteShell, "the code joins a network connection to its standard streams")
		}
	case deletes, deletesTree:
		p.remove(call.name, first, effect == deletesTree)
	}
}

// outcome returns what a library function gives, and records what it does to files.
func (p *program) outcome(effect effect, call invocation, result value) value {
	first := at(call.args, 0)
	switch effect {
	case runsShell, runsArguments:
		return result.with(p.made & tainted)
	case importsModule:
		return p.module(first)
	case downloadsTo:
		p.write(call.argument(1, "filename out"), result.with(downloaded), false)
		return result.with(downloaded)
	case downloads:
		return result.with(downloaded)
	case decodes:
		return result.with(decoded)
	case opens:
		return p.open(first, call.argument(1, "mode"), p.lang != python)
	case readsFile:
		if first.text == "0" || isStandardInput(first.text) {
			return unknown(p.in).with(piped)
		}
		return unknown(p.content(first))
	case writesFile:
		p.write(first, at(call.args, 1), strings.Contains(call.name, "append"))
	case copiesFile:
		p.write(at(call.args, 1), p.content(first), false)
	case walks:
		result.paths = first.candidates()
		return result.with(recursive)
	case joinsPath:
		return p.joinPath(call.args)
	case expandsPath:
		return expandHome(first)
	case givesHome:
		return text(home)
	case changesFolder:
		p.changeFolder(first.text)
	case getsMember:
		return p.member(first, at(call.args, 1))
	case readsInput:
		return result.with(p.in.traits&tainted | piped)
	case passesOn:
		if call.name == "functools.partial" && len(call.args) > 1 {
			p.invoke(first, value{}, "", call.args[1:])
		}
		if len(call.args) > 0 {
			return first
		}
	}
	return result
}

func expandHome(v value) value {
	for _, prefix := range []string{"~", "$HOME", "${HOME}"} {
		if rest, ok := strings.CutPrefix(v.text, prefix); ok {
			return v.withText(home + rest)
		}
	}
	return v
}

// open returns a handle on a file.
func (p *program) open(name, mode value, writing bool) value {
	if strings.Contains(mode.text, "w") || writing {
		p.write(name, value{}, false)
	}
	handle := unknown(p.content(name))
	handle.file = name.text
	return handle
}

// inputOf returns the standard input that a call gives to the command it starts.
func (p *program) inputOf(call invocation) value {
	if in, ok := call.keywords.get("input stdin"); ok && in.name != "subprocess.DEVNULL" {
		return value{text: in.text, traits: in.traits | piped}
	}
	if oneOf(call.name, "pty.spawn child_process.spawn") && !call.keywords.has("stdio") {
		return unknown().with(piped)
	}
	return p.in
}

func (p *program) spawn(call invocation, first value) {
	args := elements(first)
	if p.lang != python {
		args = slices.Concat(args, call.argument(1, "args").items)
	}
	if folder, ok := call.keywords.get("cwd"); ok {
		defer p.subshell()()
		p.changeFolder(folder.text)
	}
	switch program, ok := call.keywords.get("executable"); {
	case call.enabled("shell"):
		p.made |= p.shellCode(call.name, p.join(args, " "), nil, p.inputOf(call)).traits
	case ok:
		p.launch(append([]value{program}, from(args, 1)...), p.inputOf(call))
	default:
		p.launch(args, p.inputOf(call))
	}
}

// launch checks a command that is started without a shell. Passing on an
// argument list is how most helper functions work, so an unknown program is
// only rejected when it comes from outside.
func (p *program) launch(args []value, in value) {
	if program := at(args, 0); !program.opaque() || program.is(tainted|piped) {
		defer p.subshell()()
		p.made |= p.run(args, in).traits
	}
}

// stringMethod folds the methods with which a command or a name is commonly put together.
func (p *program) stringMethod(method string, call invocation) (value, bool) {
	receiver, first := call.receiver, at(call.args, 0)
	switch {
	case oneOf(call.name, "os.getenv os.environ.get Deno.env.get") && first.text == "HOME":
		return text(home), true
	case call.name == "Buffer.from" && oneOf(at(call.args, 1).text, "base64 base64url hex"):
		return unknown(first).with(decoded), true
	case call.name == "chr":
		if code, err := strconv.ParseInt(first.text, 0, 32); err == nil {
			return text(string(rune(code))).with(stringy), true
		}
		return unknown(first).with(decoded), true
	case call.name == "shlex.split":
		return list(first.fields()), true
	case method == "join" && p.lang == python && first.items != nil:
		return p.join(first.items, receiver.text).with(stringy), true
	case method == "join" && receiver.items != nil:
		return p.join(receiver.items, first.text).with(stringy), true
	case method == "expanduser":
		return expandHome(receiver), true
	case oneOf(method, "strip trim encode decode toString resolve absolute"):
		return receiver, receiver.text != hole
	case !receiver.is(stringy):
	case method == "split" && strings.TrimSpace(first.text) == "" && p.spend(len(receiver.text)*costPerStep):
		return list(receiver.fields()), true
	case method == "concat":
		return p.join(append([]value{receiver}, call.args...), ""), true
	case oneOf(method, "lower toLowerCase") && receiver.known():
		return receiver.withText(strings.ToLower(receiver.text)), true
	case oneOf(method, "replace replaceAll") && first.known() && first.text != "":
		return p.replace(receiver, first.text, at(call.args, 1)), true
	case method == "format":
		for i, arg := range call.args {
			before, after, _ := strings.Cut(receiver.text, "{}")
			if len(before) < len(receiver.text) {
				receiver = p.join([]value{receiver.withText(before), arg, text(after)}, "")
			}
			receiver = p.replace(receiver, "{"+strconv.Itoa(i)+"}", arg)
		}
		for _, keyword := range call.keywords {
			receiver = p.replace(receiver, "{"+keyword.key+"}", keyword)
		}
		return receiver, true
	}
	return value{}, false
}

// objectMethod handles methods of files, paths and database connections, whose types are not known.
func (p *program) objectMethod(method string, call invocation, result value) value {
	receiver, first := call.receiver, at(call.args, 0)
	switch method {
	case "write", "writelines":
		p.write(text(receiver.file), first, true)
	case "write_text", "write_bytes":
		p.write(receiver, first, false)
	case "open":
		if !receiver.opaque() {
			return p.open(receiver, call.argument(0, "mode"), false)
		}
	case "pipe":
		p.write(text(first.file), unknown(receiver), true)
	case "copyfileobj":
		p.write(text(at(call.args, 1).file), unknown(first), true)
	case "unlink", "rmdir":
		p.remove(method, receiver, false)
	case "iterdir", "glob", "rglob":
		if result.paths = receiver.candidates(); method != "iterdir" {
			result.paths = []string{path.Join(receiver.text, first.text)}
		}
		return result.with(recursive)
	case "_compile":
		if p.lang != python {
			p.danger(evaluates, call)
		}
	case "exec_command":
		p.danger(runsShell, call)
	case "__subclasses__":
		if matches("*.__base*|*.__mro__*|object.*", call.name) {
			p.report(ruleEval, "walking from object to its subclasses reaches code that the text does not name")
		}
	case "execute", "executescript", "executemany", "exec", "query", "raw", "$executeRawUnsafe", "$queryRawUnsafe":
		if word, _, _ := strings.Cut(strings.TrimSpace(first.text), " "); first.is(stringy) && startsStatement(strings.ToUpper(word)) {
			defer p.waive(ruleSyntax | ruleDynamic)()
			p.code(sql, method+"()", text(first.text), nil, value{})
		}
	}
	return result
}
