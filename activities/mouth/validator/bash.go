package validator

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

// shellScope is one shell's state.
type shellScope struct {
	vars      map[string]value
	functions map[string]*shellFunction
	aliases   map[string]value
	args      []value // from $0; nil when they are not known
	// forks counts the enclosing pipelines and background jobs.
	forks int
}

type shellFunction struct {
	body   *syntax.Stmt
	source *source
	// active is set while the body is being read, and forks is the count at its start.
	active bool
	forks  int
}

var shellParsers = sync.Pool{New: func() any { return syntax.NewParser() }}

// bash reads the current source in the current shell. Like a shell, it goes
// through the statements that come before a syntax error.
func (c *checker) bash(args []value, in value) value {
	stmts, failure := parseShell(c.source.text)
	if failure != nil {
		c.reportShellError(failure)
	}
	outer := c.scope.args
	if args != nil {
		c.scope.args = args
	}
	out := c.stmts(stmts, in)
	c.scope.args = outer
	return out
}

func parseShell(code string) (stmts []*syntax.Stmt, failure error) {
	parser := shellParsers.Get().(*syntax.Parser)
	for stmt, err := range parser.StmtsSeq(&shallowReader{rest: literalReturns(code)}) {
		if err != nil {
			failure = err
		} else if failure == nil {
			stmts = append(stmts, stmt)
		}
	}
	shellParsers.Put(parser)
	return stmts, failure
}

func (c *checker) reportShellError(err error) {
	var parseErr syntax.ParseError
	var langErr syntax.LangError
	switch {
	case errors.Is(err, errTooDeep):
		c.reportTooDeep()
	case errors.As(err, &parseErr) && literalReturns(c.source.text) != c.source.text:
		c.source.at = strings.IndexByte(c.source.text, '\r')
		c.report(ruleSyntax, "Bash reads a carriage return as part of a word; end every line with a line feed alone")
	case errors.As(err, &parseErr):
		c.moveTo(parseErr.Pos)
		c.report(ruleSyntax, "this is not valid Bash: %.200s", parseErr.Text)
	case errors.As(err, &langErr):
		c.moveTo(langErr.Pos)
		c.report(ruleSyntax, "this is not valid Bash: it has no %s", langErr.Feature)
	default:
		c.report(ruleSyntax, "this is not valid Bash: %v", err)
	}
}

// literalReturns hides carriage returns from the parser. It takes them for white
// space and Bash does not, so one could make a command look like a comment.
// Only the line endings of a file that is CRLF throughout are left.
func literalReturns(code string) string {
	returns := strings.Count(code, "\r")
	if returns == 0 {
		return code
	}
	if returns == strings.Count(code, "\r\n") && returns == strings.Count(code, "\n") {
		return strings.ReplaceAll(code, "\\\r", "\\_")
	}
	return strings.ReplaceAll(code, "\r", "_")
}

var errTooDeep = errors.New("nested too deeply")

// shallowReader stops the parser, which recurses without a bound, before it
// overflows the stack. The parser reads a kilobyte at a time from wherever it is.
type shallowReader struct {
	rest  string
	reads int
}

func (r *shallowReader) Read(p []byte) (int, error) {
	const maxFrames = 20 * maxDepth
	var frame [1]uintptr
	if r.reads++; r.reads%4 == 0 && runtime.Callers(maxFrames, frame[:]) > 0 {
		return 0, errTooDeep
	}
	n, err := strings.NewReader(r.rest).Read(p)
	r.rest = r.rest[n:]
	return n, err
}

func (c *checker) moveTo(pos syntax.Pos) { c.source.at = int(pos.Offset()) }

// subshell starts a copy of the shell, which lasts until the returned function is called.
func (c *checker) subshell() (leave func()) {
	scope, cwd := c.scope, c.cwd
	c.spend((len(scope.vars) + len(scope.functions) + len(scope.aliases)) * 32)
	c.scope = &shellScope{maps.Clone(scope.vars), maps.Clone(scope.functions), maps.Clone(scope.aliases), scope.args, scope.forks}
	return func() { c.scope, c.cwd = scope, cwd }
}

// stmts reads statements that share a standard input, and returns what they print.
func (c *checker) stmts(stmts []*syntax.Stmt, in value) value {
	if len(stmts) == 1 {
		return c.stmt(stmts[0], in)
	}
	var printed []value
	for _, stmt := range stmts {
		if out := c.stmt(stmt, in); out.text != "" {
			printed = append(printed, out)
		}
	}
	return c.join(printed, "")
}

// branch reads statements that may or may not run.
func (c *checker) branch(stmts []*syntax.Stmt, in value) value {
	c.branches++
	defer func() { c.branches-- }()
	return c.stmts(stmts, in)
}

func (c *checker) stmt(stmt *syntax.Stmt, in value) value {
	if stmt == nil || !c.descend() {
		return value{}
	}
	defer c.ascend()
	c.moveTo(stmt.Position)
	in, outputs := c.redirect(stmt.Redirs, in)
	if stmt.Background {
		c.scope.forks++
	}
	out := c.compound(stmt.Cmd, in)
	if stmt.Background {
		c.scope.forks--
	}
	for _, file := range outputs {
		c.moveTo(stmt.Position)
		c.write(file, out, file.key == appendKey)
	}
	if len(outputs) > 0 {
		return value{}
	}
	return out
}

const appendKey = ">>"

// redirect returns a statement's standard input, and the files that take its output.
func (c *checker) redirect(redirects []*syntax.Redirect, in value) (_ value, outputs []value) {
	for _, r := range redirects {
		descriptor := ""
		if r.N != nil {
			descriptor = r.N.Value
		}
		var source value
		switch r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			source = c.heredoc(r, in)
		case syntax.WordHdoc:
			source = c.word(r.Word, in)
		case syntax.RdrIn, syntax.RdrInOut:
			source = c.content(c.word(r.Word, in))
		case syntax.DplIn:
			source = c.content(text("/dev/fd/" + c.word(r.Word, in).text))
		default:
			target := c.word(r.Word, in)
			if r.Op == syntax.AppOut || r.Op == syntax.AppAll {
				target.key = appendKey
			}
			switch {
			case isSocket(target.text):
				// A socket opens both ways, so `0>&1` can read from it.
				put(&c.written, "/dev/fd/"+cmp.Or(descriptor, "1"), c.content(target))
			case r.Op == syntax.DplOut && strings.Trim(target.text, "0123456789-") == "":
				if descriptor == "0" {
					in = c.content(text("/dev/fd/" + target.text))
				}
			case descriptor == "" || descriptor == "1":
				outputs = append(outputs, target)
			default:
				c.overwrite(target)
			}
			continue
		}
		if descriptor == "" || descriptor == "0" {
			in = source
		} else {
			put(&c.written, "/dev/fd/"+descriptor, source)
		}
	}
	return in, outputs
}

func (c *checker) compound(cmd syntax.Command, in value) value {
	switch cmd := cmd.(type) {
	case nil:
		return in // as in $(<file)
	case *syntax.CallExpr:
		return c.simple(cmd, in)
	case *syntax.BinaryCmd:
		return c.chain(cmd, in)
	case *syntax.Block:
		return c.stmts(cmd.Stmts, in)
	case *syntax.Subshell:
		defer c.subshell()()
		return c.stmts(cmd.Stmts, in)
	case *syntax.IfClause:
		var out value
		for ; cmd != nil; cmd = cmd.Else {
			out = unknown(out, c.stmts(cmd.Cond, in), c.branch(cmd.Then, in))
		}
		return out
	case *syntax.WhileClause:
		return unknown(c.stmts(cmd.Cond, in), c.branch(cmd.Do, in))
	case *syntax.ForClause:
		if each, ok := cmd.Loop.(*syntax.WordIter); ok {
			put(&c.scope.vars, each.Name.Value, either(c.words(each.Items, in)...))
		} else {
			c.embedded(cmd.Loop, in)
		}
		return unknown(c.branch(cmd.Do, in))
	case *syntax.CaseClause:
		out := c.word(cmd.Word, in)
		for _, item := range cmd.Items {
			c.words(item.Patterns, in)
			out = unknown(out, c.branch(item.Stmts, in))
		}
		return out
	case *syntax.FuncDecl:
		function := &shellFunction{body: cmd.Body, source: c.source}
		if cmd.Name != nil {
			put(&c.scope.functions, cmd.Name.Value, function)
		}
		defer c.subshell()()
		c.callFunction(function, nil, value{})
	case *syntax.DeclClause:
		for _, assign := range cmd.Args {
			c.assign(assign, in)
		}
	case *syntax.TimeClause:
		return c.stmt(cmd.Stmt, in)
	case *syntax.CoprocClause:
		c.stmt(cmd.Stmt, unknown().with(piped))
	default:
		c.embedded(cmd, in)
	}
	return value{}
}

// chain reads a pipeline or a list. The parser nests these to the left, one
// level for each element, so they are flattened first.
func (c *checker) chain(last *syntax.BinaryCmd, in value) value {
	isPipe := func(cmd *syntax.BinaryCmd) bool { return cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll }
	stmts := make([]*syntax.Stmt, 0, 4)
	for link := last; ; {
		stmts = append(stmts, link.Y)
		left, ok := link.X.Cmd.(*syntax.BinaryCmd)
		if !ok || isPipe(left) != isPipe(last) || len(link.X.Redirs) > 0 {
			stmts = append(stmts, link.X)
			break
		}
		link = left
	}
	slices.Reverse(stmts)
	if !isPipe(last) {
		return c.join([]value{c.stmt(stmts[0], in), c.branch(stmts[1:], in)}, "")
	}
	c.scope.forks++
	c.branches++
	for _, stmt := range stmts {
		in = c.stmt(stmt, in).with(piped)
	}
	c.branches--
	c.scope.forks--
	in.traits &^= piped
	return in
}

// embedded reads the expansions inside a test or an arithmetic expression.
func (c *checker) embedded(node syntax.Node, in value) {
	syntax.Walk(node, func(node syntax.Node) bool {
		switch node := node.(type) {
		case nil:
			c.ascend()
			return true
		case *syntax.Word:
			c.subscript(c.word(node, in))
			return false
		}
		return c.descend()
	})
}

func (c *checker) simple(call *syntax.CallExpr, in value) value {
	start := c.source.at
	args := c.words(call.Args, in)
	for _, assign := range call.Assigns {
		if len(call.Args) > 0 {
			c.branches++ // the variable gets its old value back afterwards
			c.assign(assign, in)
			c.branches--
		} else {
			c.assign(assign, in)
		}
	}
	if len(args) == 0 {
		return value{}
	}
	c.source.at = start
	if alias, ok := c.scope.aliases[args[0].text]; ok {
		c.run(append(alias.fields(), args[1:]...), in)
	}
	function, ok := c.scope.functions[args[0].text]
	if !ok || args[0].is(computed) {
		return c.run(args, in)
	}
	// The function may have been unset or never defined, so the program of that name counts too.
	facts := c.facts
	if facts != nil {
		c.facts = &Facts{}
	}
	out := c.run(args, in)
	c.facts = facts
	if !c.follow() {
		return out
	}
	return unknown(out, c.callFunction(function, args, in))
}

func (c *checker) callFunction(function *shellFunction, args []value, in value) value {
	scope := c.scope
	if function.active {
		if scope.forks > function.forks {
			c.report(ruleDisrupt, "a function that forks copies of itself is a fork bomb")
		}
		return unknown(in)
	}
	caller, callerArgs, callerAt := c.source, scope.args, function.source.at
	function.active, function.forks, c.source, scope.args = true, scope.forks, function.source, args
	out := c.stmt(function.body, in)
	function.active, c.source, scope.args, function.source.at = false, caller, callerArgs, callerAt
	return out
}

func (c *checker) assign(assign *syntax.Assign, in value) {
	if assign.Index != nil {
		c.embedded(assign.Index, in)
	}
	v := c.word(assign.Value, in)
	if assign.Name == nil {
		c.assignText(v)
		return
	}
	if assign.Array != nil {
		var items []value
		for _, element := range assign.Array.Elems {
			if element.Index != nil {
				c.embedded(element.Index, in)
			}
			if element.Value != nil {
				items = append(items, c.words([]*syntax.Word{element.Value}, in)...)
			}
		}
		v = either(items...)
		v.items = items
	}
	name := assign.Name.Value
	switch {
	case assign.Naked:
	case assign.Index != nil, assign.Append && assign.Array != nil:
		c.setVariable(name, either(c.variable(name), v))
	case assign.Append:
		c.setVariable(name, c.join([]value{c.variable(name), v}, ""))
	default:
		c.setVariable(name, v)
	}
}

// assignText performs an assignment that arrives as one word, as env and export take it.
func (c *checker) assignText(word value) bool {
	c.subscript(word)
	name, rest, ok := strings.Cut(word.text, "=")
	if ok {
		c.setVariable(name, word.withText(rest))
	}
	return ok
}

func (c *checker) setVariable(name string, v value) {
	c.subscript(v)
	switch {
	case oneOf(name, "PROMPT_COMMAND PAGER MANPAGER EDITOR VISUAL GIT_PAGER GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_SSH_COMMAND GIT_EXTERNAL_DIFF GIT_ASKPASS"):
		c.hook(name, v)
	case oneOf(name, "PS0 PS1 PS2 PS4 BASH_ENV ENV") && strings.ContainsAny(v.text, "$`"):
		c.hook(name, v.withText(`: "`+v.text+`"`))
	case oneOf(name, "BASH_ENV LD_PRELOAD PYTHONSTARTUP"):
		c.runFile(bash, v, nil, value{})
	}
	if old, ok := c.scope.vars[name]; ok && c.branches > 0 {
		v = either(old, v)
	}
	put(&c.scope.vars, name, v)
}

// subscript catches name[$(command)] in a string, which Bash runs when it
// meets the string in arithmetic or as a variable's name.
func (c *checker) subscript(v value) {
	name, index, ok := strings.Cut(v.text, "[")
	if ok && name != "" && !strings.ContainsFunc(name, func(r rune) bool { return !isWordRune(r) && r != '=' }) &&
		(strings.Contains(index, "$(") || strings.Contains(index, "`")) {
		c.report(ruleEval, "Bash runs the command quoted inside the subscript %s", quote(v.text))
	}
}

// hook checks a setting that some program will later give to a shell.
func (c *checker) hook(label string, v value) {
	defer c.waive(ruleSyntax | ruleDynamic)()
	c.shellCode(label, v, nil, value{})
}

// shellCode checks a string that is given to a new shell.
func (c *checker) shellCode(label string, code value, args []value, in value) value {
	if code.is(expanded) && !code.is(tainted) {
		c.report(ruleEval, "%s runs a string that is put together at run time", label)
	}
	defer c.subshell()()
	c.scope.args = nil
	return c.code(bash, label, code, args, in)
}
