package election

import (
	"net/netip"
	"slices"
	"time"
)

// group is a group of the file, and this host's state in it.
type group struct {
	Group
	addrs Set
	slots []*slot
	hash  uint64

	verdict Verdict
	detail  string
	judged  bool // its checks have had a verdict since this process started

	record   *GroupRecord // this host's
	fitSince instant
	relief   bool // this host is a last resort, and another is healthy
	flaps
}

// slot is everything that this host knows about one address.
type slot struct {
	Address
	hash uint64
	// group is nil for an address that has left the file but not yet the kernel.
	group *group

	// Where this host would put it, and why it cannot.
	link    *link
	bits    int
	trouble Reason
	refusal refusal

	claim *claim // this host's

	// The last announcement of it, or probe for it, on the wire.
	heard     instant
	heardFrom MAC

	// Worked out by survey.
	top     bid    // the best claim of another host that may still stand
	fallen  bid    // the best claim of a lost host
	watch   *watch // that found it lost
	barred  Reason // why no host may take it
	barrer  *member
	vacancy vacancy

	// The last host seen to hold it, and the highest counter.
	holder  string
	holdID  HostID
	counter uint64
}

// blocked reports whether a machine outside the cluster's control answers for s.
func (s *slot) blocked() bool {
	return s.claim != nil && s.claim.state == Blocked || s.top.Claim != nil && s.top.State == Blocked
}

// bid is a member's claim.
type bid struct {
	*Claim
	by *member
}

// beats orders claims: one that the kernel may have, then counter, then name.
func (b bid) beats(o bid) bool {
	switch {
	case b.Claim == nil || o.Claim == nil:
		return b.Claim != nil
	case b.State.solid() != o.State.solid():
		return b.State.solid()
	case b.Counter != o.Counter:
		return b.Counter > o.Counter
	}
	return compareMembers(b.by, o.by) < 0
}

// mine is this host's claim as others rank it.
func (m *Machine) mine(c *claim) bid {
	return bid{&Claim{State: c.state, Counter: c.take.counter}, m.self}
}

// refusal remembers that the kernel would not add an address.
type refusal struct {
	link  *link // a link that replaces it gets a fresh try
	text  string
	until instant
	wait  time.Duration
	// Until it is forgiven, or for some minutes, the host ranks last for a together
	// group. Otherwise a group that no host can take whole would keep circling.
	forgiven bool
}

// vacancy follows an address that nobody claims.
type vacancy struct {
	since    instant
	assignee *member
	assigned instant
	skipped  []*member // hosts that were first in rank and did not act
}

func (m *Machine) slotFor(a netip.Addr) *slot {
	s := m.byAddr[a]
	if s == nil {
		s = &slot{Address: Address{Addr: a}, hash: hashAddr(a)}
		m.byAddr[a] = s
		m.slots = append(m.slots, s)
	}
	return s
}

func (m *Machine) sortSlots() {
	m.slots = slices.DeleteFunc(m.slots, func(s *slot) bool {
		gone := s.group == nil && s.claim == nil
		if gone {
			delete(m.byAddr, s.Addr)
		}
		return gone
	})
	slices.SortFunc(m.slots, func(a, b *slot) int { return a.Addr.Compare(b.Addr) })
}

func (m *Machine) group(name string) *group {
	for _, g := range m.groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

func (e Configured) apply(m *Machine) {
	if e.Settings.Refresh != m.set.Refresh {
		m.refreshed = m.now
	}
	m.set = e.Settings
	m.self.hash = hashName(m.set.Name)
	for _, s := range m.slots {
		s.group, s.refusal.forgiven = nil, true
	}
	groups := make([]*group, len(m.set.Groups))
	for i, spec := range m.set.Groups {
		g := &group{hash: hashName(spec.Name)}
		if old := m.group(spec.Name); old != nil {
			*g = *old
		}
		g.Group, g.slots, g.addrs = spec, nil, nil
		if !spec.Checked {
			g.verdict, g.judged = Passing, true
		}
		for _, a := range spec.Addresses {
			s := m.slotFor(a.Addr)
			s.Address, s.group = a, g
			if s.claim != nil {
				s.claim.group = g.Name
			}
		}
		groups[i] = g
	}
	m.groups = groups
	m.sortSlots()
	for _, s := range m.slots {
		if g := s.group; g != nil {
			g.slots, g.addrs = append(g.slots, s), g.addrs.with(s.Addr)
		}
	}
	for _, p := range m.members {
		p.standings = nil
	}
	m.reassess = true
}

func (e Checked) apply(m *Machine) {
	if g := m.group(e.Group); g != nil && g.Checked {
		if !g.judged && e.Verdict != Pending {
			g.judged, m.renewAt = true, 0 // adopted addresses have been waiting for this
		}
		g.verdict, g.detail = e.Verdict, e.Detail
		m.reassess = true
	}
}
