package netif

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/order"
)

// ways is what the routing tables say about each link.
type ways struct {
	gateways map[int][]netip.Addr // the default routes' next hops
	onLink   map[int][]election.OnLinkRoute
	ownTable map[int]bool // another table sends by it

	subnets map[netip.Prefix]bool // of onLink
	links   map[int]bool          // that have such routes, in use or not
	// large says that there are many routes.
	large bool
	// sifted says that many are on-link, so only those around an own address were kept.
	sifted bool
}

// listWays reads the routes one at a time, and keeps only the few that it needs.
func listWays(mark Mark, own map[netip.Addr]int) (ways, error) {
	w := ways{gateways: map[int][]netip.Addr{}, ownTable: map[int]bool{}, subnets: map[netip.Prefix]bool{}, links: map[int]bool{}}
	var onLink []route
	var count int
	err := routeQuery{}.each(func(b routeMessage) bool {
		switch count++; {
		case isDefaultRoute(b):
			w.noteGateways(0, b[unix.SizeofRtMsg:])
		case isPolicyRoute(b):
			// The monitor does not follow these. They matter only once a link is down, and that causes a new listing.
			w.ownTable[b.link()] = true
		case b.mayLeadOntoLink() && (!w.sifted || surroundsAny(b.dst(), own)):
			r, inUse := parseRoute(b)
			if !r.leadsOntoLink(mark) {
				break
			}
			if w.links[r.link] = true; inUse {
				onLink = append(onLink, r)
			}
			if !w.sifted && len(onLink) > manyRoutes+len(own) {
				onLink, w.sifted = slices.DeleteFunc(onLink, func(r route) bool { return !surroundsAny(r.dst, own) }), true
			}
		}
		return true
	})
	if err != nil {
		return ways{}, err
	}
	for _, r := range onLink {
		w.subnets[r.dst] = true
	}
	for link := range w.gateways {
		w.links[link] = true
	}
	w.onLink, w.large = rankOnLink(onLink), count > manyRoutes
	return w, nil
}

// sharesSubnet reports whether another link is on one of this link's subnets.
func (w ways) sharesSubnet(link int) bool {
	subnets := map[netip.Prefix]bool{}
	for _, r := range w.onLink[link] {
		subnets[r.Subnet] = true
	}
	for other, routes := range w.onLink {
		if other != link && slices.ContainsFunc(routes, func(r election.OnLinkRoute) bool { return subnets[r.Subnet] }) {
			return true
		}
	}
	return false
}

func surroundsAny(subnet netip.Prefix, addrs map[netip.Addr]int) bool {
	for a := range addrs {
		if subnet.Contains(a) {
			return true
		}
	}
	return false
}

func isDefaultRoute(b []byte) bool {
	return isIPRoute(b) && b[1] == 0 && b[4] == unix.RT_TABLE_MAIN
}

func isPolicyRoute(b []byte) bool {
	return len(b) >= unix.SizeofRtMsg && b[4] != unix.RT_TABLE_MAIN && b[4] != unix.RT_TABLE_LOCAL && b[7] == unix.RTN_UNICAST
}

// noteGateways takes the attributes of a default route, or those of one of its
// next hops and that hop's link.
func (w ways) noteGateways(link int, attrs []byte) {
	var gateway netip.Addr
	d, err := netlink.NewAttributeDecoder(attrs)
	for err == nil && d.Next() {
		switch d.Type() {
		case unix.RTA_OIF:
			link = int(d.Uint32())
		case unix.RTA_GATEWAY:
			gateway, _ = netip.AddrFromSlice(d.Bytes())
		case unix.RTA_MULTIPATH:
			for hops := d.Bytes(); len(hops) >= unix.SizeofRtNexthop; {
				size := min(max(int(binary.NativeEndian.Uint16(hops)), unix.SizeofRtNexthop), len(hops))
				w.noteGateways(int(binary.NativeEndian.Uint32(hops[4:])), hops[unix.SizeofRtNexthop:size])
				hops = hops[size:]
			}
		}
	}
	if gateway = gateway.Unmap(); gateway.IsValid() && !slices.Contains(w.gateways[link], gateway) {
		w.gateways[link] = append(w.gateways[link], gateway)
	}
}

// leadsOntoLink reports whether r says that a subnet is reached with no gateway,
// and is not a route of vipd's own, or of one of its addresses.
func (r route) leadsOntoLink(mark Mark) bool {
	ofOurAddress := r.proto == unix.RTPROT_KERNEL && r.metric == uint32(mark)
	ours := ofOurAddress || r.proto == shadowProtocol || r.proto == standInProtocol || r.proto == mark.protocol()
	allByOneLink := r.link != 0 && !r.narrow
	return isSubnet(r.dst) && !ours && allByOneLink && r.direct()
}

// direct reports whether r's packets go to their destinations as they are.
func (r route) direct() bool {
	d, err := netlink.NewAttributeDecoder([]byte(r.path))
	for err == nil && d.Next() {
		switch d.Type() {
		case unix.RTA_GATEWAY, unix.RTA_VIA, unix.RTA_MULTIPATH, unix.RTA_ENCAP:
			return false
		}
	}
	return err == nil
}

// rankOnLink sorts routes, given in the kernel's order, by link.
func rankOnLink(routes []route) map[int][]election.OnLinkRoute {
	order.Stable(routes, func(a, b route) int {
		return cmp.Or(a.dst.Compare(b.dst), cmp.Compare(a.metric, b.metric), cmp.Compare(b.favour, a.favour))
	})
	byLink, ranks := map[int][]election.OnLinkRoute{}, map[netip.Prefix]int{}
	for _, r := range routes {
		// A link's second route to a subnet tells nothing new.
		if known := byLink[r.link]; len(known) == 0 || known[len(known)-1].Subnet != r.dst {
			byLink[r.link] = append(known, election.OnLinkRoute{Subnet: r.dst, Rank: ranks[r.dst]})
			ranks[r.dst]++
		}
	}
	return byLink
}
