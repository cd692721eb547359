package netif

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// route is an entry of a routing table, in a form that can be compared and sent back.
type route struct {
	dst    netip.Prefix
	table  uint32     // 0 is the main one
	source netip.Addr // preferred
	via    netip.Addr // as path has it, if there is one next hop
	metric uint32
	proto  uint8
	scope  uint8
	onLink bool
	// link is 0 unless this is a plain unicast route that leaves by one link.
	link int
	// path is the kernel's attributes for next hops, MTU and the like, kept as they
	// came so that a copy loses nothing.
	path string
	// favour is the router's preference (RFC 4191): -1, 0 or 1.
	favour int8
	// narrow says that it applies only to some sources, or one type of service.
	narrow bool
	from   netip.Prefix // those sources, if any
	// throw sends the look-up on to the next rule.
	throw bool
	// local makes a route that is sent deliver to this host.
	local bool
}

// pathBy is the path of a route that leaves by a link, through a gateway, or both.
func pathBy(link int, via netip.Addr) string {
	var path []byte
	if via.IsValid() {
		path = nl.NewRtAttr(unix.RTA_GATEWAY, via.AsSlice()).Serialize()
	}
	if link != 0 {
		path = append(path, nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(link))).Serialize()...)
	}
	return string(path)
}

// parseRoute reports false for what is not in the main table, or is not in use. The
// kernel calls a route dead if its link has no carrier and ignore_routes_with_linkdown is set.
func parseRoute(b []byte) (route, bool) {
	if !isIPRoute(b) || b[4] != unix.RT_TABLE_MAIN {
		return route{}, false
	}
	return parseAnyRoute(b)
}

func isIPRoute(b []byte) bool {
	return len(b) >= unix.SizeofRtMsg && (b[0] == unix.AF_INET || b[0] == unix.AF_INET6)
}

// parseAnyRoute is parseRoute for an IP route of any table.
func parseAnyRoute(b []byte) (r route, ok bool) {
	flags := binary.NativeEndian.Uint32(b[8:])
	r = route{narrow: b[2] != 0 || b[3] != 0, proto: b[5], scope: b[6], onLink: flags&unix.RTNH_F_ONLINK != 0}
	d, err := netlink.NewAttributeDecoder(b[unix.SizeofRtMsg:])
	if err != nil || flags&unix.RTM_F_CLONED != 0 {
		return r, false
	}
	inUse := flags&unix.RTNH_F_DEAD == 0
	dst, path := netip.IPv4Unspecified(), netlink.NewAttributeEncoder()
	if b[0] == unix.AF_INET6 {
		dst = netip.IPv6Unspecified()
	}
	for d.Next() {
		switch kind := d.Type(); kind {
		case unix.RTA_DST:
			dst, _ = netip.AddrFromSlice(d.Bytes())
		case unix.RTA_SRC:
			from, _ := netip.AddrFromSlice(d.Bytes())
			r.from = netip.PrefixFrom(from, int(b[2]))
		case unix.RTA_TABLE:
			if table := d.Uint32(); table != unix.RT_TABLE_MAIN {
				r.table = table
			}
		case unix.RTA_GATEWAY:
			r.via, _ = netip.AddrFromSlice(d.Bytes())
			path.Bytes(kind, d.Bytes())
		case unix.RTA_PREFSRC:
			r.source, _ = netip.AddrFromSlice(d.Bytes())
		case unix.RTA_PRIORITY:
			r.metric = d.Uint32()
		case unix.RTA_PREF:
			r.favour = int8(d.Uint8()<<6) >> 6
		case unix.RTA_CACHEINFO:
			// An expired route is listed until the kernel collects it.
			if info := d.Bytes(); len(info) >= 12 && int32(binary.NativeEndian.Uint32(info[8:])) < 0 {
				inUse = false
			}
		case unix.RTA_OIF:
			r.link = int(d.Uint32())
			path.Bytes(kind, d.Bytes())
		case unix.RTA_MULTIPATH:
			hops := d.Bytes()
			r.link = tidyHops(hops)
			path.Bytes(kind, hops)
		case unix.RTA_VIA, unix.RTA_METRICS, unix.RTA_FLOW, unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE:
			path.Bytes(kind, d.Bytes())
		}
	}
	if b[7] != unix.RTN_UNICAST {
		r.link, r.throw = 0, b[7] == unix.RTN_THROW
	}
	encoded, err := path.Encode()
	r.dst, r.path = netip.PrefixFrom(dst, int(b[1])), string(encoded)
	return r, inUse && err == nil && d.Err() == nil && r.dst.IsValid()
}

// tidyHops clears the flags that the kernel reports but does not accept, and
// returns the link that all the hops share, or 0.
func tidyHops(hops []byte) (link int) {
	for first := true; len(hops) >= unix.SizeofRtNexthop; first = false {
		hops[2] &= unix.RTNH_F_ONLINK
		if index := int(binary.NativeEndian.Uint32(hops[4:])); first {
			link = index
		} else if index != link {
			link = 0
		}
		hops = laterHops(hops)
	}
	return link
}

// spreadsOver reports whether r has several next hops, and one of them is on the link.
func (r route) spreadsOver(link int) bool {
	attrs, _ := netlink.UnmarshalAttributes([]byte(r.path)) // parseAnyRoute has encoded them
	for _, a := range attrs {
		for hops := a.Data; a.Type == unix.RTA_MULTIPATH && len(hops) >= unix.SizeofRtNexthop; hops = laterHops(hops) {
			if int(binary.NativeEndian.Uint32(hops[4:])) == link {
				return true
			}
		}
	}
	return false
}

func laterHops(hops []byte) []byte {
	size := (int(binary.NativeEndian.Uint16(hops)) + 3) &^ 3
	return hops[min(max(size, unix.SizeofRtNexthop), len(hops)):]
}

// send adds or deletes r. Only IPv6 routes can be given a life.
func (r route) send(conn *netlink.Conn, kind netlink.HeaderType, flags netlink.HeaderFlags, life time.Duration) error {
	header := []byte{unix.AF_INET, byte(r.dst.Bits()), 0, 0, unix.RT_TABLE_MAIN, r.proto, r.scope, unix.RTN_UNICAST, 0, 0, 0, 0}
	if r.local {
		header[7] = unix.RTN_LOCAL
	}
	if r.onLink {
		binary.NativeEndian.PutUint32(header[8:], unix.RTNH_F_ONLINK)
	}
	e := netlink.NewAttributeEncoder()
	e.Bytes(unix.RTA_DST, r.dst.Addr().AsSlice())
	e.Uint32(unix.RTA_PRIORITY, r.metric)
	if r.table != 0 {
		e.Uint32(unix.RTA_TABLE, r.table)
	}
	if r.source.IsValid() {
		e.Bytes(unix.RTA_PREFSRC, r.source.AsSlice())
	}
	if r.dst.Addr().Is6() {
		if header[0] = unix.AF_INET6; life > 0 {
			e.Uint32(unix.RTA_EXPIRES, uint32(life/time.Second))
		}
	}
	attrs, err := e.Encode()
	if err == nil {
		_, err = conn.Execute(netlink.Message{
			Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | flags},
			Data:   append(append(header, attrs...), r.path...),
		})
	}
	return err
}
