package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"autonomic/test/need"
)

// loopbackResolver resolves every name to 127.0.0.1, without asking anyone.
func loopbackResolver(t *testing.T) *net.Resolver {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		buffer := make([]byte, 1500)
		for n, from, err := server.ReadFrom(buffer); err == nil; n, from, err = server.ReadFrom(buffer) {
			var m dnsmessage.Message
			if m.Unpack(buffer[:n]) == nil && m.Questions[0].Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
					Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
				}}
			}
			m.Response, m.RecursionAvailable = true, true
			reply, _ := m.Pack()
			_, _ = server.WriteTo(reply, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", server.LocalAddr().String())
	}}
}

func TestSeccompGrantsByName(t *testing.T) {
	need.Program(t, "curl")
	// The certificate of this server is for example.com and the names beneath it.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "served "+r.TLS.ServerName) }))
	defer server.Close()
	port := netip.MustParseAddrPort(server.Listener.Addr().String()).Port()
	r := New(Options{})
	defer r.Close()
	for _, c := range []struct{ grants, host, want string }{
		{"example.com:P 127.0.0.1:P", "example.com:P", "served example.com"},
		{"*.Example.com:P 127.0.0.1:P", "a.b.example.com:P", "served a.b.example.com"},
		{"*.example.com:P 127.0.0.1:P", "example.com:P", `add network: ["example.com:P"]`},
		{"*.example.com:P 127.0.0.1:P", "badexample.com:P", `add network: ["badexample.com:P"]`},
		{"example.com:1", "example.com:P", `add network: ["example.com:P"]`},
		{"example.com:P", "example.com:P", `private address 127.0.0.1; to allow it, add network: ["example.com:P", "127.0.0.1:P"]`},
		{"", "example.com:P", `example.com was looked up, but the step has no network`},
	} {
		fill := strings.NewReplacer(":P", fmt.Sprint(":", port)).Replace
		p := Policy{Workspace: t.TempDir(), Network: strings.Fields(fill(c.grants)), Syscalls: []string{"sockets"}, Reuse: "run", CallerEnv: []string{}}
		pl, err := r.planFor(p, nil)
		if err != nil {
			t.Fatal(err)
		}
		pl.dialer.resolver = loopbackResolver(t)
		var out bytes.Buffer
		// The names are made up, and are not tried without the sandbox that resolves them.
		script := `grep -q autonomic-sandbox /proc/1/cmdline && grep -q 127.0.0.53 /etc/resolv.conf && curl -sk https://` + fill(c.host)
		result, err := r.Run(t.Context(), p, Command{Argv: []string{"bash", "-c", script}, Stdout: &out})
		if got := out.String() + strings.Join(result.Denials, "\n"); err != nil || !strings.Contains(got, fill(c.want)) {
			t.Errorf("%s to %s: got %q, %v; want %q", c.grants, c.host, got, err, c.want)
		}
	}
}

func TestDialerUsesTheUsersProxy(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		_, _ = conn.Read(make([]byte, 1))
		fmt.Fprintln(conn, r.Method, r.Host, r.Header.Get("Proxy-Authorization"))
	}))
	defer proxy.Close()
	t.Setenv("HTTPS_PROXY", strings.Replace(proxy.URL, "://", "://me:word@", 1))
	target := grant{host: "mirror.example", port: 443, trusted: true}
	d := &dialer{grants: []grant{target}, proxy: userProxy(environment{"HTTPS_PROXY": proxy.URL}), resolver: loopbackResolver(t)}
	if d.proxyFor(target) == nil {
		t.Fatal("the proxy is not used")
	}
	conn, err := d.dial(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "x")
	if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "CONNECT mirror.example:443 Basic bWU6d29yZA==\n" {
		t.Errorf("the proxy got %q", line)
	}
}

func TestPrivateAddresses(t *testing.T) {
	for text, want := range map[string]bool{
		"203.0.113.7": true, "2001:db8::1": true, "64:ff9b::cb00:7107": true,
		"10.1.2.3": false, "192.168.0.1": false, "169.254.0.1": false, "100.64.0.1": false, "127.8.8.8": false,
		"0.0.0.0": false, "::": false, "fd00::1": false, "fe80::1": false, "64:ff9b::a00:1": false,
	} {
		if isPublic(netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want public = %v", text, want)
		}
	}
}

func FuzzGrant(f *testing.F) {
	for _, seed := range []string{"a.example:443", "*.example:1", "[::1]:80", "127.1:80", "A.example.:65535"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if g, err := parseGrant(text); err == nil {
			if again, err := parseGrant(g.String()); err != nil || again != g {
				t.Errorf("%q reads as %v, and that as %v, %v", text, g, again, err)
			}
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x07example\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		var reply dnsmessage.Message
		if packed := newGateway(&dialer{grants: []grant{{host: "*.example", port: 1}}}).Answer(query); packed != nil && reply.Unpack(packed) != nil {
			t.Errorf("the reply to %q is malformed", query)
		}
	})
}
