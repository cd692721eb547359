package segment

import (
	"net/netip"
	"slices"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// population is who should be on a link.
type population struct {
	members  []memberLink
	unheard  []netip.Addr // listed peers in its subnets that have sent no record
	gateways []netip.Addr // other than virtual addresses, and members
	hosts    int          // how many other hosts may be on it
	// anchors is how many machines should reply there. The gateways count as one.
	anchors int
	// gatewayDecides says that a split of the link would leave gossip whole. So one side
	// must do without a holder, and that should not be the gateway's.
	gatewayDecides bool
}

// memberLink is a member's link to the same segment.
type memberLink struct {
	member *peers.Member
	link   *record.LinkRecord
}

// askable reports whether the member has an address of its own on the link.
func (m memberLink) askable() bool { return len(m.link.Addrs) > 0 && len(m.link.MACs) > 0 }

// neighbour is how to ask a member that is askable.
func (m memberLink) neighbour() Neighbour {
	return Neighbour{Addr: m.link.Addrs[0].Addr(), MAC: m.link.MACs[0]}
}

func (m memberLink) has(a netip.Addr) bool { return listsAddress(m.link.Addrs, a) }

// canAsk reports whether p has an address of its own on l's segment.
func (l *link) canAsk(p *peers.Member) bool {
	return l.anyMember(func(m memberLink) bool { return m.member == p && m.askable() })
}

func (ls *links) membersChanged() { ls.outdated = true }

// countHosts works out which members share each link.
func (ls *links) countHosts() {
	ls.provenBy, ls.outdated = map[*peers.Member]*link{}, false
	unheard := ls.Peers.Unresolved() + ls.unheardHosts()
	for _, l := range ls.all {
		l.population = population{hosts: unheard, anchors: unheard}
		if !l.used {
			continue
		}
		for _, p := range ls.Peers.Others() {
			l.count(p)
			if l.covers(p.ID().Addr()) && ls.carriesGossip(l) {
				ls.provenBy[p] = l
			}
		}
		ls.countGateways(l)
		// A crowd would send the gateway too many questions.
		l.gatewayDecides = len(l.gateways) > 0 && l.anchors > 2 && !ls.carriesGossip(l) && !ls.Clock.Crowded()
		ls.reviewNeighbours(l)
		l.forgetUplinks(func(mac record.MAC) bool { return ls.senders.owner(mac) == nil })
	}
}

// unheardHosts is how many hosts, at least, are behind the listed peers that have sent no
// record. A file may list each host once for each family and link.
func (ls *links) unheardHosts() (most int) {
	type place struct{ family, link int }
	peersAt := map[place]int{}
	for _, p := range ls.Peers.Others() {
		if a := p.ID().Addr(); p.Record() == nil && p.Listed() {
			at := place{family(a), slices.IndexFunc(ls.all, func(l *link) bool { return l.covers(a) })}
			peersAt[at]++
			most = max(most, peersAt[at])
		}
	}
	return most
}

// count adds p to l's population, if it may be there.
func (l *link) count(p *peers.Member) {
	if p.Record() == nil {
		if p.Listed() && l.covers(p.ID().Addr()) {
			l.unheard = append(l.unheard, p.ID().Addr())
		}
		return
	}
	theirs := l.counterpart(p.Record())
	if theirs == nil {
		return
	}
	m := memberLink{p, theirs}
	l.members = append(l.members, m)
	if !p.Left() {
		l.hosts++
	}
	if !p.Left() && m.askable() {
		l.anchors++
	}
}

// countGateways leaves out a gateway that would be lost with one of the hosts.
func (ls *links) countGateways(l *link) {
	for _, a := range l.Gateways {
		aHost := slices.Contains(l.unheard, a) || l.anyMember(func(m memberLink) bool { return m.has(a) })
		if !aHost && ls.virtualOn(l, a) == nil {
			l.gateways = append(l.gateways, a)
		}
	}
	if len(l.gateways) > 0 {
		l.anchors++
	}
}

// counterpart finds a member's link on l's segment: the one on which it would put an
// address that we would put on l, or else one in l's subnets.
func (l *link) counterpart(r *record.Record) *record.LinkRecord {
	for _, a := range l.sample {
		if g := r.Lists(a); g != nil {
			if theirs := record.LinkNamed(r, g.Offer(a).Link); theirs != nil {
				return theirs
			}
		}
	}
	for i, theirs := range r.Links {
		if slices.ContainsFunc(theirs.Addrs, func(p netip.Prefix) bool { return l.covers(p.Addr()) }) {
			return &r.Links[i]
		}
	}
	return nil
}
