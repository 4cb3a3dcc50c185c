package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const dialTimeout = 30 * time.Second

// dialer makes, on the host, the connections that a policy's grants allow.
type dialer struct {
	grants      []grant
	enginePorts func() []int
	// proxy returns the user's proxy for a URL, or nil.
	proxy func(*url.URL) (*url.URL, error)
	// resolver is nil for the system's.
	resolver *net.Resolver
}

// dial connects to the target. Its errors are written for the workflow's author.
func (d *dialer) dial(ctx context.Context, target grant) (net.Conn, error) {
	granted := false
	for _, g := range d.grants {
		if g.port == target.port && g.covers(target.host) {
			granted, target.trusted = true, target.trusted || g.trusted
			if isLocalhost(target.host) {
				target.host = g.host
			}
		}
	}
	if !granted {
		return nil, notGranted(target)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := d.connect(ctx, target)
	if denied, ok := errors.AsType[denial](err); ok {
		return nil, denied
	} else if err != nil {
		return nil, fmt.Errorf("%s is granted, but cannot be reached: %w", target, err)
	}
	return conn, nil
}

func (d *dialer) connect(ctx context.Context, target grant) (net.Conn, error) {
	if proxy := d.proxyFor(target); proxy != nil {
		// Behind a proxy, outside names often do not resolve here at all.
		addresses, _ := d.resolver.LookupNetIP(ctx, "ip", target.host)
		for _, address := range addresses {
			if err := d.admit(target, address.Unmap()); err != nil {
				return nil, err
			}
		}
		return tunnel(ctx, proxy, target.String())
	}
	direct := net.Dialer{
		Resolver: d.resolver,
		// The check is on the very address that is connected to, so a name cannot change in between.
		Control: func(_, address string, _ syscall.RawConn) error {
			to, err := netip.ParseAddrPort(address)
			if err != nil {
				return err
			}
			return d.admit(target, to.Addr().Unmap())
		},
	}
	return direct.DialContext(ctx, "tcp", target.String())
}

// admit says whether the granted target may lead to this address.
func (d *dialer) admit(target grant, address netip.Addr) error {
	local := isThisMachine(address)
	if local && d.enginePorts != nil && slices.Contains(d.enginePorts(), int(target.port)) {
		return denial{text: fmt.Sprintf("the connection to %s was denied: that port is the engine's own, which no grant opens", target)}
	}
	if target.trusted || !local && isPublic(address) || slices.ContainsFunc(d.grants, func(g grant) bool {
		return g.port == target.port && g.covers(address.String())
	}) {
		return nil
	}
	return denial{text: fmt.Sprintf("the connection to %s was denied, as it leads to the private address %s; to allow it, add %s",
		target, address, grantLine(target.String(), netip.AddrPortFrom(address, target.port).String()))}
}

func isThisMachine(address netip.Addr) bool {
	if address.IsLoopback() || address.IsUnspecified() {
		return true
	}
	own, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

func isPublic(address netip.Addr) bool {
	if b := address.As16(); netip.MustParsePrefix("64:ff9b::/96").Contains(address) {
		address = netip.AddrFrom4([4]byte(b[12:])) // NAT64 leads to the IPv4 address inside
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() &&
		!slices.ContainsFunc([]string{"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "240.0.0.0/4"}, func(reserved string) bool {
			return netip.MustParsePrefix(reserved).Contains(address)
		})
}

// userProxy reads the caller's proxy settings. KeepEnv took the passwords out
// of them, so where this process has the same proxy, its own setting is used.
func userProxy(env environment) func(*url.URL) (*url.URL, error) {
	setting := func(names ...string) string {
		value := env.first(names...)
		if own := cmp.Or(os.Getenv(names[0]), os.Getenv(names[1])); value != "" && strings.HasSuffix(withoutCredentials(own), value) {
			return own
		}
		return value
	}
	return (&httpproxy.Config{
		HTTPSProxy: setting("HTTPS_PROXY", "https_proxy"),
		HTTPProxy:  setting("HTTP_PROXY", "http_proxy"),
		NoProxy:    env.first("NO_PROXY", "no_proxy"),
	}).ProxyFunc()
}

// proxyFor picks a proxy for web ports only, as psql and ssh would use none on the host.
func (d *dialer) proxyFor(target grant) *url.URL {
	scheme := map[uint16]string{80: "http", 443: "https", 8443: "https"}[target.port]
	proxy, _ := d.proxy(&url.URL{Scheme: scheme, Host: target.String()}) // fails only under CGI
	return proxy
}

// tunnel opens a connection through an HTTP proxy.
func tunnel(ctx context.Context, proxy *url.URL, target string) (net.Conn, error) {
	dial := (&net.Dialer{}).DialContext
	switch proxy.Scheme {
	case "http":
	case "https":
		dial = (&tls.Dialer{}).DialContext
	default:
		return nil, fmt.Errorf("the proxy %s is not an HTTP proxy", proxy.Redacted())
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), portOf(proxy)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { closeQuietly(conn) })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if password, ok := proxy.User.Password(); ok {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err = request.Write(conn); err == nil {
		// On web ports the client speaks first, so the reader takes nothing but the reply.
		var reply *http.Response
		if reply, err = http.ReadResponse(bufio.NewReader(conn), request); err == nil && reply.StatusCode != http.StatusOK { //nolint:bodyclose // the body is the tunnel
			err = fmt.Errorf("the proxy %s answered %q", proxy.Host, reply.Status)
		}
	}
	if err != nil {
		closeQuietly(conn)
		return nil, err
	}
	return conn, nil
}

func portOf(u *url.URL) string {
	if u.Scheme == "http" {
		return cmp.Or(u.Port(), "80")
	}
	return cmp.Or(u.Port(), "443")
}
