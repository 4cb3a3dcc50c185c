package wire

import (
	"bytes"
	"io"
	"net"
	"testing"
)

func TestHostTakesAnyDataButHangsUpAtAPing(t *testing.T) {
	hostEnd, guestEnd := net.Pipe()
	opened := make(chan *Streams)
	go func() {
		_, streams, _ := Host(hostEnd)
		opened <- streams
	}()
	session, guest, err := Guest(guestEnd)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	host, sent := <-opened, bytes.Repeat([]byte{framePing}, 1<<20)
	go func() {
		_, _ = guest.Stdout.Write(sent)
		_ = guest.Stdout.Close()
	}()
	if got, err := io.ReadAll(host.Stdout); !bytes.Equal(got, sent) {
		t.Fatalf("got %d bytes: %v", len(got), err)
	}
	if _, err := session.Ping(); err == nil {
		t.Error("the host answered a ping")
	}
}

func FuzzPinglessChangesNoByte(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02ab\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		got, _ := io.ReadAll(refusePings(struct {
			io.Reader
			io.WriteCloser
		}{Reader: bytes.NewReader(sent)}))
		if !bytes.HasPrefix(sent, got) {
			t.Errorf("%q became %q", sent, got)
		}
	})
}
