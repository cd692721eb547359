//go:build compat

package compat

import (
	"net/netip"
	"slices"
	"testing"

	"vipd/internal/lab"
)

// startMixed runs the first binary on a and d, and the second on b and c. Host a
// holds addresses, and at least one of them goes to b or c when a gives them up.
func startMixed(t *testing.T, l *lab.Lab, m mode, first, second string) *cluster {
	priority := "priority: {a: 3, b: 2, c: 2, d: 1}"
	if m == spread {
		// With equal priorities and loads, a's two addresses go to two hosts.
		priority = ""
	}
	c := startCluster(t, l, m, priority, first, second, second, first)
	// Hosts that start together may take addresses before they have all met.
	c.hosts[0].MustVipd("rebalance")
	c.waitAgreed(c.hosts)
	return c
}

// wantOtherVersionTook checks that one of addrs is now on a host with another
// binary than from's.
func (c *cluster) wantOtherVersionTook(from *lab.Host, addrs []netip.Addr) {
	c.t.Helper()
	holders := c.lab.WaitPlacement(addrs...)
	if !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return holders[addr].Binary != from.Binary }) {
		c.t.Errorf("no address of %s went to the other version: %v", from, holders)
	}
}

func TestFailoverToTheOtherVersion(t *testing.T) {
	eachDirection(t, func(t *testing.T, first, second string) {
		eachMode(t, func(t *testing.T, l *lab.Lab, m mode) {
			c := startMixed(t, l, m, first, second)
			lost := c.hosts[0]
			addrs, rest, r := lost.Held(), c.hosts.Without(lost), c.record()

			lost.PowerOff()
			traffic, holding := r.lap(rest)

			c.wantOtherVersionTook(lost, addrs)
			if holding.Moves != len(addrs) || holding.Overlaps > 0 {
				t.Errorf("want %d moves, and never two holders: %v", len(addrs), holding)
			}
			for addr, seen := range traffic {
				if !slices.Contains(addrs, addr) && seen.Lost > 0 {
					t.Errorf("%s was not on the lost host, so want no packet lost: %v", addr, seen)
				}
				if seen.Outage > looseFailover+seen.Stall {
					t.Errorf("want an outage of %s under %v: %v", addr, looseFailover, seen)
				}
			}

			lost.PowerOn()
			c.waitAgreed(c.hosts)
			lab.Consistently(t, quietPeriod, "the returned host to take nothing", func() bool { return len(lost.Held()) == 0 })
			r.wantNoChange("return of the lost host")
		})
	})
}

func TestHandoverToTheOtherVersion(t *testing.T) {
	eachDirection(t, func(t *testing.T, first, second string) {
		eachMode(t, func(t *testing.T, l *lab.Lab, m mode) {
			c := startMixed(t, l, m, first, second)
			a, b := c.hosts[0], c.hosts[1]
			addrs, r := a.Held(), c.record()

			a.MustVipd("drain")
			r.wantHandover("drain", len(addrs))
			c.wantOtherVersionTook(a, addrs)

			a.MustVipd("resume")
			c.waitDrained(a, false)
			r.wantNoChange("resume")

			for _, addr := range addrs {
				b.MustVipd("move", addr.String(), "--to", a.Name)
			}
			r.wantHandover("move back", len(addrs))
			if held := a.Held(); !slices.Equal(held, addrs) {
				t.Errorf("after the move back %s holds %v, want %v", a, held, addrs)
			}
		})
	})
}
