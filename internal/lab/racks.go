package lab

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// The subnets of routed addresses. No link is on them.
var (
	routed4 = netip.MustParsePrefix("10.100.0.0/16")
	routed6 = netip.MustParsePrefix("2001:db8:100::/64")
)

// Racks is a router with a client on the LAN, and with each host in a subnet of its own.
// Rack 1 is 10.0.1.0/24 and 2001:db8:1::/64. The router has address number 1 in every
// rack, and the hosts are 10.0.1.11, 10.0.2.12 and so on.
//
// The router spreads flows over equal routes by their ports. Host.Cut leaves it its carrier.
type Racks struct {
	Hosts          Hosts
	Router, Client *Host
}

// Racks adds a rack for each name, a router and a client. It starts no program.
func (l *Lab) Racks(names ...string) *Racks {
	l.t.Helper()
	segments := []*Segment{l.LAN}
	r := &Racks{Client: l.Client()}
	for _, name := range names {
		rack := l.addSegment(netip.MustParsePrefix(fmt.Sprintf("10.0.%d.0/24", len(l.segments))))
		segments = append(segments, rack)
		r.Hosts = append(r.Hosts, l.Host(name, rack))
	}
	r.Router = l.Gateway(segments...)
	r.Router.Sysctl("net.ipv4.fib_multipath_hash_policy", "1")
	r.Router.Sysctl("net.ipv6.fib_multipath_hash_policy", "1")
	return r
}

// Routed4 returns address number n of 10.100.0.0/16, which only a route can make reachable.
func Routed4(n int) netip.Addr { return nth(routed4, n) }

// Routed6 does the same for 2001:db8:100::/64.
func Routed6(n int) netip.Addr { return nth(routed6, n) }

// Routed returns routed address number n in each of the lab's families.
func (l *Lab) Routed(n int) []netip.Addr {
	switch l.Family {
	case IPv4:
		return []netip.Addr{Routed4(n)}
	case IPv6:
		return []netip.Addr{Routed6(n)}
	default:
		return []netip.Addr{Routed4(n), Routed6(n)}
	}
}

// Uplink returns the router's link in the rack of h.
func (r *Racks) Uplink(h *Host) *Link { return h.links[0].Segment.gateway }

// NextHops returns the hosts to which the router's kernel sends addr, in the order of Hosts.
func (r *Racks) NextHops(addr netip.Addr) Hosts {
	r.Router.lab.t.Helper()
	return r.AllNextHops()[addr]
}

// AllNextHops is NextHops for every address that the router has a host route to.
func (r *Racks) AllNextHops() map[netip.Addr]Hosts {
	r.Router.lab.t.Helper()
	all := map[netip.Addr]Hosts{}
	for addr, route := range r.Router.HostRoutes(mainTable) {
		links := []int{route.LinkIndex}
		for _, hop := range route.MultiPath {
			links = append(links, hop.LinkIndex)
		}
		for _, h := range r.Hosts {
			if slices.Contains(links, r.Uplink(h).Index) {
				all[addr] = append(all[addr], h)
			}
		}
	}
	return all
}

// WaitNextHops waits until the router sends addr to exactly these hosts, or to none.
func (r *Racks) WaitNextHops(addr netip.Addr, hosts ...*Host) {
	t := r.Router.lab.t
	t.Helper()
	var hops Hosts
	if !poll(Patience, pollEvery, func() bool {
		hops = r.NextHops(addr)
		return len(hops) == len(hosts) && len(hops.Without(hosts...)) == 0
	}) {
		t.Fatalf("waited %v for the router to send %s to %v; it sends it to %v", Patience, addr, hosts, hops)
	}
}

const mainTable = 254

// HostRoutes returns the best route to each single address in one of the host's tables.
func (h *Host) HostRoutes(table int) map[netip.Addr]netlink.Route {
	h.lab.t.Helper()
	routes, err := dump(func() ([]netlink.Route, error) {
		return h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: table}, netlink.RT_FILTER_TABLE)
	})
	h.lab.must(err, "list the routes of %s", h)
	best := map[netip.Addr]netlink.Route{}
	for _, route := range routes {
		if route.Dst == nil {
			continue
		}
		addr := toAddr(route.Dst.IP)
		bits, _ := route.Dst.Mask.Size()
		if other, seen := best[addr]; bits == addr.BitLen() && (!seen || route.Priority < other.Priority) {
			best[addr] = route
		}
	}
	return best
}
