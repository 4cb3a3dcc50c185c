// Package starter is the command line and the MCP server: thin clients of the engine.
package starter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

// Exit statuses. A command's plain error gives exitUnable.
const (
	exitRefused = 1 // the run did not succeed, a finding blocks or a command is rejected
	exitUnable  = 2 // bad usage or input, or a guard could not do its job

	exitInterrupted = 130 // 128 + SIGINT: the user detached from a run that goes on
)

// exitError ends the command with that status, printing nothing more.
type exitError int

func (s exitError) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs the command line and returns the exit status.
// A command's context ends at the first SIGINT or SIGTERM; the second kills the process.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	cmd, err := rootCommand().ExecuteContextC(ctx)
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "autonomic:", plain(err.Error()))
	if wantsJSON(cmd) {
		_ = printJSON(cmd, map[string]string{"error": err.Error()})
	}
	return exitUnable
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "autonomic",
		Short:         "Let AI agents do real work without trusting them",
		Example:       "  autonomic init && autonomic run hello.yaml --workspace \"$(mktemp -d)\"",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Bool("json", false, "print one JSON value")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	group := func(title string, commands ...[]*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range slices.Concat(commands...) {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Write a workflow", initCommands(), checkCommands())
	group("Run it", runCommands(), statusCommands(), approvalCommands(), auditCommands())
	group("Have it started", scheduleCommands(), eventCommands(), mcpCommands())
	group("Use one part alone", scanCommands(), validateCommands(), sandboxCommands(), vmCommands(), memoryCommands())
	group("The engine", engineCommands(), doctorCommands())
	explainUsage(root)
	completeArguments(root)
	return root
}

// explainUsage makes wrong arguments, and a missing or unknown subcommand, an error that shows the usage.
func explainUsage(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.Runnable() {
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(cmd *cobra.Command, _ []string) error {
				cmd.PrintErr(cmd.UsageString())
				return exitError(exitUnable)
			}
		}
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				if err := check(cmd, args); err != nil {
					return fmt.Errorf("%w\nusage: %s", err, cmd.UseLine())
				}
				return nil
			}
		}
		explainUsage(cmd)
	}
}
