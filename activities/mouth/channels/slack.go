package channels

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/slack-go/slack"
)

const slackPageSize = 200

// Slack is a client of Slack's Web API that rides out throttling and brief faults.
type Slack struct {
	// API is the plain client, for calls that need no second attempt.
	API *slack.Client

	ids sync.Map // channel name to id
}

// SlackPost is a message. Its text and blocks must be escaped already.
type SlackPost struct {
	// Channel is an id or a #name.
	Channel string
	// Thread is the timestamp of the parent, or empty.
	Thread string
	// Text is what notifications and screen readers get.
	Text   string
	Blocks []slack.Block
}

// SlackRef locates a message.
type SlackRef struct {
	Channel string `json:"channel"`
	TS      string `json:"ts"`
}

// NewSlack returns a client of the API at apiURL.
func NewSlack(apiURL, botToken string, options ...slack.Option) *Slack {
	options = append(options, slack.OptionAPIURL(strings.TrimSuffix(apiURL, "/")+"/"), slack.OptionHTTPClient(httpClient()))
	return &Slack{API: slack.New(botToken, options...)}
}

// Post posts a message once. A divider block carries the call's mark.
func (s *Slack) Post(ctx context.Context, call Call, post SlackPost) (SlackRef, error) {
	var ref SlackRef
	post.Blocks = append(slices.Clip(post.Blocks), &slack.DividerBlock{Type: slack.MBTDivider, BlockID: call.Mark()})
	find := func() (found bool, err error) {
		ref, err = s.Find(ctx, call, post.Channel, post.Thread)
		return ref.TS != "", err
	}
	err := once(ctx, call, find, func() (err error) {
		ref.Channel, ref.TS, err = s.API.PostMessageContext(ctx, post.Channel, post.options()...)
		return slackError("post to "+post.Channel, err)
	})
	return ref, err
}

// Find looks for the message that a call has posted. With none, the timestamp is empty.
func (s *Slack) Find(ctx context.Context, call Call, channel, thread string) (SlackRef, error) {
	id, err := s.ChannelID(ctx, channel)
	if err != nil {
		return SlackRef{}, err
	}
	mark := call.Mark()
	messages, err := s.Read(ctx, SlackRef{id, thread}, call.Since)
	for _, m := range messages {
		if m.BotID != "" && slices.ContainsFunc(m.Blocks.BlockSet, func(b slack.Block) bool { return b.ID() == mark }) {
			return SlackRef{id, m.Timestamp}, nil
		}
	}
	return SlackRef{}, err
}

// Update replaces a message's content.
func (s *Slack) Update(ctx context.Context, ref SlackRef, post SlackPost) error {
	return persist(ctx, func() error {
		_, _, _, err := s.API.UpdateMessageContext(ctx, ref.Channel, ref.TS, post.options()...)
		return slackError("update a message", err)
	})
}

// Attach puts a text file in a thread once. The name must be unique in that thread, and hard to guess.
func (s *Slack) Attach(ctx context.Context, call Call, thread SlackRef, name, content string) error {
	find := func() (bool, error) {
		replies, err := s.Read(ctx, thread, call.Since)
		return slices.ContainsFunc(replies, func(m slack.Message) bool {
			return slices.ContainsFunc(m.Files, func(f slack.File) bool { return f.Name == name })
		}), err
	}
	return once(ctx, call, find, func() error {
		_, err := s.API.UploadFileContext(ctx, slack.UploadFileParameters{
			Channel: thread.Channel, ThreadTimestamp: thread.TS,
			Filename: name, Title: name, Content: content, FileSize: len(content),
		})
		return slackError("attach "+name, err)
	})
}

// Read returns a thread's messages, oldest first, or with no timestamp the
// channel's, newest first. It may include some from before since.
func (s *Slack) Read(ctx context.Context, where SlackRef, since time.Time) ([]slack.Message, error) {
	oldest := strconv.FormatInt(max(0, since.Add(-clockSkew).Unix()), 10)
	return slackPages(ctx, "read "+where.Channel, func(cursor string) ([]slack.Message, string, error) {
		if where.TS != "" {
			page, _, next, err := s.API.GetConversationRepliesContext(ctx, &slack.GetConversationRepliesParameters{
				ChannelID: where.Channel, Timestamp: where.TS, Oldest: oldest, Cursor: cursor, Limit: slackPageSize,
			})
			return page, next, err
		}
		page, err := s.API.GetConversationHistoryContext(ctx, &slack.GetConversationHistoryParameters{
			ChannelID: where.Channel, Oldest: oldest, Cursor: cursor, Limit: slackPageSize,
		})
		if err != nil {
			return nil, "", err
		}
		return page.Messages, page.ResponseMetaData.NextCursor, nil
	})
}

// ChannelID turns the name of a channel that the bot is in into its id. An id is returned as it is.
func (s *Slack) ChannelID(ctx context.Context, channel string) (string, error) {
	name, named := strings.CutPrefix(channel, "#")
	if !named && name != strings.ToLower(name) {
		return channel, nil
	}
	name = strings.ToLower(name)
	if id, ok := s.ids.Load(name); ok {
		return id.(string), nil
	}
	joined, err := slackPages(ctx, "list channels", func(cursor string) ([]slack.Channel, string, error) {
		return s.API.GetConversationsForUserContext(ctx, &slack.GetConversationsForUserParameters{
			Types: []string{"public_channel", "private_channel"}, ExcludeArchived: true, Cursor: cursor, Limit: slackPageSize,
		})
	})
	if err != nil {
		return "", err
	}
	for _, c := range joined {
		if c.Name == name {
			s.ids.Store(name, c.ID)
			return c.ID, nil
		}
	}
	return "", fmt.Errorf("the Slack bot is in no channel named #%s; %s", name, inviteRemedy)
}

func (p SlackPost) options() []slack.MsgOption {
	options := []slack.MsgOption{
		slack.MsgOptionText(p.Text, false), slack.MsgOptionBlocks(p.Blocks...),
		slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl(),
		slack.MsgOptionDisableMarkdown(), slack.MsgOptionParse(false),
	}
	if p.Thread != "" {
		options = append(options, slack.MsgOptionTS(p.Thread))
	}
	return options
}

// slackPages follows the cursor to its end: a short page is not the last.
func slackPages[T any](ctx context.Context, doing string, fetch func(cursor string) ([]T, string, error)) ([]T, error) {
	var all []T
	for cursor := ""; ; {
		err := persist(ctx, func() error {
			page, next, err := fetch(cursor)
			if err == nil {
				all, cursor = append(all, page...), next
			}
			return slackError(doing, err)
		})
		if err != nil || cursor == "" {
			return all, err
		}
	}
}

const inviteRemedy = "check the name, and type /invite @Autonomic in that channel"

// slackError sorts a failure into final or passing, and adds the remedy.
func slackError(doing string, cause error) error {
	if cause == nil {
		return nil
	}
	err := fmt.Errorf("cannot %s on Slack: %w", doing, cause)
	if limit, ok := errors.AsType[*slack.RateLimitedError](cause); ok {
		return &setback{error: err, wait: max(limit.RetryAfter, time.Second)}
	}
	if status, ok := errors.AsType[slack.StatusCodeError](cause); ok {
		if status.Code < http.StatusInternalServerError && status.Code != http.StatusTooManyRequests {
			return err
		}
		return &setback{error: err, arrived: status.Code != http.StatusTooManyRequests}
	}
	refusal, ok := errors.AsType[slack.SlackErrorResponse](cause)
	if !ok {
		return transportSetback(err)
	}
	switch refusal.Err {
	case "internal_error", "fatal_error", "service_unavailable", "request_timeout":
		return &setback{error: err, arrived: true}
	case "ratelimited", "rate_limited":
		return &setback{error: err, wait: time.Second}
	case "channel_not_found", "not_in_channel":
		return fmt.Errorf("%w; %s", err, inviteRemedy)
	case "missing_scope":
		return fmt.Errorf("%w; give the app the scope %s and reinstall it", err, refusal.Needed)
	case "invalid_auth", "not_authed", "token_revoked", "account_inactive":
		return fmt.Errorf("%w; put the app's xoxb- token in the secret SLACK_BOT_TOKEN", err)
	}
	return err
}
