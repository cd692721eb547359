package explain

import (
	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/snapshot"
)

// sharedHoldings is holdings for an anycast group. Each host has come by itself, so the addresses
// are gathered by who holds them now.
func sharedHoldings(snap *snapshot.Snapshot, g election.GroupView, addrs []election.AddressView) []control.Holding {
	out := []control.Holding{}
	var first []election.AddressView // of each holding
	free, limit := vacanciesOf(snap, g), placingTime(snap)
	for _, a := range addrs {
		var vacancy string
		if a.Holder < 0 {
			vacancy = describeVacancy(snap, g, a, free, limit)
		}
		i := 0
		for ; i < len(out); i++ {
			sameHolders := first[i].Holders == a.Holders && first[i].Metric == a.Metric
			if sameHolders && (a.Holder >= 0 || out[i].Text == vacancy) {
				break
			}
		}
		if i == len(out) {
			h := control.Holding{Holders: snap.Names(a.Holders.All()), Text: vacancy}
			if a.Holder >= 0 {
				h.Holder, h.Since, h.Cause = control.NameOrNull(snap.Name(a.Holder)), snap.HeldSince(a), a.Cause
				h.Metric, h.Text = a.Metric, describeSharing(snap, g, a)
			}
			out, first = append(out, h), append(first, a)
		}
		out[i].Addresses = append(out[i].Addresses, a.Addr)
	}
	return out
}

// describeSharing says by what rule an anycast address has the holders that it has.
func describeSharing(snap *snapshot.Snapshot, g election.GroupView, a election.AddressView) string {
	anyEndpoint, allUnfit := false, true
	for _, member := range a.Holders.All() {
		r := snap.Members[member].Record.Group(g.Name)
		anyEndpoint = anyEndpoint || hasEndpoint(snap.Members[member], g.Name, a.Addr)
		allUnfit = allUnfit && r != nil && r.Tier == election.Unfit
	}
	switch {
	case anyEndpoint:
		return "in mode anycast, the hosts with a ready endpoint of the Service hold it"
	case allUnfit:
		return "no host is healthy, so unhealthy ones hold it (if_all_fail: hold)"
	}
	return "in mode anycast, every healthy host holds it"
}

// fewestHolders is the least number of hosts that serve one of the addresses.
func fewestHolders(addrs []election.AddressView) int {
	var fewest int
	for i, a := range addrs {
		if count := len(a.Holders.All()); i == 0 || count < fewest {
			fewest = count
		}
	}
	return fewest
}
