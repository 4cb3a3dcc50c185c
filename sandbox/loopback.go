package sandbox

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/interior"
)

// loopback joins sockets in a cell's network to the gateway of its running step.
type loopback struct {
	sockets []watchedSocket

	mu      sync.Mutex
	gateway *Gateway
}

type watchedSocket struct {
	file *os.File
	// take handles one thing that is waiting on the socket, or fails with EAGAIN.
	take func(fd int, g *Gateway) error
}

// newLoopback takes over the sockets that came with wire.Ready.
func newLoopback(fds []int) *loopback {
	l := &loopback{}
	for i, fd := range fds {
		s := watchedSocket{file: pollable(fd), take: takeConnection}
		switch i {
		case 0:
			s.take = takeQuery
		case 1:
			s.take = takeRefusal
		}
		l.sockets = append(l.sockets, s)
		raw, _ := s.file.SyscallConn() // fails only for a nil file
		go func() {
			_ = raw.Read(func(fd uintptr) bool { l.drain(s, int(fd)); return false }) // until close
		}()
	}
	return l
}

func (l *loopback) drain(s watchedSocket, fd int) {
	for {
		l.mu.Lock()
		var err error = unix.EAGAIN
		if l.gateway != nil {
			err = s.take(fd, l.gateway)
		}
		l.mu.Unlock()
		if err != nil && !errors.Is(err, unix.ECONNABORTED) {
			return
		}
	}
}

func (l *loopback) attach(g *Gateway) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gateway = g
}

// detach first handles what the step did in its last moment.
func (l *loopback) detach() {
	for _, s := range l.sockets {
		control(s.file, func(fd int) { l.drain(s, fd) })
	}
	l.attach(nil)
}

func (l *loopback) close() {
	for _, s := range l.sockets {
		closeQuietly(s.file)
	}
}

func takeQuery(fd int, g *Gateway) error {
	var query [512]byte
	n, from, err := unix.Recvfrom(fd, query[:], 0)
	if err != nil {
		return err
	}
	if reply := g.Answer(query[:n]); reply != nil {
		_ = unix.Sendto(fd, reply, 0, from) // the asker may have gone
	}
	return nil
}

func takeRefusal(fd int, g *Gateway) error {
	to, err := interior.ReadRefusal(fd)
	if err == nil {
		g.Refused(netip.AddrPortFrom(netip.AddrFrom4([4]byte(to.IP)), uint16(to.Port)))
	}
	return err
}

func takeConnection(fd int, g *Gateway) error {
	accepted, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(accepted), "step")
	defer closeQuietly(file)
	conn, err := net.FileConn(file)
	if err != nil {
		return err
	}
	g.sending.Add(1)
	go g.carry(conn, conn.LocalAddr().(*net.TCPAddr).AddrPort())
	return nil
}
