package balance

import (
	"net/netip"
	"slices"

	"vipd/internal/config"
)

// Cluster is the daemon's picture of the world. It must not change once it has
// been handed over.
type Cluster struct {
	Config  *config.Config
	Members []Member
	// Held is the addresses that this host holds or is about to add.
	Held map[netip.Addr]bool
	// Settled says that the daemon has heard its peers since it started. Until
	// then, the backends that an earlier process left stay in use.
	Settled bool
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
	// Serves is the groups for which the host is selected and healthy now. Unsure
	// is those for which it cannot tell yet, as just after a restart.
	Serves, Unsure map[string]bool
}

// Own returns the member's addresses that clients can reach, gossip address first.
func (m Member) Own() []netip.Addr {
	var own []netip.Addr
	add := func(a netip.Addr) {
		if a.IsGlobalUnicast() && !slices.Contains(own, a) {
			own = append(own, a)
		}
	}
	add(m.Gossip)
	for _, p := range m.Addrs {
		add(p.Addr())
	}
	return own
}

// Primary returns the first of Own in each family.
func (m Member) Primary() []netip.Addr {
	var addrs []netip.Addr
	for _, is6 := range []bool{false, true} {
		if a, ok := m.address(is6, nil); ok {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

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

func hasPorts(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Groups, func(g config.Group) bool { return len(g.Ports) > 0 })
}
