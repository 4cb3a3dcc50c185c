package validator

import (
	"path"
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
