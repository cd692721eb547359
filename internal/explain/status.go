package explain

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/control"
	"vipd/internal/order"
	"vipd/internal/snapshot"
)

// Status is what vipd status shows.
func Status(f Facts) control.Status {
	snap := f.Snapshot
	st := control.Status{
		Node: snap.Self().Name, Cluster: snap.Config.Cluster.Name, Members: memberStatus(snap),
		Groups: []control.Group{}, Failover: failoverOn(snap, 0), Warnings: []string{}, Balancer: balancerStatus(f.Balancer),
	}
	for i := range snap.Groups {
		g := groupStatus(snap, i)
		g.Connections = connectionStatus(snap.Config.Groups[i], f.Connections)
		st.Groups = append(st.Groups, g)
	}
	if st.Services = snap.Services(); len(st.Services) > 0 {
		nameServices(st.Groups, st.Services)
	}
	st.BGP, st.Quorum = f.speakerStatus(), quorumStatus(snap, snap.QuorumGroups())
	st.Problems = f.problems(st.Groups)
	for _, p := range st.Problems {
		st.Warnings = append(st.Warnings, p.Text)
	}
	return st
}

func memberStatus(snap *snapshot.Snapshot) []control.Member {
	holds := map[int]int{}
	for i := range snap.Groups {
		for _, a := range snap.Addresses(i) {
			for _, member := range snapshot.Holders(a) {
				holds[member]++
			}
		}
	}
	quorumGroups := snap.QuorumGroups()
	var members []control.Member
	for i, m := range snap.Members {
		r := m.Record
		if r == nil {
			continue // a peer that has never answered is a problem, not a member
		}
		member := control.Member{Name: r.Name, Address: m.ID.Addr(), Port: m.ID.Port(), State: m.State,
			Roles: append([]string{}, r.Roles...), Labels: map[string]string{}, Drained: r.Drained, Version: r.Release, Holds: holds[i]}
		member.Holds += heldElsewhere(snap, i, quorumGroups)
		member.SlowerFailoverSeconds = r.Pace.InEffect.Seconds()
		maps.Copy(member.Labels, r.Labels)
		members = append(members, member)
	}
	order.Sort(members, func(a, b control.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Address.Compare(b.Address))
	})
	return members
}

func groupStatus(snap *snapshot.Snapshot, index int) control.Group {
	g := snap.Groups[index]
	out := control.Group{Name: g.Name, Mode: g.Mode, Addresses: []control.Address{}, Candidates: []string{}, Waiting: []string{}}
	out.Extras = extrasOf(snap, index, func(netip.Addr) bool { return true })
	out.Routed, out.Primary = snap.Config.Groups[index].Routed, primaryStatus(snap, index)
	out.Quorum = snap.Config.Groups[index].Quorum
	has := map[int]bool{}
	for _, a := range snap.Addresses(index) {
		entry := control.Address{Address: a.Addr}
		if a.Holder >= 0 {
			entry.Holder, entry.Since, entry.Cause = control.NameOrNull(snap.Name(a.Holder)), snap.HeldSince(a), a.Cause
			entry.Pinned, entry.Metric, has[a.Holder] = a.Pinned, a.Metric, true
		}
		if g.Mode == election.Anycast {
			entry.Holders = snap.Names(a.Holders.All())
		}
		out.Addresses = append(out.Addresses, entry)
	}
	for i := range snap.Members {
		r := snap.Standing(i, g.Name)
		eligible := r != nil && r.Tier < election.Barred
		if !eligible || g.Mode == election.OwnHost && !snap.Serves(i, g.Name) {
			continue
		}
		out.Candidates = append(out.Candidates, snap.Name(i))
		if g.Mode == election.PerNode && !has[i] && snap.Serves(i, g.Name) {
			out.Waiting = append(out.Waiting, snap.Name(i))
		}
	}
	slices.Sort(out.Candidates)
	slices.Sort(out.Waiting)
	return out
}

func balancerStatus(now balance.Status) control.Balancer {
	out := control.Balancer{Engine: now.Engine, Ports: []control.Port{}}
	for _, p := range now.Ports {
		port := control.Port{
			Group: p.Group, Port: p.Port, Protocol: p.Protocol, Scheduler: p.Scheduler, Forward: p.Forward,
			Role: string(p.Role), Addresses: append([]netip.Addr{}, p.Addrs...), Backends: []control.Backend{},
		}
		if p.KeepsClient {
			port.Masquerade = new(false)
		}
		for _, b := range p.Backends {
			port.Backends = append(port.Backends, control.Backend{
				Address: b.Addr, Node: b.Node, Weight: b.Weight, Backup: b.Backup, State: string(b.State), Detail: b.Detail, Open: b.Open, Total: b.Total,
			})
		}
		out.Ports = append(out.Ports, port)
	}
	return out
}
