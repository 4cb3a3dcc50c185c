package validator

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Which characters a backslash escapes depends on where it stands.
const (
	escapesAll       = ""
	escapesInQuotes  = "$`\"\\\n"
	escapesInHeredoc = "$`\\\n"
)

// words expands a command's words into its arguments.
func (c *checker) words(words []*syntax.Word, in value) []value {
	args := make([]value, 0, len(words))
	for _, word := range words {
		braced := *word
		if !hasBrace(word) || !syntax.SplitBraces(&braced) {
			args = c.appendFields(args, word, in)
			continue
		}
		const enough = 1024
		count := 0
		for variant, err := range expand.BracesSeq(nil, &braced) {
			if count++; err != nil || count > enough || !c.spend(costPerStep*len(braced.Parts)) {
				args = append(args, unknown())
				break
			}
			args = c.appendFields(args, variant, in)
		}
	}
	return args
}

// hasBrace leaves out words with so many braces that splitting them is slow.
func hasBrace(word *syntax.Word) bool {
	braces := 0
	for _, part := range word.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			braces += strings.Count(lit.Value, "{")
		}
	}
	return braces > 0 && braces <= 32
}

func (c *checker) appendFields(args []value, word *syntax.Word, in value) []value {
	v := c.word(word, in)
	if v.items != nil && v.is(expanded) {
		if !c.spend(len(v.items) * costPerItem) {
			return args
		}
		for _, item := range v.items {
			args = append(args, item.with(computed))
		}
		return args
	}
	splits := false
	for _, part := range word.Parts {
		switch part.(type) {
		case *syntax.ParamExp, *syntax.CmdSubst:
			splits = true
		case *syntax.SglQuoted, *syntax.DblQuoted:
			return append(args, v)
		}
	}
	if splits {
		fields := v.fields()
		c.spend(len(fields) * costPerItem)
		for i := range len(fields) - 1 {
			fields[i].traits |= computed
		}
		return append(args, fields...)
	}
	return append(args, v)
}

// word expands a word without splitting it, and reads the commands inside it.
func (c *checker) word(word *syntax.Word, in value) value {
	if word == nil || len(word.Parts) == 0 {
		return value{}
	}
	v := c.parts(word.Parts, escapesAll, in)
	if lit, ok := word.Parts[0].(*syntax.Lit); ok && strings.HasPrefix(lit.Value, "~") {
		user, _, _ := strings.Cut(v.text[1:], "/")
		folder := "/home/" + user
		switch user {
		case "", "root":
			folder = home
		case "+", "-":
			folder = "."
		}
		v = v.withText(folder + v.text[1+len(user):])
	}
	return v
}

func (c *checker) heredoc(r *syntax.Redirect, in value) value {
	if r.Hdoc == nil {
		return value{}
	}
	var body value
	if delimiter := r.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
		body = text(r.Hdoc.Lit())
	} else {
		body = c.parts(r.Hdoc.Parts, escapesInHeredoc, in)
	}
	if r.Op == syntax.DashHdoc {
		var stripped strings.Builder
		for line := range strings.Lines(body.text) {
			stripped.WriteString(strings.TrimLeft(line, "\t"))
		}
		body.text = stripped.String()
	}
	return body
}

func (c *checker) parts(parts []syntax.WordPart, escapes string, in value) value {
	if len(parts) == 1 {
		return c.part(parts[0], escapes, in)
	}
	values := make([]value, len(parts))
	var shape traits
	literal := len(parts) == 0
	for i, part := range parts {
		v := c.part(part, escapes, in)
		values[i] = v
		literal = literal || !v.is(expanded) && strings.TrimSpace(v.text) != ""
		if v.is(computed) {
			shape = computed
		} else if strings.Contains(v.text, "/") {
			shape = 0
		}
	}
	if !literal && shape != 0 {
		shape |= expanded
	}
	return c.join(values, "").with(shape)
}

func (c *checker) part(part syntax.WordPart, escapes string, in value) value {
	switch part := part.(type) {
	case *syntax.Lit:
		return text(removeBackslashes(part.Value, escapes))
	case *syntax.SglQuoted:
		if part.Dollar {
			s, _, _ := strings.Cut(unescape(part.Value, false), "\x00")
			return text(s)
		}
		return text(part.Value)
	case *syntax.DblQuoted:
		return c.parts(part.Parts, escapesInQuotes, in)
	}
	if !c.descend() {
		return unknown()
	}
	defer c.ascend()
	start := c.source.at
	v := c.expansion(part, in)
	c.source.at = start
	return v
}

func (c *checker) expansion(part syntax.WordPart, in value) value {
	switch part := part.(type) {
	case *syntax.ParamExp:
		v := c.parameter(part, in)
		c.spend(len(v.text))
		return v.with(computed | expanded)
	case *syntax.CmdSubst:
		defer c.subshell()()
		out := c.stmts(part.Stmts, in)
		out.text, out.file, out.items = strings.TrimRight(out.text, "\n"), "", nil
		if out.text == hole {
			// Two unknown paths are the same file only if they come from the same place.
			out.text += strconv.Itoa(int(part.Left.Offset()))
		}
		return out.with(computed | expanded)
	case *syntax.ProcSubst:
		defer c.subshell()()
		if part.Op == syntax.CmdOut {
			c.stmts(part.Stmts, unknown(in).with(piped))
			return text("/dev/null")
		}
		name := "/dev/fd/pipe" + strconv.Itoa(len(c.written))
		put(&c.written, name, c.stmts(part.Stmts, in).with(piped))
		return text(name)
	case *syntax.ArithmExp:
		if part.X != nil {
			c.embedded(part.X, in)
		}
	case *syntax.ExtGlob:
		// The parser keeps the pattern as plain text, but Bash expands what is in it.
		if pattern := part.Pattern.Value; strings.Contains(pattern, "$(") || strings.Contains(pattern, "`") {
			c.shellCode("a pattern", text(`: "`+pattern+`"`), nil, in)
		}
		return text("*")
	}
	return unknown()
}

func (c *checker) parameter(p *syntax.ParamExp, in value) value {
	if p.Param == nil {
		return unknown()
	}
	v := c.variable(p.Param.Value)
	changed := p.Length || p.Excl || p.Slice != nil || p.Repl != nil
	if p.Index != nil {
		c.embedded(p.Index, in)
		if index, ok := p.Index.(*syntax.Word); !ok || !oneOf(index.Lit(), "@ *") {
			v.items = nil
		}
	}
	if p.Slice != nil {
		for _, bound := range []syntax.ArithmExpr{p.Slice.Offset, p.Slice.Length} {
			if bound != nil {
				c.embedded(bound, in)
			}
		}
	}
	if p.Repl != nil {
		v = unknown(v, c.word(p.Repl.Orig, in), c.word(p.Repl.With, in))
	}
	if p.Exp != nil {
		operand := c.word(p.Exp.Word, in)
		switch p.Exp.Op {
		case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
			v.traits &^= unset
		case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
			v = either(v, operand)
		case syntax.AlternateUnset, syntax.AlternateUnsetOrNull:
			v = either(operand, unknown())
		case syntax.RemSmallSuffix, syntax.RemLargeSuffix:
			changed = changed || operand.text != "/"
		default:
			if p.Exp.Op == syntax.OtherParamOps && operand.text == "P" {
				c.report(ruleEval, "${%s@P} runs the commands inside the variable", p.Param.Value)
			}
			changed = true
		}
	}
	if changed {
		return unknown(v)
	}
	return v
}

func (c *checker) variable(name string) value {
	if v, ok := c.scope.vars[name]; ok {
		return v
	}
	args := c.scope.args
	if position, err := strconv.Atoi(name); err == nil {
		if position < len(args) {
			return args[position]
		}
		return text(hole + name)
	}
	switch name {
	case "@", "*":
		if len(args) > 1 {
			all := c.join(args[1:], " ")
			all.items = args[1:]
			return all
		}
		return unknown()
	case "HOME":
		return text(home)
	case "PWD":
		return c.workingFolder()
	case "IFS":
		return text(" ")
	case "#", "?", "$", "!", "-":
		return unknown()
	}
	return value{text: hole + name, traits: unset}
}

// workingFolder is the current folder, as a path that resolves to it.
func (c *checker) workingFolder() value {
	if strings.HasPrefix(c.cwd, "/") {
		return text(c.cwd)
	}
	return text(".")
}

func removeBackslashes(s, escapes string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && (escapes == escapesAll || strings.IndexByte(escapes, s[i+1]) >= 0) {
			if i++; s[i] == '\n' {
				continue
			}
		}
		out.WriteByte(s[i])
	}
	return out.String()
}
