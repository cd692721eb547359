package config

import (
	"net/netip"
	"slices"
)

// DefaultAnnounceTable is announce.table where the file gives none.
const DefaultAnnounceTable = 198

// HasRouted reports whether some group is routed.
func (c *Config) HasRouted() bool {
	return slices.ContainsFunc(c.Groups, func(g Group) bool { return g.Routed })
}

// NeedsSpeaker reports whether this host has peers, and may have an address to tell them of.
func (c *Config) NeedsSpeaker() bool {
	mayHold := func(g Group) bool { return g.Routed && g.FileHosts().Match(c.Node) }
	return len(c.BGP.Peers) > 0 && slices.ContainsFunc(c.Groups, mayHold)
}

// routingKeys are the places in the file that checkRouting may have to name.
type routingKeys struct {
	table, peers *value
	routers      []routerEntry // of all hosts
	noASN        bool          // this host has lost its peers for want of one, and has been told
}

type routerEntry struct {
	addr  netip.Addr
	entry *value
}

// readRouted settles what routed and mode anycast mean for a group's other keys.
func (r *reader) readRouted(g *Group, f fields) {
	if g.Mode == Anycast {
		r.checkAnycast(*g, f)
		g.Connections = Leave
	}
	if !g.Routed {
		if v := f.get("bgp"); v != nil {
			r.warn(v, "has no effect without routed: true")
		}
		return
	}
	r.checkRouted(*g, f)
	r.warnOfAttributes(*g, f.get("bgp"))
	r.warnOfMissingPeers(*g, f.get("routed"))
	for i, a := range g.Addresses {
		// An address has no entry if its own has been refused.
		if entry := r.claimed[a.Addr].entry; a.Bits != 0 && entry != nil {
			r.warn(entry, "a routed address is on no subnet, so /%d has no effect", a.Bits)
			g.Addresses[i].Bits = 0
		}
	}
}

// checkRouted refuses the keys that need an address to be on one of the host's own links.
func (r *reader) checkRouted(g Group, f fields) {
	const group, hint = "a group with routed: true", "delete it, or move it to a group that is not routed"
	if g.Mode == Host {
		r.fail(f.get("routed"), "delete it, or use mode anycast for an address that every host serves", "a group in mode host has no address to advertise")
		return
	}
	if g.Bulk {
		r.fail(f.get("bulk"), hint, "%s keeps its addresses on a link of vipd's own, so it cannot have bulk", group)
	}
	if g.Egress {
		r.fail(f.get("egress"), hint, "%s has no address on the link that traffic leaves by, so it cannot have egress", group)
	}
	var link, mac, linkLocal bool // each is reported once
	for _, a := range g.Addresses {
		entry := r.claimed[a.Addr].entry
		switch {
		case entry == nil:
		case a.Addr.IsLinkLocalUnicast() && !linkLocal:
			linkLocal = true
			r.fail(entry, hint, "%s is a link-local address, which no router forwards", a.Addr)
		case a.Interface != "" && !link:
			link = true
			r.fail(keyOr(f, "interface", entry), "delete interface; to follow a link, use a check such as link: "+a.Interface,
				"%s keeps its addresses on a link of vipd's own, so it cannot have an interface", group)
		case !a.MAC.IsZero() && !mac:
			mac = true
			r.fail(keyOr(f, "mac", entry), "delete mac or routed", "%s answers no ARP or NDP, so it cannot have a virtual MAC", group)
		}
	}
}

func keyOr(f fields, key string, other *value) *value {
	if v := f.get(key); v != nil {
		return v
	}
	return other
}

// checkAnycast refuses the keys that choose among hosts.
func (r *reader) checkAnycast(g Group, f fields) {
	const allHold = "in mode anycast every healthy host holds every address"
	if !g.Routed && !f.excused["routed"] {
		r.fail(f.get("mode"), "add routed: true", "mode anycast needs routes, since by ARP and NDP only one host can have an address")
	}
	if g.Priority != 0 || len(g.PriorityHosts) > 0 {
		r.fail(f.get("priority"), "delete it, or choose another mode", allHold+", so none has a priority")
	}
	if g.Preempts {
		r.fail(f.get("preempt"), "delete it, or choose another mode", allHold+", so none can take one back")
	}
	if v := f.get("connections"); isWord(v, string(Reset), string(Keep)) {
		r.fail(v, "delete it", "in mode anycast the router picks each connection's host, so connections is always leave")
	}
	for i, item := range f.get("checks").entries() {
		if g.Checks[i].Weight > 0 {
			r.fail(item, "delete its weight", allHold+", so no check can have a weight")
		}
	}
}

func (r *reader) warnOfAttributes(g Group, v *value) {
	b := r.cfg.BGP
	internal := func(p BGPPeer) bool { return p.ASN == b.ASN }
	external := func(p BGPPeer) bool { return p.ASN != b.ASN }
	switch {
	case v == nil:
	case !b.InUse:
		r.warn(v, "has no effect without bgp.peers; set these in the program that exports table %d", r.cfg.Announce.Table)
	case len(b.Peers) == 0:
	case g.BGP.LocalPref != nil && !slices.ContainsFunc(b.Peers, internal):
		r.warn(v, "local_pref goes only to a peer in this host's own AS, %d, and it has none", b.ASN)
	case g.BGP.Prepend > 0 && !slices.ContainsFunc(b.Peers, external):
		r.warn(v, "prepend applies only to a peer in another AS, and all of this host's are in its own, %d", b.ASN)
	}
}

// warnOfMissingPeers finds addresses that this host is meant to hold, and could tell no router of.
func (r *reader) warnOfMissingPeers(g Group, v *value) {
	b := r.cfg.BGP
	if !b.InUse || r.routing.noASN || !g.FileHosts().Match(r.cfg.Node) {
		return
	}
	if len(b.Peers) == 0 {
		r.warn(r.routing.peers, "none is for this host, %s, so it holds no routed address", r.cfg.Node.Name)
		return
	}
	for _, a := range g.Addresses {
		if !slices.ContainsFunc(b.Peers, func(p BGPPeer) bool { return p.Carries(a.Addr) }) {
			r.warn(v, "a session carries only the family of its peer's address, and this host has no peer for %s, so it cannot hold it", a.Addr)
			return
		}
	}
}

// checkRouting compares the sections with the groups, once all are read.
func (r *reader) checkRouting() {
	for _, router := range r.routing.routers {
		if c, ok := r.claimed[router.addr]; ok {
			r.fail(router.entry, "give the router's address", "%s is a virtual address, in group %s", router.addr, quote(c.group))
		}
	}
	if !r.cfg.HasRouted() {
		if r.cfg.BGP.InUse {
			r.warn(r.routing.peers, "no group has routed: true, so there is nothing to advertise")
		} else if r.routing.table != nil {
			r.warn(r.routing.table, "has no effect, since no group has routed: true")
		}
		return
	}
	table := r.cfg.Announce.Table
	for _, g := range r.cfg.Groups {
		i := slices.IndexFunc(g.Routes, func(route Route) bool { return route.Table == table })
		if i >= 0 && table != MainTable {
			entry := r.routes[routeKey{g.Name, g.Routes[i].To, table, g.Routes[i].Metric}]
			r.warn(entry, "table %d is announce.table, so a program that exports it would advertise %s too; use another table", table, g.Routes[i].To)
		}
	}
}
