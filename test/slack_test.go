package test

import (
	"fmt"
	"strings"
	"testing"

	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/standin/fault"
	"autonomic/test/standin/slack"
)

const guardedPush = `
name: deploy-frontend
nodes:
  ok:
    approval: {for: push, risk: high%s}
  push:
    needs: [ok]
    run: echo pushed >> pushes
    sandbox: none
`

// slackUser is a user whose engine talks to the Slack stand-in.
type slackUser struct {
	*harness.User
	slack *slack.Server
}

func newSlackUser(t *testing.T, approvers string) slackUser {
	t.Parallel()
	server := slack.Start()
	t.Cleanup(server.Close)
	u := slackUser{harness.New(t), server}
	u.Configure(server.Settings(approvers))
	u.Secret("SLACK_BOT_TOKEN", slack.BotToken+"\n")
	u.Secret("SLACK_APP_TOKEN", slack.AppToken+"\n")
	return u
}

func (u slackUser) ok(err error) {
	u.T.Helper()
	if err != nil {
		u.T.Fatalf("%v", err)
	}
}

func (u slackUser) posted(part string) slack.Message {
	u.T.Helper()
	posts, err := u.slack.AwaitPosts(part, 1)
	u.ok(err)
	return posts[0]
}

// ask starts a workflow and waits for its request to be in Slack.
func (u slackUser) ask(flow string) (run string, message slack.Message) {
	u.T.Helper()
	run = u.Start(flow)
	u.ok(u.slack.AwaitSockets(1))
	return run, u.posted(run)
}

func (u slackUser) say(user string, thread slack.Message, text string) slack.Message {
	u.T.Helper()
	message, err := u.slack.Say(user, thread.TS, text)
	u.ok(err)
	return message
}

func TestSlackYesFourTimesThenNoPushesOnce(t *testing.T) {
	u := newSlackUser(t, "U1")
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	if want := `🔒 Approval Required: Workflow "deploy-frontend" (ID: ` + run + `)
Proposed action: echo pushed &gt;&gt; pushes
Risk level: high
Sandbox: none
Dependencies: agent-muscle
→ Type "yes" to approve, "no" to reject
→ Expires in 30 minutes`; message.Text != want || message.Active {
		t.Errorf("got %+v", message)
	}
	if transcript := u.slack.Transcript(); strings.Contains(transcript, "://") {
		t.Errorf("the request holds a link, which something might fetch:\n%s", transcript)
	}
	u.say("U1", message, "yes but not today")
	u.say("U1", message, "yesterday's run?")
	u.slack.Edit(u.say("U1", message, "let me see").TS, "yes")
	u.ok(u.slack.Deliver(u.slack.Add(slack.Message{User: "U1", BotID: "B0OTHER", Thread: message.TS, Text: "yes"}), 0))
	u.say("U1", slack.Message{}, "yes")
	u.posted("An answer in the channel decides nothing")
	u.say("U2", message, "yes")
	u.ok(u.slack.Click("U2", message, "Approve"))
	_, err := u.slack.AwaitPosts("U2 is not in", 2)
	u.ok(err)
	u.Await(run, "waiting_approval")

	yes := u.say("U1", message, "Yes")
	for range 3 {
		u.ok(u.slack.Deliver(yes, 0))
	}
	u.say("U1", message, "no")
	u.posted("already decided: approved by U1")
	u.posted("Approved by <@U1>")
	u.Await(run, "succeeded")
	if pushes, audit := u.Read("pushes"), u.Exits(0, "audit", run, "--json").Stdout; pushes != "pushed\n" || strings.Count(audit, `"request_closed"`) != 1 {
		t.Errorf("got %q and\n%s", pushes, audit)
	}
}

func TestSlackNoWaitRejects(t *testing.T) {
	u := newSlackUser(t, "U1")
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	u.say("U1", message, "no, wait")
	u.Await(run, "rejected")
	if got := u.posted("Rejected by <@U1>").Text; !strings.HasSuffix(got, ": wait") || u.Read("pushes") != "" {
		t.Errorf("got %s", got)
	}
}

func TestSlackAnswerTypedWhileTheEngineWasOff(t *testing.T) {
	u := newSlackUser(t, "U1")
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	u.Crash()
	yes := u.slack.Add(slack.Message{User: "U1", Thread: message.TS, Text: "yes"})
	u.Up()
	u.ok(u.slack.AwaitSockets(2))
	u.ok(u.slack.Deliver(yes, 1))
	u.Await(run, "succeeded")
	u.posted("Approved by")
	if u.Read("pushes") != "pushed\n" || len(u.slack.Posts("")) != 1 {
		t.Errorf("got %q and\n%s", u.Read("pushes"), u.slack.Transcript())
	}
}

func TestSlackNobodyDecidesWithoutAList(t *testing.T) {
	u := newSlackUser(t, "")
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	u.say("U1", message, "yes")
	u.posted("nobody decides from Slack")
	u.slack.SetDown(true)
	u.Exits(0, "approve", u.Request(run).Request)
	u.Await(run, "succeeded")
	u.slack.SetDown(false)
	u.posted("(cli)")
}

func TestSlackNamedApproversBindEveryChannel(t *testing.T) {
	u := newSlackUser(t, "U1")
	run, message := u.ask(fmt.Sprintf(guardedPush, ", approvers: [U2, U3], quorum: 2"))
	if result := u.Try("approve", u.Request(run).Request); result.Exit == 0 {
		t.Errorf("the owner approved: %s", result)
	}
	need.Program(t, "temporal")
	signal := fmt.Sprintf(`{"request": %q, "approve": true, "by": "U2", "via": "slack"}`, u.Request(run).Request)
	u.Temporal("workflow", "signal", "--workflow-id", run, "--name", "approval", "--input", signal)
	u.Eventually("the signal's refusal", func() bool { return strings.Contains(u.Exits(0, "audit", run).Stdout, "proves no identity") })
	u.say("U1", message, "yes")
	u.posted("only U2, U3 may decide")
	u.say("U2", message, "yes")
	u.posted("1 of 2 approvals")
	u.Await(run, "waiting_approval")
	u.ok(u.slack.Click("U3", message, "Approve"))
	u.Await(run, "succeeded")
}

func TestSlackYesAfterTheNodesTimeoutIsTooLate(t *testing.T) {
	u := newSlackUser(t, "U1")
	u.Up()
	u.ok(u.slack.AwaitSockets(1))
	run, message := u.ask(`
nodes:
  ok: {approval: {risk: low}, timeout: 10s, allow_failure: true}
  fallback: {needs: [ok], when: nodes.ok.state == "failed", run: touch fell-back}
`)
	if got := u.Await(run, "succeeded").Nodes["fallback"].State; got != "succeeded" {
		t.Errorf("the fallback is %s", got)
	}
	u.posted("Withdrawn")
	u.say("U1", message, "yes")
	u.posted("too late")
}

func TestSlackCommandListsShowsAndCancels(t *testing.T) {
	u := newSlackUser(t, "U1")
	run, _ := u.ask(fmt.Sprintf(guardedPush, ""))
	for _, c := range [][3]string{
		{"U2", "cancel " + run, "Only the members"}, {"U1", "list", u.Request(run).Request},
		{"U1", "show " + run, "waiting_approval"}, {"U1", "cancel " + run, "Cancelling"},
	} {
		answer, err := u.slack.Slash(c[0], c[1])
		u.ok(err)
		mustContain(t, answer, c[2])
	}
	u.Await(run, "cancelled")
	u.posted("Withdrawn")
}

func TestDoctorChecksSlack(t *testing.T) {
	u := newSlackUser(t, "U1")
	if got := u.Try("doctor").Stdout; !strings.Contains(got, "@autonomic in Acme") || !strings.Contains(got, slack.ChannelID) {
		t.Errorf("got %s", got)
	}
	u.slack.Revoke("files:write")
	u.Secret("SLACK_APP_TOKEN", slack.BotToken)
	u.Configure(strings.Replace(u.slack.Settings(""), slack.ChannelName, "#typo", 1))
	mustContain(t, u.Try("doctor").Stdout, "lacks the scopes files:write", "connections:write", "/invite", "nobody is listed")
}

func TestSlackRidesOutThrottlingAndADroppedSocket(t *testing.T) {
	u := newSlackUser(t, "U1")
	throttled := fault.Fault{Status: 429, Header: map[string]string{"Retry-After": "1"}}
	u.slack.Fail(slack.Call("chat.postMessage"), throttled, fault.Fault{Acted: true})
	u.slack.Fail(slack.Call("chat.update"), throttled)
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	u.slack.Add(slack.Message{User: "U1", Thread: message.TS, Text: "YES"})
	u.slack.Drop()
	u.Await(run, "succeeded")
	if u.posted("Approved by"); len(u.slack.Posts("")) != 1 {
		t.Errorf("got %s", u.slack.Transcript())
	}
}

func TestSlackRequestExpiresAndTheRunWaitsOn(t *testing.T) {
	u := newSlackUser(t, "U1")
	u.Configure(u.slack.Settings("U1") + "slack_approval_timeout_minutes = 1\n")
	run, message := u.ask(fmt.Sprintf(guardedPush, ""))
	u.Eventually("the expiry", func() bool { return len(u.slack.Posts("Ask again")) == 1 })
	expired := u.posted("Ask again")
	u.say("U1", message, "yes")
	u.posted("this message has expired")
	u.Await(run, "waiting_approval")
	u.ok(u.slack.Click("U1", expired, "Ask again"))
	u.say("U1", u.posted("Expires in 1 minute"), "yes")
	u.Await(run, "succeeded")
}

func TestSlackGetsALongActionWholeWithItsDiffAndNoSecret(t *testing.T) {
	u := newSlackUser(t, "U1")
	u.Secret("DEPLOY_KEY", "a-made-up-deploy-key")
	u.Repository(map[string]string{"app.txt": "old\n"})
	u.Write("app.txt", "new <!channel> a-made-up-deploy-key "+slack.BotToken+"\n")
	long := strings.Repeat("word ", 1000)
	run, _ := u.ask(`
nodes:
  ok: {approval: {for: ship}}
  ship: {run: "echo ` + long + `\u202eend", secrets: [DEPLOY_KEY], network: ["` + u.slack.Listener.Addr().String() + `"], sandbox: seccomp}
`)
	message := u.posted(`Type "yes"`)
	mustContain(t, u.slack.Transcript(), "echo "+long+"<U+202E>end", "Network: "+u.slack.Listener.Addr().String()+"\nSecrets: DEPLOY_KEY", "-old", "*** ***")
	if got := u.slack.Transcript(); strings.Contains(got, "made-up") || strings.Contains(got, slack.BotToken) || strings.Contains(got, `u003c!channel`) {
		t.Errorf("got %s", got)
	}
	u.ok(u.slack.Click("U1", message, "Reject"))
	u.Await(run, "rejected")
}

func TestSlackSettlesAHoldAndAnUnknownOutcome(t *testing.T) {
	u := newSlackUser(t, "U1")
	database := t.TempDir()
	u.ok(advisories.Export(database, advisories.New("PYSEC-1", "PyPI", "leaky", "2.0", "HIGH")))
	u.Configure(advisories.Serve(t, database) + u.slack.Settings("U1"))
	u.Write("requirements.txt", "leaky==1.0\n")
	run, hold := u.ask(`nodes: {ship: {run: "echo x >> tries; test -e again || sleep 600", effect: true, sandbox: seccomp}}`)
	mustContain(t, u.slack.Transcript(), "Security Hold", "HIGH: leaky 1.0")
	u.say("U1", hold, "yes")
	u.Eventually("the effect to begin", func() bool { return u.Read("tries") != "" })
	u.Crash()
	u.Write("again", "")
	u.Up()
	u.ok(u.slack.AwaitSockets(2))
	u.ok(u.slack.Click("U1", u.posted("Outcome Unknown"), "Run again"))
	u.Await(run, "succeeded")
	wantFile(t, u.User, "tries", "x\nx\n")
	awaitEvents(u.User, "autonomic.hold.approved.>", 2)
}

func TestAChannelWithNoTokensLeavesTheCommandLineWorking(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Configure("[mouth]\nslack_approval_channel = \"#ops-approvals\"\n")
	u.Env = []string{"SLACK_BOT_TOKEN=", "SLACK_APP_TOKEN="}
	run := u.Start(fmt.Sprintf(guardedPush, ""))
	u.Exits(0, "approve", u.Request(run).Request)
	u.Await(run, "succeeded")
	mustContain(t, u.Read(u.Home+"/engine.log"), "the Slack bot is off", "SLACK_BOT_TOKEN")
}
