package wire

import (
	"encoding/binary"
	"io"
	"net/netip"
)

// Call is the reason for a stream that the guest opens.
type Call byte

const (
	// Connect carries a TCP connection to the address. The host sends one byte, and then Frames.
	Connect Call = iota
	// Resolve carries one DNS query, and then its answer.
	Resolve
	// Refused says that the step connected to the address, where nothing listens.
	Refused
)

type callHeader struct {
	Call    Call
	Address [16]byte
	Port    uint16
}

// WriteCall starts a stream.
func WriteCall(w io.Writer, call Call, to netip.AddrPort) error {
	return binary.Write(w, binary.BigEndian, callHeader{call, to.Addr().As16(), to.Port()})
}

// ReadCall reads the start of a stream.
func ReadCall(r io.Reader) (Call, netip.AddrPort, error) {
	var h callHeader
	err := binary.Read(r, binary.BigEndian, &h)
	return h.Call, netip.AddrPortFrom(netip.AddrFrom16(h.Address).Unmap(), h.Port), err
}

// Frames writes to a stream so that its reader can tell a connection that ended from one that broke.
type Frames struct{ io.ReadWriteCloser }

func (f Frames) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if _, err := f.ReadWriteCloser.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(p))), p...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite marks a proper end.
func (f Frames) CloseWrite() error {
	return binary.Write(f.ReadWriteCloser, binary.BigEndian, uint32(0))
}

// CopyFrames copies what Frames wrote. It fails if the stream stops short of a proper end.
func CopyFrames(to io.Writer, from io.Reader) error {
	for {
		var size uint32
		if err := binary.Read(from, binary.BigEndian, &size); err != nil || size == 0 {
			return err
		}
		if _, err := io.CopyN(to, from, int64(size)); err != nil {
			return err
		}
	}
}
