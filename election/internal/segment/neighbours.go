package segment

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const maxNeighbours = 16

// population is the cluster's hosts on a link.
type population struct {
	members []memberLink
	unheard []netip.Addr // listed peers in its subnets that have sent no record
	hosts   int          // how many other hosts may be on it
}

// memberLink is a member's link to the same segment.
type memberLink struct {
	member *peers.Member
	link   *record.LinkRecord
}

func (m memberLink) neighbour() (Neighbour, bool) {
	if len(m.link.Addrs) == 0 || len(m.link.MACs) == 0 {
		return Neighbour{}, false
	}
	return Neighbour{m.link.Addrs[0].Addr(), m.link.MACs[0]}, true
}

// asking is the search for a machine that replies on a link.
type asking struct {
	neighbours        []Neighbour // that are not members, the newest first
	witness           Neighbour   // who replied last
	askedAt, listedAt timing.Instant
	tries             int // since the last reply
	turn              int
}

func (ls *links) membersChanged() { ls.outdated = true }

// countHosts works out which members share each link.
func (ls *links) countHosts() {
	ls.provenBy, ls.outdated = map[*peers.Member]*link{}, false
	for _, l := range ls.all {
		l.population = population{hosts: ls.Peers.Unresolved()}
		if !l.used {
			continue
		}
		// A member that was heard before its record came was taken for a neighbour. Once
		// it is lost, it would take turns from those who can still reply.
		l.neighbours = slices.DeleteFunc(l.neighbours, func(n Neighbour) bool { return ls.senders.owner(n.MAC) != nil })
		for _, p := range ls.Peers.Others() {
			l.count(p)
			if l.covers(p.ID().Addr()) && ls.carriesGossip(l) {
				ls.provenBy[p] = l
			}
		}
	}
}

// count adds p to l's population, if it may be there.
func (l *link) count(p *peers.Member) {
	if p.Record() == nil {
		if p.Listed() {
			l.hosts++
		}
		if p.Listed() && l.covers(p.ID().Addr()) {
			l.unheard = append(l.unheard, p.ID().Addr())
		}
		return
	}
	if theirs := l.counterpart(p.Record()); theirs != nil {
		l.members = append(l.members, memberLink{p, theirs})
		if !p.Left() {
			l.hosts++
		}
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

func (ls *links) noteNeighbour(l *link, n Neighbour) {
	ownAddress := n.Addr.IsValid() && !n.Addr.IsUnspecified() && !ls.Catalog.Has(n.Addr)
	if !ownAddress || slices.Contains(l.neighbours, n) || ls.senders.owner(n.MAC) != nil {
		return
	}
	l.neighbours = slices.Insert(l.neighbours[:min(len(l.neighbours), maxNeighbours-1)], 0, n)
	if l.wanted && ls.Clock.Since(l.repliedAt) > ls.Clock.AskNewNeighbourAfter() {
		ls.query(l, n)
	}
}

// ask asks someone on l for a reply, unless we did within every.
func (ls *links) ask(l *link, every time.Duration) {
	if ls.Clock.Since(l.askedAt) >= every {
		l.askedAt, l.tries, l.turn = ls.Clock.Now(), l.tries+1, l.turn+1
		ls.askNow(l)
	}
	ls.Clock.WakeAt(l.askedAt.Add(every))
}

// askNow makes its first try as cheap as it can, and its later ones broad.
func (ls *links) askNow(l *link) {
	pinged := ls.pingMembers(l)
	if l.tries == 1 {
		if pinged {
			return
		}
		quiet := ls.Clock.Since(l.repliedAt)
		if l.witness.Addr.IsValid() && timing.AskAfter <= quiet && quiet < timing.WitnessGoodFor {
			ls.query(l, l.witness)
			return
		}
	}
	if ls.Clock.Since(l.listedAt) > timing.ListNeighboursEvery {
		l.listedAt = ls.Clock.Now()
		ls.out.ListNeighbours = append(ls.out.ListNeighbours, l.Index)
	}
	kinds := l.witnesses()
	for i := range min(2, len(kinds)) {
		n := l.turn*2 + i
		kind := kinds[n%len(kinds)]
		ls.query(l, kind[n/len(kinds)%len(kind)])
	}
}

// pingMembers pings up to two members through l, which costs no ARP. Each host starts
// at a place of its own.
func (ls *links) pingMembers(l *link) (found bool) {
	pinged, start := 0, l.turn+int(ls.Peers.Self().Hash()>>48)
	for i := 0; i < len(l.members) && pinged < 2; i++ {
		p := l.members[(start+i)%len(l.members)].member
		if ls.provenBy[p] == l && p.Responsive() && !p.OwesAnswer() {
			p.Ping()
			pinged++
		}
	}
	return pinged > 0
}

// witnesses are those who might reply on l, by kind, so that a hundred lost members
// cannot crowd out the one gateway.
func (l *link) witnesses() [][]Neighbour {
	var gateways, live, others []Neighbour
	for _, a := range l.Gateways {
		gateways = append(gateways, Neighbour{Addr: a})
	}
	for _, m := range l.members {
		if n, ok := m.neighbour(); ok && m.member.Responsive() {
			live = append(live, n)
		} else if ok {
			others = append(others, Neighbour{Addr: n.Addr}) // it may be back with another MAC
		}
	}
	for _, a := range l.unheard {
		others = append(others, Neighbour{Addr: a})
	}
	return slices.DeleteFunc([][]Neighbour{gateways, live, l.neighbours, others}, func(n []Neighbour) bool { return len(n) == 0 })
}

func (ls *links) query(l *link, n Neighbour) { ls.send(Query, l, n.Addr, n.MAC) }
