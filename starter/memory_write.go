package starter

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"autonomic/memory"
)

func memoryAdd() *cobra.Command {
	fact := memory.Fact{Source: "command line"}
	var validFrom, invalidAt string
	cmd := &cobra.Command{
		Use:     "add TEXT",
		Short:   "Store a fact, and print its id",
		Example: `  autonomic memory add "lodash 4.17.22 breaks the date tests" --invalid-at 30d`,
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().StringVar(&fact.ID, "id", "", "the fact's id; a fact that has it is replaced")
	fact.Confidence = cmd.Flags().Float64("confidence", 1, "how certain it is, from 0 to 1")
	cmd.Flags().StringVar(&validFrom, "valid-from", "", "the `TIME` from which it holds: a date, an RFC 3339 time, or a span such as 12h")
	cmd.Flags().StringVar(&invalidAt, "invalid-at", "", "the `TIME` at which it expires: a date, an RFC 3339 time, or a span such as 30d")
	scope := addPlaceFlags(cmd)
	cmd.RunE = withMemory(func(cmd *cobra.Command, args []string, store *memory.Store) error {
		place, err := scope.place()
		if err != nil {
			return err
		}
		fact.Text, fact.Scope = strings.Join(args, " "), place.Scope
		if err := fact.SetTimes(validFrom, invalidAt, time.Now()); err != nil {
			return err
		}
		id, err := store.Remember(cmd.Context(), place.Keys(), fact)
		if err != nil {
			return err
		}
		embedStored(cmd, store, place)
		return reportMemory(cmd, map[string]string{"id": id}, id)
	})
	return cmd
}

func memoryImport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Store the facts of a JSON Lines file, or of standard input with -",
		Long: `Store the facts of a JSON Lines file, or of standard input with -. A line reads

  {"text": "...", "scope_key": "KEY"}

and may add id, scope, confidence, valid_from, invalid_at and source. One without a
scope_key takes --project or --session. If a line is bad, nothing is imported.`,
		Args: cobra.ExactArgs(1),
	}
	scope := addScopeFlags(cmd)
	cmd.Flags().Lookup("project").Usage = "the `KEY` for project facts that have no scope_key"
	cmd.RunE = withMemory(func(cmd *cobra.Command, args []string, store *memory.Store) error {
		name, input := "standard input", io.NopCloser(cmd.InOrStdin())
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			name, input = args[0], file
		}
		defer input.Close()
		stored, err := store.Import(cmd.Context(), name, input, memory.Keys{Project: scope.project, Session: scope.session})
		return reportStored(cmd, store, stored, err)
	})
	return cmd
}

func memoryRestore() *cobra.Command {
	return &cobra.Command{
		Use:     "restore ARCHIVE...",
		Short:   "Bring back facts that a prune archived",
		Example: "  autonomic memory restore ~/.autonomic/memory/archive/*.jsonl.gz",
		Args:    cobra.MinimumNArgs(1),
		RunE: withMemory(func(cmd *cobra.Command, args []string, store *memory.Store) error {
			stored, err := store.Restore(cmd.Context(), args...)
			return reportStored(cmd, store, stored, err)
		}),
	}
}

func memoryForget() *cobra.Command {
	cmd := &cobra.Command{Use: "forget ID...", Short: "Delete facts for good, without archiving them"}
	all := cmd.Flags().Bool("all", false, "delete every fact of the scope")
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		if *all == (len(ids) > 0) {
			return errors.New("give either the ids that `memory route` shows, or --all")
		}
		return nil
	}
	scope := addPlaceFlags(cmd)
	cmd.RunE = withMemory(func(cmd *cobra.Command, ids []string, store *memory.Store) error {
		place, err := scope.place()
		if err != nil {
			return err
		}
		count := len(ids)
		if *all {
			count, err = store.ForgetAll(cmd.Context(), place)
		} else {
			err = store.Forget(cmd.Context(), place, ids)
		}
		if err != nil {
			return err
		}
		return reportMemory(cmd, map[string]int{"forgotten": count}, fmt.Sprintf("%d forgotten in %s", count, place))
	})
	return cmd
}

func memoryPrune() *cobra.Command {
	return &cobra.Command{
		Use:   "prune",
		Short: "Archive and delete the facts that have expired or exceed a quota",
		Args:  cobra.NoArgs,
		RunE: withMemory(func(cmd *cobra.Command, _ []string, store *memory.Store) error {
			pruned, err := store.Prune(cmd.Context())
			if err != nil {
				return err
			}
			text := fmt.Sprintf("%d expired, %d over quota", pruned.Expired, pruned.Evicted)
			for _, path := range pruned.Archives {
				text += "\narchived in " + path
			}
			return reportMemory(cmd, pruned, text)
		}),
	}
}

func memoryEmbed() *cobra.Command {
	return &cobra.Command{
		Use:   "embed",
		Short: "Embed the facts that wait for it now, as a running engine does by itself",
		Args:  cobra.NoArgs,
		RunE: withMemory(func(cmd *cobra.Command, _ []string, store *memory.Store) error {
			if !store.Embeds() {
				return errors.New("no endpoint is named; set embedding_url under [llm]")
			}
			count, err := store.Embed(cmd.Context())
			if err != nil {
				return err
			}
			return reportMemory(cmd, map[string]int{"embedded": count}, fmt.Sprintf("%d embedded", count))
		}),
	}
}

func reportStored(cmd *cobra.Command, store *memory.Store, stored memory.Stored, err error) error {
	if err != nil {
		return err
	}
	if store.Embeds() && isTerminal(cmd.ErrOrStderr()) {
		cmd.PrintErrln("Stored. Embedding now; Ctrl-C leaves the rest to the engine.")
	}
	embedStored(cmd, store)
	return reportMemory(cmd, stored, fmt.Sprintf("%d added, %d replaced, %d already known", stored.Added, stored.Replaced, stored.Known))
}

// embedStored only warns: the facts are safe, and full text finds them.
func embedStored(cmd *cobra.Command, store *memory.Store, places ...memory.Place) {
	if _, err := store.Embed(cmd.Context(), places...); err != nil {
		cmd.PrintErrf("warning: stored, but not yet embedded: %s\nThe engine will catch up, as will `autonomic memory embed`.\n", plain(err.Error()))
	}
}

func reportMemory(cmd *cobra.Command, value any, text string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, value)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), plain(text))
	return err
}
