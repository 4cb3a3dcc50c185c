// Package browser drives headless Chromium, by the DevTools protocol over a pipe.
package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"autonomic/test/harness"
	"autonomic/test/need"
)

const visibleText = `[document, ...[...document.querySelectorAll("iframe")].map(frame => frame.contentDocument)].map(d => d?.body?.innerText).join("\n")`

// Page is one tab. Every name under .example leads to loopback, and no other name leads anywhere.
type Page struct {
	// Requested holds each address that the tab has asked for.
	Requested []string

	tb       testing.TB
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	calls    int
}

// Open starts a browser that lasts until the test ends.
func Open(tb testing.TB) *Page {
	tb.Helper()
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + tb.TempDir(), "--remote-debugging-pipe", "--window-size=1280,1000",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	cmd := exec.Command(need.Program(tb, "chromium"), flags...)
	commandsEnd, commands, err := os.Pipe()
	replies, repliesEnd, otherErr := os.Pipe()
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{commandsEnd, repliesEnd}, &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(err, otherErr, cmd.Start(), commandsEnd.Close(), repliesEnd.Close()); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = errors.Join(cmd.Wait(), commands.Close(), replies.Close())
	})

	p := &Page{tb: tb, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	p.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab)
	p.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab)
	p.session = tab.SessionID
	p.call("Network.enable", map[string]any{}, &struct{}{})
	return p
}

// Show loads an address, waits until the page shows all the texts, and returns all that it shows.
func (p *Page) Show(url string, texts ...string) string {
	p.tb.Helper()
	p.call("Page.navigate", map[string]any{"url": url}, &struct{}{})
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(100 * time.Millisecond) {
		var shown struct{ Result struct{ Value string } }
		p.call("Runtime.evaluate", map[string]any{"expression": visibleText}, &shown)
		missing := func(text string) bool { return !strings.Contains(shown.Result.Value, text) }
		if !slices.ContainsFunc(texts, missing) {
			return shown.Result.Value
		} else if time.Now().After(deadline) {
			p.tb.Fatalf("%s: want %q on the page, which reads:\n%s", url, texts, shown.Result.Value)
		}
	}
}

// call sends a command and waits for its reply. A command that fails, as one does while a page is
// being replaced, leaves the result as it is.
func (p *Page) call(method string, params map[string]any, result any) {
	p.tb.Helper()
	p.calls++
	command, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params"`
		Session string         `json:"sessionId,omitempty"`
	}{p.calls, method, params, p.session})
	_, writeErr := p.commands.Write(append(command, 0))
	for err = errors.Join(err, writeErr, p.replies.SetReadDeadline(time.Now().Add(harness.Patience))); err == nil; {
		message := struct {
			ID     int
			Method string
			Params struct{ Request struct{ URL string } }
			Result any
		}{Result: result}
		var text []byte
		if text, err = p.reader.ReadBytes(0); err == nil {
			err = json.Unmarshal(text[:len(text)-1], &message)
		}
		if message.Method == "Network.requestWillBeSent" {
			p.Requested = append(p.Requested, message.Params.Request.URL)
		} else if message.ID == p.calls && err == nil {
			return
		}
	}
	p.tb.Fatalf("chromium, %s: %v", method, err)
}
