// Package slack is a stand-in for Slack's Web API and Socket Mode, with one channel.
// It enforces the tokens, scopes and size limits that Slack documents.
package slack

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"autonomic/test/standin/fault"
)

// What the server holds and accepts.
const (
	BotToken    = "xoxb-standin-0123456789"
	AppToken    = "xapp-standin-0123456789"
	ChannelName = "#ops-approvals"
	ChannelID   = "C0APPROVALS"
	BotUser     = "U0BOT"

	botID    = "B0BOT"
	patience = time.Minute
)

// Message is a message as Slack stores it.
type Message struct {
	Type        string          `json:"type"`
	Subtype     string          `json:"subtype,omitempty"`
	Channel     string          `json:"channel"`
	TS          string          `json:"ts"`
	Thread      string          `json:"thread_ts,omitempty"`
	LatestReply string          `json:"latest_reply,omitempty"`
	User        string          `json:"user"`
	BotID       string          `json:"bot_id,omitempty"`
	Text        string          `json:"text"`
	Blocks      json.RawMessage `json:"blocks,omitempty"`
	Files       []File          `json:"files,omitempty"`
	Edited      *struct{}       `json:"edited,omitempty"`
	// Active says that Slack would unfurl its links or look for mentions in it.
	Active bool `json:"-"`
}

// File is an attachment.
type File struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Content string `json:"-"`
}

// Server is the stand-in.
type Server struct {
	fault.Plan
	*httptest.Server

	mu       sync.Mutex
	changed  *sync.Cond
	scopes   []string
	messages []*Message
	files    map[string]*File
	clock    int64
	socket   *websocket.Conn
	sockets  int
	acks     map[string]json.RawMessage
}

// Start serves on a loopback port until Close.
func Start() *Server {
	s := &Server{files: map[string]*File{}, acks: map[string]json.RawMessage{}}
	s.changed = sync.NewCond(&s.mu)
	s.scopes = []string{"chat:write", "channels:history", "groups:history", "channels:read", "groups:read", "files:write", "commands"}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/{method}", s.serveMethod)
	mux.HandleFunc("POST /upload/{id}", s.serveUpload)
	mux.HandleFunc("GET /socket", s.serveSocket)
	s.Server = s.Serve(mux)
	return s
}

// Close stops the server.
func (s *Server) Close() {
	s.Drop()
	s.Server.Close()
}

// APIURL is the value for the slack_api_url setting.
func (s *Server) APIURL() string { return s.URL + "/api/" }

// Settings is a [mouth] table that turns the bot on, for approvers separated by spaces.
func (s *Server) Settings(approvers string) string {
	list, _ := json.Marshal(strings.Fields(approvers))
	return fmt.Sprintf("[mouth]\nslack_api_url = %q\nslack_approval_channel = %q\nslack_approvers = %s\n", s.APIURL(), ChannelName, list)
}

// Call names a Web API method in the fault plan.
func Call(method string) string { return "POST /api/" + method }

// Revoke takes a scope from the bot.
func (s *Server) Revoke(scope string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scopes = slices.DeleteFunc(s.scopes, func(have string) bool { return have == scope })
}

// Add stores a message without telling the app, as happens while it is not connected.
func (s *Server) Add(m Message) Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.store(m)
}

// Delete removes a message, as an administrator can.
func (s *Server) Delete(ts string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages = slices.DeleteFunc(s.messages, func(m *Message) bool { return m.TS == ts })
}

// Posts returns the bot's messages whose text, blocks or file names contain part.
func (s *Server) Posts(part string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.posts(part)
}

// AwaitPosts waits for n of Posts, and returns all there are.
func (s *Server) AwaitPosts(part string, n int) ([]Message, error) {
	var found []Message
	if !s.await(func() bool { found = s.posts(part); return len(found) >= n }) {
		return nil, fmt.Errorf("want %d Slack messages with %q, have %d among:\n%s", n, part, len(found), s.Transcript())
	}
	return found, nil
}

// Transcript returns everything that the bot has posted or attached.
func (s *Server) Transcript() string {
	var out strings.Builder
	for _, m := range s.Posts("") {
		fmt.Fprintln(&out, m.Text, string(m.Blocks), m.Files)
	}
	return out.String()
}

func (s *Server) posts(part string) []Message {
	var found []Message
	for _, m := range s.messages {
		if m.BotID == botID && (strings.Contains(m.Text, part) || strings.Contains(string(m.Blocks), part) ||
			slices.ContainsFunc(m.Files, func(f File) bool { return strings.Contains(f.Name, part) })) {
			found = append(found, *m)
		}
	}
	return found
}

func (s *Server) await(done func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	deadline := time.Now().Add(patience)
	defer time.AfterFunc(patience+time.Second, s.changed.Broadcast).Stop()
	for !done() {
		if time.Now().After(deadline) {
			return false
		}
		s.changed.Wait()
	}
	return true
}

func (s *Server) store(m Message) *Message {
	m.Type, m.Channel, m.TS = "message", ChannelID, s.tick()
	if parent := s.find(m.Thread); parent != nil {
		parent.LatestReply = m.TS
	}
	s.messages = append(s.messages, &m)
	s.changed.Broadcast()
	return &m
}

// tick returns a timestamp later than any before it.
func (s *Server) tick() string {
	s.clock = max(s.clock+1, time.Now().UnixMicro())
	return fmt.Sprintf("%d.%06d", s.clock/1e6, s.clock%1e6)
}

func (s *Server) find(ts string) *Message {
	if i, ok := slices.BinarySearchFunc(s.messages, ts, func(m *Message, ts string) int { return strings.Compare(m.TS, ts) }); ok {
		return s.messages[i]
	}
	return nil
}
