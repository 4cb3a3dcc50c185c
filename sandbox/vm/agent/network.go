package main

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/interior"
	cell "autonomic/sandbox/internal/wire"
	"autonomic/sandbox/vm/wire"
)

// lastDelivery bounds the wait for what a step sent just before it ended.
const lastDelivery = 5 * time.Second

// network hands the step's name queries and connections to the host, which decides on them.
type network struct {
	session *yamux.Session
	sockets []int
	mu      sync.Mutex
	sending sync.WaitGroup
}

func openNetwork(session *yamux.Session, listen []netip.AddrPort) (*network, error) {
	var addresses []cell.Address
	for _, address := range listen {
		addresses = append(addresses, cell.Address{IP: address.Addr().AsSlice(), Port: int(address.Port())})
	}
	sockets, err := interior.OpenNetwork(addresses)
	if err != nil {
		return nil, err
	}
	var watched []unix.PollFd
	for _, fd := range sockets {
		watched, err = append(watched, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}), errors.Join(err, unix.SetNonblock(fd, true))
	}
	n := &network{session: session, sockets: sockets}
	go func() {
		for {
			_, _ = unix.Poll(watched, -1)
			n.takeAll()
		}
	}()
	return n, err
}

// flush returns once the host has all that the step, which has ended, sent.
func (n *network) flush() {
	n.takeAll()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		n.sending.Wait()
	}()
	select {
	case <-sent:
	case <-time.After(lastDelivery):
	}
}

func (n *network) takeAll() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.takeQuery(n.sockets[0]) || n.takeRefusal(n.sockets[1]) {
	}
	for _, listener := range n.sockets[2:] {
		for n.takeConnection(listener) {
		}
	}
}

func (n *network) takeQuery(fd int) bool {
	query := make([]byte, 512)
	size, from, err := unix.Recvfrom(fd, query, 0)
	if err == nil {
		if answer := n.ask(wire.Resolve, netip.AddrPort{}, query[:size]); len(answer) > 0 {
			_ = unix.Sendto(fd, answer, 0, from) // the asker may have gone
		}
	}
	return err == nil
}

func (n *network) takeRefusal(fd int) bool {
	to, err := interior.ReadRefusal(fd)
	if err == nil {
		n.ask(wire.Refused, netip.AddrPortFrom(netip.AddrFrom4([4]byte(to.IP)), uint16(to.Port)), nil)
	}
	return err == nil
}

func (n *network) takeConnection(listener int) bool {
	fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return false
	}
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	if conn, err := net.FileConn(file); err == nil {
		n.sending.Add(2)
		go n.forward(conn.(*net.TCPConn))
	}
	return true
}

// ask makes a call and waits until the host has dealt with it.
func (n *network) ask(call wire.Call, address netip.AddrPort, question []byte) []byte {
	stream, err := n.call(call, address)
	if err != nil {
		return nil
	}
	_, _ = stream.Write(question)
	_ = stream.Close()
	answer, _ := io.ReadAll(stream)
	return answer
}

func (n *network) call(call wire.Call, to netip.AddrPort) (net.Conn, error) {
	stream, err := n.session.Open()
	if err != nil {
		return nil, err
	}
	return stream, wire.WriteCall(stream, call, to)
}

// forward counts twice in sending: until the host has the connection, and until it has the step's last byte.
func (n *network) forward(conn *net.TCPConn) {
	defer conn.Close()
	stream, err := n.call(wire.Connect, conn.LocalAddr().(*net.TCPAddr).AddrPort())
	if err != nil {
		return // the host has gone, and this VM with it
	}
	var pumping sync.WaitGroup
	defer pumping.Wait()
	pumping.Go(func() {
		defer n.sending.Done()
		pump(stream, conn)
	})
	_, _ = stream.Read(make([]byte, 1))
	n.sending.Done()
	if wire.CopyFrames(conn, stream) == nil {
		_ = conn.CloseWrite()
	} else {
		_ = conn.SetLinger(0) // a reset, which no client takes for an empty answer
		_ = conn.Close()
	}
	_, _ = io.Copy(io.Discard, stream)
}
