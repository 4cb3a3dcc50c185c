package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"autonomic/config"
)

// The secrets that hold the endpoints' keys. Each is optional, and goes to its own endpoint alone.
const (
	KeySecret       = "LLM_API_KEY"
	VisionKeySecret = "VISION_API_KEY"
)

const firstDelay, longestDelay = 250 * time.Millisecond, 4 * time.Second

// Client is one endpoint and model.
type Client struct {
	settings config.LLM
	base     *url.URL
	// setting is the key of config.toml that gave base.
	setting, model, secret, key string

	// Waiting, if set, is told why a call is about to be tried again.
	Waiting func(why string)
}

// Chat returns the client for prompts without images.
func Chat(cfg *config.Config) (*Client, error) {
	return newClient(cfg, "base_url", cfg.LLM.BaseURL, cfg.LLM.Model, KeySecret)
}

// Vision returns the client for prompts with images, which leave this machine only for vision_url.
func Vision(cfg *config.Config) (*Client, error) {
	if cfg.LLM.VisionURL != "" {
		return newClient(cfg, "vision_url", cfg.LLM.VisionURL, cfg.LLM.VisionModel, VisionKeySecret)
	}
	c, err := newClient(cfg, "base_url", cfg.LLM.BaseURL, cmp.Or(cfg.LLM.VisionModel, cfg.LLM.Model), KeySecret)
	if err == nil && !c.local() {
		return nil, fmt.Errorf("images are not sent to %s, which is not on this machine; set [llm] vision_url in %s to a server that may see them",
			c.base.Host, cfg.File())
	}
	return c, err
}

func newClient(cfg *config.Config, setting, address, model, secret string) (*Client, error) {
	base, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	base.Path = cmp.Or(strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/chat/completions"), "/v1")
	key, err := cfg.Secret(secret)
	if err != nil && !errors.Is(err, config.ErrNoSecret) {
		return nil, err
	}
	return &Client{settings: cfg.LLM, base: base, setting: setting, model: model, secret: secret, key: strings.TrimSpace(key)}, nil
}

// String is the endpoint's address, with no password or query.
func (c *Client) String() string { return c.base.Scheme + "://" + c.base.Host + c.base.Path }

func (c *Client) local() bool {
	host := c.base.Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback() || net.ParseIP(host).IsUnspecified()
}

// Complete makes a call, trying again for as long as the settings allow. A question that is too long gives an *OverflowError.
func (c *Client) Complete(ctx context.Context, request *Request) (*Reply, error) {
	body := request.body()
	body["model"] = c.model
	if c.settings.Temperature != nil {
		body["temperature"] = *c.settings.Temperature
	}
	var waited, waitedPatiently time.Duration
	for delay := firstDelay; ; delay = min(2*delay, longestDelay) {
		reply, err := c.try(ctx, body, request)
		if err != nil && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		f, failed := errors.AsType[*failure](err)
		if !failed {
			return reply, err
		}
		if f.adapt(body) {
			continue
		}
		pause, spent, allowed := max(delay, f.retryAfter), &waited, time.Duration(c.settings.RetrySeconds)*time.Second
		if f.busy() {
			spent, allowed = &waitedPatiently, c.patience()
		}
		if !f.passing() || *spent >= allowed || f.retryAfter > c.patience() {
			return nil, c.explain(f)
		}
		pause = max(f.retryAfter, min(pause, allowed-*spent))
		*spent += pause
		if c.Waiting != nil {
			c.Waiting(fmt.Sprintf("the model endpoint %s %s; trying again", c, f))
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (c *Client) patience() time.Duration {
	return time.Duration(c.settings.PatienceSeconds) * time.Second
}

func (c *Client) try(ctx context.Context, body map[string]any, request *Request) (*Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.patience(), func() {
		cancel(fmt.Errorf("the model endpoint %s sent nothing for %s; if it is only slow, raise [llm] patience_seconds", c, c.patience()))
	})
	defer silence.Stop()

	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	response, err := c.send(ctx, http.MethodPost, "chat/completions", encoded)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer response.Close()
	reply, err := readReply(&watched{response, func() { silence.Reset(c.patience()) }}, request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return reply, nil
}

// send returns the body of a successful response, or else a *failure.
func (c *Client) send(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	// A transport alone follows no redirect, and this one uses no proxy: a prompt goes only where the settings say.
	const connecting = 10 * time.Second
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: connecting}).DialContext, TLSHandshakeTimeout: connecting, DisableKeepAlives: true}
	if user := c.base.User; user != nil && c.key == "" {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, &failure{unreachable: true, message: err.Error()}
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, refusalOf(response)
	}
	return response.Body, nil
}

// watched is a reader that reports each sign of life.
type watched struct {
	io.Reader
	alive func()
}

func (w *watched) Read(p []byte) (int, error) {
	defer w.alive()
	return w.Reader.Read(p)
}
