package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxDescriptors is the most that the kernel passes in one message.
const maxDescriptors = 253

// Conn carries messages and file descriptors over a Unix socket. One goroutine
// may send while another receives.
type Conn struct {
	file    *os.File
	raw     syscall.RawConn
	control []byte
}

// Pair returns a connection and the descriptor of its other end.
func Pair() (*Conn, int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, os.NewSyscallError("socketpair", err)
	}
	return Adopt(fds[0]), fds[1], nil
}

// Adopt takes over the other end of a Pair.
func Adopt(fd int) *Conn {
	file := os.NewFile(uintptr(fd), "sandbox helper")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &Conn{file: file, raw: raw, control: make([]byte, unix.CmsgSpace(4*maxDescriptors))}
}

// Send writes one message. The caller keeps its descriptors.
func (c *Conn) Send(message any, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	frame := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	var sent int
	var sendErr error
	err = c.raw.Write(func(fd uintptr) bool {
		sent, sendErr = unix.SendmsgN(int(fd), frame, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(sendErr, unix.EAGAIN)
	})
	if err = errors.Join(err, sendErr); err == nil && sent < len(frame) {
		_, err = c.file.Write(frame[sent:])
	}
	return err
}

// Receive reads one message and returns the descriptors that came with it.
func (c *Conn) Receive(message any) ([]int, error) {
	var header [4]byte
	var got, controlLen int
	var receiveErr error
	err := c.raw.Read(func(fd uintptr) bool {
		got, controlLen, _, _, receiveErr = unix.Recvmsg(int(fd), header[:], c.control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(receiveErr, unix.EAGAIN)
	})
	if err = errors.Join(err, receiveErr); err != nil {
		return nil, err
	}
	if got < len(header) {
		return nil, io.EOF
	}
	var fds []int
	if parts, err := unix.ParseSocketControlMessage(c.control[:controlLen]); err == nil && len(parts) > 0 {
		fds, _ = unix.ParseUnixRights(&parts[0]) // too few descriptors is an error for the caller
	}
	body := make([]byte, binary.LittleEndian.Uint32(header[:]))
	if _, err = io.ReadFull(c.file, body); err == nil {
		err = json.Unmarshal(body, message)
	}
	if err != nil {
		CloseAll(fds...)
		return nil, err
	}
	return fds, nil
}

// Close hangs up, which tells a helper to end the step that it is running.
func (c *Conn) Close() {
	_ = c.file.Close()
}

// CloseAll closes descriptors that nothing was written to.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
