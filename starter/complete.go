package starter

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/config"
)

// completedRuns bounds the journals that one press of Tab reads.
const completedRuns = 200

// completeArguments gives each command the completions that the words of its usage line call for.
func completeArguments(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		completeArguments(cmd)
		if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
			cmd.ValidArgsFunction = completeByUsage
		}
	}
}

func completeByUsage(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	words := strings.Fields(cmd.Use)[1:]
	folder, err := config.Home()
	if err != nil || len(words) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	home, found := record.Home(folder), completions{typed: typed}
	switch strings.Trim(words[min(len(args), len(words)-1)], "[]") {
	case "RUN":
		found.runs(home, cmd.Name())
	case "FILE|RUN":
		if typed != "" {
			found.runs(home, cmd.Name())
		}
		if len(found.list) == 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
	case "NODE":
		if view, err := home.Read(args[0], nil); err == nil {
			for _, line := range view.Lines() {
				found.add(line.ID, string(line.State))
			}
		}
	case "REQUEST":
		requests, _ := home.Pending()
		for _, request := range requests {
			found.add(request.ID, string(request.Kind)+" at "+request.Node+" of "+request.Workflow)
		}
	case "DIR":
		return nil, cobra.ShellCompDirectiveFilterDirs
	default:
		return nil, cobra.ShellCompDirectiveDefault
	}
	if len(args) >= len(words) {
		found.list = nil
	}
	return found.list, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func completePinned(use pinned.Use) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		found := completions{typed: typed}
		if home, err := config.Home(); err == nil && len(args) == 0 {
			workflows, _ := pinned.In(home, use).List()
			for _, w := range workflows {
				found.add(w.Name, w.Workspace)
			}
		}
		return found.list, cobra.ShellCompDirectiveNoFileComp
	}
}

type completions struct {
	typed string
	list  []cobra.Completion
}

func (c *completions) add(word, description string) {
	if strings.HasPrefix(word, c.typed) && word == plain(word) && !strings.ContainsAny(word, "\t\n") {
		c.list = append(c.list, cobra.CompletionWithDesc(word, plain(strings.Join(strings.Fields(description), " "))))
	}
}

// runs adds the latest runs that a command can act on.
func (c *completions) runs(home record.Home, command string) {
	read := 0
	_ = home.Runs(func(view *record.View) bool {
		fits := true
		switch state := view.State(); command {
		case "cancel":
			fits = view.Result == nil
		case "retry":
			fits = slices.Contains([]record.State{record.Failed, record.Rejected, record.Cancelled, record.OnHold}, state)
		}
		if fits {
			c.add(view.ID, view.Workflow+", "+string(view.State()))
		}
		read++
		return read < completedRuns
	})
}
