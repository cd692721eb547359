package place

import (
	"cmp"
	"net/netip"
	"slices"
)

// anycast puts every address on all the best hosts. Each asks Shares for itself, so there is
// nothing to assign.
type anycast struct{}

func (anycast) place(Group, []netip.Addr, []*Candidate) []Assignment { return nil }

func (anycast) rebalance(_, _ []*Candidate) []Assignment { return nil }

func (anycast) explain(q Question) string {
	if q.Held && q.Holder != nil && byTier(q.Holder, q.Host) < 0 {
		return "eligible, but it joins only while no host does better"
	}
	return "eligible"
}

// Shares reports whether a host should hold an anycast address: no other would serve it better.
func Shares(host *Candidate, all []*Candidate, a netip.Addr) bool {
	better := func(c *Candidate) bool { return cmp.Or(byEndpoint(a, c, host), byTier(c, host)) < 0 && c.Accepts(a) }
	return host.Accepts(a) && !slices.ContainsFunc(all, better)
}
