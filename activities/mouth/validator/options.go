package validator

import "strings"

// command is one call of a program.
type command struct {
	name string // without its folder
	args []value
	in   value
}

// grammar says how a program reads its options. Lists are in oneOf's form.
type grammar struct {
	// valued options take a value.
	valued string
	// bare, when set, lists the only options that do not.
	bare string
	// final options end the options.
	final string
	// mixed programs accept options after operands.
	mixed bool
}

// options holds each option's value, under the option's name as its key.
type options []value

func (g grammar) parse(args []value) (opts options, operands []value) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg.text == "--" {
			return opts, append(operands, args[i+1:]...)
		}
		if len(arg.text) < 2 || arg.text[0] != '-' {
			if !g.mixed {
				return opts, args[i:]
			}
			operands = append(operands, arg)
			continue
		}
		var wantsNext bool
		opts, wantsNext = g.appendOptions(opts, arg)
		last := &opts[len(opts)-1]
		if wantsNext {
			i++
			name := last.key
			*last = at(args, i)
			last.key = name
		}
		if oneOf(last.key, g.final) {
			return opts, from(args, i+1)
		}
	}
	return opts, operands
}

// appendOptions reads one argument: a long option or a cluster of short ones.
func (g grammar) appendOptions(opts options, arg value) (_ options, wantsNext bool) {
	name, attached, hasValue := strings.Cut(arg.text, "=")
	if name[len(name)-1] == '-' || name[1] == '-' || len(name) > 2 && oneOf(name, g.valued) {
		arg.key = name
		return append(opts, arg.withText(attached)), !hasValue && g.takesValue(name)
	}
	const longestCluster = 32
	for i := 1; i < min(len(arg.text), longestCluster); i++ {
		option := value{key: "-" + arg.text[i:i+1], traits: arg.traits}
		if g.takesValue(option.key) {
			option.text = arg.text[i+1:]
			return append(opts, option), option.text == ""
		}
		opts = append(opts, option)
	}
	return opts, false
}

func (g grammar) takesValue(name string) bool {
	return oneOf(name, g.valued) || g.bare != "" && !oneOf(name, g.bare)
}

// get returns the last of the named options.
func (o options) get(names string) (value, bool) {
	for i := len(o) - 1; i >= 0; i-- {
		if oneOf(o[i].key, names) {
			return o[i], true
		}
	}
	return value{}, false
}

func (o options) has(names string) bool {
	_, ok := o.get(names)
	return ok
}

func (o options) all(names string) []value {
	var all []value
	for _, option := range o {
		if oneOf(option.key, names) {
			all = append(all, option)
		}
	}
	return all
}

// parse reads the arguments of a program that accepts options anywhere.
func (cmd command) parse(valued string) (options, []value) {
	return grammar{valued: valued, mixed: true}.parse(cmd.args)
}

// index returns the position of the first argument that is one of words, or -1.
func (cmd command) index(words string) int {
	for i, arg := range cmd.args {
		if oneOf(arg.text, words) {
			return i
		}
	}
	return -1
}
