package lab

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// bulkProtocol marks the local routes of groups with bulk: true. The lab reads them with
// code of its own, so that it does not share the daemon's mistakes.
const bulkProtocol = 117

// BulkRoute is a local route that holds bulk addresses.
type BulkRoute struct {
	Prefix       netip.Prefix
	Link, Metric int
	// Left is how long an IPv6 route still works. One that has expired stays in the
	// kernel's listing for a while.
	Left time.Duration
}

func (r BulkRoute) expired() bool { return r.Prefix.Addr().Is6() && r.Left <= 0 }

func (r BulkRoute) addrs() (all []netip.Addr) {
	for a := r.Prefix.Addr(); r.Prefix.Contains(a); a = a.Next() {
		all = append(all, a)
	}
	return all
}

// BulkRoutes lists the host's, with those that have expired.
func (h *Host) BulkRoutes() []BulkRoute {
	h.lab.t.Helper()
	routes, err := h.listBulkRoutes()
	h.lab.must(err, "list the local routes of %s", h)
	return routes
}

// RemoveBulkRoute does what ip route del would.
func (h *Host) RemoveBulkRoute(r BulkRoute) {
	h.lab.t.Helper()
	err := h.Netlink().RouteDel(&netlink.Route{
		Dst: toIPNet(r.Prefix), LinkIndex: r.Link, Priority: r.Metric,
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, Protocol: bulkProtocol,
	})
	if !errors.Is(err, unix.ESRCH) {
		h.lab.must(err, "remove the route %s from %s", r.Prefix, h)
	}
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func (h *Host) listBulkRoutes() (routes []BulkRoute, err error) {
	messages, err := dump(func() (messages [][]byte, err error) {
		err = h.Do(func() error {
			socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
			if err != nil {
				return err
			}
			defer socket.Close()
			// So that the kernel filters, on a host with a large table.
			if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
				return err
			}
			request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
			request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
			request.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Table: unix.RT_TABLE_LOCAL, Protocol: bulkProtocol}})
			messages, err = request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
			return err
		})
		return messages, err
	})
	for _, m := range messages {
		if r, ok := parseBulkRoute(m); ok {
			routes = append(routes, r)
		}
	}
	return routes, err
}

func parseBulkRoute(data []byte) (r BulkRoute, ok bool) {
	if len(data) < unix.SizeofRtMsg || data[5] != bulkProtocol || data[7] != unix.RTN_LOCAL {
		return r, false
	}
	attrs, _ := syscall.ParseNetlinkRouteAttr(&syscall.NetlinkMessage{Header: syscall.NlMsghdr{Type: unix.RTM_NEWROUTE}, Data: data})
	for _, attr := range attrs {
		switch attr.Attr.Type {
		case unix.RTA_DST:
			r.Prefix = netip.PrefixFrom(toAddr(attr.Value), int(data[1]))
		case unix.RTA_OIF:
			r.Link = int(binary.NativeEndian.Uint32(attr.Value))
		case unix.RTA_PRIORITY:
			r.Metric = int(binary.NativeEndian.Uint32(attr.Value))
		case unix.RTA_CACHEINFO:
			r.Left = time.Duration(int32(binary.NativeEndian.Uint32(attr.Value[8:]))) * 10 * time.Millisecond
		}
	}
	return r, r.Prefix.IsValid()
}

// workingBulkRoutes leaves out those that have expired.
func (h *Host) workingBulkRoutes() (working []BulkRoute) {
	h.lab.t.Helper()
	for _, r := range h.BulkRoutes() {
		if !r.expired() {
			working = append(working, r)
		}
	}
	return working
}

// The rest is the observer's. The kernel tells of routes that are added and removed, but not
// of IPv4 routes that go with their link's last address, nor of an IPv6 route's expiry.

type hostRoute struct {
	host   *Host
	prefix netip.Prefix
	link   int
}

// noteRoute takes a route's arrival, renewal or removal.
func (o *Observer) noteRoute(h *Host, r BulkRoute, added bool) {
	at := hostRoute{h, r.Prefix, r.Link}
	_, known := o.routes[at]
	if added = added && !r.expired(); added {
		o.routes[at] = time.Now().Add(r.Left)
	} else {
		delete(o.routes, at)
	}
	if added && r.Prefix.Addr().Is6() {
		o.expireIn(r.Left)
	}
	if added == known {
		return
	}
	for _, addr := range r.addrs() {
		if o.addrs[addr] != nil {
			o.noteCopy(hostAddr{h, addr}, addrCopy{link: r.Link, bits: r.Prefix.Bits(), route: true}, added)
		}
	}
}

// noteLeaseEnd follows the removal of a lease link's address.
func (o *Observer) noteLeaseEnd(h *Host, link int) {
	for at := range o.routes {
		if at.host == h && at.link == link && at.prefix.Addr().Is4() {
			o.noteRoute(h, BulkRoute{Prefix: at.prefix, Link: link}, false)
		}
	}
}

// expireIn makes sure of a call of catchUp by then.
func (o *Observer) expireIn(d time.Duration) {
	if at := time.Now().Add(d); o.nextExpiry.IsZero() || at.Before(o.nextExpiry) {
		o.nextExpiry = at
		o.expiry.Reset(d)
	}
}

func (o *Observer) noteExpiries() {
	now := time.Now()
	if o.nextExpiry.IsZero() || now.Before(o.nextExpiry) {
		return
	}
	o.nextExpiry = time.Time{}
	for at, until := range o.routes {
		switch {
		case at.prefix.Addr().Is4():
		case now.Before(until):
			o.expireIn(until.Sub(now))
		default:
			o.noteRoute(at.host, BulkRoute{Prefix: at.prefix, Link: at.link}, false)
		}
	}
}
