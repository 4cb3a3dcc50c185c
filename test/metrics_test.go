package test

import (
	"fmt"
	"strings"
	"testing"

	"autonomic/test/harness"
)

func TestMetricsCountRunsAndNameNothing(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	var engine struct{ Metrics string }
	if u.JSON(0, &engine, "up", "--detach"); engine.Metrics != "" {
		t.Errorf("metrics are served on %s unasked", engine.Metrics)
	}
	u.Configure("[engine]\nmetrics_listen = \"127.0.0.1:0\"\n")
	u.JSON(0, &engine, "up", "--detach")
	scrape := func(flags string) string {
		return u.Shell(fmt.Sprintf("curl --silent --noproxy '*' %s http://%s/metrics", flags, engine.Metrics)) + "\n"
	}
	want := func(samples ...string) {
		t.Helper()
		for _, sample := range samples {
			u.Eventually(sample, func() bool { return strings.Contains(scrape(""), "\nautonomic_"+sample+"\n") })
		}
	}

	id := u.Start(awaitsConsent)
	request := u.Request(id)
	want(`requests_open{kind="approval"} 1`, `runs_started_total{trigger="cli"} 1`, `runs_ended_total{state="succeeded"} 0`)
	for _, private := range []string{id, request.Request, "consent", u.Workspace} {
		if strings.Contains(scrape(""), private) {
			t.Errorf("the metrics name %s", private)
		}
	}
	u.Exits(0, "approve", request.Request)
	want(`runs_ended_total{state="succeeded"} 1`, `requests_open{kind="approval"} 0`, `decisions_total{outcome="approved"} 1`,
		`nodes_ended_total{state="succeeded"} 3`, `command_seconds_count{sandbox="seccomp"} 2`)

	u.Run(1, "nodes:\n  generated:\n    exec: \"'echo true | bash'\"\n")
	want(`code_rejections_total 1`, `runs_ended_total{state="failed"} 1`)

	if page := scrape("--header 'Host: rebound.example'"); strings.Contains(page, "autonomic_") {
		t.Error("a web page could read the metrics")
	}
	other := harness.New(t)
	other.Configure(fmt.Sprintf("[engine]\nmetrics_listen = %q\n", engine.Metrics))
	if result := other.Exits(2, "up", "--detach"); !strings.Contains(result.Stderr, "metrics_listen") {
		t.Errorf("a port in use: %s", result)
	}
}
