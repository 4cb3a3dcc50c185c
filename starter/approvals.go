package starter

import (
	"bufio"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"autonomic/activities/record"
	"autonomic/workers/control"
)

func approvalCommands() []*cobra.Command {
	list := &cobra.Command{
		Use:   "approvals [REQUEST]",
		Short: "List what waits for a person, or show one request with its whole diff",
		Args:  cobra.MaximumNArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			requests, err := e.home.Pending()
			if err != nil {
				return err
			}
			maxContext := 3
			if len(args) > 0 {
				maxContext = -1
				requests = slices.DeleteFunc(requests, func(request *record.Request) bool { return request.ID != args[0] && request.Run != args[0] })
				if len(requests) == 0 {
					return fmt.Errorf("no open request %q; `autonomic approvals` lists them", args[0])
				}
			}
			if wantsJSON(cmd) {
				return printJSON(cmd, requests)
			} else if len(requests) == 0 {
				say(cmd, "Nothing is waiting.")
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			for _, request := range requests {
				_, _ = fmt.Fprintf(out, "%s\n%s\n\n", paint(cmd.OutOrStdout(), yellow, plain(headline(request))), plain(describeRequest(request, maxContext)))
			}
			return out.Flush()
		}),
	}

	var decision record.Decision
	decide := withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
		decision.Request, decision.Approve = args[0], cmd.Name() == "approve"
		if _, err := e.home.RunOf(decision.Request); err != nil {
			return err
		}
		if _, err := e.ensure(cmd.Context(), false); err != nil {
			return err
		}
		var request record.Request
		switch err := e.Call(cmd.Context(), control.PathDecide, decision, &request); {
		case err != nil:
			return err
		case wantsJSON(cmd):
			return printJSON(cmd, request)
		case request.Closed == nil:
			say(cmd, "Approved, by %d of the %d people that request %s needs.", len(request.Votes), request.Quorum, request.ID)
		default:
			say(cmd, "Request %s of run %s is %s.", request.ID, request.Run, decision.Verb())
		}
		return nil
	})
	approve := &cobra.Command{
		Use:   "approve REQUEST",
		Short: "Approve an action, override a hold's findings, or say that an interrupted effect happened",
		Args:  cobra.ExactArgs(1),
		RunE:  decide,
	}
	approve.Flags().BoolVar(&decision.Again, "again", false, "for an unknown outcome: run the effect again")
	reject := &cobra.Command{
		Use:   "reject REQUEST",
		Short: "Reject an action or a hold, or fail an interrupted effect",
		Args:  cobra.ExactArgs(1),
		RunE:  decide,
	}
	for _, cmd := range []*cobra.Command{approve, reject} {
		cmd.Flags().StringVarP(&decision.Comment, "comment", "m", "", "why; later nodes and the audit trail get it")
	}
	return []*cobra.Command{list, approve, reject}
}
