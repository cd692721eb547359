package election

import (
	"slices"
	"time"
)

const (
	// Beyond this many addresses at once, or with a limit on the rate, each gets
	// fewer broadcast probes.
	manyAddresses = 32
	fewProbes     = 4
	// An address that was found free waits this long at most for its fellows.
	clearGood    = 3 * time.Second
	maxDeferrals = 20
	maxRefuted   = 8
)

// inquiry asks the wire about one address before this host takes it: by
// broadcast, and then by unicast to confirm any answer.
type inquiry struct {
	opened    instant // when we first went for the address
	began     instant
	next      instant
	sent      int
	hint      MAC   // its last holder
	suspect   MAC   // who answered a broadcast
	asked     int   // unicast probes to the suspect
	refuted   []MAC // answered a broadcast, but no unicast
	deferrals int
}

func (m *Machine) inquire(s *slot, hint MAC) {
	c := s.claim
	opened := c.opened
	if opened == 0 {
		opened = m.now
	}
	c.state, c.blocker, c.defended = Probing, MAC{}, false
	c.inquiry = inquiry{opened: opened, began: m.now, hint: hint}
	m.plan.Changed = true
}

// inquiryWindow gives hosts that go for one address at once time to hear of each other.
func (m *Machine) inquiryWindow() time.Duration { return max(m.set.Failover/3, 30*time.Millisecond) }

// askAgain follows a stall in which another host could have taken an address that
// we had found free. Half the probes stand, so that a busy host still gets done.
func (m *Machine) askAgain() {
	for _, s := range m.probing {
		if c := s.claim; c != nil && c.state == Probing {
			c.sent /= 2
		}
	}
}

func (m *Machine) tickInquiries() {
	probes := roundProbes
	if len(m.probing) > manyAddresses || m.set.Rate > 0 {
		probes = fewProbes
	}
	window := m.inquiryWindow()
	var clear []*slot
	for _, s := range m.probing {
		c := s.claim
		if c == nil || c.state != Probing {
			continue
		}
		if !c.link.proven(c.began) {
			m.seekCompany(c.link, max(window/4, min(m.now-c.began, askAloneEvery)))
			continue
		}
		if !m.due(c.next) {
			continue
		}
		if c.asked >= roundProbes {
			c.refuted, c.suspect, c.asked, c.sent = append(c.refuted, c.suspect), MAC{}, 0, 0
		}
		if c.suspect.IsZero() && c.sent >= probes {
			clear = append(clear, s)
			continue
		}
		if len(m.urgent) > 0 || !m.maySend() {
			continue
		}
		probe := Frame{Kind: Probe, Link: c.link.Index, Addr: s.Addr, Peer: c.suspect}
		if c.suspect.IsZero() {
			c.next = m.now + window/time.Duration(probes)
			// Every third goes to the last holder, in case broadcasts do not reach it.
			if c.sent++; c.sent%3 == 0 && !slices.Contains(c.refuted, c.hint) {
				probe.Peer = c.hint
			}
		} else {
			c.asked++
			c.next = m.now + window/roundProbes
		}
		m.plan.Frames = append(m.plan.Frames, probe)
		m.due(c.next)
	}
	// Addresses that were gone for together are taken together, in one move,
	// unless a limit on the rate would keep the first waiting for long.
	if len(clear) > 0 && (m.set.Rate == 0 || !m.due(clear[0].claim.next+clearGood)) {
		var unfinished []*take
		for _, s := range m.probing {
			if c := s.claim; c != nil && c.state == Probing && c.sent < probes && c.suspect.IsZero() && c.deferrals == 0 &&
				len(c.refuted) == 0 && c.link.proven(c.began) && !slices.Contains(unfinished, c.take) {
				unfinished = append(unfinished, c.take)
			}
		}
		clear = slices.DeleteFunc(clear, func(s *slot) bool { return slices.Contains(unfinished, s.claim.take) })
	}
	if len(clear) > 0 && m.behind {
		m.dirty, m.wake = true, m.now // a member may have claimed them meanwhile
		return
	}
	// The counter is drawn again: others may have claimed and let go meanwhile.
	takes := takes{m: m}
	for _, s := range clear {
		old := s.claim.take
		s.claim.take = takes.get(s.group, old.cause, old.from, old.began)
		m.add(s)
		m.dirty = true
	}
}

func (m *Machine) inquiryHeard(s *slot, f Frame) {
	c := s.claim
	switch {
	case f.Kind == Probe:
		// Another host is going for it too, and gossip may not tell us. As in a
		// conflict, the higher MAC gives way.
		if f.Peer.less(c.link.mac()) && c.deferrals < maxDeferrals*roundProbes {
			c.deferrals++
			c.sent, c.next = 0, m.now+m.grace()/2
		}
	case f.Kind == Defence:
		m.block(s, f.Peer, true)
	case slices.Contains(c.refuted, f.Peer) || m.harmless(s, f.Peer):
	case f.Peer == c.suspect && c.asked > 0 || len(c.refuted) >= maxRefuted:
		m.block(s, f.Peer, false)
	case c.suspect.IsZero():
		c.suspect = f.Peer
	}
}

func (m *Machine) block(s *slot, by MAC, defended bool) {
	c := s.claim
	c.state, c.blocker, c.defended, m.dirty = Blocked, by, defended, true
	c.opened = m.now // only a reply that is newer than this can lift the block
	if !defended {
		c.opened = c.began
	}
}

// unblock goes for s again. In a per-node group this host may have another by now,
// so the address is placed anew.
func (m *Machine) unblock(s *slot, hint MAC) {
	if s.group.Mode == PerNode && slices.ContainsFunc(s.group.slots, func(o *slot) bool { return o.claim != nil && o.claim.state != Blocked }) {
		m.release(s, "")
	} else {
		m.inquire(s, hint)
	}
}

// harmless reports whether an answer for s from mac is known to be false: it
// comes from a member that says it does not hold s, or whose lease must be over.
func (m *Machine) harmless(s *slot, mac MAC) bool {
	p := m.owner(mac)
	if p == nil || p.left() {
		return false
	}
	// A member whose file lacks the address does not look for it in its kernel.
	if g := p.rec.Lists(s.Addr); g == nil || g.Offer(s.Addr).Reason.Code.barsEveryone() {
		return false
	}
	if m.lapsed(p) {
		return true
	}
	return m.consult(p, s.claim.opened) && !p.silent &&
		!slices.ContainsFunc(p.rec.Claims, func(c Claim) bool { return c.State.solid() && c.Addrs.Contains(s.Addr) })
}
