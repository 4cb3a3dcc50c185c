package activities

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// callMemo holds the key that every attempt at one send shares.
const callMemo = "call"

// outbound is a message that is ready to go.
type outbound struct {
	// findable is set where another attempt can tell whether an earlier one arrived.
	findable bool
	send     func(ctx context.Context, call channels.Call) (results map[string]any, err error)
}

// outboundAction resolves a slack, email or github node.
func (s *step) outboundAction() (*action, error) {
	d := &draft{step: s, in: s.scope(), secrets: s.outboundMasker()}
	var message outbound
	switch s.node.Kind {
	case graph.KindSlack:
		message = d.slack(s.node.Slack)
	case graph.KindEmail:
		message = d.email(s.node.Email)
	default:
		message = d.github(s.node.GitHub)
	}
	if d.err != nil {
		return nil, d.err
	}
	interrupted := false
	a := &action{text: d.headline + d.details, plan: s.node.Plan}
	a.do = func(ctx context.Context, _ int) (*record.Result, error) { return s.deliver(ctx, message, interrupted) }
	if message.findable {
		a.resume = func(context.Context) (*record.Result, error) {
			interrupted = true
			return nil, nil //nolint:nilnil // the next attempt looks for this one first
		}
	}
	return a, nil
}

func (s *step) deliver(ctx context.Context, message outbound, interrupted bool) (*record.Result, error) {
	call := channels.Call{Key: rand.Text(), Since: time.Now()}
	repeat, err := s.recall(callMemo, &call)
	if err == nil && !repeat {
		err = s.remember(callMemo, call)
	}
	if err != nil {
		return nil, err
	}
	call.Repeat, call.Cleared = repeat, !interrupted
	results, err := message.send(ctx, call)
	switch cause := context.Cause(ctx); {
	case err == nil:
		fields, err := s.Encode(results)
		return &record.Result{State: record.Succeeded, Fields: fields}, err
	case errors.Is(cause, errStopping), errors.Is(cause, errCancelled):
		return nil, cause
	case errors.Is(err, channels.ErrUnknownOutcome):
		return nil, fmt.Errorf("%w (%v)", errUnknownOutcome, err)
	}
	return nil, err
}

// channelReady says what an outbound node lacks: a token, a mail server or a channel.
func (w *Worker) channelReady(node *graph.Node) (err error) {
	switch node.Kind {
	case graph.KindSlack:
		if _, err = channels.ConfiguredSlack(w.Config); err == nil && node.Slack.Channel == nil && w.Config.Mouth.SlackApprovalChannel == "" {
			err = errors.New("it names no `channel`, and [mouth] slack_approval_channel is not set; give one of them")
		}
	case graph.KindEmail:
		_, err = channels.ConfiguredSMTP(w.Config)
	case graph.KindGitHub:
		_, err = w.Config.Secret(channels.GitHubTokenSecret)
	}
	return err
}

func (d *draft) slack(spec *graph.Slack) outbound {
	m := channels.SlackMessage{
		Channel: d.Config.Mouth.SlackApprovalChannel, Thread: d.word("thread", spec.Thread), Text: d.prose("text", spec.Text),
		Origin: fmt.Sprintf("workflow %s, run %s", d.Header().Workflow, d.id),
	}
	if spec.Channel != nil {
		m.Channel = strings.TrimSpace(d.render(spec.Channel))
	}
	d.headline = "post to Slack in " + m.Channel
	client, err := channels.ConfiguredSlack(d.Config)
	d.fail(cmp.Or(err, m.Check()))
	return outbound{true, func(ctx context.Context, call channels.Call) (map[string]any, error) {
		ref, err := client.Send(ctx, call, m)
		return map[string]any{"ts": ref.TS, "channel": ref.Channel}, err
	}}
}

func (d *draft) email(spec *graph.Email) outbound {
	email := channels.Email{To: d.list(spec.To), Cc: d.list(spec.CC), Subject: d.prose("subject", spec.Subject), Body: d.prose("body", spec.Body)}
	if d.headline = "send an email to " + strings.Join(email.To, ", "); len(email.Cc) > 0 {
		d.headline += ", with a copy to " + strings.Join(email.Cc, ", ")
	}
	server, err := channels.ConfiguredSMTP(d.Config)
	d.fail(err)
	return outbound{false, func(ctx context.Context, call channels.Call) (map[string]any, error) {
		id, err := server.Send(ctx, call, email)
		return map[string]any{"message_id": id}, err
	}}
}

func (d *draft) github(spec *graph.GitHub) outbound {
	repo := strings.TrimSpace(d.render(spec.Repo))
	client, err := channels.ConfiguredGitHub(d.Config, repo)
	d.fail(err)
	head, base := d.word("head", spec.Head), d.word("base", spec.Base)
	title, body := strings.TrimSpace(d.prose("title", spec.Title)), d.prose("body", spec.Body)
	labels := d.list(spec.Labels)
	for i := range labels {
		labels[i] = d.show("label", d.secrets.String(labels[i]))
	}
	findable := true
	var send func(context.Context, channels.Call) (channels.GitHubResult, error)
	switch spec.Action {
	case graph.GitHubPullRequest:
		if d.headline = "open or refresh a pull request in " + repo; spec.Draft {
			d.headline += ", as a draft"
		}
		if head == "" {
			d.fail(errors.New("head is empty; give the branch that holds the changes"))
		}
		send = func(ctx context.Context, call channels.Call) (channels.GitHubResult, error) {
			return client.PullRequest(ctx, call, channels.PullRequest{Title: title, Body: body, Head: head, Base: base, Labels: labels, Draft: spec.Draft})
		}
	case graph.GitHubComment:
		number := d.number(spec.Number)
		d.headline = fmt.Sprintf("comment on %s#%d", repo, number)
		send = func(ctx context.Context, call channels.Call) (channels.GitHubResult, error) {
			return client.Comment(ctx, call, number, body)
		}
	case graph.GitHubIssue:
		d.headline = "open an issue in " + repo
		send = func(ctx context.Context, call channels.Call) (channels.GitHubResult, error) {
			return client.Issue(ctx, call, title, body, labels)
		}
	default:
		api := channels.APICall{
			Method: cmp.Or(strings.ToUpper(strings.TrimSpace(d.render(spec.Method))), http.MethodGet), Methods: d.list(spec.Methods),
			Path: d.word("path", spec.Path), JSON: d.payload(spec.JSON),
		}
		d.headline, findable = "call GitHub's API for "+repo+" with "+api.Method, api.Method == http.MethodGet
		send = func(ctx context.Context, _ channels.Call) (channels.GitHubResult, error) { return client.API(ctx, api) }
	}
	return outbound{findable, func(ctx context.Context, call channels.Call) (map[string]any, error) {
		made, err := send(ctx, call)
		return map[string]any{"number": made.Number, "id": made.ID, "url": made.URL, "json": made.JSON}, err
	}}
}
