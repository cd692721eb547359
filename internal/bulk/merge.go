package bulk

import (
	"cmp"
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/order"
)

// leases gives the end of each binding's lease.
type leases map[election.Binding]time.Time

// span is a route, and the earliest end of its addresses' leases.
type span struct {
	local.Route
	until time.Time
}

// merge returns the fewest routes that cover exactly these addresses, in order.
func merge(held leases) []span {
	all := make([]span, 0, len(held))
	for b, until := range held {
		all = append(all, span{local.Route{Prefix: b.Prefix, Link: b.Link}, until})
	}
	order.Sort(all, func(a, b span) int {
		return cmp.Or(a.Prefix.Addr().Compare(b.Prefix.Addr()), cmp.Compare(a.Link, b.Link))
	})
	merged := all[:0]
	for _, next := range all {
		for len(merged) > 0 {
			whole, halves := join(merged[len(merged)-1], next)
			if !halves {
				break
			}
			merged, next = merged[:len(merged)-1], whole
		}
		merged = append(merged, next)
	}
	return merged
}

// routesFor is merge, with a route of its own for the first address of each wide IPv6 prefix.
// Linux takes that address for anycast (RFC 4291, 2.6.1), so firewall rules for local ones would miss it.
func routesFor(held leases) []span {
	all := merge(held)
	for _, s := range all {
		if first := s.Prefix.Addr(); first.Is6() && s.Prefix.Bits() < 127 {
			s.Prefix = netip.PrefixFrom(first, first.BitLen())
			all = append(all, s)
		}
	}
	return all
}

// join reports whether two routes are the halves of one.
func join(low, high span) (whole span, halves bool) {
	if low.Link != high.Link || low.Prefix.Bits() != high.Prefix.Bits() {
		return whole, false
	}
	whole = low
	whole.Prefix = netip.PrefixFrom(low.Prefix.Addr(), low.Prefix.Bits()-1).Masked()
	if high.until.Before(low.until) {
		whole.until = high.until
	}
	return whole, whole.Prefix.Contains(high.Prefix.Addr())
}

// bindings returns those of a route's addresses.
func bindings(r local.Route) (set []election.Binding) {
	for a := range r.Addrs() {
		set = append(set, election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Link: r.Link})
	}
	return set
}

func isIPv4(b election.Binding) bool { return b.Prefix.Addr().Is4() }
