package explain

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// restartTime is how long a silent member may be only restarting.
const restartTime = 2 * time.Second

// Pools is what vipd-kube may give to Services. It is nil where vipd-kube should leave that
// to another host: while this one starts or stops, or is yet to get a file with the pools.
// With a conflict, no host may give anything.
func Pools(snap *snapshot.Snapshot) (_ *kube.Cluster, conflict string) {
	ourClass, wePool := settings.Class(snap.Self())
	var behind, heard, missed bool
	for _, m := range snap.Members[1:] {
		if m.State != election.Alive {
			heard, missed = heard || mayBeRestarting(m), missed || m.State != election.Departed
			continue
		}
		class, pools := settings.Class(m.Record)
		if pools && wePool && class != ourClass { // each class has a leader, and the two would share the pools
			return nil, "no Service gets an address while kubernetes.class differs on " + m.Record.Name + ". Give all hosts the same, and run vipd reload"
		}
		heard, behind = true, behind || pools && !wePool
	}
	if snap.Self().Phase != election.Running || behind {
		return nil, ""
	}
	var own []netip.Addr
	for i, m := range snap.Members {
		if m.Record != nil {
			own = append(own, snapshot.Reachable(m.ID.Addr(), snap.LinkAddrs(i))...)
		}
	}
	c := &kube.Cluster{Own: kube.Addresses{Set: election.NewSet(own...)}, GossipPort: snap.Config.Cluster.Port, Isolated: missed && !heard}
	for i, g := range snap.Config.Groups {
		if g.Kubernetes {
			c.Pools = append(c.Pools, pool(snap, i, g))
		}
	}
	return c, ""
}

func pool(snap *snapshot.Snapshot, index int, g config.Group) kube.Pool {
	var all, held []netip.Addr
	var placing bool
	vacant, limit := vacanciesOf(snap, snap.Groups[index]), placingTime(snap)
	for _, a := range snap.Groups[index].Addresses {
		// Another program's address stays: that may be the balancer which vipd replaces.
		if a.Barred.Code != election.Reserved && a.Barred.Code != election.OwnAddress {
			all = append(all, a.Addr)
		}
		if a.Holder >= 0 {
			held = append(held, a.Addr)
		} else if _, blocked := obstacleTo(snap, a); !blocked && a.Vacant <= limit {
			placing = placing || vacant.hasTaker(a.Addr)
		}
	}
	p := kube.Pool{
		Name: g.Name, OnHosts: g.Mode == config.Host, NoHost: noHost(snap, index), Placing: placing,
		Addresses: kube.Addresses{Set: election.NewSet(all...)}, Held: kube.Addresses{Set: election.NewSet(held...)},
	}
	for i, m := range snap.Members {
		if p.OnHosts && snap.Selects(i, g.Name) {
			p.Hosts = append(p.Hosts, kube.Host{
				Node: settings.NodeName(m.Record, g.Name), Addresses: snap.OwnAddrs(i), State: hostState(snap, i, g),
			})
		}
	}
	return p
}

func mayBeRestarting(m election.MemberView) bool {
	return m.Record != nil && m.State == election.Silent && m.Quiet < restartTime
}

func hostState(snap *snapshot.Snapshot, member int, g config.Group) kube.HostState {
	m, service := snap.Members[member], snap.Service(member, g)
	switch {
	case service == snapshot.ServiceUp && snap.HostUp(member):
		return kube.Up
	case service != snapshot.ServiceDown && (snap.HostUp(member) || mayBeRestarting(m)):
		return kube.Unsure
	}
	return kube.Down
}

// noHost says what is against the members, or returns "" if one can serve the group.
func noHost(snap *snapshot.Snapshot, index int) string {
	const most = 5
	g := snap.Groups[index]
	var against []string
	for i := range snap.Members {
		st := standing(snap, i, index, netip.Addr{})
		if st.Eligible && (g.Mode != election.OwnHost || snap.Serves(i, g.Name)) {
			return ""
		}
		against = append(against, st.Name+": "+st.Text)
	}
	if slices.Sort(against); len(against) > most {
		against = append(against[:most], "and more")
	}
	return strings.Join(against, "; ")
}
