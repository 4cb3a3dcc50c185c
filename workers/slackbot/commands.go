package slackbot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/slack-go/slack"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
)

// command answers the slash command in plain text, which only its sender sees.
func (b *Bot) command(ctx context.Context, c slack.SlashCommand) string {
	if !slices.Contains(b.Approvers, c.UserID) {
		return fmt.Sprintf("Only the members in [mouth] slack_approvers can use %s. Your id is %s.", c.Command, c.UserID)
	}
	verb, run, _ := strings.Cut(strings.TrimSpace(c.Text), " ")
	run = strings.Trim(run, " `")
	var (
		lines []string
		err   error
	)
	switch verb = strings.ToLower(verb); {
	case (verb == "" || verb == "list") && run == "":
		lines, err = b.listRequests()
	case verb == "show" && run != "":
		lines, err = b.showRun(run)
	case verb == "cancel" && run != "":
		lines, err = []string{"Cancelling " + oneLine(run) + "."}, b.engine.Cancel(ctx, run, c.UserID)
	default:
		return fmt.Sprintf("Usage: %[1]s list | %[1]s show RUN | %[1]s cancel RUN", c.Command)
	}
	if err != nil {
		return oneLine(err.Error())
	}
	text := strings.Join(lines, "\n")
	if head := channels.Head(text, channels.SectionLimit); head != text {
		shown := strings.Count(head, "\n")
		return strings.Join(lines[:shown], "\n") + fmt.Sprintf("\n… and %d more; the command line lists them all.", len(lines)-shown)
	}
	return text
}

// listRequests leaves the actions out: they belong whole in the request's own message.
func (b *Bot) listRequests() ([]string, error) {
	pending, err := b.Home.Pending()
	lines := []string{fmt.Sprintf("Requests waiting: %d", len(pending))}
	for _, r := range pending {
		lines = append(lines, "• "+oneLine(fmt.Sprintf("%s: %s at %s of %s (run %s)", r.ID, r.Kind, r.Node, r.Workflow, r.Run)))
	}
	return lines, err
}

func (b *Bot) showRun(id string) ([]string, error) {
	run, err := b.Home.Read(id, nil)
	if err != nil {
		return nil, err
	}
	lines := []string{fmt.Sprintf(`Workflow "%s" (ID: %s): %s`, oneLine(run.Workflow), oneLine(id), run.State())}
	inOrder := func(a, b string) int { return cmp.Compare(run.Steps[a].Order, run.Steps[b].Order) }
	for _, key := range slices.SortedFunc(maps.Keys(run.Steps), inOrder) {
		lines = append(lines, fmt.Sprintf("• %s: %s", oneLine(record.NodeID(key)), run.Steps[key].State))
	}
	return lines, nil
}
