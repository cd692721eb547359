package netif

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// routeQuery selects routes. A field that is zero selects all.
type routeQuery struct {
	family, protocol uint8
	table            uint32
	link             int // of any next hop
}

// each reads the routes one at a time, until visit returns false: a router has millions.
// An old kernel also gives those of other tables and links.
func (q routeQuery) each(visit func(routeMessage) bool) error {
	body := make([]byte, unix.SizeofRtMsg)
	body[0], body[5] = q.family, q.protocol
	if q.table != 0 {
		body = append(body, nl.NewRtAttr(unix.RTA_TABLE, nl.Uint32Attr(q.table)).Serialize()...)
	}
	if q.link != 0 {
		body = append(body, nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(q.link))).Serialize()...)
	}
	request := nldump.Request{Family: unix.NETLINK_ROUTE, Type: unix.RTM_GETROUTE, Body: body, Strict: true}
	err := nldump.Each(request, func(m nldump.Message) bool {
		r := routeMessage(m.Body)
		selected := isIPRoute(r) && r.protocol() == cmp.Or(q.protocol, r.protocol())
		return !selected || visit(r)
	})
	if noSuchTableOrLink := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV); err != nil && !noSuchTableOrLink {
		return fmt.Errorf("list routes: %w", err)
	}
	return nil
}

// routeMessage is an IP route as the kernel sends it. Its methods allocate nothing, so
// they can sift a large table for the few routes that are worth parsing.
type routeMessage []byte

func (m routeMessage) protocol() uint8 { return m[5] }
func (m routeMessage) inMain() bool    { return m[4] == unix.RT_TABLE_MAIN }

func (m routeMessage) attr(kind uint16) []byte { return nldump.Find(m[unix.SizeofRtMsg:], kind) }

func (m routeMessage) table() uint32 { return cmp.Or(number(m.attr(unix.RTA_TABLE)), uint32(m[4])) }

// link is 0 for a route with several next hops.
func (m routeMessage) link() int { return int(number(m.attr(unix.RTA_OIF))) }

func (m routeMessage) dst() netip.Prefix {
	addr, ok := netip.AddrFromSlice(m.attr(unix.RTA_DST))
	if !ok && m[0] == unix.AF_INET {
		addr = netip.IPv4Unspecified()
	} else if !ok {
		addr = netip.IPv6Unspecified()
	}
	return netip.PrefixFrom(addr, int(m[1]))
}

// mayLeadOntoLink is true for all routes for which leadsOntoLink is, and few others.
func (m routeMessage) mayLeadOntoLink() bool {
	return m.inMain() && m.attr(unix.RTA_GATEWAY) == nil && m.link() != 0 && isSubnet(m.dst())
}

func isSubnet(p netip.Prefix) bool {
	return p.Bits() > 0 && !p.IsSingleIP() && !p.Addr().IsMulticast() && !p.Addr().IsLinkLocalUnicast()
}

// number is 0 for an attribute that is absent.
func number(attr []byte) uint32 {
	if len(attr) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(attr)
}
