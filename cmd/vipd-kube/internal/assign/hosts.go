package assign

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/kube"
)

// This file is mode host, in which a Service has the own addresses of the pool's hosts.

func (o *pool) hasHost(a netip.Addr) bool {
	return slices.ContainsFunc(o.Hosts, func(h kube.Host) bool { return slices.Contains(h.Addresses, a) })
}

func (p *planner) onHosts(s *Service, o *pool) Status {
	status := p.listHosts(s, o)
	if status.OnHosts = status.Reason != AddressTaken; status.Reason.Troubled() {
		// It loses hosts that cannot serve it, but not the address of a pool that it wants to leave.
		status.Addresses = slices.DeleteFunc(p.virtual(s), func(a netip.Addr) bool { return p.poolOf(a) == nil })
	}
	return status
}

func (p *planner) listHosts(s *Service, o *pool) Status {
	// kube-proxy would send the hosts' gossip to the Service.
	if slices.ContainsFunc(s.Ports, func(port Port) bool { return port.Number == int32(p.cluster.GossipPort) }) {
		return trouble(AddressTaken, "vipd itself uses port %d on the hosts of the pool %s. Choose another port.", p.cluster.GossipPort, o.Name)
	}
	var live, addrs []netip.Addr
	kept := election.NewSet(p.kept[s]...)
	for _, h := range o.Hosts {
		for _, a := range h.Addresses {
			has := kept.Contains(a)
			serves := h.State == kube.Up || h.State == kube.Unsure && has
			if !serves || !s.hasFamilyOf(a) {
				continue
			}
			live = append(live, a)
			other, why := p.users.obstacle(s, a, samePort)
			switch {
			case other != nil && !has && !slices.ContainsFunc(p.kept[s], o.hasHost):
				return trouble(AddressTaken, "Service %s is on the hosts of the pool %s, and %s. Choose another port, or another group.", other.Name, o.Name, why)
			case other != nil && !has: // it goes on with the hosts that it has
			case !s.Local || p.endpoints(s.Name, h.Node):
				addrs = append(addrs, a)
			}
		}
	}
	p.users.add(s, live...) // its ports stay its own while it has no endpoint there
	lacking := slices.IndexFunc(s.Families, func(f Family) bool { return !slices.ContainsFunc(live, f.has) })
	switch {
	case live == nil && o.NoHost != "":
		return o.noHost()
	case live == nil || lacking >= 0 && !s.AnyFamily:
		return trouble(NoHost, "No live host of the pool %s has an %s address. Give them one, or change spec.ipFamilies. See vipd why %[1]s.", o.Name, s.Families[lacking])
	case addrs == nil:
		return trouble(NoHost, "externalTrafficPolicy is Local, and no live host of the pool %s has a ready endpoint. Run a pod on one of them. vipd why %[1]s shows which they are.", o.Name)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return Status{Addresses: addrs, Reason: Assigned, Message: describe(addrs, "on the hosts of the pool "+o.Name)}
}
