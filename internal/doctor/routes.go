package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/netif"
)

// checkRoutes finds those that would fail once this host holds. A daemon says so only then.
func (e *exam) checkRoutes() {
	for _, g := range e.ownGroups() {
		for _, r := range g.Routes {
			cannot := fmt.Sprintf("This host cannot add the route %s of group %s: ", r, g.Name)
			if _, exists := e.linkNamed(r.Interface); r.Interface != "" && !exists {
				e.add(Broken, Link, cannot+"it has no such link.", "Create the link, or correct the route's interface.")
			} else if r.Via.IsValid() && !e.wouldReach(r.Via) {
				e.add(Broken, Subnet, cannot+"that router is on none of its subnets.",
					"Correct via, or the prefix length of the group's address on that link. Or add a route to the router, with only an interface.")
			}
		}
	}
}

// wouldReach reports whether a holder has a way to a router that needs no other router.
func (e *exam) wouldReach(router netip.Addr) bool {
	ownLink := slices.ContainsFunc(e.Links, func(l election.Link) bool { return covers(l, router) })
	bringsSubnet := func(a config.Address) bool { return a.Bits > 0 && netip.PrefixFrom(a.Addr, a.Bits).Contains(router) }
	leadsThere := func(r config.Route) bool { return !r.Via.IsValid() && r.To.Contains(router) }
	held := slices.ContainsFunc(e.ownGroups(), func(g config.Group) bool {
		return slices.ContainsFunc(g.Addresses, bringsSubnet) || slices.ContainsFunc(g.Routes, leadsThere)
	})
	return ownLink || held || router.IsLinkLocalUnicast() || netif.IsNeighbour(router)
}
