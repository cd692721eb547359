package beacon

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Group is where a host with the given address sends its beacons. Every host is in
// these groups, and no router forwards them. A switch floods them even if it snoops
// on IGMP and MLD (RFC 4541, 2.1.2 and 3), so no querier is needed.
func Group(self netip.Addr) netip.Addr {
	if self.Is4() {
		return netip.AddrFrom4([4]byte{224, 0, 0, 1})
	}
	return netip.IPv6LinkLocalAllNodes()
}

// Site is where a host sends and hears beacons.
type Site struct {
	Self  netip.AddrPort // its gossip address
	Link  string
	Index int // of the link
}

type socket struct {
	*net.UDPConn
	to     netip.AddrPort
	source []byte // a control message, since the kernel might choose a virtual address
}

// listen binds to the group itself, which leaves the port free for gossip. Package
// net would bind to the wildcard address.
func listen(at Site) (*socket, error) {
	self, port := at.Self.Addr(), int(at.Self.Port())
	s := &socket{to: netip.AddrPortFrom(Group(self), at.Self.Port())}
	var group unix.Sockaddr
	var family, level, hops, loop int
	if self.Is4() {
		family, level, hops, loop = unix.AF_INET, unix.SOL_IP, unix.IP_MULTICAST_TTL, unix.IP_MULTICAST_LOOP
		group = &unix.SockaddrInet4{Addr: s.to.Addr().As4(), Port: port}
		s.source = unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: int32(at.Index), Spec_dst: self.As4()})
	} else {
		family, level, hops, loop = unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_MULTICAST_HOPS, unix.IPV6_MULTICAST_LOOP
		group = &unix.SockaddrInet6{Addr: s.to.Addr().As16(), Port: port}
		s.source = unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: uint32(at.Index), Addr: self.As16()})
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "beacons")
	defer file.Close()
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), // for another cluster on this host
		unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1),      // for an IPv6 address that is still tentative
		unix.SetsockoptInt(fd, level, hops, 1),
		unix.SetsockoptInt(fd, level, loop, 0),
	); err != nil {
		return nil, err
	}
	if err := unix.BindToDevice(fd, at.Link); err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, group); err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	s.UDPConn = conn.(*net.UDPConn)
	return s, nil
}

func (s *socket) send(packet []byte) error {
	_, _, err := s.WriteMsgUDPAddrPort(packet, s.source, s.to)
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err // the addresses around it would only confuse
	}
	return err
}
