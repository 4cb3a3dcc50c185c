package starter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"autonomic/workers/bus"
)

func eventCommands() []*cobra.Command {
	var since time.Duration
	var noFollow, lines bool
	events := &cobra.Command{
		Use:     "events [SUBJECT]",
		Short:   "Follow the engine's events, or have them start workflows",
		Example: "  autonomic events 'autonomic.hold.>' --since 24h",
		Args:    cobra.MaximumNArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			query := bus.Query{Subject: strings.Join(args, ""), Since: time.Now().Add(-since), Follow: !noFollow}
			switch {
			case since < 0:
				return errors.New("--since says how far to go back, as in 24h")
			case lines && wantsJSON(cmd):
				return errors.New("give --json or --jsonl, not both")
			case noFollow && since == 0:
				query.Since = time.Unix(0, 0)
			}
			if err := query.Check(); err != nil {
				return err
			}
			client, err := e.dialBus(cmd)
			if err != nil {
				return err
			}
			defer client.Close()
			if wantsJSON(cmd) {
				return printEventArray(cmd, client, query)
			}
			return client.Read(cmd.Context(), query, func(subject string, body []byte) (err error) {
				if lines {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", eventJSON(subject, body))
				} else {
					say(cmd, "%s", describeEvent(subject, body))
				}
				return err
			})
		}),
	}
	events.Flags().DurationVar(&since, "since", 0, "start this far back, as in 30m or 24h")
	events.Flags().BoolVar(&noFollow, "no-follow", false, "print what is stored, and end")
	events.Flags().BoolVar(&lines, "jsonl", false, "print one JSON object a line")
	events.AddCommand(triggerCommands()...)
	return []*cobra.Command{events}
}

// dialBus connects to the event bus, starting the engine if it is down.
func (e *engine) dialBus(cmd *cobra.Command) (*bus.Client, error) {
	if _, err := e.ensure(cmd.Context(), false); err != nil {
		return nil, err
	}
	return bus.Dial(e.info.NATS)
}

// printEventArray prints each event as it comes, and closes the array however the reading ends.
func printEventArray(cmd *cobra.Command, client *bus.Client, query bus.Query) error {
	out, separator := cmd.OutOrStdout(), ""
	_, _ = io.WriteString(out, "[\n")
	err := client.Read(cmd.Context(), query, func(subject string, body []byte) error {
		_, err := fmt.Fprintf(out, "%s%s\n", separator, eventJSON(subject, body))
		separator = ","
		return err
	})
	_, _ = io.WriteString(out, "]\n")
	if err != nil {
		cmd.PrintErrln("autonomic:", plain(err.Error()))
		return exitError(exitUnable)
	}
	return nil
}

// ownEvent decodes one of the engine's events. The stream also keeps users' messages, which can be anything.
func ownEvent(subject string, body []byte) (event bus.Event, ok bool) {
	ok = json.Unmarshal(body, &event) == nil && event.Subject() == subject
	return event, ok
}

func eventJSON(subject string, body []byte) []byte {
	var line bytes.Buffer
	if _, ok := ownEvent(subject, body); ok && json.Compact(&line, body) == nil {
		return line.Bytes()
	}
	text, _ := json.Marshal(map[string]string{"type": "external", "subject": subject, "message": string(body)})
	return text
}

func describeEvent(subject string, body []byte) string {
	e, ok := ownEvent(subject, body)
	if !ok {
		return fmt.Sprintf("%s (%d bytes)", subject, len(body))
	}
	words := []string{e.Workflow, e.Run, e.Node, e.Request, cmp.Or(e.Rule, e.Reason)}
	if e.ExitCode != nil {
		words = append(words, fmt.Sprint("exit ", *e.ExitCode))
	}
	if e.By != "" {
		words = append(words, "by "+e.By)
	}
	words = slices.DeleteFunc(words, func(word string) bool { return word == "" })
	return fmt.Sprintf("%s  %-18s  %s", e.Time.Local().Format(time.DateTime), e.Type, strings.Join(words, "  "))
}
