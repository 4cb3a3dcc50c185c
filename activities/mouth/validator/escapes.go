package validator

import "strings"

// escapes checks the shell commands that an editor or a debugger is told to run.
func (c *checker) escapes(cmd command) {
	for i, arg := range cmd.args {
		if order, ok := strings.CutPrefix(arg.text, "+"); ok {
			c.escape(cmd.name, arg.withText(order))
		} else if order, ok := strings.CutPrefix(arg.text, "--eval-command="); ok {
			c.escape(cmd.name, arg.withText(order))
		} else if oneOf(at(cmd.args, max(i-1, 0)).text, "-c --cmd -ex -iex --ex --eval-command -o") {
			c.escape(cmd.name, arg)
		}
	}
	if oneOf(cmd.name, "ed ex gdb") { // these read their orders from standard input
		for line := range strings.Lines(cmd.in.text) {
			c.escape(cmd.name, cmd.in.withText(line))
		}
	}
}

// escape checks one order, such as `:silent %!sort` or `shell make`, if it is for a shell.
func (c *checker) escape(program string, order value) {
	rest := strings.TrimLeft(order.text, ": ")
	for _, prefix := range []string{"silent!", "silent", "read", "r ", "platform"} {
		rest = strings.TrimLeft(strings.TrimPrefix(rest, prefix), " %.,$0123456789")
	}
	for _, start := range []string{"!", "shell ", "terminal "} {
		if code, ok := strings.CutPrefix(rest, start); ok {
			c.hook(program, order.withText(code))
		}
	}
}
