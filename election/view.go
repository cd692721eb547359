package election

import (
	"net/netip"
	"time"

	"vipd/election/internal/claims"
	"vipd/election/internal/peers"
	"vipd/election/internal/routed"
	"vipd/election/internal/timing"
)

// View is a snapshot of what this host knows. It shares nothing that changes.
type View struct {
	Members    []MemberView // this host first
	Groups     []GroupView  // those in this host's file
	Intruders  []Intruder
	Unresolved int
	// ForgottenPeers are forgotten, though cluster.peers has them.
	ForgottenPeers []Tombstone
	// RoundTrip is the longest that this host has measured lately, to the members with which
	// it shares a group and on its links. Each record's Pace says what follows from it.
	RoundTrip time.Duration
	Quorum    QuorumView
}

// MovesWindow is how far back AddressView.RecentMoves counts.
const MovesWindow = timing.MovesWindow

// Counts only rise.
type Counts struct {
	Stale     uint64 // messages dropped as repeated, overtaken or replayed
	Conflicts uint64
	Restored  uint64 // addresses put back after something removed them
}

// MemberView is one host.
type MemberView struct {
	ID     HostID
	State  MemberState
	Record *Record // nil if it has never answered
	Listed bool
	Quiet  time.Duration // since it last answered
	// OnWire says that its kernel answers ARP or NDP.
	OnWire bool
	// Contact is what knocks have found, if it is a backend that this host watches.
	Contact Contact
	// Outdated is for how long its messages have spoken of a newer record than Record.
	Outdated time.Duration
	// Sighting is its last answer to Sought.
	Sighting Sighting
}

// GroupView is one group of this host's file.
type GroupView struct {
	Name      string
	Mode      Mode
	Addresses []AddressView
	// Primaries indexes the members that pass its checks, if it has primary: true. PrimariesFor
	// is for how long there have been none, one or several.
	Primaries    []int
	PrimariesFor time.Duration
}

// Indexes lists places in View.Members. It is no slice, so that AddressViews can be compared.
type Indexes struct{ runes string }

// With returns the list with one more at its end.
func (x Indexes) With(index int) Indexes { return Indexes{x.runes + string(rune(index))} }

// All returns them in order.
func (x Indexes) All() (all []int) {
	for _, r := range x.runes {
		all = append(all, int(r))
	}
	return all
}

// AddressView is one address.
type AddressView struct {
	Addr netip.Addr
	// Holder indexes View.Members, or is -1. The rest is about its hold.
	Holder int
	// Holders has all that serve it, in order, in mode anycast. Holder is then the first of them.
	Holders Indexes
	Cause   Cause
	From    string
	Age     time.Duration
	Took    time.Duration
	// Pinned says that an operator moved it there, so pre-emption leaves it.
	Pinned bool
	// Vacant is for how long it has had no holder, as far as this host knows.
	Vacant time.Duration
	// RecentMoves counts its changes of holder that no operator asked for, within MovesWindow.
	RecentMoves int
	// Moving says that some host is probing for it, adding it or handing it over.
	Moving bool
	// Local is this host's claim, if any, and Link its link.
	Local ClaimState
	Link  int
	// Located is the link on which this host would hold it, or 0. A routed address has neither link.
	Located int
	// Metric is that of the holder's route, if the address is routed.
	Metric uint32

	// Barred says why no host takes it, by the word of member BarredBy.
	Barred   Reason
	BarredBy int
	// Blocker answers for it, and Defended says that it runs vipd.
	Blocker  MAC
	Defended bool
	// DefendedBy has the address, if it is routed, and no gossip reaches that host. Blocker is then zero.
	DefendedBy HostID
}

// Counts returns the counters.
func (m *Machine) Counts() Counts {
	c := m.claims.Counts()
	return Counts{Stale: m.peers.Stale(), Conflicts: c.Conflicts + m.segment.Conflicts(), Restored: c.Restored}
}

// Memory is what the daemon should store.
func (m *Machine) Memory() Memory {
	memory := m.standing.Memory()
	memory.Tombstones, memory.Generation = m.peers.Tombstones(), m.routed.Highest()
	return memory
}

// Ledger is for the next Machine on this host. This one must take no further step.
func (m *Machine) Ledger() Ledger { return m.quorum.Ledger() }

// Introduced lists the groups whose hooks know whether this host is a holder or a standby.
func (m *Machine) Introduced() []string { return m.claims.Introduced() }

// HasOrphans reports whether this host still has an address that has left its file.
func (m *Machine) HasOrphans() bool { return m.catalog.HasOrphans() }

// Links lists the links on which the machine sends and needs to hear frames.
func (m *Machine) Links() []LinkView { return m.segment.Links() }

// LinksInVRFs lists the host's links that are in a VRF, whether or not the file uses them.
func (m *Machine) LinksInVRFs() []Link { return m.segment.LinksInVRFs() }

// View takes a snapshot. It costs time in proportion to the number of addresses.
func (m *Machine) View() View {
	self := m.peers.Self()
	v := View{
		Members:   []MemberView{{ID: self.ID(), State: Alive, Record: self.Record(), Sighting: self.Sighting()}},
		Intruders: m.segment.Intruders(), Unresolved: m.peers.Unresolved(), ForgottenPeers: m.peers.ForgottenInFile(),
		RoundTrip: max(m.patience.RoundTrip(), m.segment.RoundTrip()), Quorum: m.quorum.View(),
	}
	index := map[*peers.Member]int{self: 0}
	for _, p := range m.peers.Others() {
		index[p] = len(v.Members)
		v.Members = append(v.Members, MemberView{
			ID: p.ID(), State: m.peers.State(p), Record: p.Record(), Listed: p.Listed(), Sighting: p.Sighting(),
			Quiet: m.peers.Quiet(p), OnWire: m.peers.OnWire(p), Outdated: m.peers.Outdated(p), Contact: m.knocks.Contact(p),
		})
	}
	for _, g := range m.catalog.Groups() {
		addrs := make([]AddressView, len(g.Entries))
		for i, e := range g.Entries {
			addrs[i] = viewAddress(e.Addr, m.claims.Status(e), index)
		}
		passing, lasted := m.claims.Primaries(g)
		view := GroupView{Name: g.Name, Mode: g.Mode, Addresses: addrs, PrimariesFor: lasted}
		for _, p := range passing {
			if i, known := index[p]; known {
				view.Primaries = append(view.Primaries, i)
			}
		}
		v.Groups = append(v.Groups, view)
	}
	return v
}

func viewAddress(addr netip.Addr, s claims.Status, index map[*peers.Member]int) AddressView {
	a := AddressView{
		Addr: addr, Holder: -1, Cause: s.Cause, From: s.From, Age: s.Age, Took: s.Took,
		Pinned: s.Pinned, Vacant: s.Vacant, RecentMoves: s.RecentMoves,
		Moving: s.Moving, Local: s.Own, Link: s.Binding.Link, Located: s.Located,
		Barred: s.Barred, BarredBy: index[s.BarredBy], Blocker: s.Blocker.MAC, Defended: s.Blocker.Defended,
		DefendedBy: s.Blocker.Host, Metric: routed.Metric(s.Generation),
	}
	for _, p := range s.Holders {
		a.Holders = a.Holders.With(index[p])
	}
	if s.Holder != nil {
		a.Holder = index[s.Holder]
	}
	return a
}
