package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Request is one request for a completion.
type Request struct {
	Body   string      `json:"-"`
	Header http.Header `json:"-"`

	Model     string
	Messages  []Message
	Stream    bool
	MaxTokens int `json:"max_tokens"`
	Tools     []struct{ Function struct{ Name string } }
}

// Message is one of a request's.
type Message struct {
	Role      string
	Content   Content
	CallID    string                `json:"tool_call_id"`
	ToolCalls []struct{ ID string } `json:"tool_calls"`
}

// Content is a message's text, and the address of each of its images.
type Content struct {
	Text   string
	Images []string
}

// UnmarshalJSON reads a string or a list of parts.
func (c *Content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.Text)
	}
	var parts []struct {
		Text  string
		Image *struct{ URL string } `json:"image_url"`
	}
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		if c.Text += part.Text; part.Image != nil {
			c.Images = append(c.Images, part.Image.URL)
		}
	}
	return err
}

// Text is that of all the messages.
func (r Request) Text() string {
	var text strings.Builder
	for _, message := range r.Messages {
		text.WriteString(message.Content.Text + "\n")
	}
	return text.String()
}

// Last is the text of the last message.
func (r Request) Last() string { return r.Messages[len(r.Messages)-1].Content.Text }

// check holds a conversation to the protocol: each tool call has its result, and nothing else does.
func (r Request) check() error {
	var open []string
	for i, message := range r.Messages {
		if answered := slices.Index(open, message.CallID); message.Role == "tool" && answered >= 0 {
			open = slices.Delete(open, answered, answered+1)
		} else if message.Role == "tool" || len(open) > 0 {
			return fmt.Errorf("messages[%d]: tool calls and tool messages do not pair up", i)
		}
		for _, call := range message.ToolCalls {
			open = append(open, call.ID)
		}
	}
	if len(open) > 0 || len(r.Messages) == 0 || r.Messages[len(r.Messages)-1].Role == "assistant" {
		return errors.New("the messages must end with one for the model to answer")
	}
	return nil
}
