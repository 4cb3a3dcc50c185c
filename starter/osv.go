package starter

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"autonomic/activities/immune/osv"
)

func osvCommand() *cobra.Command {
	parent := &cobra.Command{Use: "osv", Short: "Manage the local advisory database"}
	var from string
	var names []string
	for _, ecosystem := range osv.Ecosystems() {
		names = append(names, string(ecosystem))
	}
	update := &cobra.Command{
		Use:       "update [ECOSYSTEM]...",
		Short:     "Fetch or refresh the database: " + strings.Join(names, ", "),
		ValidArgs: names,
		Args:      cobra.OnlyValidArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			gate, err := loadGate(cmd)
			if err != nil {
				return err
			}
			wanted := slices.DeleteFunc(osv.Ecosystems(), func(e osv.Ecosystem) bool { return len(args) > 0 && !slices.Contains(args, string(e)) })
			if cmd.Flags().Changed("from") {
				err = importDatabases(cmd, gate.Database, wanted, from)
			} else {
				err = downloadDatabases(cmd, gate.Database, wanted)
			}
			if err != nil {
				return err
			}
			return printDatabases(cmd, gate.Database)
		},
	}
	update.Flags().StringVar(&from, "from", "", "read `DIR`/<Ecosystem>/all.zip, without the network")
	parent.AddCommand(update, &cobra.Command{
		Use:   "status",
		Short: "Show each ecosystem's size and age",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			gate, err := loadGate(cmd)
			if err != nil {
				return err
			}
			return printDatabases(cmd, gate.Database)
		},
	})
	return parent
}

func downloadDatabases(cmd *cobra.Command, cache *osv.Cache, wanted []osv.Ecosystem) error {
	return updateEach(cmd, wanted, "the mirror", func(ecosystem osv.Ecosystem) error { return cache.Update(cmd.Context(), ecosystem) })
}

func importDatabases(cmd *cobra.Command, cache *osv.Cache, wanted []osv.Ecosystem, from string) error {
	folders, err := os.ReadDir(from)
	if err != nil {
		return fmt.Errorf("--from needs a folder that holds <Ecosystem>/all.zip: %w", err)
	}
	return updateEach(cmd, wanted, from, func(ecosystem osv.Ecosystem) error {
		i := slices.IndexFunc(folders, func(folder os.DirEntry) bool { return strings.EqualFold(folder.Name(), string(ecosystem)) })
		if i < 0 {
			return fmt.Errorf("%s %w", filepath.Join(from, string(ecosystem)), osv.ErrNoRecords)
		}
		archive, err := filepath.Abs(filepath.Join(from, folders[i].Name(), "all.zip"))
		if err != nil {
			return err
		}
		return cache.Import(cmd.Context(), ecosystem, archive)
	})
}

// updateEach lets a source offer only some ecosystems, but not none.
func updateEach(cmd *cobra.Command, wanted []osv.Ecosystem, source string, update func(osv.Ecosystem) error) error {
	var failed, absent []error
	for _, ecosystem := range wanted {
		switch err := update(ecosystem); {
		case errors.Is(err, osv.ErrNoRecords):
			absent = append(absent, err)
		case errors.Is(err, osv.ErrUnreachable):
			return fmt.Errorf("%w; without a network, use --from DIR", errors.Join(append(failed, err)...))
		case err != nil:
			failed = append(failed, err)
		}
	}
	if len(absent) == len(wanted) {
		return fmt.Errorf("%s has no <Ecosystem>/all.zip with records:\n%w", source, errors.Join(absent...))
	}
	for _, err := range absent {
		cmd.PrintErrln("skipped:", plain(err.Error()))
	}
	return errors.Join(failed...)
}

type databaseStatus struct {
	osv.Info
	// Problem says why a scan would have to fetch the database first.
	Problem string `json:"problem,omitempty"`
	missing bool
}

func databaseStatuses(cache *osv.Cache) (statuses []databaseStatus) {
	for _, ecosystem := range osv.Ecosystems() {
		info, err := cache.Status(ecosystem)
		status := databaseStatus{Info: info, missing: errors.Is(err, osv.ErrMissing)}
		if err != nil {
			status.Problem = "the database " + err.Error()
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (s databaseStatus) String() string {
	if s.Problem != "" {
		return fmt.Sprintf("%s: %s", s.Ecosystem, s.Problem)
	}
	return describeDatabase(s.Info)
}

func describeDatabase(info osv.Info) string {
	return fmt.Sprintf("%s: %d records, updated %s ago", info.Ecosystem, info.Records, info.Age())
}

func printDatabases(cmd *cobra.Command, cache *osv.Cache) error {
	statuses := databaseStatuses(cache)
	if wantsJSON(cmd) {
		return printJSON(cmd, statuses)
	}
	for _, status := range statuses {
		fmt.Fprintln(cmd.OutOrStdout(), plain(status.String()))
	}
	return nil
}

// downloadBar draws a bar on a terminal, and elsewhere prints one line as each download begins.
func downloadBar(out io.Writer) func(osv.Progress) {
	underWay, live := false, isTerminal(out)
	return func(p osv.Progress) {
		switch {
		case live && p.Finished:
			fmt.Fprint(out, "\r\x1b[K")
		case live:
			fmt.Fprintf(out, "\r%s\x1b[K", downloadLine(p))
		case !underWay:
			fmt.Fprintf(out, fetching+"\n", p.Ecosystem)
		}
		underWay = !p.Finished
	}
}

// showDownload does for a run what downloadBar does for a scan.
func (p *progress) showDownload(now *osv.Progress) {
	if now != nil && !p.live && (p.download == nil || p.download.Ecosystem != now.Ecosystem) {
		p.print("", fetching, now.Ecosystem)
	}
	p.download = now
}

const fetching = "Fetching %s advisories"

func downloadLine(p osv.Progress) string {
	const width = 30
	if p.Indexing {
		return fmt.Sprintf("Indexing %s advisories", p.Ecosystem)
	}
	filled := 0
	if p.Total > 0 {
		filled = int(min(width*p.Done/p.Total, width))
	}
	return fmt.Sprintf(fetching+" [%-*s] %.1f MB", p.Ecosystem, width, strings.Repeat("=", filled), float64(p.Done)/1e6)
}
