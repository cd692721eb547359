package balance

import (
	"cmp"
	"net/netip"
	"slices"

	"vipd/internal/config"
	"vipd/internal/order"
)

// needsSubnets reports whether the way to some port's backends depends on their subnets.
func needsSubnets(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Groups, func(g config.Group) bool {
		return slices.ContainsFunc(g.Ports, func(p config.Port) bool {
			return p.KeepsClient || g.Connections == config.Keep || isRoutedAndDirect(g, p)
		})
	})
}

// knownSubnets returns the subnets that this host is on, or will be on as a holder,
// narrowest first.
func knownSubnets(cfg *config.Config, local []netip.Prefix) []netip.Prefix {
	var all []netip.Prefix
	add := func(p netip.Prefix) {
		if p.Bits() > 0 && !p.IsSingleIP() {
			all = append(all, p.Masked())
		}
	}
	for _, p := range local {
		add(p)
	}
	for _, g := range cfg.Groups {
		for _, a := range g.Addresses {
			add(netip.PrefixFrom(a.Addr, a.Bits))
		}
	}
	order.Sort(all, func(a, b netip.Prefix) int { return cmp.Or(b.Bits()-a.Bits(), a.Compare(b)) })
	return slices.Compact(all)
}

// subnetOf returns the clients that a backend is known to reach with no router. Of a
// backend behind a router, that is only the backend itself.
func subnetOf(backend netip.Addr, subnets []netip.Prefix) netip.Prefix {
	for _, subnet := range subnets {
		if subnet.Contains(backend) {
			return subnet
		}
	}
	return netip.PrefixFrom(backend, backend.BitLen())
}
