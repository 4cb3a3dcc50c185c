package slack

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

type object = map[string]any

func refuse(code string) object { return object{"ok": false, "error": code} }

func (s *Server) serveMethod(w http.ResponseWriter, r *http.Request) {
	token := cmp.Or(r.FormValue("token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	s.mu.Lock()
	defer s.mu.Unlock()
	result := s.call(r.PathValue("method"), token, r.Form)
	result["ok"] = result["error"] == nil
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-OAuth-Scopes", strings.Join(s.scopes, ","))
	_ = json.NewEncoder(w).Encode(result)
}

func (s *Server) call(name, token string, form url.Values) object {
	if name == "apps.connections.open" && token == AppToken {
		return object{"url": "ws" + strings.TrimPrefix(s.URL, "http") + "/socket"}
	}
	if name == "apps.connections.open" || token != BotToken {
		return refuse("invalid_auth")
	}
	if name == "auth.test" {
		return object{"team": "Acme", "user": "autonomic", "user_id": BotUser, "bot_id": botID}
	}
	method, known := map[string]struct {
		scope string
		serve func(url.Values) object
	}{
		"chat.postMessage":             {"chat:write", s.post},
		"chat.getPermalink":            {"chat:write", s.permalink},
		"chat.update":                  {"chat:write", s.update},
		"conversations.history":        {"channels:history", s.read},
		"conversations.replies":        {"channels:history", s.read},
		"users.conversations":          {"channels:read", joined},
		"files.getUploadURLExternal":   {"files:write", s.startUpload},
		"files.completeUploadExternal": {"files:write", s.finishUpload},
	}[name]
	// Only posting takes a channel's name.
	channel := cmp.Or(form.Get("channel"), form.Get("channel_id"), ChannelID)
	switch {
	case !known:
		return refuse("unknown_method")
	case !slices.Contains(s.scopes, method.scope):
		return object{"error": "missing_scope", "needed": method.scope}
	case channel != ChannelID && (name != "chat.postMessage" || channel != ChannelName):
		return refuse("channel_not_found")
	case !withinLimits(form):
		return refuse("invalid_blocks")
	}
	return method.serve(form)
}

func withinLimits(form url.Values) bool {
	var blocks []struct {
		Type string
		Text struct{ Text string }
	}
	if json.Unmarshal([]byte(cmp.Or(form.Get("blocks"), "[]")), &blocks) != nil {
		return false
	}
	for _, b := range blocks {
		if n := utf8.RuneCountInString(b.Text.Text); b.Type == "section" && (n == 0 || n > 3000) {
			return false
		}
	}
	return len(blocks) <= 50 && utf8.RuneCountInString(form.Get("text")) <= 4000
}

func (s *Server) post(form url.Values) object {
	m := s.store(Message{
		User: BotUser, BotID: botID, Thread: form.Get("thread_ts"),
		Text: form.Get("text"), Blocks: json.RawMessage(form.Get("blocks")),
		Active: form.Get("unfurl_links") != "false" || form.Get("unfurl_media") != "false" || form.Get("link_names") != "" || form.Get("parse") == "full",
	})
	s.send("events_api", eventCallback(m.TS, m), 0) // The app hears its own posts.
	return object{"channel": ChannelID, "ts": m.TS}
}

func (s *Server) permalink(form url.Values) object {
	return object{"permalink": s.URL + "/archives/" + ChannelID + "/p" + strings.ReplaceAll(form.Get("message_ts"), ".", "")}
}

func (s *Server) update(form url.Values) object {
	m := s.find(form.Get("ts"))
	if m == nil {
		return refuse("message_not_found")
	}
	m.Text, m.Blocks = form.Get("text"), json.RawMessage(form.Get("blocks"))
	s.edited(m)
	return object{"channel": ChannelID, "ts": m.TS}
}

// read serves a thread or the channel. Pages are shorter than asked for, as Slack's may be.
func (s *Server) read(form url.Values) object {
	thread := form.Get("ts")
	if thread != "" && s.find(thread) == nil {
		return refuse("thread_not_found")
	}
	var found []*Message
	for _, m := range s.messages {
		if m.TS == thread || m.Thread == thread && m.TS > form.Get("oldest") {
			found = append(found, m)
		}
	}
	size := 2
	if thread == "" {
		slices.Reverse(found)
		size = 100
	}
	from, _ := strconv.Atoi(form.Get("cursor"))
	to, next := min(from+size, len(found)), ""
	if to < len(found) {
		next = strconv.Itoa(to)
	}
	return object{"messages": found[from:to], "has_more": next != "", "response_metadata": object{"next_cursor": next}}
}

func joined(url.Values) object {
	return object{"channels": []object{{"id": ChannelID, "name": ChannelName[1:]}}}
}

func (s *Server) startUpload(form url.Values) object {
	id := "F" + strconv.Itoa(len(s.files))
	s.files[id] = &File{ID: id, Name: form.Get("filename")}
	return object{"file_id": id, "upload_url": s.URL + "/upload/" + id}
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	part, _, err := r.FormFile("file")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	content, _ := io.ReadAll(part)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[r.PathValue("id")].Content = string(content)
}

func (s *Server) finishUpload(form url.Values) object {
	var files []File
	if json.Unmarshal([]byte(form.Get("files")), &files) != nil || len(files) != 1 || s.files[files[0].ID] == nil {
		return refuse("file_not_found")
	}
	s.store(Message{User: BotUser, BotID: botID, Subtype: "file_share", Thread: form.Get("thread_ts"), Files: []File{*s.files[files[0].ID]}})
	return object{"files": files}
}
