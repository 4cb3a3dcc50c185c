package starter

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"autonomic/activities/record"
	"autonomic/workers/control"
)

// logLine is one element of `logs --json`.
type logLine struct {
	Node   string        `json:"node"`
	Stream record.Stream `json:"stream"`
	Text   string        `json:"text"`
}

func logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs RUN [NODE]",
		Short: "Print a run's output, live until it ends or waits for a person",
		Long: "Print a run's output, live until it ends or waits for a person.\n" +
			"With a node, and into a file or pipe, each stream is given byte for byte. The engine's notes go to standard error.",
		Args: cobra.RangeArgs(1, 2),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			book := &logbook{cmd: cmd, out: bufio.NewWriter(cmd.OutOrStdout()), lines: []logLine{}}
			if len(args) > 1 {
				book.node = args[1]
			}
			book.output.open = book.open
			view, err := e.home.Read(args[0], book.entry)
			for ; err == nil; err = view.Refresh(book.entry) {
				err = errors.Join(book.err, book.output.poll(view), book.out.Flush())
				state := view.State()
				if err != nil || view.Result != nil || !follow && (state != record.Running || cmd.Flags().Changed("follow")) {
					break
				}
				if _, waitErr := e.awaitNews(cmd.Context(), view); cmd.Context().Err() != nil || !follow && errors.Is(waitErr, control.ErrDown) {
					break
				}
			}
			if err != nil {
				return err
			}
			return book.finish(view)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep following through pauses; =false prints what is there and returns")
	return cmd
}

// logbook prints the output and notes of a run, or of one node and those inside it.
type logbook struct {
	cmd    *cobra.Command
	out    *bufio.Writer
	node   string
	found  bool
	output outputTail
	lines  []logLine
	err    error
}

func (b *logbook) wants(key string) bool {
	return b.node == "" || record.Within(key, b.node) || record.Within(record.NodeID(key), b.node)
}

func (b *logbook) open(key string, stream record.Stream) io.WriteCloser {
	id := record.NodeID(key)
	var dest io.Writer = b.out
	if stream == record.Stderr && b.node != "" {
		dest = b.cmd.ErrOrStderr()
	}
	switch {
	case !b.wants(key):
		return nil
	case wantsJSON(b.cmd):
		return &lineWriter{emit: func(line string) { b.lines = append(b.lines, logLine{id, stream, line}) }}
	case id != b.node && key != b.node:
		return &lineWriter{emit: func(line string) { _, _ = fmt.Fprintf(b.out, "%s │ %s\n", key, plain(line)) }}
	case isTerminal(b.cmd.OutOrStdout()) || stream == record.Stderr && isTerminal(dest):
		return &lineWriter{emit: func(line string) { _, _ = fmt.Fprintln(dest, plain(line)) }}
	}
	return unclosed{dest}
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func (b *logbook) entry(view *record.View, e *record.Entry) {
	b.err = cmp.Or(b.err, b.output.entry(view, e))
	if !b.wants(e.Key) {
		return
	}
	b.found = true
	var note string
	switch e.Kind {
	case record.CodeRejected:
		note = fmt.Sprintf("rejected (%s): %s\n%s", e.Rejection.Rule, e.Rejection.Message, e.Rejection.Code)
	case record.Noted:
		note = e.Text
	case record.AttemptFailed, record.NodeEnded:
		if e.Result.State != record.Succeeded && e.Result.State != record.Skipped {
			note = string(e.Result.State) + ": " + e.Result.Error
		}
	}
	if note == "" {
		return
	} else if wantsJSON(b.cmd) {
		b.lines = append(b.lines, logLine{record.NodeID(e.Key), "engine", note})
		return
	}
	var dest io.Writer = b.out
	if b.node != "" {
		_ = b.out.Flush()
		dest = b.cmd.ErrOrStderr()
	}
	_, _ = fmt.Fprintf(dest, "%s ! %s\n", cmp.Or(record.NodeID(e.Key), "run"), plain(indent(note)))
}

func (b *logbook) finish(view *record.View) error {
	top, _, _ := strings.Cut(strings.ReplaceAll(b.node, "[", "."), ".")
	if !b.found && (view.Result != nil || !slices.Contains(view.Nodes, top)) {
		return fmt.Errorf("run %s has no node %q; `autonomic status %[1]s` lists them", view.ID, b.node)
	}
	for _, s := range b.output.streams {
		_ = s.dest.Close()
	}
	if view.Pruned() {
		b.cmd.PrintErrln("Retention has removed this run's longer output.")
	}
	if wantsJSON(b.cmd) {
		return printJSON(b.cmd, b.lines)
	}
	return b.out.Flush()
}
