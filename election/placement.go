package election

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// This file is pure: from the same records, every host gets the same answer.

// candidate is a host in the running for a group's addresses.
type candidate struct {
	*member
	*GroupRecord
	addrs []netip.Addr // what it has of the group, or is about to get
}

type assignment struct {
	addr netip.Addr
	from *candidate // in a rebalance
	to   *candidate
}

func compareMembers(a, b *member) int {
	return cmp.Or(strings.Compare(a.name(), b.name()), a.id.Compare(b.id))
}

func comparePreference(a, b *candidate) int {
	return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(b.Priority, a.Priority))
}

// compareDraw is rendezvous hashing: each key ranks the hosts in an order of its own.
func compareDraw(key uint64, a, b *candidate) int {
	if c := cmp.Compare(mix(b.hash^key), mix(a.hash^key)); c != 0 {
		return c
	}
	return compareMembers(a.member, b.member)
}

// place assigns a group's free addresses, which are sorted. It moves nothing.
// Hosts act on their share at different moments, so the result has one more
// property: it does not change when some of them have acted already.
func place(mode Mode, key uint64, free []netip.Addr, hosts []*candidate, remembered []netip.Addr) []assignment {
	switch mode {
	case Together:
		return placeTogether(key, free, hosts)
	case PerNode:
		return placePerNode(key, free, hosts, remembered)
	}
	var out []assignment
	for _, a := range free {
		if to := leastLoaded(a, hosts); to != nil {
			to.gain(a)
			out = append(out, assignment{addr: a, to: to})
		}
	}
	return out
}

func (c *candidate) gain(a netip.Addr) {
	c.addrs = append(c.addrs, a)
	c.held++
}

func (c *candidate) lose(a netip.Addr) {
	c.addrs = slices.DeleteFunc(c.addrs, func(b netip.Addr) bool { return a == b })
	c.held--
}

func leastLoaded(a netip.Addr, hosts []*candidate) (best *candidate) {
	key := hashAddr(a)
	for _, c := range hosts {
		if best != nil {
			order := cmp.Or(comparePreference(c, best), cmp.Compare(len(c.addrs), len(best.addrs)), cmp.Compare(c.held, best.held))
			if order > 0 || order == 0 && compareDraw(key, c, best) > 0 {
				continue
			}
		}
		if c.accepts(a) {
			best = c
		}
	}
	return best
}

// placeTogether gives each address to the host that has the rest of the group,
// or else to the best that takes it.
func placeTogether(key uint64, free []netip.Addr, hosts []*candidate) []assignment {
	ranked := slices.SortedFunc(slices.Values(hosts), func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(len(b.addrs), len(a.addrs)), comparePreference(a, b),
			cmp.Compare(a.together, b.together), compareDraw(key, a, b))
	})
	var out []assignment
	for _, a := range free {
		if i := slices.IndexFunc(ranked, func(c *candidate) bool { return c.accepts(a) }); i >= 0 {
			to := ranked[i]
			if len(to.addrs) == 0 {
				to.together++
			}
			to.gain(a)
			out = append(out, assignment{addr: a, to: to})
		}
	}
	return out
}

// placePerNode gives one address to each host that has none: its last one if
// that is free, and otherwise one that no host remembers, if there is one.
func placePerNode(key uint64, free []netip.Addr, hosts []*candidate, remembered []netip.Addr) []assignment {
	anyHealthy := slices.ContainsFunc(hosts, func(c *candidate) bool { return c.Tier <= Flapped })
	returning := func(c *candidate) bool { return slices.Contains(free, c.Last) && c.accepts(c.Last) }
	waiting := slices.DeleteFunc(slices.Clone(hosts), func(c *candidate) bool {
		return len(c.addrs) > 0 || anyHealthy && c.Tier > Flapped || !slices.ContainsFunc(free, c.accepts)
	})
	slices.SortFunc(waiting, func(a, b *candidate) int {
		return cmp.Or(comparePreference(a, b), compareBool(returning(b), returning(a)), compareDraw(key, a, b))
	})

	var out []assignment
	served := len(free)
	free = slices.Clone(free)
	give := func(c *candidate, a netip.Addr) {
		c.gain(a)
		free = slices.DeleteFunc(free, func(b netip.Addr) bool { return a == b })
		out = append(out, assignment{addr: a, to: c})
	}
	for _, c := range waiting[:min(served, len(waiting))] {
		if returning(c) {
			give(c, c.Last)
		}
	}
	for _, c := range waiting {
		options := slices.DeleteFunc(slices.Clone(free), func(a netip.Addr) bool { return !c.accepts(a) })
		if len(c.addrs) == 0 && len(options) > 0 {
			give(c, slices.MinFunc(options, func(a, b netip.Addr) int {
				return cmp.Or(compareBool(slices.Contains(remembered, a), slices.Contains(remembered, b)), compareAffinity(c, a, b))
			}))
		}
	}
	return out
}

// compareAffinity puts first the address for which c draws highest.
func compareAffinity(c *candidate, a, b netip.Addr) int {
	return cmp.Or(cmp.Compare(mix(c.hash^hashAddr(b)), mix(c.hash^hashAddr(a))), a.Compare(b))
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// rebalance finds the fewest moves that put a group's addresses on its
// preferred hosts, evenly. Only hosts that pass ready receive any.
func rebalance(mode Mode, key uint64, hosts []*candidate, ready func(*candidate) bool) []assignment {
	hosts = slices.SortedFunc(slices.Values(hosts), func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), compareDraw(key, a, b))
	})
	takers := slices.DeleteFunc(slices.Clone(hosts), func(c *candidate) bool { return c.Tier != Fit || !ready(c) })
	if len(takers) == 0 {
		return nil
	}
	switch mode {
	case Together:
		return rebalanceTogether(hosts, takers)
	case PerNode:
		return rebalancePerNode(hosts, takers)
	}
	return rebalanceSpread(hosts, takers)
}

func transfer(a netip.Addr, from, to *candidate) assignment {
	from.lose(a)
	to.gain(a)
	return assignment{a, from, to}
}

func rebalanceTogether(hosts, takers []*candidate) []assignment {
	from := slices.MaxFunc(hosts, func(a, b *candidate) int { return cmp.Compare(len(a.addrs), len(b.addrs)) })
	takers = slices.DeleteFunc(takers, func(c *candidate) bool {
		return slices.ContainsFunc(from.addrs, func(a netip.Addr) bool { return !c.accepts(a) })
	})
	if len(from.addrs) == 0 || len(takers) == 0 {
		return nil
	}
	to := slices.MinFunc(takers, func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.together, b.together))
	})
	if to.Priority < from.Priority || to.Priority == from.Priority && from.together-to.together < 2 {
		return nil
	}
	out := make([]assignment, len(from.addrs))
	for i, a := range from.addrs {
		out[i] = assignment{a, from, to}
		to.gain(a)
	}
	from.held, from.addrs = from.held-len(out), nil
	from.together--
	to.together++
	return out
}

func rebalancePerNode(hosts, takers []*candidate) []assignment {
	var out []assignment
	for _, to := range takers {
		for _, from := range slices.Backward(hosts) {
			if len(to.addrs) == 0 && len(from.addrs) == 1 && from.Priority < to.Priority && to.accepts(from.addrs[0]) {
				out = append(out, transfer(from.addrs[0], from, to))
			}
		}
	}
	return out
}

func rebalanceSpread(hosts, takers []*candidate) []assignment {
	var out []assignment
	for _, from := range hosts {
		if from.Priority >= takers[0].Priority {
			continue
		}
		for _, a := range slices.Clone(from.addrs) {
			if to := leastLoaded(a, takers); to != nil && to.Priority > from.Priority {
				out = append(out, transfer(a, from, to))
			}
		}
	}
	for {
		next, ok := evenOut(hosts, takers)
		if !ok {
			return out
		}
		// With hosts on different subnets, an address can be chosen twice.
		if i := slices.IndexFunc(out, func(o assignment) bool { return o.addr == next.addr }); i >= 0 {
			next.from = out[i].from
			out = slices.Delete(out, i, i+1)
		}
		if next.from != next.to {
			out = append(out, next)
		}
	}
}

// evenOut moves one address from the fullest host that can give one to the
// emptiest of the same priority that takes it.
func evenOut(hosts, takers []*candidate) (assignment, bool) {
	byLoad := func(a, b *candidate) int { return cmp.Compare(len(a.addrs), len(b.addrs)) }
	takers = slices.SortedStableFunc(slices.Values(takers), byLoad)
	for _, from := range slices.Backward(slices.SortedStableFunc(slices.Values(hosts), byLoad)) {
		for _, to := range takers {
			if len(from.addrs)-len(to.addrs) < 2 {
				break
			}
			if to.Priority != from.Priority {
				continue
			}
			// The last address keeps runs whole, so records and status stay short.
			for _, a := range slices.Backward(from.addrs) {
				if to.accepts(a) {
					return transfer(a, from, to), true
				}
			}
		}
	}
	return assignment{}, false
}
