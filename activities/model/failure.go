package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// OverflowError is a server's word that the question is longer than the model's window.
type OverflowError struct {
	// Window and Asked count tokens. They are zero if the server did not say.
	Window, Asked int
	// WithAnswer is set if the server counted the room that we asked for the answer.
	WithAnswer bool
	message    string
}

func (o *OverflowError) Error() string {
	return "the question does not fit the model's context: " + o.message
}

// failure is one try that gave no answer.
type failure struct {
	// status is zero if the connection failed or broke.
	status        int
	unreachable   bool
	message, kind string
	window, asked int
	retryAfter    time.Duration
}

func (f *failure) Error() string {
	switch {
	case f.unreachable:
		return "does not answer (" + f.message + ")"
	case f.status == 0:
		return "broke off its answer (" + f.message + ")"
	}
	return strings.TrimSuffix(fmt.Sprintf("answered %d %s: %s", f.status, http.StatusText(f.status), f.message), ": ")
}

func refusalOf(response *http.Response) *failure {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	var wrapped struct{ Error json.RawMessage }
	if json.Unmarshal(body, &wrapped) == nil && wrapped.Error != nil {
		body = wrapped.Error
	}
	f := failureOf(body)
	f.status = response.StatusCode
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
		f.retryAfter = time.Duration(seconds) * time.Second
	}
	return f
}

// failureOf reads an error object, or takes anything else as the message.
func failureOf(body []byte) *failure {
	var detail struct {
		Message, Type string
		Code          any
		Window        int `json:"n_ctx"`
		Asked         int `json:"n_prompt_tokens"`
	}
	_ = json.Unmarshal(body, &detail)
	message := strings.Join(strings.Fields(cmp.Or(detail.Message, string(body))), " ")
	f := &failure{
		status: http.StatusInternalServerError, message: fmt.Sprintf("%.500s", message),
		kind: fmt.Sprint(detail.Type, " ", detail.Code), window: detail.Window, asked: detail.Asked,
	}
	if code, ok := detail.Code.(float64); ok && code >= 400 && code < 600 {
		f.status = int(code)
	}
	return f
}

var (
	overflowing  = regexp.MustCompile(`(?i)exceed_context_size|context_length_exceeded|maximum context length|exceeds? .*context|prompt is too long`)
	countsAnswer = regexp.MustCompile(`max_tokens|max_completion_tokens|in the completion|output tokens`)
	// llama.cpp gives these with status 500, though no second try can help.
	misconfigured = regexp.MustCompile(`(?i)not supported|requires --jinja|mmproj`)
)

func (f *failure) overflow() bool {
	return f.status == http.StatusRequestEntityTooLarge || overflowing.MatchString(f.kind+" "+f.message)
}

// passing reports whether the same request may yet succeed.
func (f *failure) passing() bool {
	transient := f.status == 0 || f.status == http.StatusRequestTimeout || f.status == http.StatusTooManyRequests ||
		f.status >= 500 && f.status != http.StatusNotImplemented
	return transient && !f.overflow() && !misconfigured.MatchString(f.message) && !strings.Contains(f.kind, "insufficient_quota")
}

// busy reports whether the server is well, and has asked us to wait.
func (f *failure) busy() bool {
	return f.status == http.StatusTooManyRequests ||
		f.status == http.StatusServiceUnavailable && strings.Contains(strings.ToLower(f.message), "loading")
}

// adapt drops or respells an optional field that the server has refused by name, and reports whether it did.
func (f *failure) adapt(body map[string]any) bool {
	if f.status != http.StatusBadRequest && f.status != http.StatusUnprocessableEntity || f.overflow() {
		return false
	}
	for _, change := range []struct{ named, field, respelled string }{
		{"max_completion_tokens", "max_tokens", "max_completion_tokens"},
		{"stream_options", "stream_options", ""},
		{"response_format", "response_format", ""},
		{"schema", "response_format", ""},
		{"grammar", "response_format", ""},
	} {
		if value, sent := body[change.field]; sent && strings.Contains(strings.ToLower(f.message), change.named) {
			if delete(body, change.field); change.respelled != "" {
				body[change.respelled] = value
			}
			return true
		}
	}
	return false
}

// explain words a final failure, with its remedy.
func (c *Client) explain(f *failure) error {
	remedy := ""
	switch {
	case f.overflow():
		return &OverflowError{Window: f.window, Asked: f.asked, WithAnswer: countsAnswer.MatchString(f.message), message: f.message}
	case f.unreachable && c.local():
		remedy = fmt.Sprintf("; start a server there, such as `llama-server -m MODEL.gguf --port %s`, or set [llm] %s", cmp.Or(c.base.Port(), "80"), c.setting)
	case f.unreachable:
		remedy = "; check [llm] " + c.setting
	case f.status == http.StatusUnauthorized || f.status == http.StatusForbidden:
		remedy = "; put its key in the secret " + c.secret
	case f.status == http.StatusNotFound:
		remedy = fmt.Sprintf("; check [llm] %s, which usually ends in /v1, and the model's name", c.setting)
	case f.status >= 300 && f.status < 400:
		remedy = fmt.Sprintf("; redirects are not followed, so write the final address in [llm] %s", c.setting)
	case strings.Contains(f.message, "mmproj"):
		remedy = "; set [llm] vision_url to a server with a vision model"
	}
	return fmt.Errorf("the model endpoint %s %v%s", c, f, remedy)
}
