package routed

import (
	"net/netip"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
)

// site is the one place for all routed addresses. The daemon keeps it in order.
type site struct{}

func (site) Name() string { return "routed" }
func (site) Up() bool     { return true }
func (site) Gone() bool   { return false }

// place is what decides whether this host can serve a routed address.
type place struct {
	ipv4, ipv6 Sessions
	own        map[netip.Addr]string // the link of each address that comes with a subnet
}

// SetSessions takes the state of vipd-bgp's sessions.
func (r *Routed) SetSessions(ipv4, ipv6 Sessions) {
	if ipv4 != r.ipv4 || ipv6 != r.ipv6 {
		r.ipv4, r.ipv6 = ipv4, ipv6
		r.Reach.Reassess()
	}
}

// SetLinks takes the addresses that vipd did not add, by the name of their link. Those with a host
// prefix do not count: kube-proxy and direct routing make such copies, and they are harmless.
func (r *Routed) SetLinks(addrs map[string][]netip.Prefix) {
	r.own = map[netip.Addr]string{}
	for link, prefixes := range addrs {
		for _, p := range prefixes {
			if !p.IsSingleIP() {
				r.own[p.Addr()] = max(r.own[p.Addr()], link)
			}
		}
	}
}

// Locate puts each address on vipd's own link.
func (r *Routed) Locate(groups []*catalog.Group, into medium.Locations) {
	for _, g := range groups {
		for _, e := range g.Entries {
			binding := lease.Binding{Prefix: netip.PrefixFrom(e.Addr, e.Addr.BitLen()), Routed: true}
			into[e] = medium.Location{Site: site{}, Binding: binding, Trouble: r.trouble(e)}
		}
	}
}

func (r *Routed) trouble(e *catalog.Entry) record.Reason {
	sessions := r.ipv6
	if e.Addr.Is4() {
		sessions = r.ipv4
	}
	switch link, own := r.own[e.Addr]; {
	case own:
		return record.Reason{Code: record.OwnAddress, Detail: link}
	case e.Addr == r.Peers.Self().ID().Addr():
		return record.Reason{Code: record.OwnAddress, Detail: "its gossip link"}
	case !r.Catalog.Settings().Speaker || !e.Group.Selected():
	case sessions.State == SessionsUnknown:
		return record.Reason{Code: record.Connecting, Detail: "its BGP sessions"}
	case sessions.State == SessionsDown:
		return record.Reason{Code: record.NoSession, Detail: sessions.Detail}
	}
	return record.Reason{}
}

// SiteOf knows the routed bindings.
func (*Routed) SiteOf(b lease.Binding) medium.Site {
	if !b.Routed {
		return nil
	}
	return site{}
}
