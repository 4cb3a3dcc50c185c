package model

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
)

// Server is what an endpoint says of itself. Any of it may be missing.
type Server struct {
	Models []string
	// Window is its context, in tokens.
	Window int
	// Blind is set if it says that it takes no images.
	Blind bool
}

// Model is the configured name.
func (c *Client) Model() string { return c.model }

// Describe asks the endpoint about itself, without calling a model.
func (c *Client) Describe(ctx context.Context) (server Server, err error) {
	var list struct{ Data []struct{ ID string } }
	f, failed := errors.AsType[*failure](c.get(ctx, "models", &list))
	if failed && f.status != http.StatusNotFound && f.status != http.StatusNotImplemented && f.status != http.StatusMethodNotAllowed {
		return server, c.explain(f)
	}
	for _, model := range list.Data {
		server.Models = append(server.Models, model.ID)
	}
	var props struct {
		Settings struct {
			Window int `json:"n_ctx"`
		} `json:"default_generation_settings"`
		Modalities *struct{ Vision bool }
	}
	_ = c.get(ctx, "../props", &props) // only llama.cpp has it
	server.Window, server.Blind = props.Settings.Window, props.Modalities != nil && !props.Modalities.Vision
	return server, nil
}

func (c *Client) get(ctx context.Context, path string, into any) error {
	body, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	return json.NewDecoder(io.LimitReader(body, maxAnswerBytes)).Decode(into)
}
