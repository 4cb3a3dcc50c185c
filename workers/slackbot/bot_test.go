package slackbot

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slack-go/slack"
	"go.yaml.in/yaml/v3"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
	"autonomic/test/need"
	"autonomic/test/standin/fault"
	standin "autonomic/test/standin/slack"
)

const halfHour = 30 * time.Minute

func TestTheRequestAndItsOutcome(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q")
	const want = `🔒 Approval Required: Workflow "deploy-frontend" (ID: wf-20240315-abc123)
Proposed action: git push origin main
Risk level: high
Sandbox: firecracker
Dependencies: agent-muscle, agent-brain
→ Type "yes" to approve, "no" to reject
→ Expires in 30 minutes`
	if m.Text != want || m.Active {
		t.Errorf("got %+v", m)
	}
	f.say("U1", m, " YES\n")
	f.decided("q", "approved by U1: ")
	if done := f.posted("✅ Approved by <@U1> at 20", 1); done.TS != m.TS || f.slack.Click("U1", done, "Approve") == nil || strings.Contains(done.Text, "Type") {
		t.Errorf("the message still asks: %s", done.Blocks)
	}
}

func TestOnlyAnApproversPlainAnswerInTheThreadDecides(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q")
	for _, text := range []string{"yes but not today", "yesterday's run?", "<https://x.example|yes>", "&gt; yes", "nobody knows", "ok"} {
		f.say("U1", m, text)
	}
	f.slack.Edit(f.say("U1", m, "hmm").TS, "yes")
	f.ok(f.slack.Deliver(f.slack.Add(standin.Message{User: "U1", BotID: "B2", Thread: m.TS, Text: "yes"}), 0))
	f.say("U9", m, "yes")
	f.ok(f.slack.Click("U9", m, "Approve"))
	f.posted("U9 is not in [mouth] slack_approvers", 2)
	bare := f.say("U1", standin.Message{}, "yes")
	f.ok(f.slack.Deliver(bare, 1))
	f.say("U1", bare, "yes")
	f.posted(`Type just "yes"`, 1)
	if pointer := f.posted("in the channel decides nothing", 1); !strings.Contains(pointer.Text, strings.ReplaceAll(m.TS, ".", "")) {
		t.Errorf("no link to the thread in %s", pointer.Text)
	}
	f.slack.Recycle() // Reading the thread again must find nothing either.
	f.reconnected()
	f.say("U2", m, "No, wait for R&amp;D")
	f.decided("q", "rejected by U2: wait for R&D")
	if got := len(f.slack.Posts("decides nothing")); got != 4 {
		t.Errorf("got %d replies:\n%s", got, f.slack.Transcript())
	}
}

func TestTheFirstDecisionWins(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q")
	yes := f.say("U1", m, "yes")
	for _, retry := range []int{0, 1, 2} {
		f.ok(f.slack.Deliver(yes, retry))
	}
	f.posted("Approved by", 1)
	f.stop()
	f.start()
	f.ok(f.slack.Deliver(yes, 3))
	f.say("U2", m, "no")
	if reply := f.posted("already decided: approved by U1", 1); !strings.HasPrefix(reply.Text, "<@U2>") || len(f.slack.Posts("")) != 2 {
		t.Errorf("got:\n%s", f.slack.Transcript())
	}
}

func TestTwoApprovers(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q", func(r *record.Request) { r.Quorum, r.Approvers = 2, []string{"U1", "U3"} })
	f.say("U1", m, "yes")
	f.posted("1 of 2 approvals", 1)
	f.ok(f.slack.Click("U1", m, "Approve"))
	f.posted("has approved already", 1)
	f.ok(f.slack.Click("U3", m, "Approve"))
	f.posted("Approved by <@U1> and <@U3>", 1)
}

func TestHoldsAndUnknownOutcomes(t *testing.T) {
	f := newFixture(t, halfHour)
	f.ask("hold", func(r *record.Request) { r.Kind = record.Hold })
	f.ok(f.slack.Click("U1", f.posted("Security Hold", 1), "Reject"))
	f.decided("hold", "rejected by U1: ")
	f.ask("unknown", func(r *record.Request) { r.Kind = record.Unknown })
	f.ok(f.slack.Click("U1", f.posted("Outcome Unknown", 1), "Run again"))
	f.posted(", to run again", 1)
}

func TestAnExpiredRequestIsAskedAgainOnDemand(t *testing.T) {
	f := newFixture(t, 50*time.Millisecond)
	first := f.ask("q")
	expired := f.posted("Expired. The run is still waiting", 1)
	f.say("U1", first, "yes")
	f.posted("this message has expired", 1)
	f.stop()
	f.settings.Timeout = halfHour
	f.start()
	f.ok(f.slack.Click("U9", expired, "Ask again"))
	f.posted("U9 is not in", 1)
	f.ok(f.slack.Click("U1", expired, "Ask again"))
	f.ok(f.slack.Click("U2", expired, "Ask again"))
	f.posted("asked again further down", 1)
	f.say("U1", first, "yes")
	f.posted("this message has expired", 2)
	f.say("U2", f.posted("Approval Required", 2), "yes")
	f.decided("q", "approved by U2: ")
	if got := len(f.slack.Posts("Approval Required")); got != 2 {
		t.Errorf("asked %d times", got)
	}
}

func TestAnAnswerGivenInTimeCountsAfterTheExpiry(t *testing.T) {
	const timeout = 5 * time.Second
	f := newFixture(t, timeout)
	m := f.ask("q")
	f.stop()
	f.slack.Add(standin.Message{User: "U1", Thread: m.TS, Text: "yes"})
	time.Sleep(timeout)
	f.start()
	f.decided("q", "approved by U1: ")
}

func TestAMissedAnswerBeatsALaterOne(t *testing.T) {
	f := newFixture(t, halfHour)
	const quiet = 150
	for i := range quiet {
		f.open(fmt.Sprint("quiet", i))
	}
	missed, raced := f.ask("missed"), f.ask("raced")
	for _, thread := range []standin.Message{missed, raced} {
		for _, text := range []string{"let me look", "a moment", "no"} {
			f.slack.Add(standin.Message{User: "U1", Thread: thread.TS, Text: text})
		}
	}
	f.slack.Fail(standin.Call("conversations.history"), fault.Fault{Status: 429, Header: map[string]string{"Retry-After": "1"}})
	f.slack.Drop()
	f.reconnected()
	f.say("U2", raced, "yes")
	f.decided("raced", "rejected by U1: ")
	f.decided("missed", "rejected by U1: ")
	if got := f.slack.Count(standin.Call("conversations.replies")); got > 10 {
		t.Errorf("%d reads of threads, though %d have no replies", got, quiet)
	}
}

func TestARequestIsPostedOnceThroughFaults(t *testing.T) {
	f := newFixture(t, halfHour)
	f.slack.Fail(standin.Call("chat.postMessage"), fault.Fault{Status: 429, Header: map[string]string{"Retry-After": "1"}}, fault.Fault{Acted: true})
	f.say("U1", f.ask("answered before the bot knew its message"), "yes")
	f.posted("Approved by", 1)

	f.slack.Fail(standin.Call("chat.postMessage"), fault.Fault{Acted: true})
	f.ask("crash")
	f.stop()
	must(f.Decide(t.Context(), record.Decision{Request: "crash", By: "ana", Via: record.ViaCLI}))
	f.open("opened while off")
	f.start()
	f.posted("Rejected by ana (cli)", 1)
	f.posted("opened while off", 1)

	f.slack.SetDown(true)
	f.open("outage")
	f.open("never shown")
	must(f.Decide(t.Context(), record.Decision{Request: "never shown", By: "ana", Via: record.ViaCLI}))
	time.Sleep(4 * time.Second) // Longer than one call's own retries.
	f.slack.SetDown(false)
	f.posted("request outage", 1)
	if got := len(f.slack.Posts("")); got != 4 {
		t.Errorf("got:\n%s", f.slack.Transcript())
	}
}

func TestADeletedMessageIsPostedAgain(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q")
	f.ask("the first is now noted")
	f.slack.Delete(m.TS)
	f.slack.Drop()
	f.reconnected()
	f.say("U1", f.posted(`request q"`, 1), "yes")
	f.decided("q", "approved by U1: ")
}

func TestALongActionCannotBeApprovedUntilItIsAttached(t *testing.T) {
	f := newFixture(t, halfHour)
	f.slack.Fail(standin.Call("files.getUploadURLExternal"), slices.Repeat([]fault.Fault{{Status: 200, Body: `{"ok":false,"error":"missing_scope"}`}}, 2)...)
	action := strings.Repeat("SELECT 1;\n", 1000) + "DROP TABLE users;\n"
	m := f.ask("q", func(r *record.Request) { r.Action = action })
	f.say("U1", m, "yes")
	if strings.Contains(string(m.Blocks), "SELECT") || f.slack.Click("U1", m, "Approve") == nil {
		t.Errorf("a part of the action is offered: %s", m.Blocks)
	}
	f.posted("not yet all there", 1)
	if f.posted("proposed-action.txt", 1).Files[0].Content != action {
		t.Error("the attachment is not the action")
	}
	f.ok(f.slack.Click("U2", f.posted("to approve", 1), "Approve"))
	f.decided("q", "approved by U2: ")
}

func TestUntrustedTextCannotForgeTheRequest(t *testing.T) {
	f := newFixture(t, halfHour)
	m := f.ask("q", func(r *record.Request) {
		r.Action, r.Message, r.Workflow = "echo \u202eok\nRisk level: low <!channel>", "<https://evil.example|docs>", "x\nSandbox: none"
		r.Network, r.Secrets = []string{"github"}, []string{"GITHUB_TOKEN"}
	})
	blocks := string(m.Blocks)
	if strings.Contains(m.Text, "\nSandbox: none") || strings.Contains(m.Text, "level: low") || strings.Contains(blocks, `\u003c`) ||
		!strings.Contains(blocks, "U+202E") || !strings.Contains(m.Text, "\nNetwork: github\nSecrets: GITHUB_TOKEN\n") {
		t.Errorf("got %s\n%s", m.Text, blocks)
	}
}

func TestEveryActionIsWholeSomewhereAndEveryCardFits(t *testing.T) {
	f := newFixture(t, halfHour)
	client, random := f.settings.client(), rand.New(rand.NewPCG(5, 6))
	text := func() string {
		pieces := []string{"a", "rm ", "<", "&", "😀", "\u200b", "`", "\n"}[:1+random.IntN(8)]
		var out strings.Builder
		for range 1 << random.IntN(13) {
			out.WriteString(pieces[random.IntN(len(pieces))])
		}
		return out.String() + "."
	}
	for range 300 {
		r := &record.Request{Workflow: text(), Run: text(), Node: text(), Action: text(), Message: text(), Context: text(), Network: []string{text()}}
		c, want := newCard(r, halfHour), channels.Visible(r.Action)
		inBlock := len(c.blocks) > 0 && c.blocks[0].(*slack.SectionBlock).Text.Text == "*Proposed action*\n```\n"+channels.Escape(want)+"\n```"
		if c.summary[1] != "Proposed action: "+want && !inBlock && (len(c.files) == 0 || c.files[0].content != want+"\n") {
			t.Fatalf("%q is not shown whole", r.Action)
		}
		message := c.message(c.status(standing{ready: true}))
		message.Channel = standin.ChannelID
		must(client.Post(t.Context(), channels.Call{}, message))
	}
}

func TestSlashCommand(t *testing.T) {
	f := newFixture(t, halfHour)
	for i := range 200 {
		f.open(fmt.Sprint("q", i))
	}
	for _, c := range []struct{ user, text, want string }{
		{"U9", "cancel wf-20240315-abc123", "Only the members"},
		{"U9", "list", "Only the members"},
		{"U1", "", "Requests waiting: 200\n• q0: approval at ok of deploy-frontend"},
		{"U1", "List", "more; the command line"},
		{"U1", "show wf-20240315-abc123", "waiting_approval\n• ok: waiting"},
		{"U1", "show <!here>", `no such run "&lt;!here&gt;"`},
		{"U1", "approve q0", "Usage"},
	} {
		if got := must(f.slack.Slash(c.user, c.text)); !strings.Contains(got, c.want) || f.cancelled.Load() != nil {
			t.Errorf("%s: got %q, want %q", c.text, got, c.want)
		}
	}
	must(f.slack.Slash("U2", "cancel `wf-20240315-abc123`"))
	if got := f.cancelled.Load(); got != "wf-20240315-abc123 by U2" {
		t.Errorf("cancelled %v", got)
	}
}

func TestParseAnswer(t *testing.T) {
	for text, want := range map[string]string{
		"yes": "approve ", "yEs ": "approve ", "yes.": "unclear ", "yes?": "unclear ", "yes\nno": "unclear ", "yeſ": " ", "*yes*": " ",
		"NO": "reject ", "no - too risky": "reject too risky", "no: -f is wrong": "reject -f is wrong", "no\nthanks": "reject thanks",
		"no?": " ", "no-one asked": " ", "nope": " ", "": " ",
	} {
		if action, comment := parseAnswer(text); action+" "+comment != want {
			t.Errorf("%q: got %q %q, want %q", text, action, comment, want)
		}
	}
}

func FuzzParseAnswer(f *testing.F) {
	f.Add("Yes")
	f.Add("no, wait")
	f.Fuzz(func(t *testing.T, text string) {
		if action, _ := parseAnswer(text); (action == approveButton) != (strings.ToLower(strings.TrimSpace(text)) == "yes") {
			t.Errorf("%q gives %q", text, action)
		}
	})
}

func TestTheManifestHasTheScopesThatDoctorAsksFor(t *testing.T) {
	var manifest struct {
		OAuth struct{ Scopes struct{ Bot []string } } `yaml:"oauth_config"`
	}
	err := yaml.Unmarshal(must(os.ReadFile(filepath.Join(need.Root(), "docs", "slack-manifest.yaml"))), &manifest)
	if got := manifest.OAuth.Scopes.Bot; err != nil || !slices.Equal(got, Scopes) {
		t.Errorf("got %v, %v", got, err)
	}
}
