package validator

import (
	"slices"
	"strings"
	"time"
)

// Facts is what code's text says about what it will do.
type Facts struct {
	// Programs holds the name of every command, without its folder, in sorted order.
	Programs []string
	// Publisher is the first command that changes the outside world, such as
	// "git push". It is empty when there is none.
	Publisher string
}

// Inspect lists what a Bash script runs: through wrappers and inline code and,
// unless workspace is empty, inside the shell scripts there that it calls.
func Inspect(script, workspace string) Facts { return InspectCode(bash, script, workspace) }

// InspectCode is Inspect for any language. Programs includes the language's interpreter.
func InspectCode(language, code, workspace string) Facts {
	var facts Facts
	lang, err := Language(language)
	if err != nil {
		return facts
	}
	c := newChecker(nil)
	if workspace != "" {
		c.stored = folder(workspace, time.Time{})
	}
	// With the rules off, nothing that they would reject stops the reading.
	c.facts, c.waived = &facts, ^ruleSet(0)
	switch lang {
	case python:
		c.noteProgram("python3")
	case javascript, typescript, tsx:
		c.noteProgram("node")
	}
	c.code(lang, "", text(code), nil, value{})
	slices.Sort(facts.Programs)
	facts.Programs = slices.Compact(facts.Programs)
	return facts
}

func (c *checker) note(cmd command) {
	c.noteProgram(cmd.name)
	c.notePublisher(cmd)
}

func (c *checker) noteProgram(name string) {
	if c.facts != nil && name != "" {
		c.facts.Programs = append(c.facts.Programs, name)
	}
}

func (c *checker) notePublisher(cmd command) {
	if c.facts != nil && c.facts.Publisher == "" {
		c.facts.Publisher = publisher(cmd)
	}
}

// publisher names the change that a command makes to the outside world, if any.
func publisher(cmd command) string {
	name, _, _ := strings.Cut(cmd.name, "@") // as in npx wrangler@3
	actions, optionsWithValues := publishing(name)
	if actions == "" {
		return ""
	}
	opts, operands := cmd.parse(optionsWithValues)
	if isRehearsal(name, opts) {
		return ""
	}
	words := slices.DeleteFunc(texts(operands), func(word string) bool { return strings.HasPrefix(word, "+") })
	if name == "gh" && at(operands, 0).text == "api" {
		method, explicit := opts.get("-X --method")
		if explicit && !strings.EqualFold(method.text, "GET") || !explicit && opts.has("-f -F --field --raw-field --input") {
			return "gh api"
		}
	}
	if oneOf(name, "yarn pnpm") && len(words) > 1 && !oneOf(words[0], "yarn pnpm") {
		// These also run a package's program by its bare name.
		if inner := publisher(command{name: words[0], args: cmd.args[cmd.index(words[0])+1:]}); inner != "" {
			return inner
		}
	}
	if name == "aws" && len(words) > 3 && words[0] == "s3" && oneOf(words[1], "cp sync") && !strings.HasPrefix(words[2], "s3://") {
		return "aws s3 " + words[1]
	}
	if name == "docker" && opts.has("--push") {
		return "docker build --push"
	}
	for action := range strings.SplitSeq(actions, ", ") {
		if found := findAction(action, words); found != nil {
			return strings.Join(append([]string{name}, found...), " ")
		}
	}
	return ""
}

// findAction matches an action's patterns against the first operands or, after "...", against any one.
func findAction(action string, words []string) []string {
	patterns := strings.Fields(action)
	if patterns[0] == "..." {
		if i := slices.IndexFunc(words, func(word string) bool { return matches(patterns[1], word) }); i >= 0 {
			return words[i : i+1]
		}
		return nil
	}
	if action == always {
		return []string{}
	}
	if len(words) >= len(patterns) && slices.EqualFunc(patterns, words[:len(patterns)], matches) {
		return words[:len(patterns)]
	}
	return nil
}

func isRehearsal(name string, opts options) bool {
	if dryRun, ok := opts.get("--dry-run --dryrun"); ok {
		return !oneOf(dryRun.text, "none false") && dryRun.known() && !opts.has("--no-dry-run")
	}
	return opts.has("--help") ||
		oneOf(name, "git cargo") && opts.has("-n") ||
		oneOf(name, "gradle gradlew") && opts.has("-m") ||
		name == "alembic" && opts.has("--sql") ||
		name == "goreleaser" && opts.has("--snapshot") ||
		oneOf(name, "manage.py django django-admin ansible-playbook") && opts.has("--plan --check --syntax-check")
}
