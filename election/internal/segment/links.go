package segment

import (
	"net/netip"
	"slices"

	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Link is one of this host's links.
type Link struct {
	Index    int
	Name     string
	MACs     []record.MAC   // its own first; none if it does not speak ARP and NDP
	Up       bool           // and has carrier
	Parent   int            // for a macvlan, the index of the link beneath it
	Addrs    []netip.Prefix // those that vipd did not add
	Gateways []netip.Addr
	// OnLink are the routes that lead onto it with no gateway. A route that the kernel
	// still uses counts, even if the link has no carrier.
	OnLink []OnLinkRoute
	// OwnTable says that a routing table other than the main one sends by it. So the main
	// one may not tell how its replies leave.
	OwnTable bool
	// Bridged says that it is a bridge of this host, or rests on one.
	Bridged bool
	// VRF is the name of the VRF that it is in, if any.
	VRF string
}

// OnLinkRoute says that a subnet is reached directly.
type OnLinkRoute struct {
	Subnet netip.Prefix
	// Rank orders the routes of all links to one subnet. The kernel uses the lowest.
	Rank int
}

// LinkView is a link that the daemon must listen on.
type LinkView struct {
	Link
	Families [2]bool // it may carry IPv4, and IPv6, addresses of the file
	// VirtualMACs are those that the file would put on it. Probes for a holder go to them.
	VirtualMACs []record.MAC
	// Uplinks are the ports that lead to the network, if it is on a bridge.
	Uplinks []int
}

// links are this host's links. locate.go picks one for each address, and connected.go
// judges each. population.go and neighbours.go know whom to ask, and asking.go asks them.
type links struct {
	*shared
	senders   *senders
	announcer *announcer

	all []*link
	// provenBy has, for each member, the link that gossip with it proves to work.
	provenBy map[*peers.Member]*link
	outdated bool                      // provenBy, and each link's population
	bids     map[string]timing.Instant // when another host last bid for each group
}

// link is a Link, and what this host has worked out about it.
type link struct {
	Link
	use
	connection
	population
	acquaintances
	asking
	uplinks
	challenge
	probation
	rollCall
	opinion secondOpinion
	budgets [2]budget // of the watches, by family
}

// use is what the file wants of a link.
type use struct {
	used     bool         // by a group, or by gossip
	wanted   bool         // by a group that selects this host
	sample   []netip.Addr // one address of each group that uses it
	families [2]bool      // of the addresses that would go on it
	virtual  []*address   // those of them that have a virtual MAC
}

// site is a link, as the claims see it.
type site struct {
	link  *link
	among *links
}

func (s site) Name() string { return s.link.Name }
func (s site) Up() bool     { return s.link.Up }
func (s site) Gone() bool   { return s.among.find(s.link.Index) == nil }

// site is nil if l is.
func (ls *links) site(l *link) medium.Site {
	if l == nil {
		return nil
	}
	return site{l, ls}
}

func (l *link) mac() record.MAC {
	if len(l.MACs) == 0 {
		return record.MAC{}
	}
	return l.MACs[0]
}

// covers reports whether a is in one of l's subnets. Link-local ones tell nothing.
func (l *link) covers(a netip.Addr) bool {
	return !a.IsLinkLocalUnicast() && l.subnetOf(a).IsValid()
}

func (ls *links) carriesGossip(l *link) bool { return listsAddress(l.Addrs, ls.gossipAddr()) }

func listsAddress(addrs []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Addr() == a })
}

func (ls *links) gossipAddr() netip.Addr { return ls.Peers.Self().ID().Addr() }

func (ls *links) find(index int) *link {
	for _, l := range ls.all {
		if l.Index == index {
			return l
		}
	}
	return nil
}

func (ls *links) isOurs(mac record.MAC) bool {
	return slices.ContainsFunc(ls.all, func(l *link) bool { return slices.Contains(l.MACs, mac) })
}

func (ls *links) set(list []Link) {
	all := make([]*link, len(list))
	for i, now := range list {
		if all[i] = ls.find(now.Index); all[i] == nil {
			all[i] = &link{connection: connection{verdict: verdict{trouble: record.Connecting}}}
		}
		ls.update(all[i], now)
	}
	ls.all, ls.outdated = all, true
	for _, l := range all {
		ls.followUplink(l)
	}
	ls.Reach.Reassess()
}

func (ls *links) update(l *link, now Link) {
	was := l.Link
	l.Link = now
	if now.Up && !was.Up {
		l.cameUp(ls.Clock.Now())
		l.askedAt, l.challenge = timing.Never, challenge{}
		ls.announcer.reannounceSoon()
	}
	if now.Up != was.Up || !slices.Equal(now.Addrs, was.Addrs) {
		ls.Reach.SiteChanged(ls.site(l))
	}
	if was.Up && !slices.Equal(now.MACs, was.MACs) {
		ls.announcer.announce(ls.heldOn(l))
	}
}

// records lists the links in use, or with aliases, with the gossip link first.
func (ls *links) records() []record.LinkRecord {
	var out []record.LinkRecord
	for _, l := range ls.all {
		if !l.used && !ls.hasAliases(l) {
			continue
		}
		r := record.LinkRecord{Name: l.Name, MACs: l.MACs, Addrs: ls.ownAddrs(l), Virtual: ls.virtualRecords(l)}
		if l.wanted && l.Up {
			r.Company, r.Anchored, r.Routed = l.hasCompany, l.hasAnchor, l.hasGateway
		}
		if l.wanted && ls.Claims.Holding() > 0 {
			r.Neighbours = l.published
		}
		if ls.carriesGossip(l) {
			out = slices.Insert(out, 0, r)
		} else {
			out = append(out, r)
		}
	}
	return out
}

// hasAliases reports whether the file lists peers on l, away from gossip. Then it may list this
// host there too, and the members must know that address as this host's.
func (ls *links) hasAliases(l *link) bool {
	return ls.Peers.AnyListed(func(id record.HostID) bool {
		gossipThere := func(g *link) bool { return g.covers(id.Addr()) && ls.carriesGossip(g) }
		return l.covers(id.Addr()) && !slices.ContainsFunc(ls.all, gossipThere)
	})
}

// ownAddrs are a few of l's own addresses, with global ones before link-local ones.
func (ls *links) ownAddrs(l *link) []netip.Prefix {
	const most = 8
	var global, local []netip.Prefix
	for _, p := range l.Addrs {
		// The file's addresses are left out: the offers say what they are doing here.
		virtual := ls.virtualOn(l, p.Addr()) != nil || p.IsSingleIP() && l.hasSubnetAddress(family(p.Addr()))
		switch {
		case virtual && p.Addr() != ls.gossipAddr():
		case p.Addr().IsLinkLocalUnicast():
			local = append(local, p)
		default:
			global = append(global, p)
		}
	}
	all := append(global, local...)
	return all[:min(len(all), most)]
}

// hasSubnetAddress reports whether l has a global address of a family with more than a
// host prefix. Beside one, an address with a host prefix is likely some program's virtual one.
func (l *link) hasSubnetAddress(of int) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool {
		return family(p.Addr()) == of && !p.IsSingleIP() && !p.Addr().IsLinkLocalUnicast()
	})
}

func (ls *links) views() []LinkView {
	var out []LinkView
	for _, l := range ls.all {
		if l.families != [2]bool{} || ls.servesKnocks(l) {
			out = append(out, LinkView{Link: l.Link, Families: l.families, VirtualMACs: l.virtualMACs(), Uplinks: l.uplinkPorts()})
		}
	}
	return out
}
