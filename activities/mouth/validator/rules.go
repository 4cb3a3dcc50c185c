package validator

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"autonomic/config"
)

// ruleSet holds one bit for each built-in rule.
type ruleSet uint16

const (
	ruleSyntax ruleSet = 1 << iota
	ruleLimit
	rulePipe
	ruleEval
	ruleDecoded
	ruleDownload
	ruleDynamic
	ruleWipe
	ruleRemoteShell
	ruleDisrupt
	ruleDataLoss
	ruleHostAccess
	ruleUser

	// unreadable are the rules that object to not knowing what code does, as
	// opposed to knowing that it does harm.
	unreadable = ruleSyntax | ruleLimit | rulePipe | ruleEval | ruleDynamic
)

// describe returns a built-in rule's name and the safer way that it suggests.
func (r ruleSet) describe() (name, advice string) {
	switch r {
	case ruleSyntax:
		return "syntax", "Fix the syntax and send only code, with no prose or fences."
	case ruleLimit:
		return "too-complex", "Split the work into smaller, flatter steps."
	case rulePipe:
		return "pipe-to-interpreter", "Write the commands out directly, or give the program as a heredoc and pipe only data."
	case ruleEval:
		return "eval", "Write the code out directly, and read data with a parser such as a JSON reader."
	case ruleDecoded:
		return "decode-and-run", "Write the code in plain text."
	case ruleDownload:
		return "download-and-run", "Install a pinned version with a package manager, or save the file for a person to review."
	case ruleDynamic:
		return "dynamic-command", "Spell out the program or statement, and use variables only for its arguments."
	case ruleWipe:
		return "wipe", `Change only named paths inside the workspace, and guard a variable as "${DIR:?}".`
	case ruleRemoteShell:
		return "remote-shell", "Run the commands you need directly."
	case ruleDisrupt:
		return "disrupt-host", "Stop only processes that you started, by their id."
	case ruleDataLoss:
		return "sql-data-loss", "Name the rows with a WHERE clause, and leave dropping data to a reviewed migration."
	case ruleHostAccess:
		return "sql-host-access", "Keep to statements about the database's own data."
	}
	return "", ""
}

// userRule is a compiled config.ValidatorRule. One of its patterns is set.
type userRule struct {
	name, advice string
	command, sql []string
	call         string
}

func (v *Validator) add(rule config.ValidatorRule) error {
	if rule.Name == "" {
		return errors.New("give the rule a name")
	}
	compiled := userRule{
		name:    rule.Name,
		advice:  rule.Message,
		command: strings.Fields(rule.Command),
		sql:     strings.Fields(strings.ToUpper(rule.SQL)),
		call:    strings.TrimSpace(rule.Call),
	}
	patterns := min(len(compiled.command), 1) + min(len(compiled.sql), 1) + min(len(compiled.call), 1)
	if rule.Off {
		if patterns > 0 {
			return errors.New("off is for built-in rules and takes only a name; remove a rule of your own instead")
		}
		return v.turnOff(rule.Name)
	}
	if patterns != 1 {
		return errors.New("set exactly one of command, call and sql")
	}
	v.rules = append(v.rules, compiled)
	return nil
}

// turnOff spares syntax and too-complex: code that was not read would pass every other rule.
func (v *Validator) turnOff(name string) error {
	var names []string
	for rule := rulePipe; rule < ruleUser; rule <<= 1 {
		builtIn, _ := rule.describe()
		if builtIn == name {
			v.off |= rule
			return nil
		}
		names = append(names, builtIn)
	}
	return fmt.Errorf("only these rules can be turned off: %s", strings.Join(names, ", "))
}

func (c *checker) applyCommandRules(cmd command) {
	for _, rule := range c.rules {
		if len(rule.command) == 0 || !matches(rule.command[0], cmd.name) && path.Base(rule.command[0]) != cmd.name {
			continue
		}
		missing := slices.ContainsFunc(rule.command[1:], func(pattern string) bool {
			return !slices.ContainsFunc(cmd.args, func(arg value) bool { return matchesArgument(pattern, arg.text) })
		})
		if !missing {
			c.reportUser(rule, strings.Join(rule.command, " "))
		}
	}
}

func (c *checker) applyCallRules(name string) {
	for _, rule := range c.rules {
		if rule.call != "" && matches(rule.call, name) {
			c.reportUser(rule, name)
		}
	}
}

func (c *checker) applySQLRules(rest []token) {
	for _, rule := range c.rules {
		if n := len(rule.sql); n > 0 && n <= len(rest) &&
			slices.EqualFunc(rule.sql, rest[:n], func(pattern string, t token) bool {
				return t.kind != sqlString && matches(pattern, strings.ToUpper(t.text))
			}) {
			c.reportUser(rule, strings.Join(rule.sql, " "))
		}
	}
}

// matchesArgument also finds --flag in --flag=value, and -f in -uf.
func matchesArgument(pattern, arg string) bool {
	if matches(pattern, arg) {
		return true
	}
	if strings.HasPrefix(arg, "--") {
		flag, _, _ := strings.Cut(arg, "=")
		return matches(pattern, flag)
	}
	return strings.HasPrefix(arg, "-") && strings.ContainsFunc(arg[1:], func(letter rune) bool {
		return matches(pattern, "-"+string(letter))
	})
}

// matches tests s against alternatives joined by |, in which * stands for any text.
func matches(pattern, s string) bool {
	for alternative := range strings.SplitSeq(pattern, "|") {
		if matchesWildcards(alternative, s) {
			return true
		}
	}
	return false
}

func matchesWildcards(pattern, s string) bool {
	pieces := strings.Split(pattern, "*")
	if len(pieces) == 1 {
		return pattern == s
	}
	rest, ok := strings.CutPrefix(s, pieces[0])
	for _, piece := range pieces[1 : len(pieces)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, piece)
		}
	}
	return ok && strings.HasSuffix(rest, pieces[len(pieces)-1])
}
