package validator

import (
	"path"
	"strings"
)

// run checks one command, however it came to be started, and returns what it prints.
func (c *checker) run(args []value, in value) value {
	if len(args) == 0 || !c.descend() {
		return value{}
	}
	defer c.ascend()
	c.spend(len(args) * costPerStep / 4)
	program := args[0]
	cmd := command{name: path.Base(program.text), args: args[1:], in: in}
	if c.runsUntrusted(program, "the command") {
		return unknown(in)
	}
	if hidden := strings.Contains(cmd.name, hole) || isPattern(cmd.name); hidden || program.is(computed) {
		if !c.runsUntrusted(c.content(program), "the command") {
			c.report(ruleDynamic, "the name of the command is not spelled out")
		}
		if hidden {
			return unknown(in)
		}
	}

	if file, ok := c.installed[cmd.name]; ok && cmd.name == program.text {
		c.runFile("", text(file), args, in)
	} else if _, pathChanged := c.scope.vars["PATH"]; pathChanged && c.content(program).file == "" {
		c.runFile("", program, args, in)
	} else if strings.Contains(program.text, "/") {
		if original := c.content(program).file; original != "" {
			cmd.name = path.Base(original) // a copy or a link goes by its first name
		}
		c.runFile("", program, args, in)
	}
	c.note(cmd)
	c.applyCommandRules(cmd)
	c.destructive(cmd)
	for _, handle := range [...]func(*checker, command) (value, bool){
		(*checker).builtin, (*checker).stream, (*checker).interpreter, (*checker).wrapper, (*checker).launcher,
	} {
		if out, ok := handle(c, cmd); ok {
			return out
		}
	}
	c.unlistedWrapper(cmd)
	return c.filter(cmd)
}

func isPattern(name string) bool {
	return strings.ContainsAny(name, "*?") || strings.Contains(name, "[") && strings.Contains(name, "]")
}

// builtin handles the commands that change or use the shell's own state.
func (c *checker) builtin(cmd command) (value, bool) {
	switch cmd.name {
	case "eval", "iex", "Invoke-Expression":
		code := c.join(cmd.args, " ")
		if !code.is(tainted) {
			c.report(ruleEval, "%s runs a string as code", cmd.name)
		}
		return c.code(bash, cmd.name, code, nil, cmd.in), true
	case "source", ".":
		if _, operands := (grammar{valued: "-p"}).parse(cmd.args); len(operands) > 0 {
			return c.runScript(bash, cmd, operands), true
		}
	case "trap":
		if _, operands := (grammar{}).parse(cmd.args); len(operands) > 1 {
			c.shellCode("trap", operands[0], nil, value{})
		}
	case "alias":
		for _, arg := range cmd.args {
			if name, body, ok := strings.Cut(arg.text, "="); ok {
				c.hook("an alias", arg.withText(body))
				put(&c.scope.aliases, name, arg.withText(body))
			}
		}
	case "hash", "enable":
		if opts, _ := cmd.parse(""); opts.has("-p -f") {
			c.report(ruleDynamic, "%s makes a name run some other program", cmd.name)
		}
	case "cd", "pushd":
		_, operands := cmd.parse("")
		c.changeFolder(at(append(operands, text(home)), 0).text)
	case "popd":
		c.cwd = "."
	case "pwd":
		return c.workingFolder(), true
	case "set":
		if i := cmd.index("--"); i >= 0 {
			c.scope.args = append([]value{unknown()}, cmd.args[i+1:]...)
		}
	case "shift":
		c.scope.args = from(c.scope.args, 1)
	case "read", "mapfile", "readarray":
		c.read(cmd)
	case "export", "declare", "typeset", "local", "readonly":
		for _, arg := range cmd.args {
			c.assignText(arg)
		}
	case "test", "[", "let", "unset":
		for _, arg := range cmd.args {
			c.subscript(arg)
		}
	case "true", "false", ":":
	default:
		return value{}, false
	}
	return value{}, true
}

func (c *checker) read(cmd command) {
	opts, names := cmd.parse("-C -c -d -n -N -p -u")
	for _, callback := range opts.all("-C") {
		c.shellCode(cmd.name+" -C", callback, []value{{}, unknown(), unknown(cmd.in)}, value{})
	}
	for _, name := range append(names, text("REPLY")) {
		c.subscript(name)
		line := unknown(cmd.in).withText(hole + name.text).with(cmd.in.traits & recursive)
		line.paths = cmd.in.paths
		put(&c.scope.vars, name.text, line)
	}
}
