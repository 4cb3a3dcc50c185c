package model

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// maxAnswerBytes bounds what a server that ignores max_tokens can make us hold.
	maxAnswerBytes = 32 << 20
	// maxStreamBytes allows for the framing around each token.
	maxStreamBytes = 8 * maxAnswerBytes
	maxCalls       = 128
)

var errTooLong = fmt.Errorf("the model's answer is over the limit of %d MiB or %d tool calls", maxAnswerBytes>>20, maxCalls)

// chunk is a whole response, or one event of a stream.
type chunk struct {
	Choices []struct {
		Message, Delta *delta
		FinishReason   string `json:"finish_reason"`
	}
	Usage struct {
		Input  int `json:"prompt_tokens"`
		Output int `json:"completion_tokens"`
	}
	Error *json.RawMessage
}

type delta struct {
	Content          content
	Reasoning        content
	ReasoningContent content `json:"reasoning_content"`
	ToolCalls        []struct {
		Index    *int
		ID       string
		Function struct {
			Name      string
			Arguments arguments
		}
	} `json:"tool_calls"`
}

// content is a string, or a list of parts.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct{ Text string }
	err := json.Unmarshal(data, &parts)
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	*c = content(text.String())
	return err
}

// arguments should be JSON in a string, and from some servers is JSON itself.
type arguments string

func (a *arguments) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(a))
	}
	*a = arguments(data)
	return nil
}

// assembly is a reply that is arriving.
type assembly struct {
	Reply
	request   *Request
	text      strings.Builder
	arguments [][]byte
	positions map[int]int // in Calls, by the stream's index
	size      int
	finished  bool
}

// readReply reads JSON or server-sent events, whichever the server chose.
func readReply(body io.Reader, request *Request) (*Reply, error) {
	a := &assembly{request: request, positions: map[int]int{}}
	limited := &io.LimitedReader{R: body, N: maxStreamBytes}
	reader := bufio.NewReader(limited)
	first, err := reader.Peek(1)
	for ; err == nil && len(bytes.TrimSpace(first)) == 0; first, err = reader.Peek(1) {
		_, _ = reader.Discard(1)
	}
	switch {
	case err != nil:
	case first[0] == '{':
		err = a.readWhole(reader)
	case first[0] == '<':
		err = errors.New("the model endpoint sent a web page; its address in [llm] usually ends in /v1")
	default:
		err = a.readEvents(reader)
	}
	switch {
	case limited.N == 0:
		return nil, errTooLong
	case errors.Is(err, io.EOF) || err == nil && !a.finished:
		return nil, &failure{message: "it ended too soon"}
	case err != nil && len(first) == 0:
		return nil, &failure{message: err.Error()}
	case err != nil:
		return nil, err
	}
	return a.finish(), nil
}

func (a *assembly) readWhole(reader io.Reader) error {
	data, err := io.ReadAll(reader)
	if err != nil {
		return &failure{message: err.Error()}
	}
	return a.add(data)
}

func (a *assembly) readEvents(reader io.Reader) error {
	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, maxAnswerBytes)
	for lines.Scan() {
		field, data, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		switch data = bytes.TrimSpace(data); {
		case string(field) == "error":
			return failureOf(data)
		case string(field) != "data" || len(data) == 0:
		case string(data) == "[DONE]":
			a.finished = true
			return nil
		default:
			if err := a.add(data); err != nil {
				return err
			}
		}
	}
	if err := lines.Err(); err != nil && !a.finished {
		return &failure{message: err.Error()}
	}
	return nil
}

func (a *assembly) add(data []byte) error {
	var c chunk
	if err := json.Unmarshal(data, &c); err != nil {
		return &failure{message: "it is not in OpenAI's format: " + err.Error()}
	} else if c.Error != nil {
		return failureOf(*c.Error)
	}
	a.Input, a.Output = max(a.Input, c.Usage.Input), max(a.Output, c.Usage.Output)
	if len(c.Choices) == 0 {
		return nil
	}
	choice := c.Choices[0]
	a.finished = a.finished || choice.FinishReason != "" || choice.Message != nil
	a.Cut = a.Cut || slices.Contains([]string{"length", "content_filter", "abort", "error"}, choice.FinishReason)
	part := cmp.Or(choice.Delta, choice.Message, &delta{})
	reasoning := cmp.Or(part.ReasoningContent, part.Reasoning)
	a.text.WriteString(string(part.Content))
	a.size += len(part.Content) + len(reasoning)
	show(a.request.Reasoning, reasoning)
	show(a.request.Text, part.Content)
	a.addCalls(part)
	if a.size > maxAnswerBytes || len(a.Calls) > maxCalls {
		return errTooLong
	}
	return nil
}

func show(log io.Writer, text content) {
	if log != nil && text != "" {
		_, _ = io.WriteString(log, string(text)) // the log keeps its own error
	}
}

func (a *assembly) addCalls(part *delta) {
	for _, call := range part.ToolCalls {
		at, known := len(a.Calls)-1, len(a.Calls) > 0 && call.Function.Name == ""
		if call.Index != nil {
			at, known = a.positions[*call.Index]
		}
		// Some servers give every call the index 0.
		if !known || call.Function.Name != "" && call.ID != "" && call.ID != a.Calls[at].ID {
			at, a.Calls, a.arguments = len(a.Calls), append(a.Calls, Call{}), append(a.arguments, nil)
		}
		if call.Index != nil {
			a.positions[*call.Index] = at
		}
		a.Calls[at].ID, a.Calls[at].Name = cmp.Or(a.Calls[at].ID, call.ID), cmp.Or(a.Calls[at].Name, call.Function.Name)
		a.arguments[at] = append(a.arguments[at], call.Function.Arguments...)
		a.size += len(call.Function.Arguments)
	}
}

func (a *assembly) finish() *Reply {
	for i := range a.Calls {
		a.Calls[i].Arguments = string(a.arguments[i])
	}
	a.Text = withoutReasoning(a.text.String())
	if a.Input == 0 && a.Output == 0 {
		a.Input, a.Output = a.request.Tokens(), (&Message{Text: a.text.String(), Calls: a.Calls}).Tokens()
	}
	return &a.Reply
}
