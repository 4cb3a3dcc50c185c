package door

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

var errGone = errors.New("the peer has hung up")

// The structures of sock_diag(7).
type (
	socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                [2]uint32
	}
	diagRequest struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                [2]uint8
		States           uint32
		ID               socketID
	}
	diagReply struct {
		Family, State uint8
		_             [2]uint8
		ID            socketID
		_             [3]uint32
		UID, Inode    uint32
	}
)

// peerUID returns the owner of the local socket that is connected from peer to us.
func peerUID(peer, us netip.AddrPort) (uint32, error) {
	socket, err := lookUp(peer, us)
	if errors.Is(err, unix.ENOENT) {
		return 0, errGone
	}
	if err != nil {
		return 0, err
	}
	// A socket that its process has closed has no inode and reads as root's. With no such connection
	// at all, the kernel answers with whatever listens on that port.
	if socket.Inode == 0 || socket.State == unix.BPF_TCP_LISTEN {
		return 0, errGone
	}
	return socket.UID, nil
}

// probe checks that the kernel answers, by asking it about our own listening socket.
func probe(listening netip.AddrPort) error {
	_, err := lookUp(listening, netip.AddrPortFrom(listening.Addr(), 0))
	return err
}

func lookUp(local, remote netip.AddrPort) (diagReply, error) {
	request := diagRequest{
		Family:   unix.AF_INET6,
		Protocol: unix.IPPROTO_TCP,
		States:   ^uint32(0),
		ID:       socketID{Cookie: [2]uint32{^uint32(0), ^uint32(0)}},
	}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())

	var reply diagReply
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	answer, err := askKernel(message)
	if err != nil {
		return reply, fmt.Errorf("sock_diag: %w", err)
	}
	_, err = binary.Decode(answer, binary.NativeEndian, &reply)
	return reply, err
}

// askKernel sends one netlink request and returns the body of its answer.
func askKernel(request []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, request); err != nil {
		return nil, err
	}
	// The kernel answers before the write returns.
	buffer := make([]byte, 1024)
	n, err := unix.Read(fd, buffer)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(messages) == 0 {
		return nil, errors.Join(unix.EBADMSG, err)
	}
	if messages[0].Header.Type == unix.NLMSG_ERROR {
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(messages[0].Data)))
	}
	return messages[0].Data, nil
}
