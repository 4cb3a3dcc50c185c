package starter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"autonomic/activities/record"
)

// contextLines is how much of a diff is shown unasked. An action is always shown whole.
const contextLines = 80

func stateColour(state record.State) string {
	switch state {
	case record.Succeeded:
		return green
	case record.Failed, record.Rejected, record.Cancelled:
		return red
	case record.Pending, record.Skipped:
		return faint
	}
	return yellow
}

func nodeLine(line record.Line, width int) string {
	mark := cmp.Or(map[record.State]string{
		record.Succeeded: "✓", record.Failed: "✗", record.Rejected: "✗", record.Cancelled: "✗", record.Running: "▸", record.Waiting: "?",
	}[line.State], "·")
	text := fmt.Sprintf("%s %-*s  %s", mark, width, line.ID, line.State)
	if !line.Began.IsZero() && line.State != record.Skipped {
		text += "  " + brief(line.Duration())
	}
	if line.Result != nil && line.Result.Error != "" {
		text += "  " + indent(line.Result.Error)
	}
	return text
}

func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	case d < 48*time.Hour:
		return d.Round(time.Second).String()
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}

// indent keeps the further lines of untrusted text from passing for ours.
func indent(text string) string { return strings.ReplaceAll(text, "\n", "\n    ") }

func firstLines(text string, count int) string {
	lines := strings.SplitN(strings.TrimRight(text, "\n"), "\n", count+1)
	if len(lines) > count {
		lines[count] = "…"
	}
	return strings.Join(lines, "\n")
}

func conclusion(view *record.View) string {
	summary := view.Summary()
	text := fmt.Sprintf("Run %s %s after %s.", view.ID, map[record.State]string{
		record.Succeeded: "succeeded", record.Failed: "failed", record.Rejected: "was rejected", record.Cancelled: "was cancelled",
	}[summary.State], brief(view.Ended.Sub(view.Started)))
	if summary.Usage != (record.Usage{}) {
		text += fmt.Sprintf(" Models read %d tokens and wrote %d.", summary.Usage.Input, summary.Usage.Output)
	}
	for _, name := range slices.Sorted(maps.Keys(summary.Outputs)) {
		value, isText := summary.Outputs[name].(string)
		if !isText {
			encoded, _ := json.Marshal(summary.Outputs[name]) //nolint:errchkjson // it came from JSON
			value = string(encoded)
		}
		text += fmt.Sprintf("\n  %s: %s", name, indent(firstLines(value, 20)))
	}
	if summary.State == record.Failed {
		text += fmt.Sprintf("\n  %s\n  `autonomic retry %s` goes on from there.", firstLines(summary.Error, 1), view.ID)
	}
	return text
}

func headline(request *record.Request) string {
	return fmt.Sprintf("? %s  %s: request %s of run %s", request.Node, map[record.RequestKind]string{
		record.Approval: "needs approval", record.Hold: "is on a security hold", record.Unknown: "has an unknown outcome",
	}[request.Kind], request.ID, request.Run)
}

// describeRequest is what a person needs to answer. With maxContext below zero, the diff is whole.
func describeRequest(request *record.Request, maxContext int) string {
	var text strings.Builder
	block := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&text, "  %s\n  │ %s\n", title, strings.ReplaceAll(strings.TrimRight(body, "\n"), "\n", "\n  │ "))
		}
	}
	field := func(title, value string) {
		if value != "" {
			fmt.Fprintf(&text, "  %s: %s\n", title, indent(value))
		}
	}
	changes := request.Context
	if short := firstLines(changes, max(maxContext, 1)); maxContext >= 0 && strings.HasSuffix(short, "\n…") {
		changes = short + " `autonomic approvals " + request.ID + "` shows all of it"
	}
	block("Changes:", changes)
	block("Message:", request.Message)
	if request.Kind == record.Hold {
		block("Findings:", request.Action)
	} else {
		block("Action:", request.Action)
		field("Risk", request.Risk)
	}
	field("Sandbox", request.Sandbox)
	field("Network", strings.Join(request.Network, ", "))
	field("Secrets", strings.Join(request.Secrets, ", "))
	field("Approvers", strings.Join(request.Approvers, ", "))
	if request.Quorum > 1 {
		field("Approvals", fmt.Sprintf("%d of %d", len(request.Votes), request.Quorum))
	}
	fmt.Fprintf(&text, "  Answer with `autonomic approve %[1]s` or `autonomic reject %[1]s`.", request.ID)
	return text.String()
}
