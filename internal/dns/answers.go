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
	hosts := hostsUp(snap)
	for i, g := range snap.Groups {
		var live []netip.Addr
		unsure := snap.Starting()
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
		data.Groups[g.Name], data.Unsure[g.Name] = live, unsure
	}
	data.Servers = servers(snap, hosts)
	return data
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
		h := host{member: i, gossip: m.ID.Addr()}
		own := snapshot.Reachable(h.gossip, snap.LinkAddrs(i))
		for _, inFamily := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
			if first := slices.IndexFunc(own, inFamily); first >= 0 {
				h.addrs = append(h.addrs, own[first])
			}
		}
		hosts = append(hosts, h)
	}
	return hosts
}

// servers is the virtual address that the zone is served on or, with none, every host.
func servers(snap *snapshot.Snapshot, hosts []host) []netip.Addr {
	listen, _ := netip.ParseAddrPort(snap.Config.DNS.Listen) // ":53" names no address
	for a := range snap.AllAddresses() {
		if a.Addr == listen.Addr() {
			return []netip.Addr{a.Addr}
		}
	}
	var all []netip.Addr
	for _, h := range hosts {
		all = append(all, h.addrs...)
	}
	return all
}
