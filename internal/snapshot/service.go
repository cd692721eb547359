package snapshot

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
)

// The balancer, the name server and pools of mode host all send clients to members' own addresses,
// and must agree on which members can take them.

// Service is the state of a group's service on one member.
type Service uint8

// The states.
const (
	ServiceDown    Service = iota // or the member is not selected
	ServiceUp                     // it is selected and healthy
	ServiceUnknown                // it cannot tell yet, as just after a restart
)

// Service says whether a member that has a record can take a group's clients on
// its own address. Only groups with ports, or of mode host, send clients there.
func (s *Snapshot) Service(member int, g config.Group) Service {
	r := s.Members[member].Record.Group(g.Name)
	if r == nil || len(g.Ports) == 0 && g.Mode != config.Host {
		return ServiceDown
	}
	healthy := r.Tier <= election.Flapped
	switch r.Reason.Code {
	case election.ChecksPending, election.Connecting:
		return ServiceUnknown
	case election.NoLinkOnSubnet, election.NoSuchLink, election.NoSession, election.NoQuorum, election.UnfencedHost:
		// It cannot hold the address, but can be a backend. An earlier release does not
		// give its health, so it counts as down if there are checks.
		if r.Health == election.HealthPending {
			return ServiceUnknown
		}
		healthy = r.Health == election.HealthPassing || r.Health == 0 && len(g.Checks) == 0
	case election.CannotAdd:
		healthy = true
	}
	if healthy {
		return ServiceUp
	}
	return ServiceDown
}

// HostUp reports whether a member's kernel serves, even if its daemon is stalled.
func (s *Snapshot) HostUp(member int) bool {
	switch m := s.Members[member]; m.Contact {
	case election.NoFinding:
		return m.State == election.Alive || m.State == election.Silent && m.OnWire
	case election.KernelAnswers:
		return true
	}
	return false
}

// LinkAddrs are the own addresses of a member that has a record: those on its
// gossip link, and then those on the links of its groups' addresses.
func (s *Snapshot) LinkAddrs(member int) []netip.Prefix {
	var addrs []netip.Prefix
	for _, l := range s.Members[member].Record.Links {
		addrs = append(addrs, l.Addrs...)
	}
	return addrs
}

// OwnAddrs are where clients are sent to a member that has a record: its first reachable
// address in each family.
func (s *Snapshot) OwnAddrs(member int) (addrs []netip.Addr) {
	own := Reachable(s.Members[member].ID.Addr(), s.LinkAddrs(member))
	for _, inFamily := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
		if first := slices.IndexFunc(own, inFamily); first >= 0 {
			addrs = append(addrs, own[first])
		}
	}
	return addrs
}

// Reachable returns those of a host's addresses that clients can reach, gossip
// address first.
func Reachable(gossip netip.Addr, onLinks []netip.Prefix) []netip.Addr {
	var own []netip.Addr
	add := func(a netip.Addr) {
		if a.IsGlobalUnicast() && !slices.Contains(own, a) {
			own = append(own, a)
		}
	}
	add(gossip)
	for _, p := range onLinks {
		add(p.Addr())
	}
	return own
}
