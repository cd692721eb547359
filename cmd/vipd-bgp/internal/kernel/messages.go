// Package kernel reads what vipd-bgp must know of this host: the routes that the daemon has
// written, and the ways to the routers. It changes nothing.
package kernel

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// route is a route as the kernel sends it.
type route []byte

func (r route) valid() bool {
	return len(r) >= unix.SizeofRtMsg && (r[0] == unix.AF_INET || r[0] == unix.AF_INET6)
}

func (r route) bits() int               { return int(r[1]) }
func (r route) protocol() uint8         { return r[5] }
func (r route) unicast() bool           { return r[7] == unix.RTN_UNICAST }
func (r route) flags() uint32           { return number(r[8:]) }
func (r route) attrs() []byte           { return r[unix.SizeofRtMsg:] }
func (r route) attr(kind uint16) []byte { return nldump.Find(r.attrs(), kind) }
func (r route) table() uint32           { return cmp.Or(number(r.attr(unix.RTA_TABLE)), uint32(r[4])) }
func (r route) link() int               { return int(number(r.attr(unix.RTA_OIF))) }
func (r route) metric() uint32          { return number(r.attr(unix.RTA_PRIORITY)) }
func (r route) dst() netip.Addr         { return ip(r.attr(unix.RTA_DST)) }

// expired is true of an IPv6 route whose time is up, and which the kernel has yet to collect.
func (r route) expired() bool {
	const expires = 8 // in struct rta_cacheinfo
	info := r.attr(unix.RTA_CACHEINFO)
	return len(info) > expires && int32(number(info[expires:])) < 0
}

// address is an address as the kernel sends it.
type address []byte

func (a address) valid() bool             { return len(a) >= unix.SizeofIfAddrmsg && a.addr().IsValid() }
func (a address) link() int               { return int(number(a[4:])) }
func (a address) attr(kind uint16) []byte { return nldump.Find(a[unix.SizeofIfAddrmsg:], kind) }

func (a address) addr() netip.Addr {
	return cmp.Or(ip(a.attr(unix.IFA_LOCAL)), ip(a.attr(unix.IFA_ADDRESS)))
}

// number is 0 for an attribute that is absent.
func number(attr []byte) uint32 {
	if len(attr) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(attr)
}

func ip(attr []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(attr)
	return addr
}

// eachRoute lists a table, or with a link only the routes on it. An old kernel gives others too.
func eachRoute(family uint8, table uint32, link int, visit func(route) bool) error {
	body := make([]byte, unix.SizeofRtMsg)
	body[0] = family
	body = append(body, nl.NewRtAttr(unix.RTA_TABLE, nl.Uint32Attr(table)).Serialize()...)
	if link != 0 {
		body = append(body, nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(link))).Serialize()...)
	}
	return dump(unix.RTM_GETROUTE, body, func(m nldump.Message) bool { return !route(m.Body).valid() || visit(m.Body) })
}

// eachAddress lists all addresses, or those of a link. An old kernel gives others too.
func eachAddress(link int, visit func(address)) error {
	body := make([]byte, unix.SizeofIfAddrmsg)
	binary.NativeEndian.PutUint32(body[4:], uint32(link))
	return dump(unix.RTM_GETADDR, body, func(m nldump.Message) bool {
		if address(m.Body).valid() {
			visit(m.Body)
		}
		return true
	})
}

// dump may visit an entry more than once: a list that changed as it was read is read again,
// to find what the first reading skipped.
func dump(kind uint16, body []byte, visit func(nldump.Message) bool) error {
	const tries = 4
	for range tries {
		err := nldump.Each(nldump.Request{Family: unix.NETLINK_ROUTE, Type: kind, Body: body, Strict: true}, visit)
		if noSuchTableOrLink := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV); noSuchTableOrLink {
			return nil
		} else if !errors.Is(err, nldump.ErrInterrupted) {
			return err
		}
	}
	return nil
}
