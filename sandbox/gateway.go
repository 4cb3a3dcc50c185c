package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Resolver is the address, in a step's own network, that its name queries go to.
const Resolver = "127.0.0.53"

const (
	// maxNames bounds the names that one step may look up.
	maxNames = 60_000
	// maxDenials bounds the report on one step.
	maxDenials = 20
	// maxConnections bounds the descriptors that one step can make the engine hold.
	maxConnections = 512
	// lastDelivery bounds the wait for data that an ended step left on its way.
	lastDelivery = 3 * time.Second
)

// Gateway is one step's way out of its own network, in which every address is
// local. It answers the step's name queries with stand-in addresses, without
// asking anyone, and carries the TCP connections that its grants allow. So
// programs need no proxy settings, and a query cannot leak data.
type Gateway struct {
	dialer *dialer
	ctx    context.Context
	stop   context.CancelFunc
	// open counts connections, and sending those on which the step may have more to say.
	open, sending atomic.Int32

	mu        sync.Mutex
	names     []string
	addresses map[string]netip.Addr
	denials   []denial
}

// denial is something that a step was refused.
type denial struct {
	text string
	// missing is the grant that would allow it, if one would.
	missing grant
	// routine denials are reported only if the step fails. A test that waits
	// for its own server is refused on loopback until that is up.
	routine bool
}

func (d denial) Error() string { return d.text }

func newGateway(d *dialer) *Gateway {
	g := &Gateway{dialer: d, addresses: map[string]netip.Addr{}}
	g.ctx, g.stop = context.WithCancel(context.Background())
	for _, granted := range d.grants {
		if isHostName(granted.host) {
			g.standIn(granted.host)
		}
	}
	return g
}

// HasGrants reports whether the step may reach anything.
func (g *Gateway) HasGrants() bool {
	return len(g.dialer.grants) > 0
}

// Listen returns the addresses, in the step's network, on which to accept
// connections for Serve. They are the same for every step of one policy.
func (g *Gateway) Listen() []netip.AddrPort {
	var list []netip.AddrPort
	for _, granted := range g.dialer.grants {
		address, err := netip.ParseAddr(granted.host)
		switch {
		case isLocalhost(granted.host):
			address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
			list = append(list, netip.AddrPortFrom(netip.IPv6Loopback(), granted.port))
		case err != nil && !granted.isWildcard():
			address, _ = g.standIn(granted.host)
		}
		if !address.Is6() && slices.ContainsFunc(g.dialer.grants, func(other grant) bool {
			return other.isWildcard() && other.port == granted.port
		}) {
			address = netip.IPv4Unspecified()
		}
		list = append(list, netip.AddrPortFrom(address, granted.port))
	}
	slices.SortFunc(list, netip.AddrPort.Compare)
	return slices.Compact(list)
}

// Answer returns the reply to a DNS query from the step, or nil for a malformed one.
func (g *Gateway) Answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	name := canonicalName(question.Name.String())
	switch {
	case !isHostName(name) || strings.HasSuffix(name, ".arpa"):
		reply.RCode = dnsmessage.RCodeNameError
	case !g.HasGrants():
		// Like an offline machine. With grants every name resolves, so that a denial can give the port.
		reply.RCode = dnsmessage.RCodeNameError
		g.note(denial{text: name + " was looked up, but the step has no network; to allow HTTPS to it", missing: grant{host: name, port: 443}})
	case question.Type == dnsmessage.TypeA:
		if address, ok := g.standIn(name); ok {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.AResource{A: address.As4()},
			}}
		}
	}
	packed, _ := reply.Pack() // nil for a name that cannot be written back
	return packed
}

// standIn gives a name an address in 198.18.0.0/16, which is never routed.
func (g *Gateway) standIn(name string) (netip.Addr, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	address, ok := g.addresses[name]
	if !ok && len(g.names) < maxNames {
		number := firstStandIn + len(g.names)
		address, ok = netip.AddrFrom4([4]byte{198, 18, byte(number >> 8), byte(number)}), true
		g.names, g.addresses[name] = append(g.names, name), address
	}
	return address, ok
}

// firstStandIn leaves 198.18.0.1 for the step's own address.
const firstStandIn = 2

// target returns the host and port that the step means by an address.
func (g *Gateway) target(to netip.AddrPort) grant {
	g.mu.Lock()
	defer g.mu.Unlock()
	address := to.Addr().Unmap()
	if b := address.AsSlice(); address.Is4() && b[0] == 198 && b[1] == 18 {
		if index := int(b[2])<<8 + int(b[3]) - firstStandIn; index >= 0 && index < len(g.names) {
			return grant{host: g.names[index], port: to.Port()}
		}
	}
	return grant{host: address.String(), port: to.Port()}
}

// Serve carries a connection that the step made to an address, if a grant
// allows it. It returns when the connection or the step is over, and closes conn.
func (g *Gateway) Serve(conn io.ReadWriteCloser, to netip.AddrPort) {
	g.sending.Add(1)
	g.carry(conn, to)
}

// carry is Serve for a connection that has been counted as sending.
func (g *Gateway) carry(conn io.ReadWriteCloser, to netip.AddrPort) {
	defer closeQuietly(conn)
	defer g.open.Add(-1)
	var upstream net.Conn
	err := fmt.Errorf("the step had more than %d connections open at once", maxConnections)
	if g.open.Add(1) <= maxConnections {
		upstream, err = g.dialer.dial(g.ctx, g.target(to))
	}
	if err != nil {
		denied, ok := errors.AsType[denial](err)
		if !ok {
			denied.text = err.Error()
		}
		g.note(denied)
		g.sending.Add(-1)
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // a reset, which no client takes for an empty answer
		}
		return
	}
	defer closeQuietly(upstream)
	defer context.AfterFunc(g.ctx, func() { closeQuietly(conn); closeQuietly(upstream) })()
	var receiving sync.WaitGroup
	receiving.Go(func() { forward(conn, upstream) })
	forward(upstream, conn)
	g.sending.Add(-1)
	receiving.Wait()
}

// forward copies one direction of a connection, and passes its end on.
func forward(dst io.WriteCloser, src io.Reader) {
	_, err := io.Copy(dst, src)
	if half, ok := dst.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
		closeQuietly(dst)
	}
}

// Refused records that the step connected to an address on which nothing listened.
func (g *Gateway) Refused(to netip.AddrPort) {
	target := g.target(to)
	if !to.Addr().IsLoopback() {
		g.note(notGranted(target))
		return
	}
	g.note(denial{
		text:    fmt.Sprintf("nothing listens on %s in the step's own network; to reach that port on this machine", target),
		missing: target, routine: true,
	})
}

func (g *Gateway) note(d denial) {
	g.mu.Lock()
	defer g.mu.Unlock()
	room := maxDenials
	if d.routine {
		room /= 4
	}
	if len(g.denials) < room && !slices.Contains(g.denials, d) {
		g.denials = append(g.denials, d)
	}
}

// finish delivers what the step sent just before it ended, cuts its
// connections, and returns what it was refused.
func (g *Gateway) finish(ctx context.Context, failed bool) []denial {
	defer g.stop()
	for start := time.Now(); g.sending.Load() > 0 && ctx.Err() == nil && time.Since(start) < lastDelivery; {
		time.Sleep(200 * time.Microsecond)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.denials), func(d denial) bool { return d.routine && !failed })
}

func notGranted(target grant) denial {
	return denial{text: fmt.Sprintf("the connection to %s was denied; to allow it", target), missing: target}
}

func grantLine(grants ...string) string {
	return `network: ["` + strings.Join(grants, `", "`) + `"]`
}

// closeQuietly closes something whose close has no error worth reporting.
func closeQuietly(c io.Closer) {
	_ = c.Close()
}
