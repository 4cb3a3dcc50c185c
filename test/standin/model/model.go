// Package model stands in for an OpenAI-compatible chat endpoint. It follows the real protocol,
// as llama-server speaks it, and gives scripted replies.
package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"autonomic/test/standin/fault"
)

// Completions is the call to name in a fault.
const Completions = "POST /v1/chat/completions"

// Loading is llama-server's answer while it loads its model.
var Loading = fault.Fault{Status: http.StatusServiceUnavailable, Body: `{"error":{"code":503,"message":"Loading model","type":"unavailable_error"}}`}

// Reply is one scripted answer.
type Reply struct {
	Text, Reasoning string
	Calls           []Call
	// Finish is the finish_reason. By default it is the usual one.
	Finish string
	// Plain answers with one JSON value, though a stream was asked for.
	Plain bool
	// Hold, if set, stops a stream after its first words until it is closed.
	Hold chan struct{}
	// Break drops the connection before a stream's end.
	Break bool
}

// Call is a tool call.
type Call struct{ Name, Arguments string }

// Say is a reply of text.
func Say(text string) Reply { return Reply{Text: text} }

// Use is a reply that calls one tool. The arguments are names and values in turn.
func Use(tool string, arguments ...string) Reply {
	object := map[string]string{}
	for pair := range slices.Chunk(arguments, 2) {
		object[pair[0]] = pair[1]
	}
	encoded, _ := json.Marshal(object) //nolint:errchkjson // strings
	return Reply{Calls: []Call{{tool, string(encoded)}}}
}

// Server is a running stand-in.
type Server struct {
	fault.Plan
	// URL is its base_url.
	URL string
	// Window, if set before a request, is the most tokens that it takes. A token is four bytes.
	Window int

	mu       sync.Mutex
	script   []Reply
	requests []Request
}

// Start serves the replies in turn until the test ends. A request beyond them is refused.
func Start(t interface{ Cleanup(func()) }, replies ...Reply) *Server {
	s := &Server{script: replies}
	mux := http.NewServeMux()
	mux.HandleFunc(Completions, s.complete)
	server := s.Serve(mux)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL + "/v1"
	return s
}

// Config is the [llm] table that leads to the server.
func (s *Server) Config() string { return fmt.Sprintf("[llm]\nbase_url = %q\n", s.URL) }

// Script adds replies.
func (s *Server) Script(replies ...Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = append(s.script, replies...)
}

// Requests lists those that were given a reply.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) complete(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request := Request{Body: string(body), Header: r.Header}
	err := json.Unmarshal(body, &request)
	if err == nil {
		err = request.check()
	}
	if err != nil {
		refuse(w, map[string]any{"type": "invalid_request_error", "message": err.Error()})
		return
	}
	tokens := len(request.Text())/4 + 1
	if s.Window > 0 && tokens >= s.Window {
		refuse(w, map[string]any{
			"type": "exceed_context_size_error", "n_prompt_tokens": tokens, "n_ctx": s.Window,
			"message": fmt.Sprintf("request (%d tokens) exceeds the available context size (%d tokens), try increasing it", tokens, s.Window),
		})
		return
	}
	reply, number := s.take(request)
	if number == 0 {
		refuse(w, map[string]any{"type": "invalid_request_error", "message": "the script has no reply left"})
		return
	}
	usage := map[string]int{"prompt_tokens": tokens, "completion_tokens": len(reply.Text)/4 + 1}
	if request.Stream && !reply.Plain {
		reply.stream(w, r, number, usage)
		return
	}
	message := map[string]any{"role": "assistant", "content": reply.Text, "reasoning_content": reply.Reasoning}
	var calls []any
	for i, call := range reply.Calls {
		calls = append(calls, call.body(number, i, call.Arguments))
	}
	message["tool_calls"] = calls
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{
		"object": "chat.completion", "usage": usage,
		"choices": []any{map[string]any{"index": 0, "message": message, "finish_reason": reply.finish()}},
	})
}

// take returns the next reply and its number from 1, or zero if there is none.
func (s *Server) take(request Request) (reply Reply, number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.script) == 0 {
		return reply, 0
	}
	reply, s.script, s.requests = s.script[0], s.script[1:], append(s.requests, request)
	return reply, len(s.requests)
}

func refuse(w http.ResponseWriter, detail map[string]any) {
	detail["code"] = http.StatusBadRequest
	w.WriteHeader(http.StatusBadRequest)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": detail})
}

func (r Reply) finish() string {
	if len(r.Calls) > 0 {
		return cmp.Or(r.Finish, "tool_calls")
	}
	return cmp.Or(r.Finish, "stop")
}

func (c Call) body(reply, index int, arguments string) map[string]any {
	return map[string]any{
		"index": index, "id": fmt.Sprintf("call_%d_%d", reply, index), "type": "function",
		"function": map[string]any{"name": c.Name, "arguments": arguments},
	}
}

func (r Reply) stream(w http.ResponseWriter, request *http.Request, number int, usage map[string]int) {
	w.Header().Set("Content-Type", "text/event-stream")
	event := func(fields map[string]any) {
		fields["object"] = "chat.completion.chunk"
		encoded, _ := json.Marshal(fields) //nolint:errchkjson // plain values
		_, _ = fmt.Fprintf(w, "data: %s\n\n", encoded)
		_ = http.NewResponseController(w).Flush()
	}
	send := func(delta map[string]any, finish any) {
		event(map[string]any{"choices": []any{map[string]any{"index": 0, "delta": delta, "finish_reason": finish}}})
	}
	send(map[string]any{"role": "assistant", "content": nil, "reasoning_content": r.Reasoning}, nil)
	for i, word := range strings.SplitAfter(r.Text, " ") {
		if send(map[string]any{"content": word}, nil); i == 0 && r.Hold != nil {
			select {
			case <-r.Hold:
			case <-request.Context().Done():
				return
			}
		}
	}
	for i, call := range r.Calls {
		send(map[string]any{"tool_calls": []any{call.body(number, i, "")}}, nil)
		for _, piece := range strings.SplitAfter(call.Arguments, ":") {
			send(map[string]any{"tool_calls": []any{map[string]any{"index": i, "function": map[string]any{"arguments": piece}}}}, nil)
		}
	}
	if r.Break {
		panic(http.ErrAbortHandler)
	}
	send(map[string]any{}, r.finish())
	event(map[string]any{"choices": []any{}, "usage": usage})
	_, _ = io.WriteString(w, "data: [DONE]\n\n")
}
