// Package claims decides which addresses this host claims, and takes each claim
// through its states. It knows nothing of how the network is asked or told: that is
// a medium's job.
//
// To read it, start with:
//
//	transition.go  a claim's states, and the one function that changes them
//	take.go        every way in which this host gets an address
//	decide.go      when a decision is made, and its steps
package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/life"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// Parts are the rest of the election, as the claims use it.
type Parts struct {
	Clock    *timing.Clock
	Catalog  *catalog.Catalog
	Peers    *peers.Table
	Life     *life.Life
	Standing *standing.Standing
	Leases   *lease.Book
	Media    *medium.Media
	Gate     Gate
}

// Counts only rise.
type Counts struct {
	Conflicts uint64 // that gossip showed
	Restored  uint64 // addresses put back after something removed them
}

// Claims are this host's claims, and what it knows of other hosts'.
type Claims struct {
	Parts
	groups  []*group
	slots   []*slot // sorted by address
	byEntry catalog.Column[*slot]
	byAddr  map[netip.Addr]*slot

	schedule  schedule
	takeover  takeover
	watchlist medium.Watchlist

	highest             uint64 // counter seen in any claim
	candidatesChangedAt timing.Instant
	preemptAt           timing.Instant // after a planned move has failed

	introduced   map[string]bool // see standby.go
	restorations restorations
	sharing      map[acquisition]bool // see anycast.go
	primaries    map[string]census    // see primary.go

	moves  []Move
	counts Counts
}

// group is a group of the file, and its slots.
type group struct {
	*catalog.Group
	slots          []*slot
	own            *record.GroupRecord // this host's standing, as of the last decision
	outrankedSince timing.Instant      // see outranked.go
	// orphans marks the stand-in for the addresses that have left the file.
	orphans bool
}

// New starts with no claim.
func New(parts Parts) *Claims {
	return &Claims{Parts: parts, schedule: schedule{clock: parts.Clock}, introduced: map[string]bool{}}
}

// Configured follows new settings in the catalog.
func (c *Claims) Configured() {
	c.dropOrphans()
	for _, s := range c.slots {
		s.group = nil
	}
	c.groups = nil
	for _, spec := range c.Catalog.Groups() {
		g := &group{Group: spec}
		for _, e := range spec.Entries {
			s := c.byEntry.Get(e)
			s.group, g.slots = g, append(g.slots, s)
			if s.claim != nil {
				s.claim.joinGroup(g)
			}
		}
		c.groups = append(c.groups, g)
	}
	c.forgetIntroductions()
}

// dropOrphans forgets the orphans that this host does not claim.
func (c *Claims) dropOrphans() {
	c.Catalog.DropOrphans(func(e *catalog.Entry) bool { return c.State(e) != record.Unclaimed })
	c.makeSlots()
}

// makeSlots gives each entry of the catalog a slot.
func (c *Claims) makeSlots() {
	entries := c.Catalog.Entries()
	c.slots, c.byAddr = make([]*slot, len(entries)), make(map[netip.Addr]*slot, len(entries))
	for i, e := range entries {
		s := c.byEntry.Get(e)
		if s == nil {
			s = &slot{entry: e, addr: e.Addr}
			c.byEntry.Set(e, s)
		}
		c.slots[i], c.byAddr[e.Addr] = s, s
	}
}

// None reports whether this host claims nothing.
func (c *Claims) None() bool { return !slices.ContainsFunc(c.slots, (*slot).claimed) }

// Counts returns the counters.
func (c *Claims) Counts() Counts { return c.counts }
