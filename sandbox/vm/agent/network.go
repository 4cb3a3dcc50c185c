package main

import (
	"encoding/binary"
	"io"
	"net"
)

// listen hands every connection to these addresses to the host, which decides where it leads.
func (a *agent) listen(addresses []string) error {
	for i, address := range addresses {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go a.forward(uint16(i), conn.(*net.TCPConn))
			}
		}()
	}
	return nil
}

func (a *agent) forward(index uint16, conn *net.TCPConn) {
	defer conn.Close()
	stream, err := a.session.OpenStream()
	if err != nil || binary.Write(stream, binary.BigEndian, index) != nil {
		return
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pump(stream, conn)
	}()
	if _, err := io.Copy(conn, stream); err != nil {
		_, _ = io.Copy(io.Discard, stream)
	}
	_ = conn.CloseWrite()
	<-sent
}
