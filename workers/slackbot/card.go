package slackbot

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
)

// The buttons' action ids.
const (
	approveButton  = "approve"
	rejectButton   = "reject"
	runAgainButton = "run_again"
	askAgainButton = "ask_again"
)

const (
	// lineLimit is the most that a value takes on a line of the summary.
	lineLimit = 200
	// blockLimit is the most that one takes in a code block. It leaves room for a title.
	blockLimit = channels.SectionLimit - 500
	fence      = "```"
)

// card is a request laid out for Slack. Each value stands whole in one of three
// places: on a line of the summary, in a code block, or in a file.
type card struct {
	request *record.Request
	timeout time.Duration
	summary []string
	blocks  []slack.Block
	files   []file
}

type file struct{ name, content string }

// standing is where a message is in its life.
type standing struct{ ready, expired, replaced bool }

// status is the part of a message that changes.
type status struct {
	// text is Slack markup.
	text    string
	buttons []slack.BlockElement
	// open messages take answers. Final ones will not change again.
	open, final bool
}

func newCard(r *record.Request, timeout time.Duration) *card {
	c := &card{request: r, timeout: timeout}
	title, action := "🔒 Approval Required", "Proposed action"
	switch r.Kind {
	case record.Hold:
		title, action = "🛑 Security Hold", "Findings"
	case record.Unknown:
		title, action = "❓ Outcome Unknown", "Interrupted action"
	}
	c.summary = []string{fmt.Sprintf(`%s: Workflow "%s" (ID: %s)`, title, oneLine(r.Workflow), oneLine(r.Run))}
	c.add(action, cmp.Or(r.Action, "go on with the run"))
	c.add("Risk level", r.Risk)
	c.add("Sandbox", r.Sandbox)
	c.add("Dependencies", cmp.Or(dependencies(r), "none"))
	c.add("Network", strings.Join(r.Network, ", "))
	c.add("Secrets", strings.Join(r.Secrets, ", "))
	c.add("Approvers", strings.Join(r.Approvers, ", "))
	c.addContext("Note", r.Message)
	c.addContext("Changes", r.Context)
	return c
}

func dependencies(r *record.Request) string {
	var parts []string
	if r.Executes {
		parts = append(parts, "agent-muscle")
	}
	if r.Remembers {
		parts = append(parts, "agent-brain")
	}
	if r.Sends {
		parts = append(parts, "agent-mouth")
	}
	return strings.Join(parts, ", ")
}

// add shows a value whole or not at all, so that nobody takes a part for the whole.
// Only one short line goes in the summary, where more could pass for the lines after it.
func (c *card) add(title, value string) {
	switch value = channels.Visible(strings.TrimRight(value, "\n")); {
	case value == "":
		return
	case !strings.ContainsAny(value, "\n\t") && !strings.Contains(value, "  ") && channels.Head(value, lineLimit) == value:
	case preview(value) == value:
		c.blocks = append(c.blocks, codeBlock(title, value))
		value = "shown in full below"
	default:
		c.attach(title, value)
		value = fmt.Sprintf("attached in full in the thread (%d bytes); read it there", len(value))
	}
	c.summary = append(c.summary, title+": "+value)
}

// addContext shows the start of what does not fit, as well as attaching it.
func (c *card) addContext(title, value string) {
	if value = channels.Visible(strings.TrimRight(value, "\n")); value == "" {
		return
	}
	head := preview(value)
	if head != value {
		c.attach(title, value)
		title += " (the start; all is attached in the thread)"
	}
	c.blocks = append(c.blocks, codeBlock(title, head))
}

func (c *card) attach(title, value string) {
	c.files = append(c.files, file{strings.ToLower(strings.ReplaceAll(title, " ", "-")) + ".txt", value + "\n"})
}

// preview is as much as a code block can hold. Slack has no way to escape a fence inside one.
func preview(value string) string {
	head, _, _ := strings.Cut(channels.Head(value, blockLimit), fence)
	return head
}

func codeBlock(title, text string) slack.Block {
	return channels.MarkupSection("*" + title + "*\n" + fence + "\n" + channels.Escape(text) + "\n" + fence)
}

func (c *card) status(s standing) status {
	r := c.request
	switch {
	case r.Closed != nil:
		return status{text: outcome(r), final: true}
	case s.replaced:
		return status{text: "⌛ Expired, and asked again further down.", final: true}
	case s.expired:
		return status{text: "⌛ Expired. The run is still waiting.", buttons: []slack.BlockElement{c.button(askAgainButton, "Ask again")}}
	case !s.ready:
		return status{text: "📎 Attaching the rest. Until it is there, only the command line can decide."}
	}
	open := status{open: true, text: "Answer in this message's thread, or:", buttons: []slack.BlockElement{
		c.button(approveButton, "Approve").WithStyle(slack.StylePrimary), c.button(rejectButton, "Reject").WithStyle(slack.StyleDanger),
	}}
	switch {
	case r.Kind == record.Hold:
		open.text = "Approving lets the run go on in spite of these findings. " + open.text
	case r.Kind == record.Unknown:
		open.text = "Approve if it did happen. Reject to fail the node. " + open.text
		open.buttons = append(open.buttons, c.button(runAgainButton, "Run again"))
	case r.Quorum > 1:
		open.text = fmt.Sprintf("%d of %d approvals so far%s. %s", len(r.Votes), r.Quorum, byWhom(r.Votes...), open.text)
	}
	return open
}

func (c *card) button(action, caption string) *slack.ButtonBlockElement {
	return slack.NewButtonBlockElement(action, c.request.ID, slack.NewTextBlockObject(slack.PlainTextType, caption, false, false))
}

func outcome(r *record.Request) string {
	when, decision := " at "+r.Closed.Time.UTC().Format("2006-01-02 15:04:05 MST"), r.Closed.Decision
	if decision == nil {
		return "🚫 Withdrawn" + when + ": " + channels.Escape(oneLine(r.Closed.Reason))
	}
	text := "❌ Rejected" + byWhom(*decision) + when
	if decision.Approve {
		text = "✅ Approved" + byWhom(append(r.Votes[:len(r.Votes):len(r.Votes)], *decision)...) + when
	}
	if decision.Again {
		text += ", to run again"
	}
	if decision.Comment != "" {
		text += ": " + channels.Escape(oneLine(decision.Comment))
	}
	return text
}

func byWhom(decisions ...record.Decision) string {
	var text string
	for i, d := range decisions {
		name := channels.Escape(oneLine(d.By)) + " (" + string(d.Via) + ")"
		if d.Via == record.ViaSlack {
			name = "<@" + channels.Escape(d.By) + ">"
		}
		text += []string{" by ", " and "}[min(i, 1)] + name
	}
	return text
}

func (c *card) message(s status) channels.SlackPost {
	summary := strings.Join(c.summary, "\n")
	if s.open {
		summary += "\n→ Type \"yes\" to approve, \"no\" to reject\n→ Expires in " + minutes(c.timeout)
	}
	blocks := append([]slack.Block{channels.PlainSection(summary)}, c.blocks...)
	blocks = append(blocks, channels.MarkupSection(s.text))
	if s.buttons != nil {
		blocks = append(blocks, slack.NewActionBlock("", s.buttons...))
	}
	blocks = append(blocks, channels.Footnote(fmt.Sprintf("Node %s, request %s", oneLine(c.request.Node), c.request.ID)))
	text := channels.Escape(summary)
	if !s.open {
		text += "\n" + s.text
	}
	return channels.SlackPost{Text: text, Blocks: blocks}
}

func minutes(d time.Duration) string {
	if d <= time.Minute {
		return "1 minute"
	}
	return fmt.Sprintf("%d minutes", d/time.Minute)
}

// oneLine fits a name or a remark, never an action, on one line.
func oneLine(text string) string {
	text = strings.Join(strings.Fields(channels.Visible(text)), " ")
	if head := channels.Head(text, lineLimit); head != text {
		return head + "…"
	}
	return text
}
