// Package election decides which host holds which address. It is a state machine
// with no clock, goroutine or I/O: time and events come in through Step, and what to
// do goes out as a Plan.
//
// There is no leader. Each host publishes a record of how fit it is and what it
// claims, and copies it to every member. From the same records, every host computes
// the same placement, and acts on its own share. Gossip alone never frees an address:
// the holder's kernel must have stopped answering too. And the kernel holds each
// address on a lease, so those of a dead daemon expire. docs/how-it-works.md has the
// rules, and a glossary.
//
// This package is only wiring. Each part, under internal, owns its state:
//
//	record    what hosts say to each other
//	settings  the file
//	timing    the clock, and every duration
//	catalog   the groups and addresses that this host knows
//	peers     the members: handshake, pings, copying records
//	patience  the failover time in effect, on a slow network
//	life      starting, running, stopping
//	standing  is this host a candidate, and how does it rank?
//	place     which host should get which address?
//	claims    taking, keeping and handing over addresses
//	quorum    votes, for addresses that two hosts must never serve
//	medium    what the claims need of a network
//	segment   the medium for ARP and NDP
//	routed    the medium for routes
//	lease     orders to the kernel, and their deadlines
//	knocks    whether a silent backend, or holder of routed addresses, is lost
package election

import (
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/claims"
	"vipd/election/internal/knocks"
	"vipd/election/internal/lease"
	"vipd/election/internal/life"
	"vipd/election/internal/medium"
	"vipd/election/internal/patience"
	"vipd/election/internal/peers"
	"vipd/election/internal/quorum"
	"vipd/election/internal/routed"
	"vipd/election/internal/segment"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// Start is what a daemon knows when it starts.
type Start struct {
	Self     HostID
	Instance uint64 // random, and not zero
	Settings Settings
	Memory   Memory
	Links    []Link
	Leases   []Lease // what an earlier process left in the kernel
	Peers    PeersListed
	// Introduced is from the last Machine of this process, if there was one.
	Introduced []string
	// Gates are what an earlier process left of the fence.
	Gates []Gate
	// Ledger is from the last Machine on this host. Without one, this host does not vote for LongestFence.
	Ledger *Ledger
}

// Machine is one host's part in the election. One goroutine at a time may use it.
type Machine struct {
	clock    *timing.Clock
	catalog  *catalog.Catalog
	peers    *peers.Table
	patience *patience.Patience
	life     *life.Life
	standing *standing.Standing
	leases   *lease.Book
	claims   *claims.Claims
	quorum   *quorum.Quorum
	segment  *segment.Segment
	routed   *routed.Routed
	media    *medium.Media
	knocks   *knocks.Watcher

	outboxes []Outbox // only passed on to the members
}

// New makes a machine. Nothing happens until the first Step.
func New(now time.Duration, s Start) *Machine {
	m := &Machine{clock: timing.NewClock(now), catalog: &catalog.Catalog{}, media: &medium.Media{}}
	m.peers = peers.New(m.clock, s.Self, s.Instance, m.spread)
	m.patience = patience.New(m.clock, m.catalog, m.peers)
	m.life = life.New(m.clock, m.peers)
	m.standing = standing.New(m.clock, m.catalog, m.life, s.Memory)
	m.leases = lease.New(m.clock)
	m.quorum = quorum.New(quorum.Parts{Clock: m.clock, Catalog: m.catalog, Peers: m.peers, Life: m.life, Standing: m.standing}, s.Ledger)
	m.claims = claims.New(claims.Parts{
		Clock: m.clock, Catalog: m.catalog, Peers: m.peers, Life: m.life,
		Standing: m.standing, Leases: m.leases, Media: m.media,
		Gate: claims.Gates{claims.PrimaryGate{Standing: m.standing}, claims.QuorumGate{Quorum: m.quorum}},
	})
	host := medium.Host{
		Clock: m.clock, Catalog: m.catalog, Peers: m.peers, Life: m.life,
		Claims: m.claims, Reports: m.claims, Reach: m.standing, Patience: m.patience,
	}
	m.segment = segment.New(host)
	m.knocks = knocks.New(m.clock, m.catalog, m.peers, m.segment)
	m.routed = routed.New(host, m.knocks, s.Memory.Generation)
	m.media.All, m.media.For = []medium.Medium{m.segment, m.routed}, m.mediumFor

	m.claims.Introduce(s.Introduced)
	Configured{s.Settings}.apply(m)
	LinksChanged{s.Links}.apply(m)
	m.peers.Merge(s.Memory.Tombstones)
	s.Peers.apply(m)
	m.claims.Adopt(s.Leases, m.quorum.Begin(m.claims, s.Gates, s.Leases))
	return m
}

func (m *Machine) mediumFor(g *catalog.Group) medium.Medium {
	if g != nil && g.Routed {
		return m.routed
	}
	return m.segment
}

// spread passes news of the members to the parts that act on it.
func (m *Machine) spread(n peers.News) {
	m.patience.Hear(n)
	m.claims.Hear(n)
	m.quorum.Hear(n)
	m.knocks.Hear(n)
	for _, md := range m.media.All {
		md.Hear(n)
	}
}
