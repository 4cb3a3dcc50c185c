// Package model talks to OpenAI-compatible chat endpoints. It fits a question to a model's window,
// and reads what was asked for out of the answer. It trusts neither the server nor the model.
package model

import (
	"encoding/base64"
	"encoding/json"
	"io"
)

// The roles of a conversation.
const (
	System     = "system"
	User       = "user"
	Assistant  = "assistant"
	ToolResult = "tool"
)

// Message is one entry of a conversation.
type Message struct {
	Role, Text string
	Images     []Image
	// Calls are an assistant's. CallID names the one that a ToolResult answers.
	Calls  []Call
	CallID string
}

// Image is a picture from the workspace.
type Image struct {
	Name, Type string
	Data       []byte
}

// Tool is a function that a model may call.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  map[string]any `json:"parameters"`
}

// Call is a model's use of a tool. Arguments should be a JSON object, and may be anything.
type Call struct{ ID, Name, Arguments string }

// Request is one call of a model.
type Request struct {
	Messages  []Message
	MaxTokens int
	Tools     []Tool
	// Schema asks the server for JSON of this shape. Servers may ignore it.
	Schema json.RawMessage
	// Text and Reasoning, if set, are sent the answer as it arrives.
	Text, Reasoning io.Writer `json:"-"`
}

// Reply is a whole answer.
type Reply struct {
	// Text has no reasoning in it.
	Text  string
	Calls []Call `json:",omitempty"`
	// Cut says that the model was stopped before it had finished. Nothing of it may be used.
	Cut bool `json:",omitempty"`
	// Input and Output count tokens. They are estimates if the server gave none.
	Input, Output int
}

// body is the request in the protocol's form, less the client's own settings.
func (r *Request) body() map[string]any {
	messages := make([]any, len(r.Messages))
	for i, message := range r.Messages {
		messages[i] = message.body()
	}
	body := map[string]any{
		"messages": messages, "max_tokens": r.MaxTokens,
		"stream": true, "stream_options": map[string]any{"include_usage": true},
	}
	var tools []any
	for _, tool := range r.Tools {
		tools = append(tools, map[string]any{"type": "function", "function": tool})
	}
	if tools != nil {
		body["tools"] = tools
	}
	if r.Schema != nil {
		body["response_format"] = map[string]any{"type": "json_schema", "json_schema": map[string]any{"name": "answer", "schema": r.Schema}}
	}
	return body
}

func (m *Message) body() map[string]any {
	body := map[string]any{"role": m.Role, "content": m.Text}
	var parts, calls []any
	for _, image := range m.Images {
		// Given any other address, the server would fetch it.
		address := "data:" + image.Type + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		parts = append(parts, map[string]any{"type": "image_url", "image_url": map[string]any{"url": address}})
	}
	if parts != nil {
		body["content"] = append(parts, map[string]any{"type": "text", "text": m.Text})
	}
	for _, call := range m.Calls {
		function := map[string]any{"name": call.Name, "arguments": call.Arguments}
		if !json.Valid([]byte(call.Arguments)) {
			function["arguments"] = "{}" // llama.cpp refuses a history that it cannot parse
		}
		calls = append(calls, map[string]any{"id": call.ID, "type": "function", "function": function})
	}
	if calls != nil {
		body["tool_calls"] = calls
	}
	if m.CallID != "" {
		body["tool_call_id"] = m.CallID
	}
	return body
}

// Tokens estimates the size of the question, leaving out its images.
func (r *Request) Tokens() (tokens int) {
	for _, message := range r.Messages {
		tokens += message.Tokens()
	}
	if len(r.Tools) > 0 {
		tools, _ := json.Marshal(r.Tools) //nolint:errchkjson // they are our own literals
		tokens += Tokens(string(tools))
	}
	return tokens
}

// Tokens estimates the size of the message, leaving out its images.
func (m *Message) Tokens() int {
	const framing = 4
	tokens := framing + Tokens(m.Text)
	for _, call := range m.Calls {
		tokens += framing + Tokens(call.Name) + Tokens(call.Arguments)
	}
	return tokens
}
