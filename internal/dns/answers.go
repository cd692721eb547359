package dns

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/snapshot"
)

// Answers works out what the server is to answer, from one snapshot after another.
// A host that is restarting, or an address that is moving, stays as it was. The
// zero value is ready, for one goroutine at a time.
type Answers struct {
	listed map[listing]bool
}

// listing is the place of a host, or of a group's address, in the answers.
type listing struct {
	addr  netip.Addr
	group string
}

// Next returns the data for a snapshot, and remembers what it has listed.
func (a *Answers) Next(snap *snapshot.Snapshot) Data {
	data := Data{Settings: snap.Config.DNS}
	was := a.listed
	a.listed = nil
	if data.Settings.Listen == "" {
		return data
	}
	a.listed = map[listing]bool{}
	data.Groups, data.Unsure = map[string][]netip.Addr{}, map[string]bool{}
	data.Awaited = map[string][]netip.Addr{}
	hosts := hostsUp(snap)
	for i, g := range snap.Groups {
		var live []netip.Addr
		unsure := snap.Starting()
		// A link-local address means nothing without its link, which DNS cannot give.
		g.Addresses = slices.DeleteFunc(slices.Clone(g.Addresses), func(a election.AddressView) bool { return a.Addr.IsLinkLocalUnicast() })
		for _, address := range g.Addresses {
			if key := (listing{address.Addr, g.Name}); address.Holder >= 0 || address.Moving && was[key] {
				live, a.listed[key] = append(live, address.Addr), true
			}
			unsure = unsure || address.Moving
		}
		for _, h := range hosts {
			key, service := listing{h.gossip, g.Name}, snap.Service(h.member, snap.Config.Groups[i])
			serves := service == snapshot.ServiceUp || service == snapshot.ServiceUnknown && was[key]
			if g.Mode == election.OwnHost && serves {
				live, a.listed[key] = append(live, h.addrs...), true
			}
			unsure = unsure || service == snapshot.ServiceUnknown
		}
		data.Groups[g.Name], data.Unsure[g.Name], data.Awaited[g.Name] = live, unsure, awaited(snap, g)
	}
	data.Servers = servers(snap, hosts)
	return data
}

// awaited are a group's addresses that have no holder, and may have one in a moment.
// A silent member counts: it may be the new holder, whose gossip this host has missed.
func awaited(snap *snapshot.Snapshot, g election.GroupView) (addrs []netip.Addr) {
	holds := map[int]bool{}
	for _, a := range g.Addresses {
		holds[a.Holder] = true
	}
	if !holds[-1] {
		return nil
	}
	var takers []*election.GroupRecord
	for i, m := range snap.Members {
		mayRun := m.Record != nil && (m.State == election.Alive || m.State == election.Silent)
		if !mayRun || g.Mode == election.PerNode && holds[i] {
			continue
		}
		if r := m.Record.Group(g.Name); r != nil && (r.Tier < election.Barred || passesSoon(r.Reason)) {
			takers = append(takers, r)
		}
	}
	for _, a := range g.Addresses {
		takes := func(r *election.GroupRecord) bool {
			o := r.Offer(a.Addr)
			return o != nil && (o.Reason.IsZero() || passesSoon(o.Reason))
		}
		free := a.Holder < 0 && a.Barred.IsZero()
		if free && (a.Moving || snap.Starting() || slices.ContainsFunc(takers, takes)) {
			addrs = append(addrs, a.Addr)
		}
	}
	return addrs
}

func passesSoon(why election.Reason) bool {
	return why.Code == election.Connecting || why.Code == election.ChecksPending
}

// host is a member whose kernel is up.
type host struct {
	member int
	gossip netip.Addr
	addrs  []netip.Addr // its first reachable one in each family
}

func hostsUp(snap *snapshot.Snapshot) []host {
	var hosts []host
	for i, m := range snap.Members {
		if m.Record == nil || !snap.HostUp(i) {
			continue
		}
		hosts = append(hosts, host{member: i, gossip: m.ID.Addr(), addrs: snap.OwnAddrs(i)})
	}
	return hosts
}
