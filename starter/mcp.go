package starter

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"autonomic/activities/pinned"
	"autonomic/workflows/graph"
)

func mcpCommands() []*cobra.Command {
	var workspace string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve a coding agent over MCP, on standard input and output",
		Long: "Serve a coding agent over MCP, on standard input and output.\n" +
			"It can run commands in the sandbox, scan, validate, recall facts, and start the workflows that you expose. It cannot approve.",
		Args: cobra.NoArgs,
		RunE: withEngine(func(cmd *cobra.Command, e *engine, _ []string) error { return serveMCP(cmd, e.cfg, workspace) }),
	}
	cmd.Flags().StringVarP(&workspace, "workspace", "w", ".", "the one folder that the agent works in")
	cmd.AddCommand(mcpExpose(), &cobra.Command{
		Use:   "list",
		Short: "Show the exposed workflows",
		Args:  cobra.NoArgs,
		RunE:  withEngine(listExposed),
	}, &cobra.Command{
		Use:               "remove NAME",
		Short:             "Stop exposing a workflow",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePinned(pinned.MCP),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			if err := pinned.In(e.cfg.Home, pinned.MCP).Remove(args[0]); err != nil {
				return fmt.Errorf("%w; see `autonomic mcp list`", err)
			}
			return reportRemoved(cmd, args[0])
		}),
	})
	return []*cobra.Command{cmd}
}

func mcpExpose() *cobra.Command {
	var options pinOptions
	cmd := &cobra.Command{
		Use:     "add FILE",
		Aliases: []string{"expose"},
		Short:   "Pin a workflow as it is now, and let the agents in its workspace start it",
		Example: "  autonomic mcp add release.yaml --input branch=agent-work",
		Args:    cobra.ExactArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			w, workflow, err := e.pin(args[0], options.workspace, options.inputs)
			if err != nil {
				return err
			}
			shelf := pinned.In(e.cfg.Home, pinned.MCP)
			if err := checkExposure(w, workflow); err != nil {
				return err
			}
			if err := claimName(shelf, &w, options.name); err != nil {
				return err
			}
			if err := shelf.Put(w); err != nil {
				return err
			} else if wantsJSON(cmd) {
				return printJSON(cmd, listingOf(w))
			}
			say(cmd, "Agents in %s may now start %s.", w.Workspace, w.Name)
			for _, input := range openInputs(w, workflow) {
				say(cmd, "They choose the input %s, unless you fix it with --input.", input.Name)
			}
			return nil
		}),
	}
	options.addTo(cmd)
	return cmd
}

// checkExposure refuses a workflow that gives an agent too much, or that no agent could start.
func checkExposure(w pinned.Workflow, workflow *graph.Workflow) error {
	if err := workflow.CheckExposed(); err != nil {
		return err
	}
	open, rest := openInputs(w, workflow), *workflow
	rest.Inputs = slices.DeleteFunc(slices.Clone(workflow.Inputs), func(input graph.Input) bool { return hasInput(open, input.Name) })
	_, err := rest.Bind(w.Inputs)
	return err
}

// openInputs are those that an agent may give: not the owner's, and none that says where a message goes.
func openInputs(w pinned.Workflow, workflow *graph.Workflow) []graph.Input {
	return slices.DeleteFunc(slices.Clone(workflow.Inputs), func(input graph.Input) bool {
		_, fixed := w.Inputs[input.Name]
		return fixed || input.AuthorOnly
	})
}

func hasInput(inputs []graph.Input, name string) bool {
	return slices.ContainsFunc(inputs, func(input graph.Input) bool { return input.Name == name })
}

func listExposed(cmd *cobra.Command, e *engine, _ []string) error {
	list := newPinnedList(pinned.In(e.cfg.Home, pinned.MCP), "NAME", "WORKSPACE", "FILE")
	for _, w := range list.workflows {
		list.add(listingOf(w), w.Name, w.Workspace, w.Source.Path)
	}
	return list.print(cmd)
}
