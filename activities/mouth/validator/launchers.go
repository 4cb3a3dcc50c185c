package validator

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// launcher handles the programs that start commands in a way of their own.
func (c *checker) launcher(cmd command) (value, bool) {
	switch cmd.name {
	case "xargs":
		return c.xargs(cmd), true
	case "parallel":
		return c.parallel(cmd), true
	case "find":
		return c.find(cmd), true
	case "git":
		c.git(cmd)
	case "crontab":
		c.crontab(cmd)
	case "kubectl", "oc", "mise":
		if i := cmd.index("--"); i >= 0 && cmd.index("exec run debug x") >= 0 {
			return c.run(cmd.args[i+1:], cmd.in), true
		}
	case "fd", "fdfind":
		if i := cmd.index("-x -X --exec --exec-batch"); i >= 0 {
			return c.runEach(cmd.args[i+1:], "{}", unknown()), true
		}
	case "tmux", "screen":
		if last := at(cmd.args, len(cmd.args)-1); cmd.index("new new-session new-window split-window run-shell") >= 0 && strings.Contains(last.text, " ") {
			c.hook(cmd.name, last)
		}
		c.unlistedWrapper(cmd)
	case "make", "gmake":
		c.makefile(cmd)
	case "java", "go", "dotnet", "pytest":
		for _, arg := range cmd.args {
			if cmd.name == "pytest" && strings.HasSuffix(arg.text, ".py") && c.content(arg).file == "" {
				c.runFile(python, arg, nil, value{})
			} else if cmd.name != "go" || cmd.index("run") == 0 {
				if oneOf(path.Ext(arg.text), ".jar .java .go .dll") {
					c.runsUntrusted(c.content(arg), cmd.name)
				}
			}
		}
	case "vi", "vim", "nvim", "view", "ex", "ed", "gdb", "lldb":
		c.escapes(cmd)
	case "hyperfine", "entr", "concurrently", "compgen", "complete":
		for _, arg := range cmd.args {
			if strings.Contains(arg.text, " ") {
				c.hook(cmd.name, arg)
			}
		}
	default:
		return value{}, false
	}
	return c.filter(cmd), true
}

// makefile checks the recipes of a makefile that the code itself supplies.
func (c *checker) makefile(cmd command) {
	opts, _ := cmd.parse("-f --file -C")
	name, _ := opts.get("-f --file")
	rules := c.content(text(cmp.Or(name.text, "Makefile")))
	if isStandardInput(name.text) {
		rules = cmd.in
	}
	if c.runsUntrusted(rules, cmd.name) {
		return
	}
	for line := range strings.Lines(rules.text) {
		if recipe, ok := strings.CutPrefix(line, "\t"); ok {
			c.hook("a makefile", text(strings.TrimLeft(recipe, "@-+")))
		}
	}
}

// runEach runs a command with item in place of a marker, or else after its arguments.
func (c *checker) runEach(template []value, marker string, item value) value {
	args := slices.Clone(template)
	if marker == "" {
		args = append(args, item.fields()...)
	} else {
		for i, arg := range args {
			args[i] = c.replace(arg, marker, item)
		}
	}
	// These programs start files, so here `command` is not the shell's wrapper but a stand-in name.
	if len(args) > 1 && args[0].text == "command" && !args[1].known() && !item.is(tainted) {
		return unknown(item)
	}
	defer c.subshell()()
	return unknown(item, c.run(args, value{}))
}

// itemsOf is what a program that reads arguments from a stream gets.
func itemsOf(in value) value {
	in.file, in.text = "", strings.TrimSpace(in.text)
	if in.text == "" {
		in.text = hole
	}
	return in.with(piped | computed | expanded)
}

func (c *checker) xargs(cmd command) value {
	opts, template := valued("-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s --max-chars").parse(cmd.args)
	if len(template) == 0 {
		return cmd.in
	}
	marker, _ := opts.get("-I -J --replace")
	if marker.text == "" && opts.has("-i --replace") {
		marker.text = "{}"
	}
	if file, ok := opts.get("-a --arg-file"); ok {
		cmd.in = c.content(file)
	}
	return c.runEach(template, marker.text, itemsOf(cmd.in))
}

func (c *checker) parallel(cmd command) value {
	_, template := valued("-j --jobs -n -N -L -P -S -a -d -I --colsep --joblog --results --delay --timeout --halt --block").parse(cmd.args)
	item := itemsOf(cmd.in)
	var listed []value
	if i := (command{args: template}).index("::: :::: :::+"); i >= 0 {
		template, listed = template[:i], template[i+1:]
		item = either(listed...)
	}
	if len(template) == 0 {
		for _, job := range listed {
			c.shellCode("parallel", job, nil, value{})
		}
		return c.runInput(bash, "parallel", cmd.in, nil)
	}
	code := c.join(template, " ")
	if !strings.Contains(code.text, "{") {
		code.text += " {}"
	}
	return c.shellCode("parallel", c.replace(code, "{}", text(`"$1"`)), []value{{}, item}, value{})
}

func (c *checker) find(cmd command) value {
	args := cmd.args
	for oneOf(at(args, 0).text, "-H -L -P -E") {
		args = args[1:]
	}
	found := unknown().with(recursive)
	for ; len(args) > 0 && !strings.HasPrefix(args[0].text, "-") && !oneOf(args[0].text, "( !"); args = args[1:] {
		if len(found.paths) < maxAlternatives {
			found.paths = append(found.paths, args[0].candidates()...)
		}
	}
	if len(found.paths) == 0 {
		found.paths = []string{"."}
	}
	out := found
	for ; len(args) > 0; args = args[1:] {
		switch args[0].text {
		case "-delete":
			c.remove("find -delete", found, true)
		case "-exec", "-execdir", "-ok", "-okdir":
			end := command{args: args}.index("; +")
			if end < 0 {
				end = len(args)
			}
			out.traits |= c.runEach(args[1:end], "{}", found).traits
			args = args[end-1:]
		}
	}
	return out
}

const gitOptions = "-C -c --git-dir --work-tree --namespace --config-env"

func (c *checker) git(cmd command) {
	opts, operands := valued(gitOptions).parse(cmd.args)
	for _, setting := range opts.all("-c") {
		key, v, _ := strings.Cut(setting.text, "=")
		c.gitSetting(key, setting.withText(v))
	}
	sub := command{args: from(operands, 1)}
	switch at(operands, 0).text {
	case "config":
		if _, words := sub.parse("-f --file"); len(words) > 1 {
			c.gitSetting(words[len(words)-2].text, words[len(words)-1])
		}
	case "rebase", "difftool", "filter-branch":
		const hooks = "-x --exec --extcmd --tree-filter --index-filter --env-filter --msg-filter"
		opts, _ := sub.parse(hooks)
		for _, code := range opts.all(hooks) {
			c.shellCode("git "+code.key, code, nil, value{})
		}
	case "submodule":
		if i := sub.index("foreach"); i >= 0 {
			_, words := grammar{}.parse(sub.args[i+1:])
			c.shellCode("git submodule foreach", c.join(words, " "), nil, value{})
		}
	case "clone":
		if _, words := sub.parse("-b --branch --depth -o -c --filter"); strings.Contains(at(words, 0).text, ":") {
			folder := strings.TrimSuffix(path.Base(words[0].text), ".git")
			c.unpack(cmp.Or(at(words, 1).text, folder), unknown().with(downloaded))
		}
	case "bisect":
		if sub.index("run") == 0 {
			c.run(sub.args[1:], value{})
		}
	}
}

func (c *checker) gitSetting(key string, v value) {
	code, isShell := strings.CutPrefix(v.text, "!")
	switch key = strings.ToLower(key); {
	case isShell, matches("core.pager|core.editor|core.fsmonitor|*command|*.textconv|*.clean|*.smudge|diff.external", key):
		c.hook("git's "+quote(key), v.withText(code))
	case strings.HasPrefix(key, "alias."):
		c.notePublisher(command{name: "git", args: v.fields()})
	}
}

func (c *checker) crontab(cmd command) {
	opts, files := cmd.parse("-u")
	if opts.has("-r") {
		c.report(ruleWipe, "crontab -r deletes all of the user's scheduled jobs")
	}
	table := cmd.in
	if len(files) > 0 && !isStandardInput(files[0].text) {
		table = c.content(files[0])
	}
	if c.runsUntrusted(table, "crontab") {
		return
	}
	for line := range strings.Lines(table.text) {
		words := strings.Fields(line)
		schedule := 5
		if strings.HasPrefix(strings.TrimPrefix(line, hole), "@") {
			schedule = 1
		}
		if len(words) > schedule && !strings.HasPrefix(line, "#") {
			c.hook("crontab", text(strings.Join(words[schedule:], " ")))
		}
	}
}
