package balance

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/snapshot"
)

// Cluster is what the balancer needs to know of the cluster. It must not change once it has
// been handed over.
type Cluster struct {
	Config  *config.Config
	Members []Member
	// Held is the addresses that this host holds or is about to add, and Adding the latter.
	Held, Adding map[netip.Addr]bool
	// Claims counts Held, also while the file has no ports and that is nil.
	Claims int
	// Holders says who has each address with a direct port.
	Holders map[netip.Addr]Holder
	// Settled says that the daemon has heard its peers since it started. Until
	// then, the backends that an earlier process left stay in use.
	Settled bool
	// InVRFs is where this host cannot have its groups' ports.
	InVRFs []VRFLink
}

// Member is one host of the cluster.
type Member struct {
	Node   config.Node
	Self   bool
	Gossip netip.Addr
	// Addrs are the host's own addresses on its gossip link, and then on the links
	// of its groups' addresses.
	Addrs          []netip.Prefix
	Alive, Drained bool
	// Silent says that its daemon does not answer, and is not yet given up.
	Silent bool
	// Lost says that its kernel does not answer, and that the fault is not this host's.
	Lost bool
	// Serves is the groups for which the host is selected and healthy now. Unsure
	// is those for which it cannot tell yet, as just after a restart.
	Serves, Unsure map[string]bool
	// Claimed is the addresses that its kernel may have.
	Claimed []election.Set
}

// ClusterOf works out, from a snapshot, which members can be backends of which groups.
func ClusterOf(snap *snapshot.Snapshot) Cluster {
	c := Cluster{Config: snap.Config, Settled: !snap.Starting()}
	for a := range snap.AllAddresses() {
		if a.Local >= election.Adding {
			c.Claims++
		}
	}
	if !HasPorts(snap.Config) {
		return c
	}
	for i, m := range snap.Members {
		if m.Record != nil {
			c.Members = append(c.Members, memberOf(snap, i))
		}
	}
	c.InVRFs = vrfLinks(snap)
	c.Held, c.Adding, c.Holders = map[netip.Addr]bool{}, map[netip.Addr]bool{}, holdersOf(snap)
	for a := range snap.AllAddresses() {
		if a.Local >= election.Adding {
			c.Held[a.Addr] = true
		}
		if a.Local == election.Adding {
			c.Adding[a.Addr] = true
		}
	}
	return c
}

func memberOf(snap *snapshot.Snapshot, i int) Member {
	m := snap.Members[i]
	member := Member{
		Node: config.Node{Name: m.Record.Name, Roles: m.Record.Roles, Labels: m.Record.Labels},
		Self: i == 0, Gossip: m.ID.Addr(), Addrs: snap.LinkAddrs(i), Drained: m.Record.Drained,
		Alive: snap.HostUp(i), Silent: m.State == election.Silent && m.Contact < election.Unreachable,
		Lost:   m.Contact == election.HostLost,
		Serves: map[string]bool{}, Unsure: map[string]bool{}, Claimed: firmClaims(m.Record),
	}
	for _, g := range snap.Config.Groups {
		switch serviceOn(snap, i, g) {
		case snapshot.ServiceUp:
			member.Serves[g.Name] = true
		case snapshot.ServiceUnknown:
			member.Unsure[g.Name] = true
		}
	}
	return member
}

// Own returns the member's addresses that clients can reach, gossip address first.
func (m Member) Own() []netip.Addr { return snapshot.Reachable(m.Gossip, m.Addrs) }

// address picks the address at which the member is a backend: one on the subnet
// of a front, else its first of that family.
func (m Member) address(is6 bool, fronts []netip.Addr) (netip.Addr, bool) {
	own := ofFamily(m.Own(), is6)
	for _, a := range own {
		for _, p := range m.Addrs {
			if p.Addr() == a && slices.ContainsFunc(fronts, p.Contains) {
				return a, true
			}
		}
	}
	if len(own) == 0 {
		return netip.Addr{}, false
	}
	return own[0], true
}

func ofFamily(addrs []netip.Addr, is6 bool) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return a.Is6() != is6 })
}

// HasPorts reports whether any group of the file has ports.
func HasPorts(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Groups, func(g config.Group) bool { return len(g.Ports) > 0 })
}
