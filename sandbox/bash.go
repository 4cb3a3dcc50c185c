package sandbox

import (
	"regexp"
	"slices"
	"strings"
)

// plainCommand matches a program with arguments in which Bash would expand nothing.
var plainCommand = regexp.MustCompile(`^[ \n]*[\w./+-]+( +[\w./+:,=@%-]+)*[ \n]*$`)

// bashWords are the builtins and keywords that plainCommand can match.
const bashWords = `. alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs disown
	echo enable eval exec exit export fc fg getopts hash help history jobs kill let local logout mapfile popd printf pushd
	pwd read readarray readonly return set shift shopt source suspend test times trap type typeset ulimit umask unalias
	unset wait case coproc do done elif else esac fi for function if in select then time until while`

// Bash returns the command that runs a script with -e and pipefail.
//
// Bash takes longer to start than the sandbox does. So, as in make, a script that only
// starts one program starts it directly. Where that fails Bash is used, and says why.
func Bash(script string) Command {
	cmd := Command{Argv: []string{"bash", "-e", "-o", "pipefail", "-c", "--", script}}
	if !plainCommand.MatchString(script) {
		return cmd
	}
	switch words := strings.Fields(script); {
	case slices.Contains(strings.Fields(bashWords), words[0]):
	case len(words) > 1 && (words[0] == "true" || words[0] == "false"): // unlike the builtins, the programs have options
	default:
		cmd.direct = words
	}
	return cmd
}

// shortcut returns what may be started in place of Argv, if anything.
func (c Command) shortcut() []string {
	if slices.ContainsFunc(c.Env, func(pair string) bool {
		return strings.HasPrefix(pair, "BASH") || strings.HasPrefix(pair, "SHELLOPTS=")
	}) {
		return nil // such as BASH_ENV, which Bash acts on
	}
	return c.direct
}
