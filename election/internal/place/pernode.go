package place

import (
	"cmp"
	"net/netip"
	"slices"

	"vipd/election/internal/record"
)

// perNode gives each host one address.
type perNode struct{}

// place gives one address to each host that has none: its last one if that is
// free, and otherwise one that no host remembers, if there is one.
func (perNode) place(g Group, free []netip.Addr, hosts []*Candidate) []Assignment {
	anyHealthy := slices.ContainsFunc(hosts, (*Candidate).Healthy)
	returning := func(c *Candidate) bool { return slices.Contains(free, c.Standing.Last) && c.Accepts(c.Standing.Last) }
	waiting := slices.DeleteFunc(slices.Clone(hosts), func(c *Candidate) bool {
		outranked := anyHealthy && !c.Healthy()
		return len(c.Addrs) > 0 || outranked || !slices.ContainsFunc(free, c.Accepts)
	})
	slices.SortFunc(waiting, func(a, b *Candidate) int {
		return cmp.Or(byPreference(a, b), trueFirst(returning(a), returning(b)), byDraw(g.Hash, a, b))
	})

	var out []Assignment
	served := waiting[:min(len(free), len(waiting))]
	free = slices.Clone(free)
	assign := func(c *Candidate, a netip.Addr) { out, free = append(out, give(a, c)), without(free, a) }
	for _, c := range served {
		if returning(c) {
			assign(c, c.Standing.Last)
		}
	}
	unused := func(a netip.Addr) bool { return !slices.Contains(g.Remembered, a) }
	for _, c := range waiting {
		options := slices.DeleteFunc(slices.Clone(free), func(a netip.Addr) bool { return !c.Accepts(a) })
		if len(c.Addrs) == 0 && len(options) > 0 {
			assign(c, slices.MinFunc(options, func(a, b netip.Addr) int {
				return cmp.Or(trueFirst(unused(a), unused(b)), byAffinity(c, a, b))
			}))
		}
	}
	return out
}

// byAffinity puts first the address for which c draws highest.
func byAffinity(c *Candidate, a, b netip.Addr) int {
	draw := func(a netip.Addr) uint64 { return record.Mix(c.Hash ^ record.HashAddr(a)) }
	return cmp.Or(cmp.Compare(draw(b), draw(a)), a.Compare(b))
}

// rebalance gives each host that has no address that of a less preferred host.
func (perNode) rebalance(hosts, takers []*Candidate) []Assignment {
	var out []Assignment
	for _, to := range takers {
		for _, from := range slices.Backward(hosts) {
			possible := len(to.Addrs) == 0 && len(from.Addrs) == 1 && to.Accepts(from.Addrs[0])
			if possible && byPriority(to, from) < 0 {
				out = append(out, transfer(from.Addrs[0], from, to))
			}
		}
	}
	return out
}

func (perNode) explain(q Question) string {
	if len(q.Host.Addrs) > 0 {
		return "eligible, but it has its one address"
	}
	return "eligible, and waiting for a free address"
}
