package lab

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// datagramFrame builds a UDP datagram that goes to one MAC, and that no host can forward.
// The payload's length must be even.
func datagramFrame(from *Link, mac net.HardwareAddr, to netip.AddrPort, payload ...byte) []byte {
	const hops = 1
	source, length := from.addrLike(to.Addr()), byte(8+len(payload))
	ends := append(source.AsSlice(), to.Addr().AsSlice()...)
	port := binary.BigEndian.AppendUint16(nil, to.Port())
	body := slices.Concat(port, port, []byte{0, length, 0, 0}, payload)
	copy(body[6:], checksum(ends, []byte{0, unix.IPPROTO_UDP, 0, length}, body))
	if source.Is6() {
		return slices.Concat[[]byte](mac, from.MAC, []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, length, unix.IPPROTO_UDP, hops}, ends, body)
	}
	header := append([]byte{0x45, 0, 0, 20 + length, 0, 0, 0, 0, hops, unix.IPPROTO_UDP, 0, 0}, ends...)
	copy(header[10:], checksum(header))
	return slices.Concat[[]byte](mac, from.MAC, []byte{0x08, 0}, header, body)
}

// questionFrame builds the ARP or NDP request of a client that does not know where addr is,
// but sends it to one MAC.
func questionFrame(from *Link, mac net.HardwareAddr, addr netip.Addr) []byte {
	if addr.Is4() {
		return slices.Concat[[]byte](mac, from.MAC, []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1},
			from.MAC, from.Addr4().AsSlice(), make([]byte, 6), addr.AsSlice())
	}
	group := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(group[13:], addr.AsSlice()[13:])
	body := slices.Concat[[]byte]([]byte{135, 0, 0, 0, 0, 0, 0, 0}, addr.AsSlice(), []byte{1, 1}, from.MAC)
	return slices.Concat[[]byte](mac, from.MAC, ndpPacket(from.Addr6(), netip.AddrFrom16(group), body))
}

// ndpPacket builds what follows the two MACs in a frame, and fills in the body's checksum.
func ndpPacket(from, to netip.Addr, body []byte) []byte {
	ends, length := append(from.AsSlice(), to.AsSlice()...), byte(len(body))
	copy(body[2:], checksum(ends, []byte{0, unix.IPPROTO_ICMPV6, 0, length}, body))
	return slices.Concat([]byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, length, unix.IPPROTO_ICMPV6, 255}, ends, body)
}

// checksum is that of RFC 1071. It is never zero, which in UDP would mean "none".
func checksum(parts ...[]byte) []byte {
	var sum uint32
	for pair := range slices.Chunk(slices.Concat(parts...), 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	return binary.BigEndian.AppendUint16(nil, ^uint16(sum%0xffff))
}

// addrLike returns the link's own address in the family of another.
func (k *Link) addrLike(other netip.Addr) netip.Addr {
	if other.Is4() {
		return k.Addr4()
	}
	return k.Addr6()
}
