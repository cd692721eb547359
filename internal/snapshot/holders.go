package snapshot

import (
	"cmp"
	"net/netip"
	"slices"

	"vipd/election"
)

// Holders lists the members that serve an address. Only in mode anycast can there be several.
func Holders(a election.AddressView) []int {
	if all := a.Holders.All(); all != nil || a.Holder < 0 {
		return all
	}
	return []int{a.Holder}
}

// Names returns the names of some members, sorted. It is never nil.
func (s *Snapshot) Names(members []int) []string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = s.Name(member)
	}
	slices.Sort(names)
	return names
}

// MemberIndex finds a host in Members.
func (s *Snapshot) MemberIndex(id election.HostID) (int, bool) {
	i := slices.IndexFunc(s.Members, func(m election.MemberView) bool { return m.ID == id })
	return i, i >= 0
}

// CauseOfRelease infers why a host no longer holds an address. That host's own word may never come.
func (s *Snapshot) CauseOfRelease(holder election.HostID, addr netip.Addr) election.Cause {
	i, known := s.MemberIndex(holder)
	switch {
	case known && s.Members[i].State == election.Departed:
		return election.Cause(election.IsStopping)
	case !known || s.Members[i].State != election.Alive:
		return election.HolderLost
	}
	r := s.Members[i].Record
	for _, c := range r.Claims {
		if c.Why != "" && c.Addrs.Contains(addr) {
			return c.Why
		}
	}
	g := r.Lists(addr)
	if g == nil {
		return election.Cause(election.NotConfigured)
	}
	return cmp.Or(election.Cause(g.Reason.Code), election.Cause(g.Offer(addr).Reason.Code), election.Unheld)
}

// CutOff reports whether this host hears no member, and knows that the fault is on its side.
func (s *Snapshot) CutOff() bool {
	alive := func(m election.MemberView) bool { return m.State == election.Alive }
	missing := func(m election.MemberView) bool { return m.State != election.Departed }
	dead := func(r election.Reason) bool {
		return r.Code == election.LinkDown || r.Code == election.Disconnected || r.Code == election.NoSession
	}
	onDeadLink := func(g election.GroupRecord) bool {
		return dead(g.Reason) || slices.ContainsFunc(g.Offers, func(o election.Offer) bool { return dead(o.Reason) })
	}
	members := s.Members[1:]
	alone := !slices.ContainsFunc(members, alive) && slices.ContainsFunc(members, missing)
	return alone && slices.ContainsFunc(s.Self().Groups, onDeadLink)
}
