package election

import (
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// After the kernel refuses an address, this host stands aside for a time that
// doubles with each refusal.
const (
	refusalMin = 2 * time.Second
	refusalMax = 30 * time.Second
)

// claim is this host's hold on one address, or its attempt at one.
type claim struct {
	state ClaimState
	take  *take
	group string
	link  *link
	bits  int

	inquiry
	blocker  MAC
	defended bool

	inKernel bool
	told     bool // its acquisition was reported, so its release will be
	expires  instant
	queued   uint8 // the announcements that wait in the outbox

	departure
	rival rival
}

// take is a set of addresses that this host went for at one time, for one cause.
// They share a counter, one line in the log, and one run of the hooks.
type take struct {
	group   string
	counter uint64
	cause   Cause
	from    string
	began   instant
	since   instant
	slots   []*slot // those that were ordered from the kernel
	waiting int     // how many of these are not announced yet
}

// takes hands out one take for each group, cause and former holder.
type takes struct {
	m   *Machine
	all []*take
}

func (ts *takes) get(g *group, cause Cause, from string, began instant) *take {
	for _, t := range slices.Backward(ts.all) {
		if t.group == g.Name && t.cause == cause && t.from == from {
			return t
		}
	}
	ts.m.highest++
	t := &take{group: g.Name, counter: ts.m.highest, cause: cause, from: from, began: began}
	ts.all = append(ts.all, t)
	return t
}

// moves gathers addresses that moved alike into one Move. They come in order.
type moves struct {
	m    *Machine
	last int
}

func (ms *moves) add(move Move, a netip.Addr) {
	all := ms.m.plan.Moves
	for i := len(all) - 1; i >= len(all)-ms.last; i-- {
		if o := &all[i]; o.Kind == move.Kind && o.Group == move.Group && o.From == move.From && o.To == move.To && o.Cause == move.Cause {
			o.Addrs = o.Addrs.with(a)
			return
		}
	}
	move.Addrs = NewSet(a)
	ms.m.plan.Moves = append(all, move)
	ms.last++
}

func (s *slot) binding() Binding {
	return Binding{netip.PrefixFrom(s.Addr, s.claim.bits), s.claim.link.Index}
}

func (m *Machine) open(s *slot, t *take) {
	s.claim = &claim{take: t, group: s.group.Name, link: s.link, bits: s.bits}
	s.vacancy = vacancy{}
}

// add orders s from the kernel.
func (m *Machine) add(s *slot) {
	c := s.claim
	c.state, c.inquiry = Adding, inquiry{}
	c.take.slots = append(c.take.slots, s)
	c.take.waiting++
	m.plan.Add = append(m.plan.Add, s.binding())
}

func (e Added) apply(m *Machine) {
	var back []*slot
	for _, a := range e.Addrs {
		s := m.byAddr[a]
		if s == nil || s.claim == nil || !s.claim.state.solid() || s.claim.state == Removing {
			continue
		}
		c := s.claim
		if c.state == Adding && !c.inKernel {
			m.urgent = append(m.urgent, s)
		} else {
			back = append(back, s)
		}
		c.inKernel, c.expires, s.refusal = true, m.now+m.lease(), refusal{}
	}
	m.announce(back)
}

// arrive counts one address of t as announced, or as given up. With the last of
// them the take is complete.
func (m *Machine) arrive(t *take) {
	if t.waiting--; t.waiting > 0 {
		return
	}
	slots := slices.DeleteFunc(t.slots, func(s *slot) bool { return s.claim == nil || s.claim.take != t || s.claim.state != Adding })
	t.slots, t.since, m.dirty = nil, m.now, true
	if len(slots) == 0 {
		return
	}
	for _, s := range slots {
		s.claim.state, s.claim.told = Held, true
		if g := s.group; g != nil && g.Mode == PerNode {
			m.remember(s)
		}
	}
	m.plan.Moves = append(m.plan.Moves, Move{
		Kind: Acquired, Group: t.group, Addrs: NewSet(addrsOf(slots)...),
		From: t.from, To: m.set.Name, Cause: t.cause, Took: m.now - t.began,
	})
	m.repeat(slots)
	m.alignLeases()
}

func (m *Machine) remember(s *slot) {
	m.memory.Last = append(slices.DeleteFunc(slices.Clone(m.memory.Last), func(a netip.Addr) bool {
		return s.group.addrs.Contains(a) || m.byAddr[a] == nil
	}), s.Addr)
	m.reassess = true
}

// release gives s up. The claim stands until the kernel has let go.
func (m *Machine) release(s *slot, why Cause) {
	c := s.claim
	m.dirty = true
	if !c.state.solid() {
		s.claim = nil
		return
	}
	if c.state == Removing {
		return
	}
	unannounced := c.state == Adding && !c.announced
	if c.why = why; c.leftAt == 0 {
		c.leftAt = m.now
	}
	c.state = Removing
	m.plan.Add = slices.DeleteFunc(m.plan.Add, func(b Binding) bool { return b.Prefix.Addr() == s.Addr })
	m.plan.Remove = append(m.plan.Remove, s.binding())
	if unannounced {
		m.arrive(c.take)
	}
}

func (e Removed) apply(m *Machine) {
	moves := moves{m: m}
	orphans := false
	for a := range NewSet(e.Addrs...).All() {
		s := m.byAddr[a]
		if s == nil || s.claim == nil || s.claim.state != Removing {
			continue
		}
		c := s.claim
		if c.told {
			move := Move{Kind: Released, Group: c.group, From: m.set.Name, Cause: c.why, Took: m.now - c.leftAt}
			if s.top.Claim != nil && s.top.State.solid() {
				move.To = s.top.by.name()
			}
			moves.add(move, a)
		}
		s.claim, m.dirty = nil, true
		orphans = orphans || s.group == nil
	}
	if orphans {
		m.sortSlots()
	}
}

func (e Refused) apply(m *Machine) {
	for _, a := range e.Addrs {
		switch s := m.byAddr[a]; {
		case s == nil || s.claim == nil || !s.claim.state.solid():
		case s.claim.inKernel:
			// It was being put back, and its link has probably gone too. A fresh try will tell.
			m.release(s, Vanished)
		default:
			wait := min(max(2*s.refusal.wait, refusalMin), refusalMax)
			s.refusal = refusal{link: s.claim.link, text: e.Error, until: m.now + wait, wait: wait}
			m.release(s, Cause(CannotAdd))
			m.reassess = true
		}
	}
}

// forgiveRefusals follows a change that may have mended their cause. Those that
// are still being waited out stand.
func (m *Machine) forgiveRefusals(l *link) {
	for _, s := range m.slots {
		if s.refusal.link == l {
			s.refusal.forgiven = true
		}
	}
}

// publish makes a new version of our record, if it has changed.
func (m *Machine) publish() {
	rec := &Record{
		Name: m.set.Name, Roles: m.set.Roles, Labels: m.set.Labels, Release: m.set.Release,
		Phase: m.phase, Drained: m.memory.Drained, Failover: m.set.Failover,
		Links: m.linkRecords(), Groups: m.groupRecords, Claims: m.claimRecords(),
	}
	rec.Lease = m.lease()
	if !reflect.DeepEqual(rec, m.self.rec) {
		m.self.rec, m.self.standings = rec, nil
		m.self.version++
	}
}

// claimRecords also takes stock of the claims for the timers.
func (m *Machine) claimRecords() []Claim {
	type key struct {
		*take
		*link
		to       *member
		state    ClaimState
		why      Cause
		blocker  MAC
		defended bool
	}
	var out []Claim
	index := map[key]int{}
	var last key
	var at int
	m.probing, m.count = m.probing[:0], [2]int{}
	for _, s := range m.slots {
		c := s.claim
		if c == nil {
			continue
		}
		if c.state == Probing {
			m.probing = append(m.probing, s)
		} else if c.state.solid() {
			m.count[family(s.Addr)]++
		}
		k := key{take: c.take, link: c.link, state: c.state}
		switch c.state {
		case Leaving:
			k.to, k.why = c.to, c.why
		case Blocked:
			k.blocker, k.defended = c.blocker, c.defended
		}
		if k != last {
			i, ok := index[k]
			if !ok {
				i, index[k] = len(out), len(out)
				t := c.take
				rec := Claim{State: c.state, Counter: t.counter, Link: c.link.Name, Why: k.why,
					Blocker: k.blocker, Defended: k.defended, Cause: t.cause, From: t.from}
				if k.to != nil {
					rec.To = k.to.id
				}
				if c.told {
					rec.Since, rec.Took = t.since, t.since-t.began
				}
				out = append(out, rec)
			}
			last, at = k, i
		}
		out[at].Addrs = out[at].Addrs.with(s.Addr)
	}
	return out
}

// linkRecords lists the gossip link first, and global addresses before link-local ones.
func (m *Machine) linkRecords() []LinkRecord {
	const maxAddrs = 8
	var out []LinkRecord
	for _, l := range m.links {
		if !l.used {
			continue
		}
		// The file's addresses are left out: the offers say what they are doing here.
		addrs := slices.DeleteFunc(slices.Clone(l.Addrs), func(p netip.Prefix) bool {
			return m.byAddr[p.Addr()] != nil && p.Addr() != m.self.id.Addr() ||
				p.IsSingleIP() && p.Addr() != m.self.id.Addr()
		})
		slices.SortStableFunc(addrs, func(a, b netip.Prefix) int {
			return compareBool(a.Addr().IsLinkLocalUnicast(), b.Addr().IsLinkLocalUnicast())
		})
		rec := LinkRecord{Name: l.Name, MACs: l.MACs, Addrs: addrs[:min(len(addrs), maxAddrs)], Company: l.company && l.Up}
		if l.has(m.self.id.Addr()) {
			out = slices.Insert(out, 0, rec)
		} else {
			out = append(out, rec)
		}
	}
	return out
}

func family(a netip.Addr) int {
	if a.Is4() {
		return 0
	}
	return 1
}
