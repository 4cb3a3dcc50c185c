// Package interior sets up what a step finds around it at either confined
// level: its private network and its seeds.
package interior

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

const loopbackIndex = 1

// OpenNetwork sets up the calling thread's empty network, and returns blocking
// sockets: one for name queries, one for ReadRefusal, and the listeners. Every
// IPv4 address is local in it, so a connection either meets a listener or is
// refused where the Runner sees it.
func OpenNetwork(listen []wire.Address) ([]int, error) {
	if err := configureLoopback(listen); err != nil {
		return nil, err
	}
	var sockets []int
	open := func(family, kind, protocol int, setUp func(fd int) error) error {
		fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
		if err == nil {
			if err = setUp(fd); err == nil {
				sockets = append(sockets, fd)
			} else {
				wire.CloseAll(fd)
			}
		}
		return err
	}
	err := cmp.Or(
		open(unix.AF_INET, unix.SOCK_DGRAM, 0, func(fd int) error {
			return unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 53}, Port: 53})
		}),
		open(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP, onlyRefusals))
	for _, address := range listen {
		family, local := unix.AF_INET6, unix.Sockaddr(nil)
		if len(address.IP) == 4 {
			family, local = unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte(address.IP), Port: address.Port}
		} else {
			local = &unix.SockaddrInet6{Addr: [16]byte(address.IP), Port: address.Port}
		}
		listenErr := open(family, unix.SOCK_STREAM, 0, func(fd int) error {
			return cmp.Or(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1), unix.Bind(fd, local), unix.Listen(fd, unix.SOMAXCONN))
		})
		if listenErr != nil && !errors.Is(listenErr, unix.EAFNOSUPPORT) { // a kernel may lack IPv6
			err = cmp.Or(err, fmt.Errorf("listen on port %d: %w", address.Port, listenErr))
		}
	}
	return sockets, err
}

// ReadRefusal returns the address of a connection that the kernel refused.
func ReadRefusal(fd int) (wire.Address, error) {
	var packet [64]byte
	if _, err := unix.Read(fd, packet[:]); err != nil {
		return wire.Address{}, err
	}
	return wire.Address{IP: packet[12:16], Port: int(binary.BigEndian.Uint16(packet[4*(packet[0]&0xf):]))}, nil
}

// onlyRefusals makes a raw socket see just the resets that answer a connection attempt.
func onlyRefusals(fd int) error {
	const resetAndAck = 0x14
	filter := []unix.SockFilter{
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},       // X = the length of the IP header
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: 13}, // TCP flags
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: resetAndAck, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_IND, K: 4}, // sequence number
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jf: 1},
		{Code: unix.BPF_RET, K: 64},
		{Code: unix.BPF_RET, K: 0},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}

func configureLoopback(listen []wire.Address) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer wire.CloseAll(fd)
	localRoute := func(family byte, destination []byte) error {
		route := unix.RtMsg{
			Family: family, Dst_len: byte(8 * len(destination)),
			Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
		}
		parts := []any{route, unix.RtAttr{Len: 8, Type: unix.RTA_OIF}, uint32(loopbackIndex)}
		if destination != nil {
			parts = append(parts, unix.RtAttr{Len: uint16(4 + len(destination)), Type: unix.RTA_DST}, destination)
		}
		return netlink(fd, unix.RTM_NEWROUTE, parts...)
	}
	err = cmp.Or(
		netlink(fd, unix.RTM_SETLINK, unix.IfInfomsg{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}),
		// libc asks for no IPv4 addresses on a machine that has only 127.0.0.1.
		netlink(fd, unix.RTM_NEWADDR, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: loopbackIndex},
			unix.RtAttr{Len: 8, Type: unix.IFA_LOCAL}, []byte{198, 18, 0, 1}),
		localRoute(unix.AF_INET, nil))
	for _, address := range listen {
		if len(address.IP) == 16 {
			_ = localRoute(unix.AF_INET6, address.IP) // it may be there already, or IPv6 be off
		}
	}
	return err
}

// netlink makes one request of the kernel's routing tables.
func netlink(fd int, kind uint16, parts ...any) error {
	header := unix.NlMsghdr{Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE}
	var message []byte
	for _, part := range append([]any{header}, parts...) {
		message, _ = binary.Append(message, binary.NativeEndian, part) // all parts have a fixed size
	}
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	var reply [256]byte
	if _, err := unix.Read(fd, reply[:]); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}
