package session

import (
	"net/netip"
	"slices"

	"github.com/osrg/gobgp/v4/pkg/apiutil"
	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"

	"vipd/internal/bgp"
	"vipd/internal/config"
)

// paths keeps track of the routes that an engine has.
type paths struct {
	settings   Settings
	self       netip.Addr
	ipv4, ipv6 bool
	given      map[netip.Addr]path
}

type path struct {
	med        uint32
	attributes *config.RouteAttributes // may be nil
}

// update returns what the engine needs to match an offer. gobgp sends nothing for a path that it has already.
func (p *paths) update(o *Offer) (add, remove []*apiutil.Path) {
	for addr, metric := range o.Routes {
		want := path{metric, o.Attributes[addr]}
		if has, ok := p.given[addr]; p.carries(addr) && (!ok || has != want) {
			p.given[addr] = want
			add = append(add, p.build(addr, want))
		}
	}
	for addr, has := range p.given {
		if _, ok := o.Routes[addr]; !ok || !p.carries(addr) {
			delete(p.given, addr)
			remove = append(remove, p.build(addr, has))
		}
	}
	return add, remove
}

func (p *paths) carries(addr netip.Addr) bool { return addr.Is4() && p.ipv4 || addr.Is6() && p.ipv6 }

// build cannot fail: gobgp's constructors refuse only addresses that are not valid.
func (p *paths) build(addr netip.Addr, from path) *apiutil.Path {
	family := packet.RF_IPv4_UC
	if addr.Is6() {
		family = packet.RF_IPv6_UC
	}
	prefix, _ := packet.NewIPAddrPrefix(netip.PrefixFrom(addr, addr.BitLen()))
	// For a next hop in IPv4, gobgp makes a plain NEXT_HOP of this.
	nextHop, _ := packet.NewPathAttributeMpReachNLRI(family, []packet.PathNLRI{{NLRI: prefix}}, p.self)
	attrs := []packet.PathAttributeInterface{
		packet.NewPathAttributeOrigin(packet.BGP_ORIGIN_ATTR_TYPE_IGP), nextHop, packet.NewPathAttributeMultiExitDisc(from.med),
	}
	if from.attributes != nil {
		attrs = append(attrs, p.ofGroup(from.attributes)...)
	}
	return &apiutil.Path{Family: family, Nlri: prefix, Attrs: attrs}
}

func (p *paths) ofGroup(a *config.RouteAttributes) (attrs []packet.PathAttributeInterface) {
	// A router of the same AS would take a path with that number in it for a loop.
	if a.Prepend > 0 && !p.settings.internal() {
		copies := packet.NewAs4PathParam(packet.BGP_ASPATH_ATTR_TYPE_SEQ, slices.Repeat([]uint32{p.settings.LocalASN}, a.Prepend))
		attrs = append(attrs, packet.NewPathAttributeAsPath([]packet.AsPathParamInterface{copies}))
	}
	if a.LocalPref != nil && p.settings.internal() {
		attrs = append(attrs, packet.NewPathAttributeLocalPref(*a.LocalPref))
	}
	if len(a.Communities) > 0 {
		attrs = append(attrs, packet.NewPathAttributeCommunities(a.Communities))
	}
	var large []*packet.LargeCommunity
	for _, c := range a.LargeCommunities {
		large = append(large, packet.NewLargeCommunity(c[0], c[1], c[2]))
	}
	if large != nil {
		attrs = append(attrs, packet.NewPathAttributeLargeCommunities(large))
	}
	return attrs
}

func (p *paths) ranges() []bgp.Range {
	addrs := make([]netip.Addr, 0, len(p.given))
	for addr := range p.given {
		addrs = append(addrs, addr)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	ranges := []bgp.Range{}
	for _, addr := range addrs {
		if last := len(ranges) - 1; last >= 0 && ranges[last].Last.Next() == addr {
			ranges[last].Last = addr
		} else {
			ranges = append(ranges, bgp.Range{First: addr, Last: addr})
		}
	}
	return ranges
}
