package place

import (
	"cmp"
	"net/netip"
	"slices"

	"vipd/election/internal/record"
)

// spread shares a group's addresses evenly among its preferred hosts.
type spread struct{}

func (spread) place(_ Group, free []netip.Addr, hosts []*Candidate) []Assignment {
	var out []Assignment
	for _, a := range free {
		if to := leastLoaded(a, hosts); to != nil {
			out = append(out, give(a, to))
		}
	}
	return out
}

func leastLoaded(a netip.Addr, hosts []*Candidate) (best *Candidate) {
	key := record.HashAddr(a)
	worse := func(c *Candidate) bool {
		order := cmp.Or(byEndpoint(a, c, best), byPreference(c, best), byShare(c, best), cmp.Compare(c.Held, best.Held))
		return order > 0 || order == 0 && byDraw(key, c, best) > 0
	}
	for _, c := range hosts {
		if (best == nil || !worse(c)) && c.Accepts(a) {
			best = c
		}
	}
	return best
}

func (spread) rebalance(hosts, takers []*Candidate) []Assignment {
	var out []Assignment
	for _, from := range hosts {
		if byPriority(takers[0], from) >= 0 {
			continue
		}
		for _, a := range slices.Clone(from.Addrs) {
			if to := leastLoaded(a, takers); to != nil && byPriority(to, from) < 0 && keepsEndpoint(a, from, to) {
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
		if i := slices.IndexFunc(out, func(o Assignment) bool { return o.Addr == next.Addr }); i >= 0 {
			next.From = out[i].From
			out = slices.Delete(out, i, i+1)
		}
		if next.From != next.To {
			out = append(out, next)
		}
	}
}

// evenOut moves one address from the fullest host that can give one to the
// emptiest of the same priority that takes it.
func evenOut(hosts, takers []*Candidate) (Assignment, bool) {
	takers = slices.SortedStableFunc(slices.Values(takers), byShare)
	for _, from := range slices.Backward(slices.SortedStableFunc(slices.Values(hosts), byShare)) {
		for _, to := range takers {
			if !uneven(len(from.Addrs), len(to.Addrs)) {
				break
			}
			if byPriority(to, from) != 0 {
				continue
			}
			// The last address keeps runs whole, so records and status stay short.
			for _, a := range slices.Backward(from.Addrs) {
				if to.Accepts(a) && keepsEndpoint(a, from, to) {
					return transfer(a, from, to), true
				}
			}
		}
	}
	return Assignment{}, false
}

// uneven reports whether moving one from the first load to the second brings them closer.
func uneven(from, to int) bool { return from-to >= 2 }

func (spread) explain(q Question) string {
	equals := q.Holder != nil && byPriority(q.Host, q.Holder) == 0
	if equals && uneven(len(q.Holder.Addrs), len(q.Host.Addrs)) {
		return "eligible and under-loaded; vipd rebalance would give it its share"
	}
	return explainByPriority(q)
}
