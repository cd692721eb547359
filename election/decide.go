package election

import (
	"net/netip"
	"slices"
	"time"
)

// crowd is the size from which a cluster's records come faster than it is worth
// acting on each.
const crowd = 16

// decideSoon follows news from a member. In a crowd, news that comes in a burst
// is gathered first, or a cold start would cost the square of the cluster's size.
func (m *Machine) decideSoon() {
	if n := len(m.members); n < crowd {
		m.dirty = true
	} else {
		m.behind = true
		m.dirtyAt = min(m.dirtyAt, m.decided+m.set.Failover*time.Duration(min(n, 100))/400)
	}
}

// settleLimit is how long starting hosts are waited for.
func (m *Machine) settleLimit() time.Duration {
	return settleMax * time.Duration(1+len(m.members)/crowd)
}

// decide brings this host's claims into line with the records, and publishes its own.
func (m *Machine) decide() {
	m.reassess = m.reassess || m.due(m.reassessAt)
	if !m.reassess && !m.dirty && !m.due(m.dirtyAt) {
		return
	}
	if m.reassess {
		m.assess()
	}
	m.reassess, m.dirty, m.dirtyAt = false, false, m.now+epoch
	m.behind, m.decided = false, m.now
	m.self.rec = m.renamed()

	m.survey()
	m.review()
	m.weigh()
	m.succeed()
	m.urgentVacancy = false
	for _, g := range m.groups {
		m.fill(g)
	}
	m.preempt()
	m.handOver()
	m.observe()

	if m.phase == Stopping && !slices.ContainsFunc(m.slots, func(s *slot) bool { return s.claim != nil }) {
		m.phase, m.leftAt, m.dirty = Left, m.now, true
	}
	m.publish()
	m.plan.Changed = true
	m.due(min(m.dirtyAt, m.reassessAt))
	if m.dirty || m.reassess {
		m.wake = m.now
	}
}

// renamed is our record under our current name, which breaks ties.
func (m *Machine) renamed() *Record {
	if m.self.rec.Name == m.set.Name {
		return m.self.rec
	}
	return &Record{Name: m.set.Name}
}

// succeed takes the addresses that a leaving holder has left to this host.
func (m *Machine) succeed() {
	takes := takes{m: m}
	for _, g := range m.groups {
		full := g.Mode == PerNode && slices.ContainsFunc(g.slots, func(s *slot) bool { return s.claim != nil && !s.blocked() })
		for _, s := range g.slots {
			if t := s.top; !full && s.claim == nil && t.Claim != nil && t.State == Leaving && t.To == m.self.id &&
				s.barred.IsZero() && !t.by.away && !m.restarting && g.record.accepts(s.Addr) {
				m.open(s, takes.get(g, t.Why, t.by.name(), m.now))
				m.add(s)
				full = g.Mode == PerNode
			}
		}
	}
}

// fill places the addresses of g that nobody claims, and goes for our share.
func (m *Machine) fill(g *group) {
	var free []*slot
	for _, s := range g.slots {
		if s.claim != nil || s.top.Claim != nil || !s.barred.IsZero() {
			s.vacancy = vacancy{}
			continue
		}
		if s.vacancy.since == 0 {
			s.vacancy.since = m.now
		}
		free = append(free, s)
	}
	if len(free) > 0 && (m.phase == Starting || m.settling(g)) {
		overdue := func(s *slot) bool { return m.phase != Starting && m.passed(s.vacancy.since+m.settleLimit()) }
		if g.Mode != PerNode {
			free = slices.DeleteFunc(free, func(s *slot) bool { return s.holder == "" && !overdue(s) })
		} else if !slices.ContainsFunc(free, overdue) {
			return // all or none, or a host might not be offered its last address
		}
	}
	if len(free) == 0 || m.restarting {
		return
	}

	// A host that was first in rank and did not act is passed over for all of them.
	// During an outage, so is one that has gone silent along with the holder.
	var skipped []*member
	wait := m.grace() * time.Duration(1+len(m.members)/crowd) // a crowd that starts at once is slow
	if slices.ContainsFunc(free, func(s *slot) bool { return s.watch != nil }) {
		m.urgentVacancy, wait = true, m.grace()
		for _, p := range m.members {
			if r := p.standing(g); p.present() && p.silent && r != nil && r.Tier < Barred {
				skipped = append(skipped, p)
			}
		}
	}
	for _, s := range free {
		v := &s.vacancy
		if v.assignee != nil && v.assignee != m.self && !slices.Contains(v.skipped, v.assignee) &&
			m.passed(v.assigned+wait) {
			v.skipped = append(v.skipped, v.assignee)
		}
		for _, p := range v.skipped {
			if !slices.Contains(skipped, p) {
				skipped = append(skipped, p)
			}
		}
	}
	hosts := slices.DeleteFunc(m.candidates(g), func(c *candidate) bool { return slices.Contains(skipped, c.member) })
	placed := place(g.Mode, g.hash, addrsOf(free), hosts, m.remembered(g))

	sure := len(skipped) == 0 && m.calm(g)
	takes := takes{m: m}
	assignees := make(map[*slot]*member, len(placed))
	for _, a := range placed {
		s := m.byAddr[a.addr]
		assignees[s] = a.to.member
		if a.to.member == m.self {
			m.pursue(s, &takes, sure)
		}
	}
	for _, s := range free {
		v := &s.vacancy
		if v.assignee != assignees[s] {
			v.assignee, v.assigned = assignees[s], m.now
		}
		if v.assignee != nil && v.assignee != m.self && g.record.Tier < Barred {
			m.consult(v.assignee, v.assigned)
			m.passed(v.assigned + wait)
		}
	}
}

// settling reports whether a host that g selects is about to become a candidate.
// Addresses that we have never seen held wait a moment for it to get its share.
func (m *Machine) settling(g *group) bool {
	unsettled := func(r *GroupRecord, starting bool) bool {
		return r != nil && r.Reason.Code != NotSelected &&
			(starting || r.Reason.Code == ChecksPending || r.Reason.Code == Connecting)
	}
	return unsettled(g.record, false) || slices.ContainsFunc(m.members, func(p *member) bool {
		return p.present() && unsettled(p.standing(g), p.rec.Phase == Starting)
	})
}

// calm reports whether every candidate can be trusted to compute what we do.
func (m *Machine) calm(g *group) bool {
	if m.now-m.stirred < m.set.Failover || m.phase == Starting {
		return false
	}
	for _, p := range m.members {
		if !p.present() {
			continue
		}
		for i := range p.rec.Groups {
			if r := &p.rec.Groups[i]; r.Tier < Barred && r.overlaps(g.addrs) && (p.silent || !g.agrees(r)) {
				return false
			}
		}
	}
	return true
}

// agrees reports whether another host's file has the same group.
func (g *group) agrees(r *GroupRecord) bool {
	return r.Name == g.Name && r.Mode == g.Mode && slices.Equal(r.Addresses(), g.addrs)
}

// pursue goes for an address that placement gave to this host. Straight after
// its holder was lost whole, the watch has asked the wire already. In every other
// case, the address is probed for first.
func (m *Machine) pursue(s *slot, takes *takes, sure bool) {
	w := s.watch
	if w == nil {
		from := s.holder
		if s.holdID == m.self.id {
			from = ""
		}
		m.open(s, takes.get(s.group, Unheld, from, m.now))
		m.inquire(s, MAC{})
		return
	}
	cause := HolderLost
	if w.mute {
		cause = LeaseEnded
	}
	m.open(s, takes.get(s.group, cause, w.host.name(), w.lastSign()))
	// A host that we cannot gossip with may have been quicker.
	preceded := s.heard > w.lastSign() && !w.isTarget(s.heardFrom)
	if sure && !preceded && !w.partial && m.now-w.lost < m.set.Failover/4 && s.holdID == w.host.id {
		m.add(s)
	} else {
		m.inquire(s, w.target())
	}
}

// observe reports other hosts' acquisitions, and remembers each holder.
func (m *Machine) observe() {
	moves := moves{m: m}
	for _, s := range m.slots {
		switch c, t := s.claim, s.top; {
		case c != nil && c.state.serving() && (!t.beats(m.mine(c)) || !t.State.serving()):
			s.holder, s.holdID, s.counter = m.set.Name, m.self.id, max(s.counter, c.take.counter)
		case t.Claim != nil && t.State.serving():
			if s.holdID != t.by.id && s.group != nil && t.Cause != Adopted && t.Since+t.by.skew > m.started && t.Counter > s.counter {
				moves.add(Move{Kind: Observed, Group: s.group.Name, From: t.From, To: t.by.name(), Cause: t.Cause, Took: t.Took}, s.Addr)
			}
			s.holder, s.holdID, s.counter = t.by.name(), t.by.id, max(s.counter, t.Counter)
		}
	}
}

func addrsOf(slots []*slot) []netip.Addr {
	addrs := make([]netip.Addr, len(slots))
	for i, s := range slots {
		addrs[i] = s.Addr
	}
	return addrs
}
