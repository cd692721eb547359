package place

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"vipd/election/internal/record"
)

// cluster is a group's hosts and addresses, in a form that tests can shuffle.
type cluster struct {
	mode  record.Mode
	addrs []netip.Addr
	hosts []testHost
	held  map[netip.Addr]string
}

type testHost struct {
	name     string
	tier     record.Tier
	priority int
	offers   []netip.Addr
}

func address(i int) netip.Addr {
	if i%2 == 1 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8::%x", 0x100+i))
	}
	return netip.MustParseAddr(fmt.Sprintf("192.0.2.%d", i))
}

// drawCluster draws hosts that are all alike or, if varied, that differ in tier,
// priority and the addresses they can take.
func drawCluster(t *rapid.T, varied bool, modes ...record.Mode) cluster {
	c := cluster{mode: rapid.SampledFrom(modes).Draw(t, "mode"), held: map[netip.Addr]string{}}
	for i := range rapid.IntRange(1, 40).Draw(t, "addresses") {
		c.addrs = append(c.addrs, address(i))
	}
	slices.SortFunc(c.addrs, netip.Addr.Compare)
	for i := range rapid.IntRange(1, 12).Draw(t, "hosts") {
		h := testHost{name: fmt.Sprint("h", i), offers: c.addrs}
		if varied {
			h.tier = rapid.SampledFrom([]record.Tier{record.Fit, record.Fit, record.Fit, record.Flapped, record.Unfit, record.Barred}).Draw(t, "tier")
			h.priority = rapid.IntRange(0, 1).Draw(t, "priority")
			h.offers = c.addrs[rapid.IntRange(0, len(c.addrs)/3).Draw(t, "from"):]
		}
		c.hosts = append(c.hosts, h)
	}
	return c
}

func (c cluster) holdSome(t *rapid.T, all bool) {
	for _, a := range c.addrs {
		i := rapid.IntRange(0, len(c.hosts)-1).Draw(t, "holder")
		h := c.hosts[i]
		if (all || rapid.Bool().Draw(t, "held")) && h.tier < record.Barred && slices.Contains(h.offers, a) && (c.mode != record.PerNode || c.loads()[h.name] == 0) {
			c.held[a] = h.name
		}
	}
}

func (c cluster) loads() map[string]int {
	loads := map[string]int{}
	for _, h := range c.hosts {
		loads[h.name] = 0
	}
	for _, name := range c.held {
		loads[name]++
	}
	return loads
}

func (c cluster) candidates() (out []*Candidate) {
	for _, h := range c.hosts {
		if h.tier == record.Barred {
			continue
		}
		cand := &Candidate{
			Host:     &Host{Name: h.name, Hash: record.HashName(h.name)},
			Standing: &record.GroupRecord{Tier: h.tier, Priority: h.priority, Offers: []record.Offer{{Addrs: record.NewSet(h.offers...)}}},
		}
		for _, a := range c.addrs {
			if c.held[a] == h.name {
				cand.gain(a)
			}
		}
		out = append(out, cand)
	}
	return out
}

func (c cluster) after(moves []Assignment) cluster {
	c.held = maps.Clone(c.held)
	for _, m := range moves {
		c.held[m.Addr] = m.To.Name
	}
	return c
}

func (c cluster) place() []Assignment {
	free := slices.DeleteFunc(slices.Clone(c.addrs), func(a netip.Addr) bool { return c.held[a] != "" })
	return Free(Group{Mode: c.mode, Hash: 7}, free, c.candidates())
}

func (c cluster) rebalance() []Assignment {
	return Rebalance(Group{Mode: c.mode, Hash: 7}, c.candidates())
}

func (c cluster) spread() int {
	loads := slices.Collect(maps.Values(c.loads()))
	return slices.Max(loads) - slices.Min(loads)
}

func TestPlacementIgnoresInputOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, true, record.Together, record.Spread, record.PerNode)
		c.holdSome(t, false)
		shuffled := c
		shuffled.hosts = rapid.Permutation(c.hosts).Draw(t, "order")
		if a, b := c.after(c.place()).held, shuffled.after(shuffled.place()).held; !maps.Equal(a, b) {
			t.Fatalf("placed\n%v\n%v", a, b)
		}
		if a, b := c.after(c.rebalance()).held, shuffled.after(shuffled.rebalance()).held; !maps.Equal(a, b) {
			t.Fatalf("rebalanced\n%v\n%v", a, b)
		}
	})
}

func TestPlacementUsesOnlyCandidatesAndMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, true, record.Together, record.Spread, record.PerNode)
		c.holdSome(t, false)
		placed := c.after(c.place())
		for a, name := range c.held {
			if placed.held[a] != name {
				t.Fatalf("%s moved from %s to %s", a, name, placed.held[a])
			}
		}
		for _, result := range []cluster{placed, placed.after(placed.rebalance())} {
			for _, a := range c.addrs {
				takes := func(h testHost) bool { return h.tier < record.Barred && slices.Contains(h.offers, a) }
				i := slices.IndexFunc(c.hosts, func(h testHost) bool { return h.name == result.held[a] })
				switch {
				case i >= 0 && !takes(c.hosts[i]):
					t.Fatalf("%s is on %s, which is no candidate for it", a, result.held[a])
				case i >= 0 && c.mode == record.PerNode && result.loads()[result.held[a]] > 1:
					t.Fatalf("%s has two per-node addresses", result.held[a])
				case i < 0 && c.mode != record.PerNode && slices.ContainsFunc(c.hosts, takes):
					t.Fatalf("%s has a candidate and no holder", a)
				}
			}
		}
	})
}

func TestPlacementHoldsWhenSomeHostsHaveActed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, false, record.Together, record.Spread, record.PerNode)
		c.holdSome(t, false)
		plan := c.place()
		acted := map[string]bool{}
		for _, h := range c.hosts {
			acted[h.name] = rapid.Bool().Draw(t, "acted")
		}
		part := c.after(slices.DeleteFunc(slices.Clone(plan), func(a Assignment) bool { return !acted[a.To.Name] }))
		if a, b := c.after(plan).held, part.after(part.place()).held; !maps.Equal(a, b) {
			t.Fatalf("at once\n%v\nin two goes\n%v", a, b)
		}
	})
}

func TestSpreadIsEvenAndStaysSoAsHostsAreLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for c := drawCluster(t, false, record.Spread); len(c.hosts) > 0; c.hosts = c.hosts[1:] {
			if c = c.after(c.place()); c.spread() > 1 {
				t.Fatalf("uneven: %v", c.loads())
			}
			maps.DeleteFunc(c.held, func(_ netip.Addr, name string) bool { return name == c.hosts[0].name })
		}
	})
}

func TestRebalanceIsEvenWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, false, record.Spread)
		c.holdSome(t, true)
		// At best, the fullest hosts keep the shares that are one larger.
		loads, fewest := slices.Sorted(maps.Values(c.loads())), 0
		for i, load := range loads {
			share := len(c.addrs) / len(loads)
			if len(loads)-i <= len(c.addrs)%len(loads) {
				share++
			}
			fewest += max(load-share, 0)
		}
		moves := c.rebalance()
		if after := c.after(moves); after.spread() > 1 || len(moves) != fewest {
			t.Fatalf("%v became %v in %d moves; %d would do", c.loads(), after.loads(), len(moves), fewest)
		}
	})
}

func TestRebalanceComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, true, record.Spread, record.PerNode)
		c.holdSome(t, false)
		for round := 0; len(c.rebalance()) > 0; round++ {
			if c = c.after(c.rebalance()); round == len(c.hosts) {
				t.Fatal("addresses keep moving")
			}
		}
	})
}

func TestPerNodeGivesBackTheLastAddressAndSparesOthers(t *testing.T) {
	c := cluster{mode: record.PerNode, addrs: []netip.Addr{address(0), address(2), address(4)}}
	c.hosts = []testHost{{name: "back", offers: c.addrs}, {name: "new", offers: c.addrs}}
	for _, last := range c.addrs {
		for _, absent := range slices.DeleteFunc(slices.Clone(c.addrs), func(a netip.Addr) bool { return a == last }) {
			hosts := c.candidates()
			hosts[0].Standing.Last = last
			Free(Group{Mode: record.PerNode, Hash: 7, Remembered: []netip.Addr{last, absent}}, c.addrs, hosts)
			if back, fresh := hosts[0].Addrs[0], hosts[1].Addrs[0]; back != last || fresh == absent {
				t.Errorf("last %s, an absent host's %s: got %s and %s", last, absent, back, fresh)
			}
		}
	}
}
