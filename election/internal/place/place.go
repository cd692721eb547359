// Package place says which host should get which address. It is pure: from the
// same records, every host of every release gets the same answer.
//
// Each mode has a policy, in a file of its own. A policy places free addresses,
// rebalances held ones, and explains why a host has none.
package place

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"vipd/election/internal/record"
)

// Host is a host and its load over all groups. Its candidates in different groups
// share it, so that what one group gives it counts in the next.
type Host struct {
	Name     string
	ID       record.HostID
	Hash     uint64 // of its name
	Held     int    // addresses
	Together int    // groups of mode together
}

// Candidate is a host that may get a group's addresses.
type Candidate struct {
	*Host
	Standing *record.GroupRecord
	Addrs    []netip.Addr // what it has of the group, or is about to get
}

// Assignment gives an address to a host.
type Assignment struct {
	Addr netip.Addr
	From *Candidate // nil if the address is free
	To   *Candidate
}

// Group is what placement needs to know of a group.
type Group struct {
	Mode record.Mode
	Hash uint64 // of its name
	// Remembered are the addresses that hosts, present or not, last had in a per-node group.
	Remembered []netip.Addr
}

type policy interface {
	place(g Group, free []netip.Addr, hosts []*Candidate) []Assignment
	// rebalance gets the hosts by falling priority. The takers are those that may receive.
	rebalance(hosts, takers []*Candidate) []Assignment
	explain(q Question) string
}

func policyFor(mode record.Mode) policy {
	switch mode {
	case record.Together:
		return together{}
	case record.PerNode:
		return perNode{}
	case record.OwnHost:
		return ownHost{}
	case record.Anycast:
		return anycast{}
	}
	return spread{}
}

// Free assigns a group's free addresses, which are sorted, and adds them to the
// hosts' loads. It moves nothing. Hosts act on their share at different moments, so
// the result has one more property: it does not change when some have acted already.
func Free(g Group, free []netip.Addr, hosts []*Candidate) []Assignment {
	return policyFor(g.Mode).place(g, free, hosts)
}

// Rebalance finds the fewest moves that put a group's addresses on its preferred
// hosts, evenly.
func Rebalance(g Group, hosts []*Candidate) []Assignment {
	return rebalance(g, hosts, func(*Candidate) bool { return true })
}

// Preempt is Rebalance, but only to hosts that have been fit for the group's preempt.
func Preempt(g Group, hosts []*Candidate) []Assignment {
	return rebalance(g, hosts, ripe)
}

func ripe(c *Candidate) bool { return c.Standing.Ripe }

func rebalance(g Group, hosts []*Candidate, ready func(*Candidate) bool) []Assignment {
	hosts, takers := lineUp(g, hosts, ready)
	if len(takers) == 0 {
		return nil
	}
	return policyFor(g.Mode).rebalance(hosts, takers)
}

// lineUp sorts the hosts by falling priority, and picks those that may receive.
func lineUp(g Group, hosts []*Candidate, ready func(*Candidate) bool) (sorted, takers []*Candidate) {
	sorted = slices.SortedFunc(slices.Values(hosts), func(a, b *Candidate) int {
		return cmp.Or(byPriority(a, b), byDraw(g.Hash, a, b))
	})
	return sorted, slices.DeleteFunc(slices.Clone(sorted), func(c *Candidate) bool {
		return c.Standing.Tier != record.Fit || !ready(c)
	})
}

// Accepts reports whether the host is a candidate for a.
func (c *Candidate) Accepts(a netip.Addr) bool { return record.Accepts(c.Standing, a) }

// Healthy reports whether the host's checks pass, and it can take the whole group.
func (c *Candidate) Healthy() bool { return c.Standing.Tier <= record.Flapped }

// Lose takes a from the host's load.
func (c *Candidate) Lose(a netip.Addr) {
	c.Addrs = without(c.Addrs, a)
	c.Held--
}

func (c *Candidate) gain(a netip.Addr) {
	c.Addrs = append(c.Addrs, a)
	c.Held++
}

func give(a netip.Addr, to *Candidate) Assignment {
	to.gain(a)
	return Assignment{Addr: a, To: to}
}

func transfer(a netip.Addr, from, to *Candidate) Assignment {
	from.Lose(a)
	to.gain(a)
	return Assignment{a, from, to}
}

func without(addrs []netip.Addr, a netip.Addr) []netip.Addr {
	return slices.DeleteFunc(addrs, func(b netip.Addr) bool { return a == b })
}

// Each order below puts the better host first.

func byTier(a, b *Candidate) int { return cmp.Compare(a.Standing.Tier, b.Standing.Tier) }

func byPriority(a, b *Candidate) int { return cmp.Compare(b.Standing.Priority, a.Standing.Priority) }

func byPreference(a, b *Candidate) int { return cmp.Or(byTier(a, b), byPriority(a, b)) }

// byShare puts first the host with fewer of the group's addresses.
func byShare(a, b *Candidate) int { return cmp.Compare(len(a.Addrs), len(b.Addrs)) }

// byDraw is rendezvous hashing: each key ranks the hosts in an order of its own.
func byDraw(key uint64, a, b *Candidate) int {
	if c := cmp.Compare(record.Mix(b.Hash^key), record.Mix(a.Hash^key)); c != 0 {
		return c
	}
	return cmp.Or(strings.Compare(a.Name, b.Name), a.ID.Compare(b.ID))
}

// trueFirst orders two facts.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
