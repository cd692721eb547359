package election

import (
	"net/netip"
	"slices"
	"time"
)

// View is a snapshot of what this host knows. It shares nothing that changes.
type View struct {
	Members    []MemberView // this host first
	Groups     []GroupView  // those in this host's file
	Intruders  []Intruder
	Unresolved int
}

// Counts only rise.
type Counts struct {
	Stale     uint64 // messages dropped as repeated, overtaken or replayed
	Conflicts uint64
	Restored  uint64 // addresses put back after something removed them
}

// MemberState is how a member looks from here.
type MemberState string

// The states.
const (
	Alive    MemberState = "alive"
	Silent   MemberState = "silent" // it does not answer gossip
	Dead     MemberState = "dead"   // nor does its kernel answer, or memberlist has given it up
	Departed MemberState = "left"
)

// MemberView is one host.
type MemberView struct {
	ID     HostID
	State  MemberState
	Record *Record // nil if it has never answered
	Listed bool
	Quiet  time.Duration // since it last answered
	// OnWire says that its kernel answers ARP or NDP.
	OnWire bool
}

// GroupView is one group of this host's file.
type GroupView struct {
	Name      string
	Mode      Mode
	Addresses []AddressView
}

// AddressView is one address.
type AddressView struct {
	Addr netip.Addr
	// Holder indexes View.Members, or is -1. The rest is about its hold.
	Holder int
	Cause  Cause
	From   string
	Age    time.Duration
	Took   time.Duration
	// Moving says that some host is probing for it, adding it or handing it over.
	Moving bool
	// Local is this host's claim, if any, and Link its link.
	Local ClaimState
	Link  int

	// Barred says why no host takes it, by the word of member BarredBy.
	Barred   Reason
	BarredBy int
	// Blocker answers for it, and Defended says that it runs vipd.
	Blocker  MAC
	Defended bool
}

// Intruder is a machine that announces an address that this host holds.
type Intruder struct {
	Addr netip.Addr
	MAC  MAC
}

// LinkView is a link that the daemon must listen on.
type LinkView struct {
	Link
	Families [2]bool // it may carry IPv4, and IPv6, addresses of the file
}

// Counts returns the counters.
func (m *Machine) Counts() Counts { return m.counts }

// HasOrphans reports whether this host still has an address that has left its file.
func (m *Machine) HasOrphans() bool {
	return slices.ContainsFunc(m.slots, func(s *slot) bool { return s.group == nil })
}

// Links lists the links on which the machine sends and needs to hear frames.
func (m *Machine) Links() []LinkView {
	families := map[*link][2]bool{}
	var last *link
	var has [2]bool
	for _, s := range m.slots {
		if s.group != nil && s.link != nil && (s.link != last || !has[family(s.Addr)]) {
			last, has = s.link, families[s.link]
			has[family(s.Addr)] = true
			families[last] = has
		}
	}
	var out []LinkView
	for _, l := range m.links {
		if has, ok := families[l]; ok {
			out = append(out, LinkView{l.Link, has})
		}
	}
	return out
}

// View takes a snapshot. It costs time in proportion to the number of addresses.
func (m *Machine) View() View {
	v := View{Members: []MemberView{{ID: m.self.id, State: Alive, Record: m.self.rec}}, Unresolved: m.unresolved}
	index := map[*member]int{m.self: 0}
	for _, p := range m.members {
		index[p] = len(v.Members)
		mv := MemberView{ID: p.id, State: Alive, Record: p.rec, Listed: p.listed,
			Quiet: m.now - max(p.confirmed, p.known), OnWire: m.now-p.answered < answersFor}
		switch {
		case p.left():
			mv.State = Departed
		case (p.lost || p.away && p.dead) && !mv.OnWire:
			mv.State = Dead
		case !p.present():
			mv.State = Silent
		}
		v.Members = append(v.Members, mv)
	}
	for _, g := range m.groups {
		gv := GroupView{Name: g.Name, Mode: g.Mode, Addresses: make([]AddressView, len(g.slots))}
		for i, s := range g.slots {
			gv.Addresses[i] = m.viewAddress(s, index)
		}
		v.Groups = append(v.Groups, gv)
	}
	for _, c := range m.contests {
		if c.unsettled {
			v.Intruders = append(v.Intruders, Intruder{c.example, c.mac})
		}
	}
	return v
}

func (m *Machine) viewAddress(s *slot, index map[*member]int) AddressView {
	c, t := s.claim, s.top
	a := AddressView{Addr: s.Addr, Holder: -1, Barred: s.barred, BarredBy: index[s.barrer]}
	if t.Claim != nil {
		a.Moving = t.State != Held && t.State != Blocked || c != nil
		a.Blocker, a.Defended = t.Blocker, t.Defended
		if t.State.serving() {
			a.Holder, a.Cause, a.From, a.Age, a.Took = index[t.by], t.Cause, t.From, max(m.now-t.Since-t.by.skew, 0), t.Took
		} else if old, ok := m.byID[s.holdID]; ok && old.present() && t.State == Adding {
			a.Holder = index[old] // it serves until its successor has announced
		}
	}
	if c != nil {
		a.Local, a.Link = c.state, c.link.Index
		a.Moving = a.Moving || c.state != Held && c.state != Blocked
		if c.state == Blocked {
			a.Blocker, a.Defended = c.blocker, c.defended
		}
		if c.state.serving() && (a.Holder < 0 || !t.beats(m.mine(c))) {
			a.Holder, a.Cause, a.From, a.Age, a.Took = 0, c.take.cause, c.take.from, m.now-c.take.since, c.take.since-c.take.began
		}
	}
	return a
}
