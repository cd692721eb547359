// Package snapshot shows the election's state to the rest of the daemon. Only the
// loop may touch the election, so everything else reads a copy that does not change.
package snapshot

import (
	"iter"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
)

// Snapshot is the election's state at one moment. It is read-only. A member is
// named by its index in Members, where this host is 0. A group has the same index
// in Groups and in Config.Groups.
type Snapshot struct {
	election.View
	Config *config.Config
	Kube   kube.Facts
	Links  []election.LinkView
	InVRFs []election.Link
	Memory election.Memory
	Counts election.Counts
	At     time.Time
}

// Of copies a machine's state. cfg and facts are what the machine was last given.
func Of(m *election.Machine, cfg *config.Config, facts kube.Facts) *Snapshot {
	return &Snapshot{View: m.View(), Config: cfg, Kube: facts, Links: m.Links(), InVRFs: m.LinksInVRFs(), Memory: m.Memory(), Counts: m.Counts(), At: time.Now()}
}

// OfFile is the snapshot of a host that has no election yet: it is alone, and
// nothing is held.
func OfFile(cfg *config.Config, release string) *Snapshot {
	self := &election.Record{Name: cfg.Node.Name, Roles: cfg.Node.Roles, Labels: cfg.Node.Labels, Release: release, Phase: election.Starting}
	s := &Snapshot{Config: cfg}
	s.Members = []election.MemberView{{State: election.Alive, Record: self}}
	for _, name := range cfg.Cluster.Voters {
		s.Quorum.Voters = append(s.Quorum.Voters, election.VoterView{Name: name, State: election.VoterUnknown})
		s.Quorum.Needed = Majority(len(s.Quorum.Voters))
	}
	for _, g := range cfg.Groups {
		view := election.GroupView{Name: g.Name, Mode: election.Mode(g.Mode)}
		for _, a := range g.Addresses {
			view.Addresses = append(view.Addresses, election.AddressView{Addr: a.Addr, Holder: -1})
		}
		s.Groups = append(s.Groups, view)
	}
	return s
}

// Self is this host's record.
func (s *Snapshot) Self() *election.Record { return s.Members[0].Record }

// Starting reports whether this host is still waiting to hear its peers.
func (s *Snapshot) Starting() bool { return s.Self().Phase == election.Starting }

// Name is what to call a member.
func (s *Snapshot) Name(member int) string {
	if r := s.Members[member].Record; r != nil {
		return r.Name
	}
	return s.Members[member].ID.Addr().String()
}

// IsForgotten reports whether an operator has had a host forgotten, and it has not joined since.
func (s *Snapshot) IsForgotten(id election.HostID) bool {
	return slices.ContainsFunc(s.Memory.Tombstones, func(t election.Tombstone) bool { return t.Host == id && !t.Back })
}

// Standing is a member's record for a group, if it is alive and has one.
func (s *Snapshot) Standing(member int, group string) *election.GroupRecord {
	if m := s.Members[member]; m.State == election.Alive && m.Record != nil {
		return m.Record.Group(group)
	}
	return nil
}

// Selects reports whether a group selects a member, alive or not.
func (s *Snapshot) Selects(member int, group string) bool {
	if s.Members[member].Record == nil {
		return false
	}
	r := s.Members[member].Record.Group(group)
	return r != nil && r.Reason.Code != election.NotSelected
}

// Serves reports whether a member is alive, selected for a group, and healthy.
func (s *Snapshot) Serves(member int, group string) bool {
	r := s.Standing(member, group)
	return r != nil && r.Tier <= election.Flapped
}

// GroupIndex finds a group of this host's file.
func (s *Snapshot) GroupIndex(name string) (int, bool) {
	for i, g := range s.Groups {
		if g.Name == name {
			return i, true
		}
	}
	return 0, false
}

// Addresses are those of a group, except for a block's network and broadcast addresses.
func (s *Snapshot) Addresses(group int) []election.AddressView {
	all := s.Groups[group].Addresses
	out := make([]election.AddressView, 0, len(all))
	for _, a := range all {
		if a.Barred.Code != election.Reserved || !fromBlock(s.Config.Groups[group], a) {
			out = append(out, a)
		}
	}
	return out
}

func fromBlock(g config.Group, a election.AddressView) bool {
	for _, entry := range g.Addresses {
		if entry.Addr == a.Addr {
			return entry.FromBlock
		}
	}
	return false
}

// AllAddresses yields every address of the file.
func (s *Snapshot) AllAddresses() iter.Seq[election.AddressView] {
	return func(yield func(election.AddressView) bool) {
		for _, g := range s.Groups {
			for _, a := range g.Addresses {
				if !yield(a) {
					return
				}
			}
		}
	}
}

// HeldSince is when a's holder got it.
func (s *Snapshot) HeldSince(a election.AddressView) time.Time {
	return s.At.Add(-a.Age).Truncate(time.Second)
}
