package election

import (
	"iter"
	"net/netip"
	"slices"
	"time"
)

const (
	// linger lets packets that were on their way to the old holder be answered.
	linger = 10 * time.Millisecond
	// A successor that answers but does not act is passed over after successorWait.
	successorWait = time.Second
	// A holder that must let go does so after departureMax, or after addingMax if
	// its successor is busy adding.
	departureMax = 5 * time.Second
	addingMax    = 25 * time.Second
)

// departure is a claim's way out: the successor adds and announces, and only
// then do we remove.
type departure struct {
	why       Cause
	leftAt    instant
	to        *member
	namedAt   instant
	passedBy  []*member
	relieved  instant // when the successor had announced
	announced bool

	// wish is a planned move. Unlike the other causes, it needs that one successor.
	wish    *member
	wishWhy Cause
}

// urge says whether and how badly an address must leave.
type urge struct {
	why    Cause
	forced bool // even with no successor
	worst  Tier // of a successor
}

func (m *Machine) urgeFor(s *slot, extra bool) urge {
	g := s.group
	if m.phase >= Stopping {
		return urge{Cause(IsStopping), true, Unfit}
	}
	if g == nil {
		return urge{Cause(NotConfigured), true, Unfit}
	}
	r := g.record
	switch code := r.Reason.Code; {
	case code == NotSelected:
		return urge{Cause(code), true, Unfit}
	case s.trouble.Code.aboutLink() && s.trouble.Code != Connecting:
		return urge{Cause(s.trouble.Code), true, Unfit}
	case code == IsDrained:
		return urge{Cause(code), m.memory.Forced || g.Mode == PerNode, Unfit}
	case r.Tier == Unfit && code != Unhealthy: // it has only part of a together group
		return urge{Cause(code), false, Fit}
	case code.aboutLink() && code != Connecting:
		return urge{Cause(code), true, Unfit}
	case code == Unhealthy && g.Release:
		return urge{Cause(code), true, Unfit}
	case code == Unhealthy:
		return urge{Cause(code), g.Mode == PerNode && g.relief, Flapped}
	case extra:
		return urge{Regrouped, true, Unfit}
	case s.claim.wish != nil:
		return urge{s.claim.wishWhy, false, Unfit}
	}
	return urge{}
}

// urges yields each address of g that this host serves, with its urge.
func (m *Machine) urges(g *group) iter.Seq2[*slot, urge] {
	return func(yield func(*slot, urge) bool) {
		keepsOne := false
		for _, s := range g.slots {
			if s.claim == nil || !s.claim.state.serving() {
				continue
			}
			u := m.urgeFor(s, g.Mode == PerNode && keepsOne)
			if keepsOne = keepsOne || u.why == ""; !yield(s, u) {
				return
			}
		}
	}
}

// handOver moves on the addresses that must or should leave this host.
func (m *Machine) handOver() {
	m.leaving = false
	for _, g := range m.groups {
		g.relief = g.record.Tier == Unfit && slices.ContainsFunc(m.members, func(p *member) bool {
			r := p.standing(g)
			return p.present() && r != nil && r.Tier <= Flapped
		})
		m.handOverGroup(g)
	}
	// While a new file is rolled out, other hosts may still want what ours has dropped.
	orphans := slices.DeleteFunc(slices.Clone(m.slots), func(s *slot) bool { return s.group != nil || s.claim == nil })
	if len(orphans) > 0 {
		g := &group{Group: Group{Mode: Together}, slots: orphans, addrs: NewSet(addrsOf(orphans)...)}
		m.handOverGroup(g)
		for _, p := range m.members {
			delete(p.standings, g)
		}
	}
}

func (m *Machine) handOverGroup(g *group) {
	var hosts []*candidate
	var homeless []*slot
	var worst Tier
	var leaving bool
	for s, u := range m.urges(g) {
		c := s.claim
		if m.relieve(s, u) {
			continue
		}
		if u.why == "" {
			c.stay()
			continue
		}
		if !leaving {
			leaving, m.leaving, hosts = true, true, m.candidates(g)
		}
		if c.leftAt == 0 {
			c.leftAt = m.now
		}
		if c.to == nil || c.why == "" {
			c.why = u.why
		}
		if !m.keepsSuccessor(s, g, hosts, u) {
			homeless, worst = append(homeless, s), max(worst, u.worst)
		}
	}
	if len(homeless) > 0 {
		m.nameSuccessors(g, homeless, hosts, worst)
	}
	if leaving {
		m.giveUp(g)
	}
}

func (c *claim) stay() {
	c.state, c.departure = Held, departure{announced: true}
}

// relieve lets go of s once a successor serves it, and reports whether one has
// started to.
func (m *Machine) relieve(s *slot, u urge) bool {
	c, t := s.claim, s.top
	if c.state != Leaving || t.Claim == nil || !t.State.solid() || t.State == Removing || !t.beats(m.mine(c)) || t.by.away {
		return false
	}
	if t.State == Adding {
		if u.forced && m.passed(c.leftAt+addingMax) {
			m.release(s, c.why)
		}
		return true
	}
	if c.relieved == 0 {
		c.relieved = m.now
	}
	if m.passed(c.relieved + linger) {
		m.release(s, c.why)
	}
	return true
}

// keepsSuccessor reports whether s has a successor that may yet act.
func (m *Machine) keepsSuccessor(s *slot, g *group, hosts []*candidate, u urge) bool {
	c := s.claim
	if c.to == nil {
		return false
	}
	wait := max(successorWait, 2*m.set.Failover)
	if c.to.confirmed < c.namedAt {
		wait = m.grace()
		m.consult(c.to, c.namedAt)
	}
	i := slices.IndexFunc(hosts, func(h *candidate) bool { return h.member == c.to })
	if i >= 0 && hosts[i].accepts(s.Addr) && hosts[i].Tier <= u.worst &&
		(g.Mode != PerNode || len(hosts[i].addrs) == 1) && !m.passed(c.namedAt+wait) {
		return true
	}
	if i >= 0 {
		hosts[i].lose(s.Addr)
	}
	c.passedBy, c.to, c.state = append(c.passedBy, c.to), nil, Held
	return false
}

func (m *Machine) nameSuccessors(g *group, homeless []*slot, hosts []*candidate, worst Tier) {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h *candidate) bool {
		return h.member == m.self || h.silent || h.Tier > worst
	})
	name := func(s *slot, to *member) {
		c := s.claim
		c.state, c.to, c.namedAt = Leaving, to, m.now
		m.passed(m.now + m.grace())
	}
	var free []netip.Addr
	var passedBy []*member
	for _, s := range homeless {
		c := s.claim
		if c.wish != nil && c.why == c.wishWhy {
			i := slices.IndexFunc(hosts, func(h *candidate) bool { return h.member == c.wish })
			if i >= 0 && len(c.passedBy) == 0 && hosts[i].accepts(s.Addr) {
				name(s, c.wish)
			} else {
				c.stay()
				m.preemptAt = m.now + successorWait
				m.passed(m.preemptAt)
			}
			continue
		}
		// One that can afford to wait tries everyone again after a while.
		if len(c.passedBy) > 0 && m.passed(c.namedAt+departureMax) {
			c.passedBy = nil
		}
		free = append(free, s.Addr)
		for _, p := range c.passedBy {
			if !slices.Contains(passedBy, p) {
				passedBy = append(passedBy, p)
			}
		}
	}
	hosts = slices.DeleteFunc(hosts, func(h *candidate) bool { return slices.Contains(passedBy, h.member) })
	for _, a := range place(g.Mode, g.hash, free, hosts, nil) {
		name(m.byAddr[a.addr], a.to.member)
	}
}

// giveUp releases what must go though nobody has taken it.
func (m *Machine) giveUp(g *group) {
	for s, u := range m.urges(g) {
		c := s.claim
		if !u.forced || c.state == Leaving && s.top.beats(m.mine(c)) && !s.top.by.away {
			continue
		}
		// On a dead link the address serves nobody, so there is no point in waiting.
		wait := m.grace()
		if c.to != nil && !Code(u.why).aboutLink() {
			wait = max(departureMax, 3*wait)
		}
		if m.passed(c.leftAt + wait) {
			m.release(s, u.why)
		}
	}
}
