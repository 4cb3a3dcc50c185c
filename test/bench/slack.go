package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"autonomic/test/harness"
	"autonomic/test/standin/slack"
)

var _ = suite("slack", benchSlack)

// benchSlack times a yes from the socket to the moment that the next step reads the clock.
func benchSlack(b *bench) {
	const pending, answered = 1000, 50
	server := slack.Start()
	b.Cleanup(server.Close)
	u := harness.New(b)
	u.Configure(server.Settings("U1"))
	u.Secret("SLACK_BOT_TOKEN", slack.BotToken)
	u.Secret("SLACK_APP_TOKEN", slack.AppToken)

	runs := make([]string, pending+answered)
	for i := range runs {
		runs[i] = u.Start(`
nodes:
  ok: {approval: {for: next}}
  next: {needs: [ok], run: 'echo "$EPOCHREALTIME"'}
`)
	}
	_, err := server.AwaitPosts("Approval Required", len(runs))
	b.must(err)

	samples := make([]time.Duration, answered)
	for i := range samples {
		run := runs[i*len(runs)/answered]
		thread := server.Posts("(ID: " + run + ")")[0].TS
		sent := time.Now()
		_, err := server.Say("U1", thread, "yes")
		b.must(err)
		time.Sleep(200 * time.Millisecond) // Polling would compete with what is timed.
		seconds, err := strconv.ParseFloat(strings.TrimSpace(strings.Replace(u.Await(run, "succeeded").Nodes["next"].Stdout, ",", ".", 1)), 64)
		b.must(err)
		samples[i] = time.UnixMicro(int64(seconds * 1e6)).Sub(sent)
	}
	for _, p := range []int{50, 95} {
		b.row(fmt.Sprintf(`"yes" to the next step, %d requests pending, p%d`, pending, p), percentile(samples, p), "under 50ms")
	}
}
