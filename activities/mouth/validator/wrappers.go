package validator

import (
	"path"
	"slices"
	"strings"
)

// wrapper says how a program that starts another command takes that command.
type wrapper struct {
	grammar
	// after lists the subcommands that start a command, if the program has subcommands.
	after string
	// skip counts the operands that come before the command.
	skip int
	// inline options carry shell code.
	inline string
	// joins is set when the operands are joined and given to a shell.
	joins bool
	// opens is set when, given no command, the program starts a shell.
	opens bool
	// inert options mean that nothing is started.
	inert string
}

func valued(list string) grammar { return grammar{valued: list} }

func wrapperNamed(name string) (w wrapper, ok bool) {
	switch name {
	case "builtin", "nohup", "setsid", "busybox", "toybox", "unbuffer", "chronic", "fakeroot", "valgrind", "torsocks", "eatmydata", "caffeinate", "catchsegv", "noglob":
	case "command":
		w.inert = "-v -V"
	case "exec":
		w.grammar = valued("-a")
	case "env", "cross-env":
		w.grammar = grammar{valued: "-u --unset -C --chdir -S --split-string -a --argv0", final: "-S --split-string"}
	case "sudo", "doas", "pkexec", "run0":
		w = wrapper{grammar: valued("-u --user -g --group -C -D --chdir -h --host -p --prompt -r -t -T -U -R"), opens: true, inert: "-l -v -e"}
	case "su", "runuser", "script":
		const inline = "-c --command"
		w = wrapper{grammar: grammar{valued: inline + " -s --shell -g -u", mixed: true}, inline: inline, skip: 1, opens: true}
	case "nice", "ionice":
		w.grammar = valued("-n --adjustment -c --class --classdata")
	case "time", "stdbuf":
		w.grammar = valued("-f --format -o --output -i --input -e --error")
	case "strace", "ltrace":
		w.grammar = valued("-o -e -s -p -P -u -E")
	case "timeout", "gtimeout":
		w = wrapper{grammar: valued("-k --kill-after -s --signal"), skip: 1}
	case "taskset", "chrt", "setarch", "faketime", "gosu", "su-exec":
		w.skip = 1
	case "flock", "sg":
		w = wrapper{grammar: valued("-w --timeout -E -c --command"), skip: 1, inline: "-c --command"}
	case "chroot":
		w = wrapper{skip: 1, opens: true}
	case "unshare", "nsenter", "systemd-run", "firejail", "setpriv", "prlimit":
		w = wrapper{grammar: valued("-t --target --unit --property"), opens: true}
	case "xvfb-run", "sshpass", "proxychains", "proxychains4":
		w.grammar = valued("-s -n -p -f")
	case "watch":
		w = wrapper{grammar: valued("-n --interval"), joins: true}
	case "ssh":
		w = wrapper{grammar: valued("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w"), skip: 1, joins: true, opens: true, inert: "-N -W"}
	case "at", "batch":
		w = wrapper{grammar: valued("-f -q -t"), skip: MaxSize, opens: true, inert: "-l -d -r -c"}
	case "npx", "bunx", "uvx":
		w = wrapper{grammar: valued("-p --package -c --call --from --with --python"), inline: "-c --call"}
	case "npm", "pnpm", "yarn":
		w = wrapper{grammar: valued("-p --package -c --call -w --workspace --filter -C --prefix"), after: "exec dlx x", inline: "-c --call"}
	case "uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "conda", "mamba", "micromamba", "pixi":
		w = wrapper{grammar: valued("-n --name -p --prefix --python --with --project --directory --extra --group --spec --env-file"), after: "run"}
	case "bundle", "rbenv", "pyenv", "asdf":
		w.after = "exec"
	case "docker", "podman", "nerdctl", "docker-compose":
		const bare = "-d -i -t -T -P -q --detach --interactive --tty --rm --privileged --init --read-only --no-deps --build --service-ports --no-TTY --quiet --publish-all"
		w = wrapper{grammar: grammar{bare: bare}, after: "run exec", skip: 1}
	default:
		return w, false
	}
	return w, true
}

// wrapper handles the programs whose operands are another command.
func (c *checker) wrapper(cmd command) (value, bool) {
	w, ok := wrapperNamed(cmd.name)
	if !ok {
		return value{}, false
	}
	args := cmd.args
	if w.after != "" {
		_, operands := w.parse(args)
		if oneOf(at(operands, 0).text, "compose container") {
			_, operands = w.parse(operands[1:])
		}
		if !oneOf(at(operands, 0).text, w.after) {
			return value{}, false
		}
		args = operands[1:]
	}
	opts, operands := w.parse(args)
	if at(operands, 0).text == "-" && w.after == "" {
		operands = operands[1:]
	}
	if cmd.name == "runuser" && opts.has("-u") {
		w.skip = 0
	}
	if w.skip > 0 {
		// Some take options on both sides of the operand that is skipped.
		var more options
		more, operands = w.parse(from(operands, w.skip))
		opts = append(opts, more...)
	}
	if opts.has(w.inert) {
		return unknown(), true
	}
	if !oneOf(cmd.name, "command builtin exec") {
		defer c.subshell()()
	}
	return c.start(w, cmd, opts, operands), true
}

func (c *checker) start(w wrapper, cmd command, opts options, operands []value) value {
	if code, ok := opts.get(w.inline); ok {
		return c.shellCode(cmd.name+" "+code.key, code, nil, cmd.in)
	}
	for _, option := range opts {
		switch setting, code, _ := strings.Cut(option.text, "="); {
		case cmd.name == "env" && oneOf(option.key, "-S --split-string"):
			return c.shellCode("env -S", c.join(append([]value{text("env"), option}, operands...), " "), nil, cmd.in)
		case cmd.name == "env" && oneOf(option.key, "-C --chdir"):
			c.changeFolder(option.text)
		case cmd.name == "ssh" && oneOf(strings.ToLower(setting), "proxycommand localcommand remotecommand"):
			c.hook("ssh -o", option.withText(code))
		case option.key == "--entrypoint":
			operands = append([]value{option}, operands...)
		}
	}
	for !w.joins && len(operands) > 0 && c.assignText(operands[0]) {
		operands = operands[1:]
	}
	switch {
	case len(operands) == 0 && cmd.name == "exec":
		put(&c.written, "/dev/fd/0", cmd.in)
	case len(operands) == 0 && w.opens:
		return c.runInput(bash, cmd.name, cmd.in, nil)
	case len(operands) == 0:
	case w.joins, cmd.name == "sudo" && opts.has("-s -i") && len(operands) == 1:
		return c.shellCode(cmd.name, c.join(operands, " "), nil, cmd.in)
	case w.after == "run" && (isAddress(operands[0].text) || operands[0].text == "-" || path.Ext(operands[0].text) == ".py"):
		return c.runScript(python, cmd, operands)
	default:
		return c.run(operands, cmd.in)
	}
	return unknown()
}

// unlistedWrapper finds `sh -c CODE` among the arguments of any other program.
func (c *checker) unlistedWrapper(cmd command) {
	for i := 1; i < len(cmd.args)-1; i++ {
		if !oneOf(cmd.args[i].text, "-c -lc -ec -xc -ic -e") {
			continue
		}
		if _, ok := interpreterNamed(path.Base(cmd.args[i-1].text)); ok && !oneOf(cmd.name, "grep egrep rg pgrep") {
			defer c.waive(ruleSyntax)()
			c.run(cmd.args[i-1:], cmd.in)
			return
		}
	}
}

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
		opts, _ := cmd.parse("-f --file -C")
		if file, ok := opts.get("-f --file"); ok && isStandardInput(file.text) {
			c.runsUntrusted(cmd.in, cmd.name)
		} else if ok {
			c.runsUntrusted(c.content(file), cmd.name)
		}
	default:
		return value{}, false
	}
	return c.filter(cmd), true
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
