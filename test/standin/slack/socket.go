package slack

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
)

const pingInterval = 5 * time.Second

// AwaitSockets waits until the app has connected n times in all.
func (s *Server) AwaitSockets(n int) error {
	if !s.await(func() bool { return s.sockets >= n && s.socket != nil }) {
		return fmt.Errorf("the app did not connect %d times", n)
	}
	return nil
}

// Drop cuts the socket without warning.
func (s *Server) Drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.socket != nil {
		_ = s.socket.Close()
		s.socket = nil
	}
}

// Recycle asks the app to reconnect, as Slack does every few hours.
func (s *Server) Recycle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.socket.WriteJSON(object{"type": "disconnect", "reason": "refresh_requested"})
}

// Say posts as a user, in a thread or with "" in the channel, and waits for the app's acknowledgement.
func (s *Server) Say(user, thread, text string) (Message, error) {
	m := s.Add(Message{User: user, Thread: thread, Text: text})
	return m, s.Deliver(m, 0)
}

// Deliver sends a stored message's event, as the given retry.
func (s *Server) Deliver(m Message, retry int) error {
	_, err := s.exchange("events_api", eventCallback(m.TS, m), retry)
	return err
}

// Edit changes a message's text and tells the app, if it is connected.
func (s *Server) Edit(ts, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.find(ts)
	m.Text = text
	s.edited(m)
}

// Click presses a button of a message as the caller last saw it.
func (s *Server) Click(user string, m Message, label string) error {
	var blocks []struct {
		Type     string
		Elements []struct {
			ActionID string `json:"action_id"`
			Value    string
			Text     json.RawMessage
		}
	}
	if err := json.Unmarshal(m.Blocks, &blocks); err != nil {
		return err
	}
	for _, block := range blocks {
		for _, button := range block.Elements {
			var caption struct{ Text string }
			if block.Type != "actions" || json.Unmarshal(button.Text, &caption) != nil || caption.Text != label {
				continue
			}
			s.mu.Lock()
			now := s.tick()
			s.mu.Unlock()
			_, err := s.exchange("interactive", object{
				"type": "block_actions", "user": object{"id": user}, "channel": object{"id": ChannelID},
				"container": object{"type": "message", "channel_id": ChannelID, "message_ts": m.TS},
				"actions":   []object{{"type": "button", "block_id": "b", "action_id": button.ActionID, "value": button.Value, "action_ts": now}},
			}, 0)
			return err
		}
	}
	return fmt.Errorf("no %q button in %s", label, m.Blocks)
}

// Slash types /autonomic and returns the text of the answer.
func (s *Server) Slash(user, text string) (string, error) {
	payload, err := s.exchange("slash_commands", object{
		"command": "/autonomic", "text": text, "user_id": user, "channel_id": ChannelID, "is_enterprise_install": "false",
	}, 0)
	if err != nil {
		return "", err
	}
	var answer struct{ Text string }
	err = json.Unmarshal(payload, &answer)
	return answer.Text, err
}

func (s *Server) edited(m *Message) {
	m.Edited = &struct{}{}
	now := s.tick()
	s.send("events_api", eventCallback(now, object{"type": "message", "subtype": "message_changed", "channel": ChannelID, "ts": now, "message": m}), 0)
	s.changed.Broadcast()
}

func eventCallback(ts string, event any) object {
	return object{"type": "event_callback", "event_id": "Ev" + ts, "event": event}
}

func (s *Server) exchange(kind string, payload object, retry int) (answer json.RawMessage, _ error) {
	s.mu.Lock()
	envelope := s.send(kind, payload, retry)
	s.mu.Unlock()
	if envelope == "" {
		return nil, errors.New("the app is not connected")
	}
	if !s.await(func() (acked bool) { answer, acked = s.acks[envelope]; return acked }) {
		return nil, fmt.Errorf("the app did not acknowledge %v", payload)
	}
	return answer, nil
}

// send returns the envelope's id, or "" if it was lost.
func (s *Server) send(kind string, payload object, retry int) string {
	envelope := "envelope-" + s.tick()
	if s.socket == nil || s.socket.WriteJSON(object{
		"type": kind, "envelope_id": envelope, "payload": payload, "retry_attempt": retry, "accepts_response_payload": kind == "slash_commands",
	}) != nil {
		return ""
	}
	return envelope
}

func (s *Server) serveSocket(w http.ResponseWriter, r *http.Request) {
	upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
	socket, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer socket.Close()
	s.mu.Lock()
	_ = socket.WriteJSON(object{"type": "hello", "num_connections": 1})
	s.socket = socket
	s.sockets++
	s.changed.Broadcast()
	s.mu.Unlock()
	go func() {
		for socket.WriteControl(websocket.PingMessage, nil, time.Now().Add(patience)) == nil {
			time.Sleep(pingInterval)
		}
	}()
	for err == nil {
		var ack struct {
			Envelope string          `json:"envelope_id"`
			Payload  json.RawMessage `json:"payload"`
		}
		err = socket.ReadJSON(&ack)
		s.mu.Lock()
		s.acks[ack.Envelope] = ack.Payload
		if err != nil && s.socket == socket {
			s.socket = nil
		}
		s.changed.Broadcast()
		s.mu.Unlock()
	}
}
