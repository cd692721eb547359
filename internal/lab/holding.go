package lab

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// vipd's marks in the kernel, at the default gossip port.
const (
	routeProtocol = 120
	linkGroup     = 1_000_000 + GossipPort
)

// VipdRoutes lists the routes that a group's routes key has put on the host, in all tables.
func (h *Host) VipdRoutes() []netlink.Route {
	h.lab.t.Helper()
	routes, err := dump(func() ([]netlink.Route, error) {
		filter := &netlink.Route{Protocol: routeProtocol, Table: unix.RT_TABLE_UNSPEC}
		return h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	})
	h.lab.must(err, "list the routes of %s", h)
	return routes
}

// VipdRules does the same for policy rules.
func (h *Host) VipdRules() []netlink.Rule {
	h.lab.t.Helper()
	rules, err := dump(func() ([]netlink.Rule, error) { return h.Netlink().RuleList(netlink.FAMILY_ALL) })
	h.lab.must(err, "list the rules of %s", h)
	return slices.DeleteFunc(rules, func(r netlink.Rule) bool { return r.Protocol != routeProtocol })
}

// VipdLinks lists the macvlans and the lease link that vipd has made on the host.
func (h *Host) VipdLinks() []netlink.Link {
	h.lab.t.Helper()
	links, err := dump(h.Netlink().LinkList)
	h.lab.must(err, "list the links of %s", h)
	return slices.DeleteFunc(links, func(l netlink.Link) bool { return l.Attrs().Group != linkGroup })
}

// wipeHolding removes those three kinds, and bulk addresses.
func (h *Host) wipeHolding() {
	h.lab.t.Helper()
	for _, r := range h.VipdRules() {
		h.lab.must(h.Netlink().RuleDel(&r), "remove a rule of %s", h)
	}
	for _, r := range h.VipdRoutes() {
		if err := h.Netlink().RouteDel(&r); !errors.Is(err, unix.ESRCH) {
			h.lab.must(err, "remove a route of %s", h)
		}
	}
	for _, r := range h.BulkRoutes() {
		h.RemoveBulkRoute(r)
	}
	for _, l := range h.VipdLinks() {
		h.lab.must(h.Netlink().LinkDel(l), "remove a link of %s", h)
	}
}

// PinNeighbour gives the host a static entry for addr on eth0, so that it ignores announcements.
func (h *Host) PinNeighbour(addr netip.Addr, mac net.HardwareAddr) {
	h.lab.t.Helper()
	entry := &netlink.Neigh{LinkIndex: h.Link(0).Index, IP: addr.AsSlice(), HardwareAddr: mac, State: netlink.NUD_PERMANENT}
	h.lab.must(h.Netlink().NeighSet(entry), "pin %s on %s", addr, h)
}
