// Package embedding calls an OpenAI-compatible embeddings endpoint.
package embedding

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const maxReplyBytes = 64 << 20

// ErrRefused means that the endpoint is up and would not take these texts, most often for their length.
var ErrRefused = errors.New("the embedding endpoint refused the text")

// Client is one endpoint and model. It follows no redirect and uses no proxy,
// so that facts go only where the settings say.
type Client struct {
	url        *url.URL
	model, key string
	http       http.Client
}

// New takes the server's address, its /v1 or its /v1/embeddings. Model and key may be empty.
func New(address, model, key string) (*Client, error) {
	target, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || target.Host == "" {
		return nil, errors.New("embedding_url is not a web address; write it as http://127.0.0.1:8081/v1")
	}
	if !strings.HasSuffix(target.Path, "/embeddings") {
		target.Path = cmp.Or(target.Path, "/v1") + "/embeddings"
	}
	return &Client{url: target, model: model, key: key, http: http.Client{
		Transport:     &http.Transport{},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Model is the configured name.
func (c *Client) Model() string { return c.model }

// Embed returns one vector for each text, in order.
func (c *Client) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	body, err := json.Marshal(map[string]any{"model": c.model, "input": texts, "encoding_format": "float"})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the embedding endpoint does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, c.failure(response)
	}
	var reply struct {
		Data []struct {
			Index     int       `json:"index"`
			Embedding []float32 `json:"embedding"`
		} `json:"data"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&reply); err != nil {
		return nil, fmt.Errorf("%s gave no embeddings in OpenAI's format: %w", c.url.Redacted(), err)
	}
	vectors := make([][]float32, len(texts))
	for _, item := range reply.Data {
		if item.Index >= 0 && item.Index < len(texts) {
			vectors[item.Index] = item.Embedding
		}
	}
	for _, vector := range vectors {
		if len(vector) == 0 || len(vector) != len(vectors[0]) {
			return nil, fmt.Errorf("%s did not give one vector of one size for each of %d texts", c.url.Redacted(), len(texts))
		}
	}
	return vectors, nil
}

func (c *Client) failure(response *http.Response) error {
	detail, _ := io.ReadAll(io.LimitReader(response.Body, 300))
	err := fmt.Errorf("%s answered %s: %s", c.url.Redacted(), response.Status, bytes.TrimSpace(detail))
	switch response.StatusCode {
	// llama.cpp answers 500, for good, to a text beyond its batch size.
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusInternalServerError:
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}
