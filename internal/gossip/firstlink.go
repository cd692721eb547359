package gossip

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/order"
)

var errNoSegment = errors.New("cluster.discover needs an Ethernet link where this host has an address of its own that is not link-local, and there is none yet")

// ownAddress is one that beacons could come from.
type ownAddress struct {
	netip.Prefix
	link election.Link
}

// forDiscovery is for a host that has only beacons to find the others. Hosts with one file must
// choose one segment and one family, so it takes those of the file's first address. It passes
// over addresses on whose link it has none of its own.
func (c chooser) forDiscovery(groups []config.Group) (Choice, error) {
	own := c.ownAddresses()
	if len(own) == 0 {
		return Choice{}, errNoSegment
	}
	for _, g := range groups {
		for _, a := range g.Addresses {
			if o, ok := beside(own, a); ok {
				return Choice{o.Addr(), rankShared}, nil
			}
		}
	}
	if i := slices.IndexFunc(own, func(o ownAddress) bool { return len(o.link.Gateways) > 0 }); i >= 0 {
		return Choice{own[i].Addr(), rankShared}, nil
	}
	return Choice{own[0].Addr(), rankGuessed}, nil
}

// ownAddresses lists the best first.
func (c chooser) ownAddresses() (own []ownAddress) {
	for _, l := range c.links {
		for _, p := range l.Addrs {
			if len(l.MACs) > 0 && c.plain(p) && !p.Addr().IsLinkLocalUnicast() {
				own = append(own, ownAddress{p, l})
			}
		}
	}
	// An address on a macvlan, or with a host prefix, may be another program's virtual one.
	order.Stable(own, func(a, b ownAddress) int {
		return cmp.Or(falseFirst(a.link.Parent != 0, b.link.Parent != 0),
			falseFirst(a.Addr().Is6(), b.Addr().Is6()), falseFirst(a.IsSingleIP(), b.IsSingleIP()))
	})
	return own
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// beside finds the own address that is nearest to a, on a's link.
func beside(own []ownAddress, a config.Address) (best ownAddress, ok bool) {
	nearest := apart
	for _, o := range own {
		if n := o.nearness(a); n > nearest {
			best, nearest = o, n
		}
	}
	return best, nearest > apart
}

// How near an own address is to a virtual one. Where they share a subnet, it is that subnet's length.
const (
	apart      = -3
	sameLink   = -2
	sameFamily = -1 // and the same link
)

func (o ownAddress) nearness(a config.Address) int {
	n := apart
	switch {
	case a.Interface == "":
	case a.Interface != o.link.Name:
		return apart
	case a.Addr.Is4() == o.Addr().Is4():
		n = sameFamily
	default:
		n = sameLink
	}
	try := func(subnet netip.Prefix) {
		if subnet.Bits() > 0 && subnet.Contains(a.Addr) && subnet.Contains(o.Addr()) {
			n = max(n, subnet.Bits())
		}
	}
	try(o.Prefix)
	try(netip.PrefixFrom(a.Addr, a.Bits))
	for _, r := range o.link.OnLink {
		try(r.Subnet)
	}
	return n
}

// ethernetOf finds the link that has a, among those that speak ARP and NDP.
func ethernetOf(links []election.Link, a netip.Addr) (election.Link, bool) {
	for i, l := range links {
		if len(l.MACs) > 0 && hasAddress(links[i:i+1], a) {
			return l, true
		}
	}
	return election.Link{}, false
}

// strands reports whether a host that stays on its present address would miss the beacons of
// hosts that choose c. A reload can do that, or a link that comes late.
func (c Choice) strands(present Choice, links []election.Link) bool {
	if c.rank != rankShared || !hasAddress(links, present.Addr) {
		return false
	}
	theirs, _ := ethernetOf(links, c.Addr)
	ours, _ := ethernetOf(links, present.Addr)
	return theirs.Index != ours.Index || c.Addr.Is4() != present.Addr.Is4()
}
