package model

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"autonomic/config"
	"autonomic/test/standin/fault"
	standin "autonomic/test/standin/model"
)

func settings(t *testing.T, address string) *config.Config {
	t.Helper()
	cfg, err := config.LoadHome(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	cfg.LLM.BaseURL, cfg.LLM.RetrySeconds = address, 1
	return cfg
}

func hello(t *testing.T, cfg *config.Config) (*Reply, error) {
	t.Helper()
	client, err := Chat(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return client.Complete(context.Background(), &Request{Messages: []Message{{Role: User, Text: "Hello"}}, MaxTokens: 9, Schema: []byte("{}")})
}

func events(deltas ...string) string {
	var stream strings.Builder
	for _, delta := range deltas {
		fmt.Fprintf(&stream, "data: {\"choices\": [{\"delta\": %s}]}\r\n\r\n", delta)
	}
	return stream.String()
}

var replies = map[string]struct {
	body string
	want *Reply // nil if it must not be used
}{
	"whole, with no finish reason": {"\n" + `{"choices": [{"message": {"content": "a b"}}], "error": null}`, &Reply{Text: "a b"}},
	"parts":                        {`{"choices": [{"message": {"content": [{"text": "a "}, {"text": "b"}]}}]}`, &Reply{Text: "a b"}},
	"cut":                          {`{"choices": [{"message": {"content": "a"}, "finish_reason": "length"}]}`, &Reply{Text: "a", Cut: true}},
	"arguments as an object": {
		`{"choices": [{"message": {"content": null, "tool_calls": [{"function": {"name": "a", "arguments": {"x":1}}}, {"function": {"name": "b"}}]}}]}`,
		&Reply{Calls: []Call{{Name: "a", Arguments: `{"x":1}`}, {Name: "b"}}},
	},
	"stream with comments": {": ping\n\nevent: x\n" + events(`{"content": "<think>hm</th"}`, `{"content": "ink> a"}`) + "data:[DONE]", &Reply{Text: "a"}},
	"calls in turn": {
		events(`{"tool_calls": [{"index": 0, "id": "1", "function": {"name": "a", "arguments": "{"}}, {"index": 1, "id": "2", "function": {"name": "b"}}]}`,
			`{"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}`, `{"tool_calls": [{"index": 0, "id": "3", "function": {"name": "c"}}]}`) + "data: [DONE]\n",
		&Reply{Calls: []Call{{"1", "a", "{}"}, {"2", "b", ""}, {"3", "c", ""}}},
	},
	"stream that stops":   {events(`{"content": "rm -r build"}`), nil},
	"error in the stream": {events(`{"content": "a"}`) + "data: {\"error\": {\"message\": \"no\"}}\n\ndata: [DONE]\n", nil},
	"no choices":          {`{"choices": []}`, nil},
	"nothing":             {"", nil},
	"web page":            {"<html>", nil},
}

func TestRepliesInEveryShape(t *testing.T) {
	for name, reply := range replies {
		got, err := readReply(strings.NewReader(reply.body), &Request{})
		if got != nil {
			got.Output = 0 // an estimate
		}
		if diff := cmp.Diff(reply.want, got); diff != "" || (err == nil) != (reply.want != nil) {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func FuzzReply(f *testing.F) {
	for _, reply := range replies {
		f.Add(reply.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if reply, err := readReply(strings.NewReader(body), &Request{}); (reply == nil) == (err == nil) {
			t.Errorf("got %v and %v", reply, err)
		}
	})
}

func TestWhatIsTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		faults []fault.Fault
		says   string // empty if the call succeeds
	}{
		"loading outlasts retry_seconds": {faults: []fault.Fault{standin.Loading, standin.Loading, standin.Loading, standin.Loading}},
		"dropped":                        {faults: []fault.Fault{{}, {Status: 502}}},
		"rate limit":                     {faults: []fault.Fault{{Status: 429, Header: map[string]string{"Retry-After": "1"}}}},
		"refused fields":                 {faults: []fault.Fault{{Status: 400, Body: "use max_completion_tokens"}, {Status: 400, Body: "no response_format"}}},
		"long rate limit":                {[]fault.Fault{{Status: 429, Header: map[string]string{"Retry-After": "9999"}}}, "429"},
		"no credit":                      {[]fault.Fault{{Status: 429, Body: `{"error": {"code": "insufficient_quota"}}`}}, "429"},
		"bad request":                    {[]fault.Fault{{Status: 400, Body: `{"error": {"message": "no such model"}}`}}, "no such model"},
		"no projector":                   {[]fault.Fault{{Status: 500, Body: "you may need to provide the mmproj"}}, "vision_url"},
		"overflow":                       {[]fault.Fault{{Status: 400, Body: `{"error": {"code": "context_length_exceeded"}}`}}, "does not fit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := standin.Start(t, standin.Say("hi"))
			server.Fail(standin.Completions, c.faults...)
			reply, err := hello(t, settings(t, server.URL))
			if c.says == "" && (err != nil || reply.Text != "hi") || c.says != "" && !strings.Contains(fmt.Sprint(err), c.says) {
				t.Errorf("got %v and %v", reply, err)
			}
		})
	}
}

func TestSpellingsOfAnAddress(t *testing.T) {
	server := standin.Start(t)
	for _, address := range []string{server.URL + "/", strings.TrimSuffix(server.URL, "/v1"), server.URL + "/chat/completions"} {
		server.Script(standin.Say("hi"))
		if _, err := hello(t, settings(t, address)); err != nil {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestAServerThatIsDownOrSilent(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cfg := settings(t, "http://"+listener.Addr().String())
	cfg.LLM.PatienceSeconds, cfg.LLM.RetrySeconds = 1, 0
	if _, err := hello(t, cfg); !strings.Contains(fmt.Sprint(err), "sent nothing for 1s") {
		t.Errorf("silent: %v", err)
	}
	_ = listener.Close()
	if _, err := hello(t, cfg); !strings.Contains(fmt.Sprint(err), "llama-server") {
		t.Errorf("down: %v", err)
	}
}

func TestAPromptGoesOnlyWhereTheSettingsSay(t *testing.T) {
	server, other := standin.Start(t), standin.Start(t, standin.Say("hi"))
	server.Fail(standin.Completions, fault.Fault{Status: http.StatusTemporaryRedirect, Header: map[string]string{"Location": other.URL + "/chat/completions"}})
	if _, err := hello(t, settings(t, server.URL)); !strings.Contains(fmt.Sprint(err), "redirects are not followed") || other.Count("") > 0 {
		t.Errorf("got %v, and %d requests to the other server", err, other.Count(""))
	}

	// No request is made here.
	for address, local := range map[string]bool{
		"http://localhost:1": true, "http://[::1]:1": true, "https://llm.example": false, "http://127.0.0.1.example": false, "http://192.0.2.1": false,
	} {
		cfg := settings(t, address)
		if _, err := Vision(cfg); (err == nil) != local {
			t.Errorf("images to base_url %s: %v", address, err)
		}
		cfg.LLM.VisionURL = address
		if _, err := Vision(cfg); err != nil {
			t.Errorf("images to vision_url %s: %v", address, err)
		}
	}
}

func TestOverflowShrinksTheWindow(t *testing.T) {
	server := standin.Start(t)
	server.Window = 1
	_, err := hello(t, settings(t, server.URL))
	if overflow, ok := errors.AsType[*OverflowError](err); !ok || overflow.Window != 1 || overflow.Asked != 2 {
		t.Errorf("got %#v", err)
	}
	if got := (Window{12000, 4000}).After(&OverflowError{Window: 4000, Asked: 6000}, 12000); got.Question != 6000 {
		t.Errorf("3000 of the server's tokens are 6000 of ours, not %d", got.Question)
	}
}
