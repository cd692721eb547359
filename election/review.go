package election

// rival is another member's claim on an address that this host has too.
type rival struct {
	*member
	run     uint64 // its instance
	counter uint64
	since   instant
	planned bool // it is handing the address to us
}

// review checks each of our claims against the records.
func (m *Machine) review() {
	moves := moves{m: m}
	var won, again []*slot
	for _, s := range m.slots {
		c := s.claim
		switch {
		case c == nil || c.state == Removing:
		case !s.barred.IsZero():
			m.release(s, Cause(s.barred.Code))
		case m.phase == Stopping && m.set.Rate > 0 && c.state == Adding && !c.announced:
			m.release(s, Cause(IsStopping)) // its turn to be announced may be minutes away
		case !c.state.solid():
			m.reviewAttempt(s)
		case s.group != nil && s.link != nil && (s.link != c.link || s.bits != c.bits) || m.link(c.link.Index) == nil:
			m.release(s, Vanished) // it belongs elsewhere now, and is placed anew
		case s.top.Claim != nil && s.top.State.solid():
			m.reviewRival(s)
		case c.rival.member != nil && c.state != Adding:
			// While two kernels had the address, clients may have learnt the other.
			again = append(again, s)
			if r := c.rival; !r.planned && r.run == r.instance && r.responsive() && c.state == Held {
				moves.add(Move{Kind: Reasserted, Group: c.group, From: r.name(), To: m.set.Name, Cause: Conflict, Took: m.now - r.since}, s.Addr)
			}
			c.rival = rival{}
		case c.take.counter == 0 && m.phase == Running && s.group != nil:
			won = append(won, s)
		}
	}
	m.announce(again)
	m.confirmAdopted(won)
}

func (m *Machine) reviewAttempt(s *slot) {
	c := s.claim
	switch {
	case s.group == nil || !s.group.record.accepts(s.Addr) || s.link != c.link || m.restarting || s.top.beats(m.mine(c)):
		m.release(s, "")
	case c.state == Blocked && m.harmless(s, c.blocker):
		m.unblock(s, MAC{})
	}
}

// reviewRival yields to a better claim, but only on a fresh reply from its
// owner: a host that can send but not receive claims everything, and serves nothing.
func (m *Machine) reviewRival(s *slot) {
	c, t := s.claim, s.top
	if c.rival.member != t.by || c.rival.counter != t.Counter {
		c.rival = rival{t.by, t.by.instance, t.Counter, m.now, t.State == Leaving && t.To == m.self.id}
		if !c.rival.planned && c.state != Leaving {
			m.counts.Conflicts++
		}
	}
	if c.state == Leaving || !t.beats(m.mine(c)) || t.State == Removing || t.State == Adding && c.state != Adding {
		return
	}
	if m.consult(t.by, c.rival.since) {
		m.release(s, Conflict)
	}
}

// adopt takes over what an earlier process left. The claims have counter 0, and
// lose to any other: someone may have taken the addresses meanwhile.
func (m *Machine) adopt(leases []Lease) {
	t := &take{cause: Adopted, began: m.now, since: m.now}
	for _, lease := range leases {
		l := m.link(lease.Link)
		if l == nil {
			continue
		}
		s := m.slotFor(lease.Prefix.Addr())
		if s.claim != nil {
			m.strays = append(m.strays, lease.Binding)
			continue
		}
		s.claim = &claim{state: Held, take: t, link: l, bits: lease.Prefix.Bits(), inKernel: true, told: true, expires: m.now + lease.Left}
		if s.group != nil {
			s.claim.group = s.group.Name
		}
	}
	m.sortSlots()
}

// confirmAdopted gives a counter to the adopted addresses that nobody disputes.
func (m *Machine) confirmAdopted(slots []*slot) {
	if len(slots) == 0 {
		return
	}
	m.highest++
	t := *slots[0].claim.take
	t.counter = m.highest
	for _, s := range slots {
		s.claim.take = &t
		if s.group.Mode == PerNode && s.group.record.Last != s.Addr {
			m.remember(s)
		}
	}
	m.announce(slots)
}
