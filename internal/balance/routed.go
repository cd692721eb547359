package balance

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
)

// firmClaims lists the addresses that a member's kernel may have.
func firmClaims(r *election.Record) (claimed []election.Set) {
	for _, c := range r.Claims {
		if c.State >= election.Adding {
			claimed = append(claimed, c.Addrs)
		}
	}
	return claimed
}

func isRoutedAndDirect(g config.Group, p config.Port) bool {
	return g.Routed && p.Forward == config.Direct
}

// avoidLoops takes out the backends from which a direct packet for a routed address would come
// back. A router would return it. So might another holder, in anycast or during a handover, since
// nothing in the packet says that it has been balanced.
func (p *planner) avoidLoops(s side, backends []Backend) {
	for i := range backends {
		switch b := &backends[i]; {
		case b.State != Unchecked || b.isHolder || slices.Contains(p.own, b.Addr.Addr()):
		case subnetOf(b.Addr.Addr(), p.subnets).IsSingleIP():
			b.State, b.Detail = Down, "forward: direct cannot reach it through a router"
		case p.holdsToo(b.Addr.Addr(), s.active):
			b.State, b.Detail = Down, "its host holds the address too, and would balance direct packets again"
		}
	}
}

// holdsToo reports whether a backend is on a member that has one of the fronts.
func (p *planner) holdsToo(backend netip.Addr, fronts []netip.Addr) bool {
	hasFront := func(claimed election.Set) bool { return slices.ContainsFunc(fronts, claimed.Contains) }
	return slices.ContainsFunc(p.Members, func(m Member) bool {
		return slices.Contains(m.Own(), backend) && slices.ContainsFunc(m.Claimed, hasFront)
	})
}
