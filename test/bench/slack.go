package main

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/client"

	"autonomic/test/harness"
	"autonomic/test/standin/slack"
)

var _ = suite("slack", benchSlack)

// benchSlack times a yes from the socket to the moment that the next step reads the clock.
func benchSlack(b *bench) {
	const pending, answered, quiet = 1000, 40, 10 * time.Second
	server := slack.Start()
	b.Cleanup(server.Close)
	u := harness.New(b)
	u.Configure(server.Settings("U1"))
	u.Secret("SLACK_BOT_TOKEN", slack.BotToken)
	u.Secret("SLACK_APP_TOKEN", slack.AppToken)
	engine := u.Up()
	temporal, input := dial(b, engine.Temporal), map[string]string{"file": u.Flow(parked), "workspace": u.Workspace}
	for i := range pending + answered {
		_, err := temporal.ExecuteWorkflow(context.Background(), client.StartWorkflowOptions{ID: fmt.Sprint("run", i), TaskQueue: "autonomic"}, "dag", input)
		b.must(err)
	}
	_, err := server.AwaitPosts("Approval Required", pending+answered)
	b.must(err)
	time.Sleep(quiet)
	before := processorTime(b, engine.PID)
	time.Sleep(quiet)
	b.row("Share of one processor, 1,000 requests pending in Slack", fmt.Sprintf("%.1f%%", 100*(processorTime(b, engine.PID)-before).Seconds()/quiet.Seconds()), "under 1%")

	samples := make([]time.Duration, answered)
	for i := range samples {
		run := fmt.Sprint("run", i*pending/answered)
		thread := server.Posts("(ID: " + run + ")")[0].TS
		sent := time.Now()
		_, err := server.Say("U1", thread, "yes")
		b.must(err)
		samples[i] = stamped(b, u, run).Sub(sent)
	}
	b.row(`From "yes" on the socket to the next step's command, median`, percentile(samples, 50), "under 50ms")
	b.row("The same, 95th percentile", percentile(samples, 95), "")
}
