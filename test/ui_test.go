package test

import (
	"strings"
	"testing"

	"autonomic/test/browser"
	"autonomic/test/harness"
)

func TestWebUIShowsNodesAndWhatTheRunWaitsFor(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(awaitsConsent)
	request := u.Request(id)
	ui := "http://" + u.Up().UI + "/"
	run := ui + "namespaces/default/workflows/" + id

	page := browser.Open(t)
	page.Show(ui, id)
	page.Show(run, "step • build", "consent waits for a person: approval "+request.Request)
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	page.Show(run, "COMPLETED", "step • publish")

	for _, url := range page.Requested {
		if !strings.HasPrefix(url, ui) && !strings.HasPrefix(url, "data:") {
			t.Errorf("the Web UI asked for %s", url)
		}
	}
	if len(page.Requested) < 10 {
		t.Errorf("the browser reports only the requests %q", page.Requested)
	}
}
