package connections

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// roles is what one snapshot means for connections. It does not change.
type roles struct {
	at       time.Time
	self     string
	stopping bool
	failover time.Duration // in effect
	keepsAny bool
	standbys map[election.HostID]standby // of any group
	// byAddr has the addresses of the groups that select this host, except for those
	// that leave their connections alone.
	byAddr map[netip.Addr]role
}

type standby struct {
	name     string
	starting bool
}

// role is this host's part for one address. The zero value is none.
type role struct {
	*group
	claim election.ClaimState
	link  int // of that claim
	// holder is the other host that serves the address, if any, and since is when it began to.
	holder      election.HostID
	since       time.Time
	holderAlive bool
	holderKeeps bool // by its own file
}

type group struct {
	name  string
	keep  bool
	ports []config.Port
	// standbys are the other hosts that could get its addresses, and that read lists.
	standbys []election.HostID
}

// serves reports whether the kernel has the address, and clients have been told so.
func (r role) serves() bool { return r.claim == election.Held || r.claim == election.Leaving }

// isHere reports whether the kernel may have the address.
func (r role) isHere() bool { return r.claim >= election.Adding }

func (r role) keeps() bool { return r.group != nil && r.keep }

// recipients are the hosts that get this host's lists. A routed address stays here for a while after
// its successor has begun to serve. By then the other standbys must follow the successor's lists alone.
func (r role) recipients() []election.HostID {
	if slices.Contains(r.standbys, r.holder) {
		return []election.HostID{r.holder}
	}
	return r.standbys
}

func (g *group) hasDirectPort() bool {
	return slices.ContainsFunc(g.ports, func(p config.Port) bool { return p.Forward == config.Direct })
}

// translates reports whether a flow came to one of the group's nat ports.
func (g *group) translates(f flows.Flow) bool {
	return slices.ContainsFunc(g.ports, func(p config.Port) bool {
		return p.Port == f.Front.Port() && rules.Number(p.Protocol) == f.Protocol && p.Forward == config.NAT
	})
}

func rolesOf(snap *snapshot.Snapshot) *roles {
	r := &roles{
		at: snap.At, self: snap.Self().Name, stopping: snap.Self().Phase >= election.Stopping,
		failover: max(snap.Config.Cluster.Failover, snap.Self().Pace.InEffect),
		standbys: map[election.HostID]standby{}, byAddr: make(map[netip.Addr]role, countAddresses(snap)),
	}
	for i, view := range snap.Groups {
		spec := snap.Config.Groups[i]
		if spec.Connections == config.Leave {
			continue
		}
		g := &group{name: spec.Name, keep: spec.Connections == config.Keep, ports: spec.Ports}
		for member, m := range snap.Members {
			if member > 0 && takesLists(snap, member, g.name) {
				g.standbys = append(g.standbys, m.ID)
				r.standbys[m.ID] = standby{snap.Name(member), m.Record.Phase == election.Starting}
			}
		}
		selected := snap.Selects(0, g.name)
		r.keepsAny = r.keepsAny || selected && g.keep
		for _, a := range view.Addresses {
			if selected || a.Local >= election.Adding {
				r.byAddr[a.Addr] = roleOf(snap, g, a)
			}
		}
	}
	return r
}

// countAddresses leaves out those that leave their connections alone.
func countAddresses(snap *snapshot.Snapshot) (n int) {
	for i, view := range snap.Groups {
		if snap.Config.Groups[i].Connections != config.Leave {
			n += len(view.Addresses)
		}
	}
	return n
}

func roleOf(snap *snapshot.Snapshot, g *group, a election.AddressView) role {
	r := role{group: g, claim: a.Local, link: a.Link}
	if a.Holder > 0 {
		holder := snap.Members[a.Holder]
		r.holder, r.since, r.holderAlive = holder.ID, snap.At.Add(-a.Age), holder.State == election.Alive
		r.holderKeeps = g.keep && settings.KeepsConnections(holder.Record, g.name)
	}
	return r
}

// takesLists reports whether a member is to be supplied. A drained one is, so that it is ready when it resumes.
func takesLists(snap *snapshot.Snapshot, member int, group string) bool {
	standing := snap.Standing(member, group)
	return standing != nil && snap.Selects(member, group) && settings.TakesConnections(snap.Members[member].Record, group)
}
