package quiet

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Address is where a packet goes, or where it came from, in the kernel's form.
type Address struct {
	raw  unix.RawSockaddrAny
	size uint32
}

// IP returns the address of an IP socket. It leaves out a zone.
func IP(to netip.AddrPort) Address { return IPOnLink(to, 0) }

// IPOnLink is IP with the index of a link, which a link-local IPv6 address needs.
func IPOnLink(to netip.AddrPort, link int) (a Address) {
	if to.Addr().Is4() {
		*a.inet4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: swapped(to.Port()), Addr: to.Addr().As4()}
		a.size = unix.SizeofSockaddrInet4
		return a
	}
	*a.inet6() = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: swapped(to.Port()), Addr: to.Addr().As16(), Scope_id: uint32(link)}
	a.size = unix.SizeofSockaddrInet6
	return a
}

// Ethernet returns the address of a packet socket.
func Ethernet(link int, protocol uint16, mac [6]byte) (a Address) {
	*a.linkLayer() = unix.RawSockaddrLinklayer{Family: unix.AF_PACKET, Protocol: swapped(protocol), Ifindex: int32(link), Halen: uint8(len(mac))}
	copy(a.linkLayer().Addr[:], mac[:])
	a.size = unix.SizeofSockaddrLinklayer
	return a
}

// Path returns the address of a Unix socket. A first character of @ makes it abstract.
// One that is too long gives an address to which nothing can be sent.
func Path(path string) (a Address) {
	bytes := (*[unix.SizeofSockaddrUnix]byte)(unsafe.Pointer(&a.raw))
	const family = 2 // bytes before the path
	if path == "" || len(path) > len(bytes)-family {
		return a
	}
	a.raw.Addr.Family, a.size = unix.AF_UNIX, uint32(family+copy(bytes[family:], path))
	if path[0] == '@' {
		bytes[family] = 0
	}
	return a
}

// AddrPort has no zone. It is not valid unless the address is an IP socket's.
func (a *Address) AddrPort() netip.AddrPort {
	switch a.raw.Addr.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4(a.inet4().Addr), swapped(a.inet4().Port))
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.inet6().Addr), swapped(a.inet6().Port))
	}
	return netip.AddrPort{}
}

// MAC reports false unless the address is a packet socket's, on Ethernet.
func (a *Address) MAC() (mac [6]byte, ok bool) {
	if a.raw.Addr.Family != unix.AF_PACKET || int(a.linkLayer().Halen) != len(mac) {
		return mac, false
	}
	return [6]byte(a.linkLayer().Addr[:]), true
}

func (a *Address) inet4() *unix.RawSockaddrInet4 {
	return (*unix.RawSockaddrInet4)(unsafe.Pointer(&a.raw))
}

func (a *Address) inet6() *unix.RawSockaddrInet6 {
	return (*unix.RawSockaddrInet6)(unsafe.Pointer(&a.raw))
}

func (a *Address) linkLayer() *unix.RawSockaddrLinklayer {
	return (*unix.RawSockaddrLinklayer)(unsafe.Pointer(&a.raw))
}

// swapped turns the host's byte order into the network's, and back.
func swapped(n uint16) uint16 {
	var b [2]byte
	binary.BigEndian.PutUint16(b[:], n)
	return binary.NativeEndian.Uint16(b[:])
}
