package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// These come from yamux's specification.
const (
	frameHeaderBytes = 12
	frameData        = 0
	framePing        = 2
)

var errPing = errors.New("the guest sent a ping")

// pingless is a channel that fails at a ping, which no honest guest sends. Yamux answers each from
// a goroutine of its own, so a guest that sent many and read nothing could fill the host's memory.
type pingless struct {
	io.WriteCloser
	buffered *bufio.Reader
	frame    io.LimitedReader
}

func refusePings(channel io.ReadWriteCloser) io.ReadWriteCloser {
	buffered := bufio.NewReader(channel)
	return &pingless{channel, buffered, io.LimitedReader{R: buffered}}
}

func (p *pingless) Read(into []byte) (int, error) {
	if p.frame.N == 0 {
		header, err := p.buffered.Peek(frameHeaderBytes)
		if err != nil {
			return 0, err
		}
		if header[1] == framePing {
			return 0, errPing
		}
		if p.frame.N = frameHeaderBytes; header[1] == frameData {
			p.frame.N += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	return p.frame.Read(into)
}
