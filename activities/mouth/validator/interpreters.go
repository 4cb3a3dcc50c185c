package validator

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// interpreter says where a program that runs code finds that code.
type interpreter struct {
	language string
	grammar
	// inline options carry code, and preload options name a file of it.
	inline, preload string
	// inert options mean that no code is run, and interactive ones that
	// standard input is run whatever else is.
	inert, interactive string
}

func interpreterNamed(name string) (interpreter, bool) {
	switch strings.TrimRight(strings.TrimSuffix(name, ".exe"), "0123456789.") {
	case "sh", "bash", "dash", "zsh", "ksh", "mksh", "ash", "rbash", "csh", "tcsh", "fish", "yash", "posh", "hush":
		return interpreter{
			language: bash, grammar: grammar{valued: "-o -O --rcfile --init-file"},
			preload: "--rcfile --init-file", inert: "-n",
		}, true
	case "python", "pypy", "ipython", "py", "micropython", "jython":
		return interpreter{
			language: python, grammar: grammar{valued: "-c -m -W -X", final: "-c -m"},
			inline: "-c", inert: "-V -h", interactive: "-i",
		}, true
	case "node", "nodejs", "qjs":
		return nodeLike(javascript), true
	case "tsx", "ts-node", "bun", "deno", "zx":
		return nodeLike(typescript), true
	case "perl":
		return interpreter{language: "perl", grammar: grammar{valued: "-e -E -I -M -m"}, inline: "-e -E", inert: "-v"}, true
	case "ruby", "irb", "jruby":
		return interpreter{language: "ruby", grammar: grammar{valued: "-e -I -r -C"}, inline: "-e", inert: "-c"}, true
	case "php":
		return interpreter{language: "php", grammar: grammar{valued: "-r -R -B -E -d -c"}, inline: "-r -R -B -E", inert: "-l -v"}, true
	case "lua", "luajit", "Rscript", "R", "julia", "tclsh", "wish", "osascript", "groovy", "elixir", "guile", "racket", "jshell", "expect":
		return interpreter{language: "script", grammar: grammar{valued: "-e -c"}, inline: "-e -c"}, true
	case "pwsh", "powershell":
		const inline = "-c -Command -command"
		return interpreter{language: bash, grammar: grammar{valued: inline + " -ExecutionPolicy -File"}, inline: inline, preload: "-File"}, true
	}
	return interpreter{}, false
}

func nodeLike(language string) interpreter {
	const inline, preload = "-e --eval -p --print -pe", "-r --require --import --loader"
	return interpreter{
		language: language, grammar: grammar{valued: inline + " " + preload + " --input-type --env-file -C --conditions"},
		inline: inline, preload: preload, inert: "-c --check -v", interactive: "-i --interactive",
	}
}

// interpreter handles the programs that run code.
func (c *checker) interpreter(cmd command) (value, bool) {
	switch cmd.name {
	case "psql", "mysql", "mariadb", "sqlite3", "sqlite", "duckdb", "sqlcmd":
		c.databaseClient(cmd)
		return c.filter(cmd), true
	case "awk", "gawk", "mawk", "nawk":
		c.awk(cmd)
		return c.filter(cmd), true
	case "sed", "gsed":
		c.sed(cmd)
		return c.filter(cmd), true
	}
	run, ok := interpreterNamed(cmd.name)
	if !ok {
		return value{}, false
	}
	defer c.subshell()()
	c.scope.args = nil
	return unknown(c.interpret(run, cmd), c.filter(cmd)), true
}

func (c *checker) interpret(run interpreter, cmd command) value {
	if oneOf(cmd.name, "pwsh powershell") {
		if slices.ContainsFunc(cmd.args, func(arg value) bool { return matches("-e|-ec|-enc*", strings.ToLower(arg.text)) }) {
			c.runsUntrusted(value{traits: decoded}, cmd.name)
		}
		defer c.waive(ruleSyntax | ruleDynamic)()
	}
	opts, operands := run.parse(cmd.args)
	for run.language == bash && strings.HasPrefix(at(operands, 0).text, "+") {
		// Shells also take +x, which undoes -x.
		run.inert = ""
		var more options
		more, operands = run.parse(append([]value{text("-" + operands[0].text[1:])}, operands[1:]...))
		if opts = append(opts, more...); !c.spend(len(operands) * costPerStep) {
			return value{}
		}
	}
	if opts.has("--version --help") || opts.has(run.inert) && !opts.has("-i") {
		return value{}
	}
	if oneOf(cmd.name, "deno bun") && oneOf(at(operands, 0).text, "run eval") {
		evaluates := operands[0].text == "eval"
		if _, operands = run.parse(operands[1:]); evaluates {
			return c.code(run.language, cmd.name+" eval", at(operands, 0), nil, cmd.in)
		}
	}
	for _, file := range opts.all(run.preload) {
		c.runScript(run.language, cmd, []value{file})
	}
	if opts.has(run.interactive) {
		c.runInput(run.language, cmd.name, cmd.in, nil)
	}

	if module, ok := opts.get("-m"); ok && run.language == python {
		return c.pythonModule(module, operands, cmd.in)
	}
	if inline := opts.all(run.inline); len(inline) > 0 && inline[0].text != "-" {
		return c.code(run.language, cmd.name+" "+inline[0].key, c.join(inline, "\n"), nil, cmd.in)
	}
	if run.language == bash && opts.has("-c") {
		return c.shellCode(cmd.name+" -c", at(operands, 0), from(operands, 1), cmd.in)
	}
	if len(operands) == 0 || run.language == bash && opts.has("-s") {
		return c.runInput(run.language, cmd.name, cmd.in, append([]value{text(cmd.name)}, operands...))
	}
	if run.language != bash {
		c.notePublisher(command{name: path.Base(operands[0].text), args: operands[1:]})
	}
	return c.runScript(run.language, cmd, operands)
}

func (c *checker) pythonModule(module value, args []value, in value) value {
	switch module.text {
	case "code", "pdb", "asyncio", "IPython":
		c.runInput(python, "python -m "+module.text, in, nil)
	case "timeit":
		opts, statements := grammar{valued: "-s -n -r -u"}.parse(args)
		return c.code(python, "timeit", c.join(append(opts.all("-s"), statements...), "\n"), nil, in)
	}
	c.runFile(python, module.withText(strings.ReplaceAll(module.text, ".", "/")+".py"), nil, in)
	if !module.known() {
		return unknown(in)
	}
	return c.run(append([]value{text(module.text)}, args...), in)
}

// runScript checks the script that an interpreter's first operand names.
func (c *checker) runScript(lang string, cmd command, operands []value) value {
	script := operands[0]
	switch {
	case isStandardInput(script.text), script.opaque() && cmd.in.is(tainted):
		return c.runInput(lang, cmd.name, cmd.in, operands)
	case c.runsUntrusted(script, cmd.name):
	case script.is(piped):
		c.report(rulePipe, "a pipe decides what %s runs", cmd.name)
	case isAddress(script.text):
		c.runsUntrusted(value{traits: downloaded}, cmd.name)
	case strings.HasPrefix(script.text, "/dev/fd/"):
		return c.runInput(lang, cmd.name, c.content(script), operands)
	default:
		return c.runFile(lang, script, operands, cmd.in)
	}
	return unknown()
}

// runInput checks a program that an interpreter reads from a stream.
func (c *checker) runInput(lang, runner string, in value, args []value) value {
	if in.text == "" && !in.is(piped) {
		in = c.written["/dev/fd/0"]
	}
	if c.runsUntrusted(in, runner) {
		return unknown()
	}
	if in.is(piped) && lang != sql {
		c.report(rulePipe, "%s runs another command's output as code", runner)
	}
	if in.file != "" {
		return c.runContent(lang, in.file, in, args, value{})
	}
	if in.is(piped) && in.opaque() {
		return unknown()
	}
	return c.code(lang, "the input of "+runner, in, args, value{})
}

// runFile checks a script, if the code wrote it or the workspace has it. An
// empty language leaves the choice to the file, as the kernel does.
func (c *checker) runFile(lang string, name value, args []value, in value) value {
	return c.runContent(lang, c.resolve(name.text), c.content(name), args, in)
}

func (c *checker) runContent(lang, file string, content value, args []value, in value) value {
	if c.running[file] || c.facts != nil && content.file != "" && lang != "" && lang != bash {
		return unknown(in)
	}
	label := quote(file)
	content, ok := c.load(content)
	if !ok {
		if lang == "" || lang == bash {
			c.runsUntrusted(value{traits: c.unpackedInto(file)}, label)
		}
		return unknown(in)
	}
	if lang == "" {
		c.noteProgram(shebang(content.text))
		run, _ := interpreterNamed(cmp.Or(shebang(content.text), "sh"))
		if lang = run.language; lang == "" && !content.is(tainted) || c.facts != nil && lang != bash {
			return unknown(in)
		}
		defer c.subshell()()
	}
	var waived ruleSet
	switch {
	case content.is(project):
		waived = unreadable | ruleDataLoss
	case content.is(fragment):
		waived = ruleSyntax
	}
	// Cutting a test case out of a source file is common; generating shell code is eval by another name.
	if content.opaque() && lang != bash && !content.is(tainted) {
		return unknown(in)
	}
	// What a project's script may do says nothing of a new script that it calls.
	outer := c.waived
	c.waived = c.waived&^c.inherited | waived
	inherited := c.inherited
	c.inherited = c.waived &^ (outer &^ inherited)
	put(&c.running, file, true)
	defer func() { c.waived, c.inherited, c.running[file] = outer, inherited, false }()
	return c.code(dialect(lang, file), label, content, args, in)
}

func (c *checker) databaseClient(cmd command) {
	inline, files := "-e --execute --init-command", ""
	valued := "-h -u -P -D -S"
	switch cmd.name {
	case "psql":
		inline, files, valued = "-c --command", "-f --file", "-d -h -p -U -v -o -F -P"
	case "sqlcmd":
		inline, files, valued = "-Q -q", "-i", "-S -U -P -d"
	case "sqlite3", "sqlite", "duckdb":
		inline, files, valued = "-cmd -c", "-init", "-separator -nullvalue -newline"
	}
	args := cmd.args
	if files == "-init" {
		// These clients' long options have one dash, and must not be read as clusters.
		args = slices.DeleteFunc(slices.Clone(args), func(arg value) bool {
			return strings.HasPrefix(arg.text, "-") && !strings.ContainsAny(arg.text, " \n") && !oneOf(arg.text, inline+" "+files+" "+valued)
		})
	}
	opts, operands := grammar{valued: inline + " " + files + " " + valued, mixed: true}.parse(args)
	statements := opts.all(inline)
	if files == "-init" {
		statements = append(statements, from(operands, 1)...)
	}
	for _, statement := range statements {
		c.code(sql, cmd.name, statement, nil, value{})
	}
	for _, file := range opts.all(files) {
		c.runScript(sql, cmd, []value{file})
	}
	if len(statements) == 0 && !opts.has(files) {
		c.runInput(sql, cmd.name, cmd.in, nil)
	}
}

func isStandardInput(name string) bool {
	name = path.Clean(name)
	return name == "-" || name == "/dev/stdin" || strings.HasSuffix(name, "/fd/0")
}

func isAddress(name string) bool {
	return strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://")
}
