package slackbot

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"autonomic/activities/record"
	standin "autonomic/test/standin/slack"
)

// fixture is a bot between the Slack stand-in and one real journal. It plays the engine's small part.
type fixture struct {
	*testing.T
	settings  Settings
	slack     *standin.Server
	journal   *record.Journal
	bot       atomic.Pointer[Bot]
	stop      func()
	sockets   int
	cancelled atomic.Value
}

func newFixture(t *testing.T, timeout time.Duration) *fixture {
	t.Parallel()
	f := &fixture{T: t, slack: standin.Start()}
	f.settings = Settings{
		Home: record.Home(t.TempDir()), APIURL: f.slack.APIURL(), BotToken: standin.BotToken, AppToken: standin.AppToken,
		Channel: standin.ChannelName, Approvers: []string{"U1", "U2"}, Timeout: timeout,
	}
	store := must(record.Open(f.settings.Home))
	store.Subscribe(func(run *record.Header, entry *record.Entry) {
		if bot := f.bot.Load(); bot != nil {
			bot.Observe(run, entry)
		}
	})
	f.journal = must(store.Create(record.Header{ID: "wf-20240315-abc123", Workflow: "deploy-frontend"}, nil))
	f.start()
	t.Cleanup(func() {
		f.stop()
		f.slack.Close()
		f.ok(f.journal.Close())
	})
	return f
}

func (f *fixture) start() {
	bot := must(New(f.settings, f, slog.New(slog.NewTextHandler(f.Output(), nil))))
	f.bot.Store(bot)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		bot.Run(ctx)
	}()
	f.stop = func() {
		f.bot.Store(nil)
		cancel()
		<-done
	}
	f.reconnected()
}

func (f *fixture) reconnected() {
	f.sockets++
	f.ok(f.slack.AwaitSockets(f.sockets))
}

func (f *fixture) Decide(_ context.Context, d record.Decision) (request *record.Request, refusal error) {
	err := f.journal.Update(func(run *record.View) []record.Entry {
		request = run.Requests[d.Request]
		if refusal = request.Admit(d, f.settings.Approvers); refusal != nil {
			return nil
		}
		if !request.SettledBy(d) {
			return []record.Entry{{Kind: record.Voted, Decision: &d}}
		}
		return []record.Entry{{Kind: record.RequestClosed, Key: request.Node, Closing: &record.Closing{Request: d.Request, Time: time.Now(), Decision: &d}}}
	})
	return request, cmp.Or(err, refusal)
}

func (f *fixture) Cancel(_ context.Context, run, by string) error {
	f.cancelled.Store(run + " by " + by)
	return nil
}

// open opens a request, as in the documented example but for the edits.
func (f *fixture) open(id string, edits ...func(*record.Request)) {
	r := &record.Request{
		ID: id, Run: "wf-20240315-abc123", Workflow: "deploy-frontend", Node: "ok", Kind: record.Approval, Opened: time.Now(),
		Action: "git push origin main", Risk: "high", Sandbox: "firecracker", Executes: true, Remembers: true,
	}
	for _, edit := range edits {
		edit(r)
	}
	f.ok(f.journal.Append(record.Entry{Kind: record.Requested, Key: r.Node, Request: r}))
}

// ask opens a request and waits for its message.
func (f *fixture) ask(id string, edits ...func(*record.Request)) standin.Message {
	f.Helper()
	f.open(id, edits...)
	return f.posted(`request `+id+`"`, 1)
}

// posted waits for the nth message that holds part.
func (f *fixture) posted(part string, n int) standin.Message {
	f.Helper()
	posts, err := f.slack.AwaitPosts(part, n)
	f.ok(err)
	return posts[n-1]
}

func (f *fixture) say(user string, thread standin.Message, text string) standin.Message {
	f.Helper()
	m, err := f.slack.Say(user, thread.TS, text)
	f.ok(err)
	return m
}

// decided waits for a request to close, and checks how.
func (f *fixture) decided(id, want string) {
	f.Helper()
	for {
		changed := f.journal.Changed()
		if r := f.journal.Request(id); r.Closed != nil {
			if got := fmt.Sprintf("%s by %s: %s", r.Closed.Decision.Verb(), r.Deciders(), r.Closed.Decision.Comment); got != want {
				f.Fatalf("got %q, want %q", got, want)
			}
			return
		}
		select {
		case <-changed:
		case <-time.After(time.Minute):
			f.Fatalf("%s is still open:\n%s", id, f.slack.Transcript())
		}
	}
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
