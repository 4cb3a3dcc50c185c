package door

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
)

func listen(t *testing.T, address string, log io.Writer) *Listener {
	t.Helper()
	listener, err := Listen(address, "[test] listen", slog.New(slog.NewTextHandler(log, nil)))
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		t.Skipf("this machine has no %s", address)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func say(t *testing.T, listener *Listener, line string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err == nil {
		_, err = io.WriteString(conn, line+"\n")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func hear(t *testing.T, listener *Listener) string {
	t.Helper()
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(line)
}

func TestOwnerGetsIn(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "127.0.0.2:0", "localhost:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener := listen(t, address, io.Discard)
			say(t, listener, "hello")
			if got := hear(t, listener); got != "hello" {
				t.Errorf("heard %q", got)
			}
		})
	}
}

func TestAnotherUserIsHungUpOn(t *testing.T) {
	var log strings.Builder
	listener := listen(t, "127.0.0.1:0", &log)
	listener.owner = uint32(os.Geteuid()) + 1
	accepted := make(chan bool)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			conn.Close()
		}
		accepted <- err == nil
	}()
	_, _ = io.ReadAll(say(t, listener, "hello"))
	listener.Close()
	if <-accepted || !strings.Contains(log.String(), "another user") {
		t.Errorf("the connection was not refused; log: %s", &log)
	}
}

// The kernel reports a closed socket as root's, which must not open the door of an engine run by root.
func TestPeerThatHasAlreadyClosedIsNobody(t *testing.T) {
	listener := listen(t, "127.0.0.1:0", io.Discard)
	gone := say(t, listener, "gone")
	gone.Close()
	if uid, err := peerUID(addrPort(gone.LocalAddr()), addrPort(listener.Addr())); !errors.Is(err, errGone) {
		t.Errorf("a closed socket has owner %d, %v", uid, err)
	}
	say(t, listener, "present")
	if got := hear(t, listener); got != "present" {
		t.Errorf("heard %q", got)
	}
}

func TestListenerOnThePeersPortIsNotThePeer(t *testing.T) {
	ours, other := listen(t, "127.0.0.1:0", io.Discard), listen(t, "127.0.0.1:0", io.Discard)
	if uid, err := peerUID(addrPort(other.Addr()), addrPort(ours.Addr())); !errors.Is(err, errGone) {
		t.Errorf("a connection that does not exist has owner %d, %v", uid, err)
	}
}

func TestAddressesThatCannotBeUsed(t *testing.T) {
	for address, want := range map[string]string{
		listen(t, "127.0.0.1:0", io.Discard).Addr().String(): "set [test] listen in config.toml to another port",
		"0.0.0.0:0": "only on loopback",
		":0":        "only on loopback",
		"7233":      "[test] listen",
	} {
		if _, err := Listen(address, "[test] listen", slog.Default()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want an error with %q, got %v", address, want, err)
		}
	}
}

func TestSameOrigin(t *testing.T) {
	const get, post = http.MethodGet, http.MethodPost
	for name, c := range map[string]struct {
		method, host, origin, site, dest string
		admitted                         bool
	}{
		"a program":            {post, "127.0.0.1:8233", "", "", "", true},
		"the address bar":      {get, "LOCALHOST:8233", "", "none", "document", true},
		"our own page":         {post, "[::1]:8233", "http://[::1]:8233", "same-origin", "empty", true},
		"a tunnel":             {post, "localhost:9000", "http://localhost:9000", "same-origin", "empty", true},
		"a link":               {get, "localhost:8233", "", "cross-site", "document", true},
		"a rebound name":       {get, "page.example:8233", "", "same-origin", "empty", false},
		"a look-alike name":    {get, "localhost.page.example", "", "", "", false},
		"the any address":      {get, "0.0.0.0:8233", "", "", "", false},
		"a script":             {get, "localhost:8233", "https://page.example", "cross-site", "empty", false},
		"a form":               {post, "localhost:8233", "", "cross-site", "document", false},
		"an old browser":       {post, "localhost:8233", "https://page.example", "", "", false},
		"another local server": {post, "localhost:8233", "http://localhost:3000", "same-site", "empty", false},
		"a local file":         {post, "localhost:8233", "null", "cross-site", "empty", false},
		"a frame":              {get, "localhost:8233", "", "same-site", "iframe", false},
		"an image":             {get, "localhost:8233", "", "cross-site", "image", false},
	} {
		request := httptest.NewRequest(c.method, "/", nil)
		request.Host = c.host
		request.Header = http.Header{"Origin": {c.origin}, "Sec-Fetch-Site": {c.site}, "Sec-Fetch-Dest": {c.dest}}
		admitted := false
		SameOrigin(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { admitted = true })).ServeHTTP(httptest.NewRecorder(), request)
		if admitted != c.admitted {
			t.Errorf("%s: admitted is %v", name, admitted)
		}
	}
}
