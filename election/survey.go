package election

import (
	"net/netip"
	"slices"
)

// watchers is how many candidates ping each holder.
const watchers = 2

// survey reads the members' records into the slots: who claims each address, who
// is watched, and which addresses nobody may take.
func (m *Machine) survey() {
	for _, s := range m.slots {
		s.top, s.fallen, s.watch, s.barred, s.barrer = bid{}, bid{}, nil, Reason{}, nil
		if s.group != nil && s.trouble.Code.barsEveryone() {
			s.barred, s.barrer = s.trouble, m.self
		}
	}
	for _, w := range m.watches {
		w.slots, w.needed = w.slots[:0], false
	}
	for _, p := range m.members {
		p.lost = slices.ContainsFunc(p.watches, func(w *watch) bool { return w.lost != 0 })
		p.watched, p.considered = false, nil
		m.surveyBars(p)
		if p.rec != nil {
			for i := range p.rec.Claims {
				m.surveyClaim(bid{&p.rec.Claims[i], p})
			}
		}
	}
	m.surveyWatches()
}

// surveyBars notes the addresses that p uses itself. One that another program
// put there is no longer p's word to give once p is gone; the wire then decides.
func (m *Machine) surveyBars(p *member) {
	bar := func(a netip.Addr, why Reason) {
		if s := m.byAddr[a]; s != nil && s.barred.IsZero() {
			s.barred, s.barrer = why, p
		}
	}
	if p.rec != nil {
		for _, g := range p.rec.Groups {
			for _, o := range g.Offers {
				if o.Reason.Code.barsEveryone() && (o.Reason.Code != OtherProgram || p.present()) {
					for a := range o.Addrs.All() {
						bar(a, o.Reason)
					}
				}
			}
		}
		for _, l := range p.rec.Links {
			for _, a := range l.Addrs {
				bar(a.Addr(), Reason{OwnAddress, l.Name})
			}
		}
	}
	if p.rec != nil || p.listed {
		bar(p.id.Addr(), Reason{OwnAddress, "its gossip link"})
	}
}

func (m *Machine) surveyClaim(b bid) {
	if !b.State.solid() && !b.by.present() {
		return
	}
	var w *watch
	for a := range b.Addrs.All() {
		s := m.byAddr[a]
		switch {
		case s == nil:
			continue
		case !b.State.solid():
		case !s.canProbe():
			if b.by.lost || b.by.away && b.by.dead {
				continue // we cannot ask the wire, so memberlist's word must do
			}
		default:
			if key := (watchKey{host: b.by, link: s.link, v6: a.Is6()}); w == nil || w.watchKey != key {
				w = m.watchFor(key)
				w.needed, w.theirs = true, b.by.rec.link(b.Link)
			}
			if w.lost != 0 {
				if b.beats(s.fallen) {
					s.fallen, s.watch = b, w
				}
				continue
			}
		}
		if b.by.away && s.claim != nil && m.mine(s.claim).beats(b) {
			continue // overtaken; it matters again only if its owner returns
		}
		if b.beats(s.top) {
			s.top = b
		}
	}
}

func (s *slot) canProbe() bool { return s.group != nil && s.link != nil && s.link.Up }

// surveyWatches gives each watch the addresses that its target stands in the way of.
func (m *Machine) surveyWatches() {
	var w *watch
	for _, s := range m.slots {
		if !s.canProbe() {
			continue
		}
		key := watchKey{link: s.link, v6: s.Addr.Is6()}
		switch c := s.claim; {
		case c != nil && c.state == Blocked:
			key.mac = c.blocker
		case s.top.Claim == nil || c != nil && m.mine(c).beats(s.top):
			continue
		default:
			p := s.top.by
			if last := p.considered; !p.watched && (last == nil || last.group != s.group || last.link != s.link) {
				p.watched, p.considered = m.isWatcher(p, s), s
			}
			if !s.top.State.solid() {
				continue
			}
			key.host = p
		}
		if w == nil || w.watchKey != key {
			w = m.watchFor(key)
		}
		w.slots, w.needed = append(w.slots, s), true
	}
	needless := func(w *watch) bool { return !w.needed }
	m.watches = slices.DeleteFunc(m.watches, needless)
	for _, p := range m.members {
		p.watches = slices.DeleteFunc(p.watches, needless)
	}
}

// isWatcher reports whether this host is one of the candidates for s that follow
// its holder on a ring. Each host then watches about two, in any size of cluster.
func (m *Machine) isWatcher(holder *member, s *slot) bool {
	if !s.group.record.accepts(s.Addr) {
		return false
	}
	closer := 0
	for _, p := range m.members {
		if p != holder && p.hash-holder.hash < m.self.hash-holder.hash && p.present() && p.standing(s.group).accepts(s.Addr) {
			if closer++; closer == watchers {
				return false
			}
		}
	}
	return true
}

// claimant is the host that has s or is getting it, if any.
func (m *Machine) claimant(s *slot) *member {
	switch c := s.claim; {
	case c != nil && !s.top.beats(m.mine(c)):
		if c.state == Leaving && c.to != nil {
			return c.to
		}
		return m.self
	case s.top.Claim == nil:
		return nil
	case s.top.State == Leaving && s.top.To == m.self.id:
		return m.self
	case s.top.State == Leaving && m.byID[s.top.To] != nil:
		return m.byID[s.top.To]
	}
	return s.top.by
}

// weigh counts what each host has over all groups.
func (m *Machine) weigh() {
	m.self.held, m.self.together = 0, 0
	for _, p := range m.members {
		p.held, p.together = 0, 0
	}
	for _, g := range m.groups {
		var last *member
		for _, s := range g.slots {
			if p := m.claimant(s); p != nil {
				p.held++
				if g.Mode == Together && p != last {
					p.together++
				}
				last = p
			}
		}
	}
}

// candidates lists the hosts that are present and not barred from g.
func (m *Machine) candidates(g *group) []*candidate {
	var hosts []*candidate
	index := map[*member]*candidate{}
	enter := func(p *member, r *GroupRecord) {
		if r != nil && r.Tier < Barred {
			index[p] = &candidate{member: p, GroupRecord: r}
			hosts = append(hosts, index[p])
		}
	}
	enter(m.self, g.record)
	for _, p := range m.members {
		if p.present() {
			enter(p, p.standing(g))
		}
	}
	for _, s := range g.slots {
		// An address that a stranger has is not a host's one address.
		if c := index[m.claimant(s)]; c != nil && (g.Mode != PerNode || !s.blocked()) {
			c.addrs = append(c.addrs, s.Addr)
		}
	}
	return hosts
}

// remembered lists the addresses that hosts, present or not, last had in g.
func (m *Machine) remembered(g *group) []netip.Addr {
	if g.Mode != PerNode {
		return nil
	}
	last := []netip.Addr{g.record.Last}
	for _, p := range m.members {
		if r := p.standing(g); r != nil {
			last = append(last, r.Last)
		}
	}
	return last
}
