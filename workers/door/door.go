// Package door opens loopback ports that only the user who runs this process can use.
//
// Loopback is shared by everyone on the machine, so a door asks the kernel who owns the far end of
// each connection and hangs up on anyone else, root included. It cannot see through a relay: whatever
// forwards a connection (ssh -L, a container's published port) is the peer. The owner's browser
// passes the door on behalf of any page that it shows, so HTTP servers also need [SameOrigin].
package door

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

// Listener is a TCP listener whose Accept returns only connections made by our own user.
type Listener struct {
	net.Listener
	owner  uint32
	logger *slog.Logger
	// report keeps a stranger from filling the log.
	report rate.Sometimes
}

// Listen opens a door on a loopback address; port 0 picks a free port. Errors and log lines refer to
// the address by its setting, such as "[temporal] listen".
func Listen(address, setting string, logger *slog.Logger) (*Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	if !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is %q, but only on loopback can the engine tell who connects: use 127.0.0.1:%d, and an SSH tunnel from other machines",
			setting, address, resolved.Port)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use: stop the program that holds it (`ss -ltnp 'sport = :%d'` names it), or set %s in config.toml to another port (%q picks a free one): %w",
			address, resolved.Port, setting, "127.0.0.1:0", syscall.EADDRINUSE)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	if err := probe(addrPort(listener.Addr())); err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("cannot tell who connects to %s, so it stays shut: the kernel must offer TCP socket diagnostics (`modprobe tcp_diag`): %w", address, err)
	}
	return &Listener{
		Listener: listener,
		owner:    uint32(os.Geteuid()),
		logger:   logger.With("door", setting),
		report:   rate.Sometimes{First: 5, Interval: time.Minute},
	}, nil
}

// Accept waits for the next connection from our own user.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		uid, err := peerUID(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()))
		if err == nil && uid == l.owner {
			return conn, nil
		}
		_ = conn.Close()
		if err == nil {
			l.report.Do(func() { l.logger.Warn("refused a connection from another user", "uid", uid) })
		} else if !errors.Is(err, errGone) {
			l.report.Do(func() { l.logger.Warn("refused a connection whose owner is unknown", "error", err) })
		}
	}
}

// Port returns the port that was bound.
func (l *Listener) Port() int { return int(addrPort(l.Addr()).Port()) }

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
