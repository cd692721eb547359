package announce

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/qos"
)

var allNodesMAC = election.MAC{0x33, 0x33, 0, 0, 0, 1}

// plainAdvertisement gives the same bytes as encodeAnyNDP does for an announcement with the
// link's own MAC, in one allocation. Clients wait for thousands of these in a row.
func plainAdvertisement(addr netip.Addr, from station) []byte {
	const (
		bodyLen                  = 32
		routerFlag, overrideFlag = 0x80, 0x20 // RFC 4861, 4.4
		targetMACOption          = 2
	)
	flags := byte(overrideFlag)
	if from.router {
		flags |= routerFlag
	}
	target, allNodes := addr.As16(), netip.IPv6LinkLocalAllNodes().As16()
	b := binary.BigEndian.AppendUint16(make([]byte, 0, ipv6HeaderLen+bodyLen), 6<<12|qos.NetworkControl<<4)
	b = append(b, 0, 0, 0, bodyLen, unix.IPPROTO_ICMPV6, 255)
	b = append(append(b, target[:]...), allNodes[:]...)
	b = append(append(b, icmpAdvertisement, 0, 0, 0, flags, 0, 0, 0), target[:]...)
	b = append(append(b, targetMACOption, 1), from.mac[:]...)

	// The checksum covers the length, the protocol, both addresses and the body (RFC 8200, 8.1).
	sum := uint32(bodyLen + unix.IPPROTO_ICMPV6)
	for rest := b[8:]; len(rest) > 0; rest = rest[2:] {
		sum += uint32(binary.BigEndian.Uint16(rest))
	}
	binary.BigEndian.PutUint16(b[ipv6HeaderLen+2:], ^uint16((sum-1)%0xffff+1))
	return b
}
