package election

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// A link on which nobody has answered for askAfter is asked about, every
	// askEvery. After twice that time it is disconnected, and asked less often.
	askAfter      = time.Second
	askEvery      = 90 * time.Millisecond
	askAloneEvery = 300 * time.Millisecond
	maxNeighbours = 16
)

// link is one of this host's links, and what shows that it is connected.
type link struct {
	Link
	upSince instant
	wanted  bool         // a group that selects this host uses it
	used    bool         // a group or gossip uses it
	sample  []netip.Addr // one address of each group that uses it

	peers     []peerLink   // the members on this segment
	strangers []netip.Addr // listed peers in its subnets that have sent no record
	hosts     int          // how many other hosts may be on it

	answered, asked, listed instant
	excused                 time.Duration // how long this process has stalled since answered
	excusedAt               instant
	tries, turn             int
	witness                 Neighbour // who answered last
	neighbours              []Neighbour

	company bool
	trouble Code // why it is not connected
	budget  [2]bucket
}

type peerLink struct {
	*member
	link *LinkRecord
}

func (l *link) mac() MAC {
	if len(l.MACs) == 0 {
		return MAC{}
	}
	return l.MACs[0]
}

func (l *link) covers(a netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Contains(a) && !a.IsLinkLocalUnicast() })
}

func (l *link) has(a netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == a })
}

func (l *link) answer(at instant) {
	if at > l.answered {
		// An answer that waited out a stall in a queue is as old as the stall.
		l.answered, l.tries, l.excused = at, 0, min(l.excused, max(l.excusedAt-at, 0))
	}
}

func (m *Machine) link(index int) *link {
	for _, l := range m.links {
		if l.Index == index {
			return l
		}
	}
	return nil
}

func (e LinksChanged) apply(m *Machine) {
	links := make([]*link, 0, len(e.Links))
	for _, now := range e.Links {
		l := m.link(now.Index)
		if l == nil {
			l = &link{trouble: Connecting}
		}
		if now.Up && !l.Up {
			l.upSince, l.answered, l.asked, l.excused = m.now, 0, 0, 0
			m.reannounceSoon()
		}
		changed := l.Up && !slices.Equal(l.MACs, now.MACs)
		if l.Up != now.Up || !slices.Equal(l.Addrs, now.Addrs) {
			m.forgiveRefusals(l)
		}
		l.Link = now
		if changed {
			m.announce(m.heldOn(l))
		}
		links = append(links, l)
	}
	m.links = links
	m.reassess, m.regroupLinks = true, true
}

func (e NeighboursListed) apply(m *Machine) {
	if l := m.link(e.Link); l != nil {
		for _, n := range e.Neighbours {
			m.noteNeighbour(l, n)
		}
	}
}

func (m *Machine) noteNeighbour(l *link, n Neighbour) {
	if !n.Addr.IsValid() || n.Addr.IsUnspecified() || m.byAddr[n.Addr] != nil || slices.Contains(l.neighbours, n) ||
		m.owner(n.MAC) != nil {
		return
	}
	l.neighbours = slices.Insert(l.neighbours[:min(len(l.neighbours), maxNeighbours-1)], 0, n)
	if l.wanted && m.now-l.answered > m.set.Failover/2 {
		m.query(l, n)
	}
}

// groupLinks works out which members share each link.
func (m *Machine) groupLinks() {
	for _, p := range m.members {
		p.via = nil
	}
	for _, l := range m.links {
		l.peers, l.strangers, l.hosts = nil, nil, m.unresolved
		if !l.used {
			continue
		}
		// A member that was heard before its record came passed for a neighbour.
		// Once it is lost, it would take turns from those who can still answer.
		l.neighbours = slices.DeleteFunc(l.neighbours, func(n Neighbour) bool { return m.owner(n.MAC) != nil })
		for _, p := range m.members {
			onLink := l.covers(p.id.Addr())
			if onLink && l.has(m.self.id.Addr()) {
				p.via = l
			}
			switch {
			case p.rec == nil && p.listed:
				l.hosts++
				if onLink {
					l.strangers = append(l.strangers, p.id.Addr())
				}
			case p.rec != nil:
				if theirs := l.shared(p.rec); theirs != nil {
					l.peers = append(l.peers, peerLink{p, theirs})
					if !p.left() {
						l.hosts++
					}
				}
			}
		}
	}
}

// shared finds a member's link on l's segment: the one on which it would put an
// address that we would put on l, or else one in l's subnets.
func (l *link) shared(r *Record) *LinkRecord {
	for _, a := range l.sample {
		if g := r.Lists(a); g != nil {
			if theirs := r.link(g.Offer(a).Link); theirs != nil {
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

// presumed reports whether l counts as connected though nobody answers. A host
// that is alone, or one of a pair with no gateway, may have nobody to ask. But
// if the other of the pair does have company there, the fault is ours.
func (l *link) presumed() bool {
	if l.hosts == 0 {
		return true
	}
	return l.hosts == 1 && len(l.Gateways) == 0 &&
		!slices.ContainsFunc(l.peers, func(p peerLink) bool { return p.responsive() && p.link.Company })
}

// proven reports whether l is known to have worked since the given time.
func (l *link) proven(since instant) bool { return l.answered >= since || l.presumed() }

func (m *Machine) tickLinks() {
	if m.regroupLinks {
		m.regroupLinks = false
		m.groupLinks()
	}
	limit := max(2*askAfter, 2*m.set.Failover)
	for _, l := range m.links {
		if !l.wanted || !l.Up {
			continue
		}
		company := !m.due(l.answered + l.excused + limit)
		if !company {
			l.answered, l.excused = 0, 0 // so that no later stall revives it
		}
		var trouble Code
		switch {
		case company || l.presumed():
		case l.trouble != Disconnected && !m.due(l.upSince+limit) && !l.company:
			trouble = Connecting
		default:
			trouble = Disconnected
		}
		if company != l.company || trouble != l.trouble {
			if company && !l.company && m.phase == Running {
				m.reannounceSoon()
			}
			l.company, l.trouble, m.reassess = company, trouble, true
		}
		if l.hosts > 0 && m.due(l.answered+askAfter) {
			every := askEvery
			if !company && l.tries > 10 {
				every = askAloneEvery
			}
			m.seekCompany(l, every)
		}
	}
}

// seekCompany asks someone on l for an answer, unless we did within every.
// Members are pinged first, since that costs no ARP.
func (m *Machine) seekCompany(l *link, every time.Duration) {
	if !m.due(l.asked + every) {
		return
	}
	l.asked = m.now
	m.due(l.asked + every)
	l.tries++
	l.turn++

	pinged := 0
	for i := 0; i < len(l.peers) && pinged < 2; i++ {
		if p := l.peers[(i+l.turn+int(m.self.hash>>48))%len(l.peers)]; p.via == l && p.responsive() && p.awaiting == 0 {
			p.ask = true
			pinged++
		}
	}
	if l.tries == 1 {
		if pinged > 0 {
			return
		}
		if l.witness.Addr.IsValid() && m.now-l.answered < 2*askAfter && m.now-l.answered >= askAfter {
			m.query(l, l.witness)
			return
		}
	}
	if m.now-l.listed > time.Second {
		l.listed = m.now
		m.plan.ListNeighbours = append(m.plan.ListNeighbours, l.Index)
	}
	kinds := l.witnesses()
	for i := range min(2, len(kinds)) {
		n := l.turn*2 + i
		kind := kinds[n%len(kinds)]
		m.query(l, kind[n/len(kinds)%len(kind)])
	}
}

// witnesses are those who might answer on l, by kind, so that a hundred lost
// members cannot crowd out the one gateway.
func (l *link) witnesses() [][]Neighbour {
	var gateways, live, others []Neighbour
	for _, a := range l.Gateways {
		gateways = append(gateways, Neighbour{Addr: a})
	}
	for _, p := range l.peers {
		if n, ok := p.neighbour(); ok && p.responsive() {
			live = append(live, n)
		} else if ok {
			others = append(others, Neighbour{Addr: n.Addr}) // it may be back with another MAC
		}
	}
	for _, a := range l.strangers {
		others = append(others, Neighbour{Addr: a})
	}
	return slices.DeleteFunc([][]Neighbour{gateways, live, l.neighbours, others}, func(n []Neighbour) bool { return len(n) == 0 })
}

func (p peerLink) neighbour() (Neighbour, bool) {
	if len(p.link.Addrs) == 0 || len(p.link.MACs) == 0 {
		return Neighbour{}, false
	}
	return Neighbour{p.link.Addrs[0].Addr(), p.link.MACs[0]}, true
}

func (m *Machine) query(l *link, n Neighbour) {
	m.plan.Frames = append(m.plan.Frames, Frame{Kind: Query, Link: l.Index, Addr: n.Addr, Peer: n.MAC})
}

func (e Heard) apply(m *Machine) {
	f := e.Frame
	l := m.link(f.Link)
	if l == nil || len(l.MACs) == 0 || slices.ContainsFunc(m.links, func(l *link) bool { return slices.Contains(l.MACs, f.Peer) }) {
		return
	}
	s := m.byAddr[f.Addr]
	switch f.Kind {
	case Query:
		m.noteNeighbour(l, Neighbour{f.Asker, f.Peer})
		return
	case Answer, Defence:
		l.answer(m.now)
		if s == nil {
			l.witness = Neighbour{f.Addr, f.Peer}
		}
		m.noteAnswer(f, s != nil)
	}
	if f.Kind == Answer || f.Kind == Defence {
		m.watchHeard(l, f)
	}
	if s != nil && (f.Kind == Announcement || f.Kind == Probe) {
		s.heard, s.heardFrom = m.now, f.Peer
	}
	if s == nil || s.claim == nil || s.claim.link != l {
		return
	}
	switch c := s.claim; {
	case c.state == Probing:
		m.inquiryHeard(s, f)
	case f.Kind == Probe && c.state.solid() && c.state != Removing:
		m.defend(s, f.Peer)
	case c.state == Held && (f.Kind == Announcement || f.Kind == Defence):
		m.contested(s, f)
	}
}

// noteAnswer keeps track of whether a member's daemon lives, as the wire shows it.
func (m *Machine) noteAnswer(f Frame, forVIP bool) {
	p := m.owner(f.Peer)
	if p == nil {
		return
	}
	m.dirty = m.dirty || p.away && m.now-p.answered > answersFor
	p.answered = m.now
	if f.Kind == Defence {
		p.undefended = 0
	} else if forVIP && p.undefended == 0 {
		p.undefended = m.now
	}
}
