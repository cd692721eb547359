package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// Hop is a neighbour.
type Hop struct {
	Addr netip.Addr
	Link int
}

// Gateways returns the next hops of the best default route of each family. Those of
// IPv4 may have IPv6 addresses. It reads no more of a large table than it must.
func Gateways() (ipv4, ipv6 []Hop, err error) {
	if ipv4, err = listGateways(unix.AF_INET); err != nil {
		return nil, nil, fmt.Errorf("find the default gateway: %w", err)
	}
	r, err := matchIPv6Zero()
	if err == nil && r.bits() == 0 {
		return ipv4, r.hops(), nil
	} else if errors.Is(err, unix.ENETUNREACH) {
		return ipv4, nil, nil
	}
	if ipv6, err = listGateways(unix.AF_INET6); err != nil {
		return nil, nil, fmt.Errorf("find the default gateway: %w", err)
	}
	return ipv4, ipv6, nil
}

// matchIPv6Zero returns the route for ::. That is nearly always the default one, which a list has last.
func matchIPv6Zero() (route, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, 0)
	request.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET6, Dst_len: 128, Flags: unix.RTM_F_FIB_MATCH}})
	request.AddData(nl.NewRtAttr(unix.RTA_DST, netip.IPv6Unspecified().AsSlice()))
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	if err != nil {
		return nil, err
	}
	if len(replies) == 0 || !route(replies[0]).valid() {
		return nil, unix.ENODATA
	}
	return replies[0], nil
}

func listGateways(family uint8) (best []Hop, err error) {
	var lowest uint32
	err = eachRoute(family, unix.RT_TABLE_MAIN, 0, func(r route) bool {
		if r.table() != unix.RT_TABLE_MAIN {
			return true
		}
		if r.bits() > 0 {
			return family == unix.AF_INET6 || r.dst().IsUnspecified() // IPv4 routes come in order
		}
		if hops := r.hops(); hops != nil && (best == nil || r.metric() < lowest) {
			best, lowest = hops, r.metric()
		}
		return true
	})
	return best, err
}

// hops leaves out those that the kernel does not use, and those without carrier if others have it.
func (r route) hops() []Hop {
	if !r.unicast() || r.expired() {
		return nil
	}
	var live, cut []Hop
	add := func(flags uint8, link int, attrs []byte) {
		hop := Hop{Addr: ip(nldump.Find(attrs, unix.RTA_GATEWAY)), Link: link}
		if via := nldump.Find(attrs, unix.RTA_VIA); len(via) > 2 {
			hop.Addr = ip(via[2:]) // after the family
		}
		switch {
		case !hop.Addr.IsValid() || flags&unix.RTNH_F_DEAD != 0:
		case flags&unix.RTNH_F_LINKDOWN != 0:
			cut = append(cut, hop)
		default:
			live = append(live, hop)
		}
	}
	add(uint8(r.flags()), r.link(), r.attrs())
	for rest := r.attr(unix.RTA_MULTIPATH); len(rest) >= unix.SizeofRtNexthop; {
		size := int(binary.NativeEndian.Uint16(rest))
		if size < unix.SizeofRtNexthop || size > len(rest) {
			break
		}
		add(rest[2], int(number(rest[4:])), rest[unix.SizeofRtNexthop:size])
		rest = rest[size:]
	}
	if live == nil {
		return cut
	}
	return live
}
