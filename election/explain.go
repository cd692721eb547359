package election

import (
	"fmt"
	"net/netip"
	"slices"
)

// ExplainPlacement says why a member that is eligible for g does not hold the
// address only or, if only is zero, any address of g. member indexes v.Members.
func (v View) ExplainPlacement(g Group, member int, only netip.Addr) string {
	var addrs []AddressView
	if i := slices.IndexFunc(v.Groups, func(o GroupView) bool { return o.Name == g.Name }); i >= 0 {
		addrs = v.Groups[i].Addresses
	}
	load := func(member int) (n int) {
		for _, a := range addrs {
			if a.Holder == member {
				n++
			}
		}
		return n
	}
	r := v.Members[member].Record.Group(g.Name)
	if only.IsValid() {
		r = v.Members[member].Record.Lists(only)
	}
	held := slices.IndexFunc(addrs, func(a AddressView) bool { return a.Holder >= 0 && (!only.IsValid() || a.Addr == only) })
	switch {
	case g.Mode == OwnHost:
		return "serves on its own address"
	case g.Mode == PerNode && load(member) > 0:
		return "eligible, but it has its one address"
	case g.Mode == PerNode:
		return "eligible, and waiting for a free address"
	case held < 0:
		return "eligible"
	}
	var holder *GroupRecord
	if m := v.Members[addrs[held].Holder]; m.State == Alive && m.Record != nil {
		holder = m.Record.Group(g.Name)
	}
	switch {
	case holder == nil:
	case r.Priority < holder.Priority:
		return fmt.Sprintf("eligible, with a lower priority (%d against %d)", r.Priority, holder.Priority)
	case r.Priority > holder.Priority && g.Preempts:
		return fmt.Sprintf("eligible and preferred; it takes over once eligible for %v", g.Preempt)
	case r.Priority > holder.Priority:
		return "eligible and preferred, but the group does not pre-empt"
	case g.Mode == Spread && load(member)+1 < load(addrs[held].Holder):
		return "eligible and under-loaded; vipd rebalance would give it its share"
	}
	return "eligible, but a working holder keeps its addresses"
}
