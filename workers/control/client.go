package control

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
	"strings"
)

// Errors of a call.
var (
	ErrDown = errors.New("the engine is not running")
	// ErrLost means that the engine may or may not have acted.
	ErrLost = errors.New("the engine stopped before it answered")
)

// Client calls the engine of one home.
type Client struct{ http http.Client }

// New returns a client. It connects at the first call.
func New(home string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := AtSocket(home, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
		if err != nil {
			return nil, ErrDown
		}
		return conn, nil
	}
	return &Client{http.Client{Transport: &http.Transport{DialContext: dial, DisableCompression: true}}}
}

// Close hangs up. Only a process that makes many clients needs it.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Call sends a request and decodes the answer, if reply is not nil.
func (c *Client) Call(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://engine"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	post.Header.Set(BuildHeader, Build())
	response, err := c.http.Do(post)
	if errors.Is(err, ErrDown) {
		return ErrDown
	} else if err != nil {
		return cmp.Or(ctx.Err(), ErrLost)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return cmp.Or(ctx.Err(), ErrLost)
	case response.StatusCode != http.StatusOK:
		return errors.New(strings.TrimSpace(string(text)))
	case reply == nil:
		return nil
	}
	if err := json.Unmarshal(text, reply); err != nil {
		return fmt.Errorf("the engine's answer: %w", err)
	}
	return nil
}

// Info describes the engine, or fails with ErrDown.
func (c *Client) Info(ctx context.Context) (info Info, err error) {
	err = c.Call(ctx, PathInfo, nil, &info)
	return info, err
}
