package starter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"autonomic/activities/immune"
	"autonomic/activities/immune/osv"
	"autonomic/config"
)

func scanCommands() []*cobra.Command { return []*cobra.Command{scanCommand(), osvCommand()} }

func scanCommand() *cobra.Command {
	var manifest, format string
	cmd := &cobra.Command{
		Use:   "scan [DIR]",
		Short: "Check dependencies against the local advisory database",
		Long: "Check the manifests and lockfiles under DIR, or one manifest with its lockfile.\n" +
			"Exits 1 if a finding blocks, and 2 if the scan could not be done.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains([]string{"text", "json", "sarif"}, format) {
				return fmt.Errorf("--format is text, json or sarif, not %q", format)
			}
			if cmd.Flags().Changed("manifest") && (manifest == "" || len(args) > 0) {
				return errors.New("give either --manifest FILE or a folder")
			}
			report, err := scanTarget(cmd, manifest, append(args, ".")[0])
			if err != nil {
				return err
			}
			switch {
			case format == "sarif":
				err = printJSON(cmd, report.SARIF())
			case format == "json" || wantsJSON(cmd):
				err = printJSON(cmd, report)
			default:
				printScan(cmd.OutOrStdout(), report)
			}
			if err == nil && len(report.Blocking()) > 0 {
				return exitError(exitRefused)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&manifest, "manifest", "", "scan this `FILE` and its lockfile only")
	cmd.Flags().StringVar(&format, "format", "text", "text, json or sarif")
	return cmd
}

func scanTarget(cmd *cobra.Command, manifest, folder string) (*immune.Report, error) {
	gate, err := loadGate(cmd)
	if err != nil {
		return nil, err
	}
	if manifest != "" {
		return gate.ScanFile(cmd.Context(), manifest)
	}
	if info, err := os.Stat(folder); err == nil && !info.IsDir() {
		return gate.ScanFile(cmd.Context(), folder)
	}
	return gate.Scan(cmd.Context(), folder, nil)
}

func loadGate(cmd *cobra.Command) (*immune.Gate, error) {
	cfg, err := config.Load()
	if err != nil {
		return nil, err
	}
	options := immune.OptionsFrom(cfg.Immune)
	options.Progress = downloadBar(cmd.ErrOrStderr())
	return immune.New(options), nil
}

func printScan(out io.Writer, report *immune.Report) {
	blocking := report.Blocking()
	if others := report.Findings[len(blocking):]; len(others) > 0 {
		fmt.Fprintln(out, paint(out, bold, "Not blocking"))
		rows := [][]string{{"SEVERITY", "PACKAGE", "VERSION", "ADVISORY", "FIXED IN", "NOTE"}}
		for _, f := range others {
			rows = append(rows, []string{f.Severity, f.Name, f.Version, f.Title(), f.Fixed, findingNote(f)})
		}
		printColumns(out, rows)
		fmt.Fprintln(out)
	}
	if len(report.Unchecked) > 0 {
		fmt.Fprintln(out, paint(out, bold, "Not checked"))
		for _, u := range report.Unchecked {
			printColumns(out, [][]string{{u.String()}})
		}
		fmt.Fprintln(out)
	}
	// What blocks comes last, where a terminal leaves it in view.
	for _, f := range blocking {
		headline, detail, _ := strings.Cut(plain(immune.Describe([]immune.Finding{f})), "\n")
		fmt.Fprintf(out, "%s\n%s\n\n", paint(out, red, headline), detail)
	}
	fmt.Fprintf(out, "Packages: %d. Findings: %d. Blocking: %d.\n", len(report.Packages), len(report.Findings), len(blocking))
	for _, database := range report.Databases {
		fmt.Fprintln(out, paint(out, faint, describeDatabase(database.Info)))
	}
}

func findingNote(f immune.Finding) string {
	switch {
	case f.Exception != nil:
		return f.Reason
	case f.Source != "":
		return fmt.Sprintf("%s: only the name and version match", f.Source)
	case f.Partial:
		return "affects part of the range"
	default:
		return fmt.Sprintf("%.60s", f.Summary)
	}
}

// printColumns aligns untrusted cells, keeping each on its line.
func printColumns(out io.Writer, rows [][]string) {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plain(strings.Join(strings.Fields(cell), " "))
		}
		fmt.Fprintln(columns, "  "+strings.Join(row, "\t"))
	}
	_ = columns.Flush()
}

func scanProbes(_ context.Context, cfg *config.Config) []probe {
	p := probe{Name: "advisory database", OK: true, Optional: true}
	if !cfg.Immune.OSVScanEnabled {
		p.OK, p.Detail, p.Fix = false, "runs are not scanned", "set immune.osv_scan_enabled = true"
		return []probe{p}
	}
	var states []string
	fetched := false
	for _, status := range databaseStatuses(immune.New(immune.OptionsFrom(cfg.Immune)).Database) {
		if !status.missing {
			fetched, p.OK, states = true, p.OK && status.Problem == "", append(states, status.String())
		}
	}
	if p.Detail = strings.Join(states, "; "); !fetched {
		p.OK, p.Detail = false, "none yet; a scan fetches what it needs"
	}
	if !p.OK {
		p.Fix = osv.Remedy
	}
	return []probe{p}
}
