package election

import (
	"net/netip"
	"slices"
	"time"
)

const (
	maxContests = 16
	// We answer one rival's announcements at most this often.
	contestEvery = time.Second
	// A finished contest is kept this long, for status.
	contestKept = 30 * time.Second
	vigilEvery  = time.Second
	// Defences are limited, so that a flood of probes is not doubled.
	defenceRate = 20_000
)

// contest is another machine's show, on the wire, of addresses that we hold. If
// it is a member that answers us, the counters decide. If not, the higher MAC
// yields, but only to a rival that defends: that proves it can hear.
type contest struct {
	link  *link
	mac   MAC
	slots map[*slot]bool // true once defended

	began, next instant
	probes      int
	open        bool
	again       bool // it showed itself again after the last one closed
	heard       instant
	example     netip.Addr
	unsettled   bool // neither gossip nor a defence explained it
}

// vigil looks for a second holder while some host is out of touch.
type vigil struct {
	vigilAt   instant
	vigilTurn int
	defended  instant
}

func (m *Machine) defend(s *slot, to MAC) {
	if m.defended = max(m.defended, m.now-time.Second); m.defended <= m.now {
		m.defended += time.Second / defenceRate
		m.plan.Frames = append(m.plan.Frames, Frame{Kind: Defence, Link: s.claim.link.Index, Addr: s.Addr, Peer: to})
	}
}

func (m *Machine) contested(s *slot, f Frame) {
	l := s.claim.link
	i := slices.IndexFunc(m.contests, func(c *contest) bool { return c.link == l && c.mac == f.Peer })
	if i < 0 {
		if len(m.contests) >= maxContests {
			if i = slices.IndexFunc(m.contests, func(c *contest) bool { return !c.open }); i < 0 {
				return
			}
			m.contests = slices.Delete(m.contests, i, i+1)
		}
		i, m.contests = len(m.contests), append(m.contests, &contest{link: l, mac: f.Peer})
	}
	c := m.contests[i]
	if c.slots == nil {
		c.slots = map[*slot]bool{}
	}
	c.slots[s] = c.slots[s] || f.Kind == Defence
	c.heard, c.example, c.again = m.now, s.Addr, !c.open
	// With a limit on the rate, a defence may come long after its contest has closed.
	if f.Kind == Defence && c.probes > 0 && c.mac.less(l.mac()) {
		if p := m.owner(c.mac); p == nil || p.fresh < c.began {
			// The winner may never have heard us, and must announce again.
			m.defend(s, c.mac)
			m.release(s, Conflict)
		}
	}
}

func (m *Machine) tickContests() {
	for _, c := range m.contests {
		if c.again && m.due(c.began+contestEvery) {
			c.open, c.again, c.probes = true, false, 0
			c.began, c.next = m.now, m.now+m.grace()/4
		}
		if c.open {
			m.tickContest(c)
		}
	}
	m.contests = slices.DeleteFunc(m.contests, func(c *contest) bool {
		over := !c.open && !c.again && m.due(c.heard+contestKept)
		m.plan.Changed = m.plan.Changed || over
		return over
	})
}

func (m *Machine) tickContest(c *contest) {
	disputed := func() []*slot {
		return slices.DeleteFunc(m.heldOn(c.link), func(s *slot) bool { _, ok := c.slots[s]; return !ok })
	}
	p := m.owner(c.mac)
	if p != nil && p.pinged < c.began {
		p.ask = true
	}
	if p != nil && m.consult(p, c.began) {
		if m.dirty || m.behind {
			m.dirty, m.wake = true, m.now // decide first
			return
		}
		m.announce(slices.DeleteFunc(disputed(), func(s *slot) bool { return s.top.beats(m.mine(s.claim)) }))
		c.open, c.slots, c.unsettled = false, nil, false
		return
	}
	if !m.due(c.next) {
		return
	}
	const rounds = 4
	winning := c.link.mac().less(c.mac)
	if c.probes < rounds {
		targets := disputed()
		if c.probes == 0 {
			m.counts.Conflicts++
			if winning {
				m.announce(targets)
			}
		}
		if c.probes == 1 && slices.ContainsFunc(m.slots, func(s *slot) bool { return c.slots[s] }) {
			targets = m.heldOn(c.link) // it runs vipd, and may have more of ours
		}
		for _, s := range targets {
			m.enqueue(s, Probe, c.mac)
		}
		c.probes++
		c.next = m.now + m.grace()/12
		m.due(c.next)
		return
	}
	kept := disputed()
	m.announce(kept)
	moves := moves{m: m}
	c.unsettled = false
	for _, s := range kept {
		if c.slots[s] {
			moves.add(Move{Kind: Reasserted, Group: s.claim.group, From: c.mac.String(), To: m.set.Name, Cause: Conflict, Took: m.now - c.began}, s.Addr)
		} else {
			c.unsettled = true
		}
	}
	c.open, c.slots, m.plan.Changed = false, nil, true
}

func (m *Machine) missesSomeone() bool {
	return m.unresolved > 0 || slices.ContainsFunc(m.members, func(p *member) bool { return p.away })
}

func (m *Machine) tickVigil() {
	if m.count == [2]int{} || m.phase != Running || !m.missesSomeone() || !m.due(m.vigilAt) {
		return
	}
	m.vigilAt = m.now + vigilEvery*time.Duration(1+len(m.members)/crowd)
	m.due(m.vigilAt)
	if held := m.heldOn(nil); len(held) > 0 {
		m.vigilTurn++
		m.enqueue(held[mix(uint64(m.vigilTurn))%uint64(len(held))], Probe, MAC{})
		m.wake = m.now
	}
}
