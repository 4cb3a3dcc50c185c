package validator

import (
	"regexp"
	"strings"
	"sync"
)

// Perl, Ruby, PHP, awk and sed have no grammar here. Their one-liners are
// scanned for the few calls that lead back to a shell or evaluate a string.

var foreignCalls = sync.OnceValue(func() *regexp.Regexp {
	// Strings and s/// come first, so that a name inside one is passed over.
	return regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\bs/(?:\\.|[^/\\])*/(?:\\.|[^/\\])*/|` + "`[^`]*`|" +
		`(?:^|[^\w$@%/>-])(eval|instance_eval|loadstring|load|system|exec|execute|popen|spawn|shell_exec|passthru|proc_open|qx|rm_rf|rm_r|rmtree|remove_tree)\b`)
})

func (c *checker) foreign(lang string, in value) {
	code := c.source.text
	connects := matches("*socket(*|*Socket*|*fsockopen*|*/inet/*", code)
	for _, match := range foreignCalls().FindAllStringSubmatchIndex(code, -1) {
		c.source.at = match[0]
		if code[match[0]] == '`' && lang != "awk" {
			c.shellCode("backticks", interpolate(code[match[0]+1:match[1]-1]), nil, in)
		}
		if match[2] < 0 {
			continue
		}
		name, rest := code[match[2]:match[3]], strings.TrimLeft(code[match[3]:], " \t")
		if rest == "" && name != "eval" || strings.IndexAny(rest, "{=/|,)") == 0 || lang == "awk" && name != "system" {
			continue
		}
		argument := c.foreignArgument(strings.TrimPrefix(rest, "("))
		switch {
		case name == "load" && lang != "script":
		case oneOf(name, "eval instance_eval loadstring load"):
			c.report(ruleEval, "%s runs a string as code", name)
		case oneOf(name, "rm_rf rm_r rmtree remove_tree"):
			c.remove(name, argument, true)
		case connects:
			c.report(ruleRemoteShell, "the code joins a network connection to a command")
		default:
			c.shellCode(name, argument.with(in.traits&tainted), nil, in)
		}
	}
}

// foreignArgument reads up to the end of a call: its string literals, with a hole for all else.
func (c *checker) foreignArgument(rest string) value {
	var pieces []value
	for rest != "" && !strings.ContainsRune(");}\n", rune(rest[0])) && c.spend(costPerStep) {
		end := 1
		switch first := rest[0]; {
		case first == '"' || first == '\'':
			for end < len(rest) && rest[end] != first {
				if rest[end] == '\\' {
					end++
				}
				end++
			}
			pieces = append(pieces, interpolate(unescape(rest[1:min(end, len(rest))], false)))
			end++
		case first == ',':
			pieces = append(pieces, text(" "))
		case !strings.ContainsRune(" .+", rune(first)) && at(pieces, len(pieces)-1).text != hole:
			pieces = append(pieces, unknown())
		}
		rest = rest[min(end, len(rest)):]
	}
	return c.join(pieces, "")
}

// interpolate spells Ruby's #{name} as the shell would, so that it is no comment.
func interpolate(s string) value { return text(strings.ReplaceAll(s, "#{", "${")) }

var awkPipes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:^|[^|])\|&?\s*"((?:\\.|[^"\\])*)"|"((?:\\.|[^"\\])*)"(\s*\|\s*getline)?|/(?:\\.|[^/\\\s])+/`)
})

func (c *checker) awk(cmd command) {
	opts, operands := valued("-F -v -f -e --source").parse(cmd.args)
	if file, ok := opts.get("-f"); ok {
		c.runScript("awk", cmd, []value{file})
		return
	}
	program := c.join(append(opts.all("-e --source"), at(operands, 0)), "\n")
	if strings.Contains(program.text, "system") {
		c.code("awk", cmd.name, program, nil, cmd.in)
	}
	if !strings.Contains(program.text, "|") || !strings.Contains(program.text, `"`) {
		return
	}
	for _, match := range awkPipes().FindAllStringSubmatch(program.text, -1) {
		restore := c.waive(ruleSyntax | ruleDynamic)
		if match[1] != "" {
			c.shellCode(cmd.name, text(unescape(match[1], false)), nil, unknown(cmd.in).with(piped))
		} else if match[3] != "" {
			c.shellCode(cmd.name, text(unescape(match[2], false)), nil, value{})
		}
		restore()
	}
}

// sed finds GNU sed's e command and e flag, which give text to a shell.
func (c *checker) sed(cmd command) {
	opts, operands := cmd.parse("-e --expression -f --file")
	scripts := opts.all("-e --expression")
	if len(scripts) == 0 && !opts.has("-f --file") {
		scripts = []value{at(operands, 0)}
	}
	for _, file := range operands {
		if opts.has("-i --in-place") {
			c.overwrite(file)
		}
	}
	for _, script := range scripts {
		if sedExecutes(script.text) {
			c.report(ruleEval, "sed's e runs text as a shell command")
		}
	}
}

func sedExecutes(script string) bool {
	for script != "" {
		letter, rest := script[0], script[1:]
		switch {
		case letter == 'e':
			return true
		case letter == '/':
			rest = skipDelimited(rest, '/')
		case (letter == 's' || letter == 'y') && rest != "":
			rest = skipDelimited(skipDelimited(rest[1:], rest[0]), rest[0])
		case strings.IndexByte("0123456789$,;!~+{} \t\ngGpPdDhHnNxqQiI=", letter) < 0 || letter == 'i':
			// What follows is text, a label or a file name, and may go on for lines.
			return false
		}
		script = rest
	}
	return false
}

func skipDelimited(s string, delimiter byte) string {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case delimiter:
			return s[i+1:]
		case '\\':
			i++
		case '[':
			if end := strings.IndexByte(s[i:min(i+32, len(s))], ']'); end > 0 && s[i+end-1] != '\\' {
				i += end
			}
		}
	}
	return ""
}
