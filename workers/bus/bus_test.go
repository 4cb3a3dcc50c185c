package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
)

type fixture struct {
	*testing.T
	*Bus
	dir, address string
	client       *Client
	fired        chan Firing
	failStarts   atomic.Int32
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, dir: t.TempDir(), fired: make(chan Firing, 1000)}
	f.open()
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) open() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.address = listener.Addr().String()
	f.Bus = Open(Options{
		Home: record.Home(f.dir), Listener: listener, Logger: slog.New(slog.DiscardHandler),
		Start: func(_ context.Context, firing Firing) error {
			if f.failStarts.Add(-1) >= 0 {
				return errors.New("not yet")
			}
			f.fired <- firing
			return nil
		},
	})
	f.client, err = Dial(f.address)
	f.must(err)
	f.Cleanup(f.client.Close)
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) register(name string, on ...string) {
	f.must(pinned.In(f.dir, pinned.Event).Put(pinned.Workflow{Name: name, On: on, Added: time.Now()}))
	f.must(f.client.Reload())
}

func (f *fixture) next() Firing {
	f.Helper()
	select {
	case firing := <-f.fired:
		return firing
	case <-time.After(time.Minute):
		f.Fatal("nothing started")
		return Firing{}
	}
}

// read waits for n events, or with n zero returns those that are stored.
func (f *fixture) read(subject string, n int) (events []Event) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	f.must(f.client.Read(ctx, Query{Subject: subject, Since: time.Unix(0, 0), Follow: n > 0}, func(_ string, body []byte) error {
		if events = append(events, Event{}); len(events) == n {
			cancel()
		}
		return json.Unmarshal(body, &events[len(events)-1])
	}))
	if len(events) < n {
		f.Fatalf("got %d events on %s, want %d", len(events), subject, n)
	}
	return events
}

func event(kind, workflow, run string, seq int) Event {
	return Event{ID: fmt.Sprint(run, ":", seq), Type: kind, Time: time.Now(), Workflow: workflow, Run: run, Seq: seq}
}

func TestEventsSurviveARestartAndACrashLosesNone(t *testing.T) {
	f := newFixture(t)
	store, err := record.Open(record.Home(f.dir))
	f.must(err)
	store.Subscribe(f.Observe)
	journal, err := store.Create(record.Header{ID: "r.1", Workflow: "ship it"}, nil)
	f.must(err)
	defer journal.Close()
	const secret = "hunter2"
	f.must(journal.Append(
		record.Entry{Kind: record.NodeStarted, Key: "fix#2.test", Start: &record.Start{Action: secret}},
		record.Entry{Kind: record.Violated, Key: "fix#2.test", Text: secret},
		record.Entry{Kind: record.CodeRejected, Key: "fix#2.test", Rejection: &record.Rejection{Rule: "pipe-to-shell", Code: secret}},
		record.Entry{Kind: record.Requested, Key: record.ScanKey, Request: &record.Request{ID: "q", Kind: record.Hold, Action: secret}},
	))
	f.Close() // The rest reaches the journal alone, as in a crash.
	f.must(journal.Append(
		record.Entry{Kind: record.RequestClosed, Key: record.ScanKey, Closing: &record.Closing{Request: "q", Decision: &record.Decision{By: "U1", Comment: secret}}},
		record.Entry{Kind: record.RunEnded, Result: &record.Result{State: record.Rejected, Error: secret}},
	))
	f.open()
	f.read("autonomic.run.rejected.ship%20it.r%2E1", 1)
	var got []string
	for _, e := range f.read("", 0) {
		got = append(got, strings.Join(strings.Fields(fmt.Sprint(e.Seq, " ", e.Type, " ", e.Node, " ", e.Rule, " ", e.Kind, " ", e.By)), " "))
		if strings.Contains(fmt.Sprint(e), secret) {
			t.Errorf("%+v holds text of the run", e)
		}
	}
	want := []string{
		"1 run.started", "2 node.started fix.test", "3 guard.violation fix.test", "4 guard.rejection fix.test pipe-to-shell",
		"5 hold.requested scan security_hold", "6 hold.rejected scan security_hold U1", "7 run.rejected",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASubscriberThatNeverReadsHoldsNobodyUp(t *testing.T) {
	f := newFixture(t)
	stuck, err := net.Dial("tcp", f.address)
	f.must(err)
	defer stuck.Close()
	_, err = io.WriteString(stuck, "CONNECT {}\r\nSUB > 1\r\n")
	f.must(err)
	const n = 20_000
	for i := range n {
		f.publish(event("node.started", strings.Repeat("w", 200), "r", i))
	}
	for i, e := range f.read("autonomic.node.>", n) {
		if e.Seq != i {
			t.Fatalf("event %d has sequence number %d", i, e.Seq)
		}
	}
}

func TestAWebPageCannotPublish(t *testing.T) {
	f := newFixture(t)
	f.register("deploy", "ci.>")
	page, err := net.Dial("tcp", f.address)
	f.must(err)
	defer page.Close()
	_, err = io.WriteString(page, "POST / HTTP/1.1\r\nHost: localhost\r\n\r\nCONNECT {}\r\nPUB ci.page 0\r\n\r\n")
	f.must(errors.Join(err, page.SetDeadline(time.Now().Add(time.Minute))))
	if _, err := io.ReadAll(page); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the server did not hang up")
	}
	f.must(f.client.conn.Publish("ci.owner", nil))
	if got := f.next().Subject; got != "ci.owner" {
		t.Errorf("%s started the workflow", got)
	}
}

func TestAMessageStartsOneRun(t *testing.T) {
	f := newFixture(t)
	f.register("deploy", "ci.*", "*.done")
	f.failStarts.Store(1)
	message := &nats.Msg{Subject: "ci.done", Data: []byte("v1"), Header: nats.Header{nats.MsgIdHdr: {"build-7"}}}
	for range 3 {
		_, err := f.client.conn.RequestMsg(message, time.Minute)
		f.must(err)
	}
	if got := f.next(); got.Subject != "ci.done" || string(got.Payload) != "v1" || got.Trigger.Name != "deploy" {
		t.Errorf("got %+v", got)
	}
	f.must(f.client.conn.Publish("ci.big", make([]byte, maxPayload+1)))
	if got := f.read("autonomic.trigger.>", 1)[0].Reason; got != "too_large" || len(f.fired) != 0 {
		t.Errorf("got %s and %d more runs", got, len(f.fired))
	}

	f.must(pinned.In(f.dir, pinned.Event).Remove("deploy"))
	f.must(f.client.Reload())
	if _, err := f.client.conn.Request("ci.done", nil, time.Minute); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("after removal got %v", err)
	}
}

func TestLoopsEnd(t *testing.T) {
	f := newFixture(t)
	f.register("a", "autonomic.run.succeeded.>")
	f.register("b", "autonomic.run.succeeded.a.*")
	f.publish(event("run.succeeded", "build", "first", 1))
	a := f.next()
	finish := func(run Firing) {
		ended := event("run.succeeded", run.Trigger.Name, run.Run, 1)
		ended.Causes = run.Causes
		f.publish(ended)
	}
	finish(a)
	b := f.next()
	finish(b)
	refusal := f.read("autonomic.trigger.>", 1)[0]
	if a.Trigger.Name != "a" || b.Trigger.Name != "b" || refusal.Workflow != "a" || refusal.Reason != "loop" {
		t.Errorf("got %v, %v, %+v", a, b, refusal)
	}
	for len(f.fired) > 0 {
		if again := f.next(); again.Run != a.Run && again.Run != b.Run {
			t.Errorf("the loop went on with %+v", again)
		}
	}
}

func TestStartsAreRationed(t *testing.T) {
	f := newFixture(t)
	f.register("echo", "ping")
	for range 2 * startsAtOnce {
		f.must(f.client.conn.Publish("ping", nil))
	}
	if got := f.read("autonomic.trigger.>", startsAtOnce/2)[0].Reason; got != "too_often" || len(f.fired) < startsAtOnce {
		t.Errorf("got %s after %d runs", got, len(f.fired))
	}
}

func TestSubjectsThatStartNothingAreRefused(t *testing.T) {
	for subject, want := range map[string]string{
		"autonomic.run.failed":    `write "autonomic.run.failed.>"`,
		"autonomic.run.broke.>":   "the types are",
		"a..b":                    "not a NATS subject",
		"a b":                     "not a NATS subject",
		"autonomic.trigger.>":     "never start",
		"autonomic.external.ci.>": "never start",
	} {
		if err := CheckTrigger(subject); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", subject, err, want)
		}
	}
}

func TestAnyNameIsOneDistinctToken(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(3, 4)), map[string]string{}
	for range 5000 {
		name := make([]byte, random.IntN(4))
		for i := range name {
			const alphabet = ".*> \r\n%2E/a\xff"
			name[i] = alphabet[random.IntN(len(alphabet))]
		}
		subject := Event{Type: "run.failed", Workflow: string(name), Run: "r"}.Subject()
		if other, clash := seen[subject]; clash && other != string(name) || !server.IsValidLiteralSubject(subject) || strings.Count(subject, ".") != 4 {
			t.Fatalf("%q gives %q", name, subject)
		}
		seen[subject] = string(name)
	}
}
