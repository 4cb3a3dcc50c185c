package starter

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities/audit"
	"autonomic/activities/record"
	"autonomic/config"
)

// auditReport is the output of `audit --json`. With --verify it has no trail.
type auditReport struct {
	Run string `json:"run"`
	*audit.Trail
	Verified bool `json:"verified"`
	// Seal is the MAC of the last entry, which vouches for all Length of them.
	Seal    string `json:"seal,omitempty"`
	Length  int    `json:"length,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func auditCommands() []*cobra.Command {
	var verify bool
	cmd := &cobra.Command{
		Use:   "audit RUN",
		Short: "Show what a run proposed, rejected, scanned, had approved and ran",
		Long: "Show what a run proposed, rejected, scanned, had approved and ran, from its journal. It needs no engine.\n" +
			"Exits 1 if an entry was altered or is missing.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			home, err := config.Home()
			if err != nil {
				return err
			}
			report, err := auditRun(record.Home(home), args[0])
			if err != nil {
				return err
			} else if verify {
				report.Trail = nil
			}
			if wantsJSON(cmd) {
				err = printJSON(cmd, report)
			} else {
				err = report.print(cmd)
			}
			if err == nil && !report.Verified {
				return exitError(exitRefused)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&verify, "verify", false, "only check that no entry was altered or is missing")
	return []*cobra.Command{cmd}
}

func auditRun(home record.Home, id string) (auditReport, error) {
	report := auditReport{Run: id}
	trail, readErr := audit.Read(home, id)
	if _, err := os.Stat(home.RunDir(id)); err != nil {
		return report, cmp.Or(readErr, err)
	}
	report.Trail = trail
	length, seal, err := home.Verify(id)
	_, tampered := errors.AsType[*record.TamperError](err)
	switch {
	case tampered:
		report.Problem = err.Error()
	case errors.Is(err, fs.ErrNotExist) && errors.Is(readErr, record.ErrNoRun):
		report.Problem = "the journal is missing"
	case err != nil || readErr != nil:
		return report, fmt.Errorf("cannot verify run %s: %w", id, cmp.Or(err, readErr))
	case trail.Run != id && !strings.HasPrefix(id, trail.Run+"~"):
		report.Problem = "the journal is that of another run, " + trail.Run
	default:
		report.Verified, report.Length, report.Seal = true, length, seal
	}
	return report, nil
}

func (r *auditReport) print(cmd *cobra.Command) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	line := func(colour, format string, args ...any) {
		text := plain(fmt.Sprintf(format, args...))
		if colour != "" {
			text = paint(cmd.OutOrStdout(), colour, text)
		}
		_, _ = fmt.Fprintln(out, text)
	}
	// Every line of what a model or a person wrote is marked, so that none can pass for an entry.
	quote := func(mark, text string) {
		for part := range strings.Lines(text) {
			line(faint, "%s%s", mark, strings.TrimSuffix(part, "\n"))
		}
	}
	if r.Trail != nil {
		line(bold, "Run %s of %s: %s", r.Run, r.Workflow, r.State)
		line("", "Workspace %s", strings.TrimSuffix(r.Workspace+" at commit "+r.Commit, " at commit "))
		for _, file := range slices.Sorted(maps.Keys(r.Files)) {
			line("", "File %s, SHA-256 %s", file, r.Files[file])
		}
		line("", "")
		for _, entry := range r.Entries {
			line("", "%4d  %s  %s: %s", entry.Seq, entry.Time.UTC().Format(time.RFC3339), cmp.Or(entry.Key, "run"), entry.Summary)
			quote("      │ ", entry.Action)
			quote("      > ", entry.Text)
		}
		line("", "")
	}
	if r.Verified {
		line(green, "Verified: the %d entries of run %s are as the engine wrote them. Seal: %s", r.Length, r.Run, r.Seal)
	} else {
		line(red, "NOT VERIFIED: in run %s, %s.", r.Run, r.Problem)
	}
	return out.Flush()
}
