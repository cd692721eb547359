package place

import (
	"cmp"
	"net/netip"
	"slices"

	"vipd/election/internal/record"
)

// together keeps all of a group's addresses on one host.
type together struct{}

// place gives each address to the host that has the rest of the group, or else to
// the best that takes it.
func (together) place(g Group, free []netip.Addr, hosts []*Candidate) []Assignment {
	ranked := slices.SortedFunc(slices.Values(hosts), func(a, b *Candidate) int {
		return cmp.Or(byShare(b, a), byPreference(a, b), byGroups(a, b), byDraw(g.Hash, a, b))
	})
	out := make([]Assignment, 0, len(free))
	for _, a := range free {
		if i := slices.IndexFunc(ranked, func(c *Candidate) bool { return c.Accepts(a) }); i >= 0 {
			if len(ranked[i].Addrs) == 0 {
				ranked[i].Together++
			}
			out = append(out, give(a, ranked[i]))
		}
	}
	return out
}

func byGroups(a, b *Candidate) int { return cmp.Compare(a.Together, b.Together) }

func (together) rebalance(hosts, takers []*Candidate) []Assignment {
	from := slices.MaxFunc(hosts, byShare)
	takers = slices.DeleteFunc(takers, func(c *Candidate) bool {
		return slices.ContainsFunc(from.Addrs, func(a netip.Addr) bool { return !c.Accepts(a) })
	})
	if len(from.Addrs) == 0 || len(takers) == 0 {
		return nil
	}
	to := slices.MinFunc(takers, func(a, b *Candidate) int { return cmp.Or(byPriority(a, b), byGroups(a, b)) })
	preferred := byPriority(to, from) < 0
	underLoaded := byPriority(to, from) == 0 && uneven(from.Together, to.Together)
	if !preferred && !underLoaded {
		return nil
	}
	out := make([]Assignment, len(from.Addrs))
	for i, a := range from.Addrs {
		out[i] = Assignment{a, from, to}
		to.gain(a)
	}
	from.Held, from.Addrs = from.Held-len(out), nil
	from.Together--
	to.Together++
	return out
}

func (together) explain(q Question) string { return explainByPriority(q) }

// Gather moves the parts of a together group to the best host that has one.
func Gather(g Group, hosts []*Candidate) []Assignment {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(c *Candidate) bool { return len(c.Addrs) == 0 })
	if g.Mode != record.Together || len(hosts) < 2 {
		return nil
	}
	slices.SortFunc(hosts, func(a, b *Candidate) int {
		return cmp.Or(byTier(a, b), byShare(b, a), byDraw(g.Hash, a, b))
	})
	var out []Assignment
	for _, from := range hosts[1:] {
		for _, a := range from.Addrs {
			if hosts[0].Accepts(a) {
				out = append(out, Assignment{a, from, hosts[0]})
			}
		}
	}
	return out
}
