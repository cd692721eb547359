package explain

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/netif"
	"vipd/internal/snapshot"
)

// extrasOf lists what moves with those of a group's addresses that are wanted.
func extrasOf(snap *snapshot.Snapshot, group int, wanted func(netip.Addr) bool) (out control.Extras) {
	g := snap.Config.Groups[group]
	for _, a := range g.Addresses {
		if a.MAC.IsZero() || !wanted(a.Addr) {
			continue
		}
		mac, link := a.MAC.String(), macvlanOf(snap, g.Name, a)
		i := slices.IndexFunc(out.VirtualMACs, func(v control.VirtualMAC) bool { return v.MAC == mac && v.Link == link })
		if i < 0 {
			i, out.VirtualMACs = len(out.VirtualMACs), append(out.VirtualMACs, control.VirtualMAC{MAC: mac, Link: link})
		}
		out.VirtualMACs[i].Addresses = append(out.VirtualMACs[i].Addresses, a.Addr)
	}
	for _, r := range g.Routes {
		out.Routes = append(out.Routes, r.String())
	}
	for _, r := range g.Rules {
		out.Rules = append(out.Rules, r.String())
	}
	return out
}

// macvlanOf names the link that this host makes for a, which firewall rules must know. It is
// empty if the host has no link for a.
func macvlanOf(snap *snapshot.Snapshot, group string, a config.Address) string {
	own := snap.Self().Group(group)
	if own == nil {
		return ""
	}
	if offer := own.Offer(a.Addr); offer != nil && offer.Link != "" {
		return netif.MacvlanName(offer.Link, election.MAC(a.MAC), netif.MarkFor(snap.Config.Cluster.Port))
	}
	return ""
}
