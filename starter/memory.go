package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"autonomic/activities/brain"
	"autonomic/activities/muscle/workspace"
	"autonomic/config"
	"autonomic/memory"
	"autonomic/memory/cluster"
)

func memoryCommands() []*cobra.Command {
	cmd := &cobra.Command{Use: "memory", Short: "Store, route and prune facts"}
	cmd.AddCommand(memoryRoute(), memoryAdd(), memoryImport(), memoryForget(),
		memoryStatus(), memoryExport(), memoryPrune(), memoryRestore(), memoryEmbed())
	return []*cobra.Command{cmd}
}

func memoryRoute() *cobra.Command {
	var budget memory.Budget
	cmd := &cobra.Command{
		Use:     "route TASK",
		Short:   "Show the facts that bear on a task, as a model would get them",
		Example: `  autonomic memory route "why is lodash pinned?"`,
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().IntVar(&budget.Tokens, "max-tokens", memory.DefaultTokens, "the most that the summaries may cost together")
	cmd.Flags().IntVar(&budget.Limit, "limit", memory.DefaultLimit, "the most facts to show")
	scope := addScopeFlags(cmd)
	cmd.RunE = withMemory(func(cmd *cobra.Command, args []string, store *memory.Store) error {
		if budget.Tokens < 1 || budget.Limit < 1 {
			return errors.New("--max-tokens and --limit must be 1 or more")
		}
		keys, err := scope.keys()
		if err != nil {
			return err
		}
		routed, err := store.Route(cmd.Context(), keys, strings.Join(args, " "), budget)
		if err != nil {
			return err
		}
		if routed.Notice != "" {
			cmd.PrintErrln("warning:", plain(routed.Notice))
		}
		if wantsJSON(cmd) {
			return printJSON(cmd, routed)
		}
		if len(routed.Items) == 0 {
			cmd.PrintErrf("No fact of %s, and no global one, bears on that.\n", plain(keys.Place(memory.Project).String()))
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		for _, item := range routed.Items {
			fmt.Fprintf(table, "%.2f\t%s\t%s\n", item.Score, plain(item.ID), plain(item.Summary))
		}
		return table.Flush()
	})
	return cmd
}

func memoryStatus() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show this folder's project key, and how many facts each scope has",
		Args:  cobra.NoArgs,
		RunE: withMemory(func(cmd *cobra.Command, _ []string, store *memory.Store) error {
			here, err := currentProject()
			if err != nil {
				return err
			}
			holdings, err := store.Holdings(cmd.Context())
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd, map[string]any{"project": here, "scopes": holdings})
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintf(table, "This folder's project is %s.\n\nSCOPE\tKEY\tFACTS\tEMBEDDED\tMODEL\n", plain(here))
			for _, h := range holdings {
				fmt.Fprintf(table, "%s\t%s\t%d\t%t\t%s\n", h.Scope, plain(h.Key), h.Facts, h.Embedded, plain(h.Model))
			}
			return table.Flush()
		}),
	}
}

func memoryExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Write every fact, or one scope's, as lines that import reads",
		Example: "  autonomic memory export > facts.jsonl",
		Args:    cobra.NoArgs,
	}
	scope := addPlaceFlags(cmd)
	cmd.Flags().Lookup("project").Usage = "the project's `KEY`; by default every scope is written"
	cmd.RunE = withMemory(func(cmd *cobra.Command, _ []string, store *memory.Store) error {
		var only []memory.Place
		if flags := cmd.Flags(); flags.Changed("project") || flags.Changed("session") || flags.Changed("scope") {
			place, err := scope.place()
			if err != nil {
				return err
			}
			only = append(only, place)
		}
		if !wantsJSON(cmd) {
			return store.Export(cmd.Context(), cmd.OutOrStdout(), only...)
		}
		var lines strings.Builder
		if err := store.Export(cmd.Context(), &lines, only...); err != nil {
			return err
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "[%s]\n", strings.ReplaceAll(strings.TrimSpace(lines.String()), "\n", ",\n"))
		return err
	})
	return cmd
}

// withMemory opens the store for the length of a command. It needs no engine.
func withMemory(run func(*cobra.Command, []string, *memory.Store) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := config.Load()
		if err != nil {
			return err
		}
		store, err := brain.Open(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		return errors.Join(run(cmd, args, store), store.Close())
	}
}

// scopeFlags are --project, --session and, on commands that work on one scope, --scope.
type scopeFlags struct {
	cmd                     *cobra.Command
	project, session, scope string
}

func addScopeFlags(cmd *cobra.Command) *scopeFlags {
	f := &scopeFlags{cmd: cmd}
	cmd.Flags().StringVar(&f.project, "project", "", "the project's `KEY`; by default this folder's")
	cmd.Flags().StringVar(&f.session, "session", "", "the session's `KEY`")
	return f
}

func addPlaceFlags(cmd *cobra.Command) *scopeFlags {
	f := addScopeFlags(cmd)
	cmd.Flags().StringVar(&f.scope, "scope", "", "project, session or global; by default session with --session, else project")
	return f
}

func (f *scopeFlags) keys() (keys memory.Keys, err error) {
	keys = memory.Keys{Project: f.project, Session: f.session}
	// An unset shell variable must not turn a command on this folder's facts.
	for _, name := range []string{"project", "session"} {
		if flag := f.cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return keys, fmt.Errorf("--%s is empty; give a key, or leave the flag out", name)
		}
	}
	if keys.Project == "" {
		keys.Project, err = currentProject()
	}
	return keys, err
}

func (f *scopeFlags) place() (memory.Place, error) {
	keys, err := f.keys()
	if err != nil {
		return memory.Place{}, err
	}
	scope := memory.Project
	if f.session != "" {
		scope = memory.Session
	}
	place := keys.Place(cmp.Or(memory.Scope(strings.ToLower(f.scope)), scope))
	if place == (memory.Place{Scope: memory.Session}) {
		return place, errors.New("the session scope needs --session KEY")
	}
	return place, place.Check()
}

func currentProject() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return workspace.ProjectKey(dir), nil
}

func memoryProbes(ctx context.Context, cfg *config.Config) []probe {
	probes := []probe{postgresProbe(ctx, cfg)}
	if cfg.LLM.EmbeddingURL == "" {
		return probes
	}
	embeddings := probe{Name: "embeddings", Optional: true}
	if size, err := brain.TryEmbedding(ctx, cfg); err != nil {
		embeddings.Detail = err.Error()
		embeddings.Fix = "start `llama-server --embeddings` at embedding_url under [llm]; until then, full text serves alone"
	} else {
		embeddings.OK, embeddings.Detail = true, fmt.Sprintf("the endpoint gives vectors of %d dimensions", size)
	}
	return append(probes, embeddings)
}

func postgresProbe(ctx context.Context, cfg *config.Config) probe {
	p := probe{Name: "memory", Optional: true}
	if err := brain.Available(cfg); err != nil {
		p.Detail, p.Fix = strings.TrimSuffix(err.Error(), "; "+cluster.Install), cluster.Install
		return p
	}
	if !brain.InUse(cfg) {
		p.OK, p.Detail = true, "Postgres with pgvector is on the PATH, and will be started on first use"
		return p
	}
	store, err := brain.Open(ctx, cfg)
	if err == nil {
		var holdings []memory.Holding
		holdings, err = store.Holdings(ctx)
		p.Detail, err = fmt.Sprintf("Postgres answers; scopes with facts: %d", len(holdings)), errors.Join(err, store.Close())
	}
	if p.OK = err == nil; !p.OK {
		p.Detail, p.Fix = err.Error(), "check database_url under [brain], or see docs/memory.md"
	}
	return p
}
