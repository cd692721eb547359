package election

import (
	"net/netip"
	"slices"

	"vipd/election/internal/claims"
	"vipd/election/internal/peers"
	"vipd/election/internal/place"
)

// This file answers an operator's questions. None of them changes anything.

// ErrBusy says that addresses are still moving. Ask again shortly.
var ErrBusy = claims.ErrBusy

// PlanRebalance lists the moves that even out one group, or with no name, all.
// A transfer from a host to itself unpins what stays there.
func (m *Machine) PlanRebalance(name string) ([]Transfer, error) { return m.claims.PlanRebalance(name) }

// PlanMove lists the moves that put one address of a group, or with no address
// all of it, on the named host. A together group always moves whole. A transfer from
// that host to itself pins what it has already.
func (m *Machine) PlanMove(groupName string, only netip.Addr, host string) ([]Transfer, error) {
	return m.claims.PlanMove(groupName, only, host)
}

// Stranded lists the groups that a drain of this host would leave with no host,
// or with only unhealthy ones.
func (m *Machine) Stranded() []string { return m.claims.Stranded() }

// CanForget reports whether a record is from a release that knows Sought and Forget. r may be nil.
func CanForget(r *Record) bool { return peers.CanForget(r) }

// ExplainPlacement says why a member that is eligible for g does not hold the
// address only or, if only is zero, any address of g. member indexes v.Members.
func (v View) ExplainPlacement(g Group, member int, only netip.Addr) string {
	var addrs []AddressView
	if i := slices.IndexFunc(v.Groups, func(o GroupView) bool { return o.Name == g.Name }); i >= 0 {
		addrs = v.Groups[i].Addresses
	}
	candidate := func(member int, standing *GroupRecord) *place.Candidate {
		c := &place.Candidate{Standing: standing}
		for _, a := range addrs {
			if a.Holder == member || slices.Contains(a.Holders.All(), member) {
				c.Addrs = append(c.Addrs, a.Addr)
			}
		}
		return c
	}

	standing := v.Members[member].Record.Group(g.Name)
	if only.IsValid() {
		standing = v.Members[member].Record.Lists(only)
	}
	q := place.Question{Group: g, Host: candidate(member, standing)}
	askedAbout := func(a AddressView) bool { return !only.IsValid() || a.Addr == only }
	if i := slices.IndexFunc(addrs, func(a AddressView) bool { return a.Holder >= 0 && askedAbout(a) }); i >= 0 {
		q.Held = true
		if holder := v.Members[addrs[i].Holder]; holder.State == Alive && holder.Record.Group(g.Name) != nil {
			q.Holder = candidate(addrs[i].Holder, holder.Record.Group(g.Name))
		}
	}
	movable := func(a AddressView) bool { return askedAbout(a) && a.Holder >= 0 && a.Holder != member && !a.Pinned }
	q.Pinned = !slices.ContainsFunc(addrs, movable)
	return place.Explain(q)
}
