// Package slackbot puts requests in a Slack channel and turns the answers into decisions.
//
// The bot authorises nothing: the engine does. The journals hold what is true, a note holds what
// Slack has been told, and the bot works to make the two agree, so any step can be tried again.
package slackbot

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/slack-go/slack"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
	"autonomic/config"
)

// Engine is what the bot asks of the engine.
type Engine interface {
	Decide(ctx context.Context, decision record.Decision) (*record.Request, error)
	Cancel(ctx context.Context, run, by string) error
}

// Settings say where the bot works, and for whom.
type Settings struct {
	Home               record.Home
	APIURL             string
	BotToken, AppToken string
	Channel            string
	Approvers          []string
	Timeout            time.Duration
}

// SettingsOf collects the settings and the tokens.
func SettingsOf(cfg *config.Config) (Settings, error) {
	botToken, botErr := cfg.Secret(channels.SlackTokenSecret)
	appToken, appErr := cfg.Secret(channels.SlackAppTokenSecret)
	return Settings{
		Home: record.Home(cfg.Home), APIURL: cfg.Mouth.SlackAPIURL, BotToken: botToken, AppToken: appToken,
		Channel: cfg.Mouth.SlackApprovalChannel, Approvers: cfg.Mouth.SlackApprovers,
		Timeout: time.Duration(cfg.Mouth.SlackApprovalTimeoutMinutes) * time.Minute,
	}, errors.Join(botErr, appErr)
}

func (s Settings) client() *channels.Slack {
	return channels.NewSlack(s.APIURL, s.BotToken, slack.OptionAppLevelToken(s.AppToken))
}

// Bot is the Slack bot.
type Bot struct {
	Settings
	engine Engine
	slack  *channels.Slack
	logger *slog.Logger
	tasks  sync.WaitGroup

	// Posts are throttled hardest, and must not hold up the news that a request is decided.
	posts, updates *queue

	// mu guards what follows, and every note's fields.
	mu       sync.Mutex
	latest   map[string]*note // by request id
	byThread map[channels.SlackRef]*note
	// early holds the answers that come, while a post is under way, in a thread not yet known.
	early map[channels.SlackRef][]answer
	// reconnected is set when a socket opens during that post, so that an answer may have been missed.
	reconnected bool
	// pointed holds the channel's messages that were pointed to a thread on this connection.
	pointed map[string]bool
}

// New returns a bot with its notes read. It talks to Slack once Run is called.
func New(settings Settings, engine Engine, logger *slog.Logger) (*Bot, error) {
	b := &Bot{
		Settings: settings, engine: engine, slack: settings.client(), logger: logger.With("part", "slack"),
		posts: newQueue(), updates: newQueue(),
		latest: map[string]*note{}, byThread: map[channels.SlackRef]*note{}, pointed: map[string]bool{},
	}
	return b, b.loadNotes()
}

// Observe takes a journal's entry. It never waits for Slack.
func (b *Bot) Observe(run *record.Header, entry *record.Entry) {
	switch entry.Kind {
	case record.Requested:
		b.track(run.ID, entry.Request.ID)
	case record.Voted:
		b.track(run.ID, entry.Decision.Request)
	case record.RequestClosed:
		b.track(run.ID, entry.Closing.Request)
	}
}

// Run works until the context ends. Subscribe Observe first, so that no request falls in between.
func (b *Bot) Run(ctx context.Context) {
	defer b.tasks.Wait()
	b.tasks.Go(func() { b.work(ctx, b.posts, b.post) })
	b.tasks.Go(func() { b.work(ctx, b.updates, b.update) })
	b.tasks.Go(func() {
		b.insist(ctx, "list the open requests", func() error {
			pending, err := b.Home.Pending()
			for _, request := range pending {
				b.track(request.Run, request.ID)
			}
			return err
		})
	})
	b.listen(ctx)
}

// track makes sure that a request has a note, and that its message is looked at.
func (b *Bot) track(run, request string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest[request] == nil {
		b.latest[request] = &note{stored: stored{Run: run, Request: request}}
	}
	b.schedule(b.latest[request])
}

// schedule needs the lock.
func (b *Bot) schedule(n *note) {
	switch {
	case n.Settled:
	case n.Message.TS == "":
		b.posts.push(n)
	default:
		b.updates.push(n)
	}
}

// work serves a queue. A note that fails goes to the back, so that it blocks no other.
func (b *Bot) work(ctx context.Context, q *queue, serve func(context.Context, *note) error) {
	pauses := map[*note]backoff{}
	for n := q.pop(ctx); n != nil; n = q.pop(ctx) {
		err := serve(ctx, n)
		if err == nil || ctx.Err() != nil {
			delete(pauses, n)
			continue
		}
		b.logger.Warn("a request's message is not up to date; the command line still decides it", "request", n.Request, "error", err)
		pauses[n] = pauses[n].longer()
		time.AfterFunc(time.Duration(pauses[n]), func() { q.push(n) })
		firstPause.sleep(ctx)
	}
}

// insist tries until it succeeds or the context ends.
func (b *Bot) insist(ctx context.Context, what string, try func() error) {
	var pause backoff
	for err := try(); err != nil && ctx.Err() == nil; err = try() {
		b.logger.Warn("cannot "+what, "error", err)
		pause = pause.longer()
		pause.sleep(ctx)
	}
}

// request reads a note's request as it now stands. It is nil if the run's record is gone.
func (b *Bot) request(n *note) (*record.Request, error) {
	run, err := b.Home.Read(n.Run, nil)
	if errors.Is(err, record.ErrNoRun) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return run.Requests[n.Request], nil
}
