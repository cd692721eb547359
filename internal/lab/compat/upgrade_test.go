//go:build compat

package compat

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

// upgrade does what the package does: it replaces the binary, checks the file
// with it, and restarts the daemon.
func upgrade(t *testing.T, h *lab.Host) {
	t.Helper()
	h.Binary = lab.Binary(t)
	h.MustVipd("check", "--start")
	h.Restart()
}

// waitRenewed waits until the host's daemon renews the lease of each address that
// its kernel has. A new process does that only if it has adopted them.
func waitRenewed(t *testing.T, h *lab.Host) {
	t.Helper()
	lifetimes := map[netip.Addr]int{}
	renewed := func(addr netip.Addr) bool {
		entry, held := h.Lookup(addr)
		if !held {
			t.Fatalf("%s lost %s after its upgrade", h, addr)
		}
		before, seen := lifetimes[addr]
		lifetimes[addr] = entry.ValidLft
		return seen && entry.ValidLft > before
	}
	waiting := h.Held()
	lab.Eventually(t, "the new daemon on "+h.Name+" to renew its leases", func() bool {
		waiting = slices.DeleteFunc(waiting, renewed)
		return len(waiting) == 0
	})
}

// countVersion returns how many members run that version, as one host sees them.
func countVersion(t *testing.T, s lab.Status, version string) (n int) {
	t.Helper()
	var status struct{ Members []struct{ Version string } }
	if err := json.Unmarshal([]byte(s.JSON), &status); err != nil {
		t.Fatal(err)
	}
	for _, member := range status.Members {
		if member.Version == version {
			n++
		}
	}
	return n
}

func TestUpgradeHostByHostMovesNothing(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		eachMode(t, func(t *testing.T, l *lab.Lab, m mode) {
			c := startCluster(t, l, m, "", slices.Repeat([]string{release.Binary}, 4)...)
			drained := l.WaitHolder(c.addrs[0])
			drained.MustVipd("drain")
			c.waitDrained(drained, true)
			c.waitAgreed(c.hosts)
			r := c.record()

			for i, h := range c.hosts {
				upgrade(t, h)
				waitRenewed(t, h)
				for _, other := range c.hosts {
					other.WaitStatus("the new version of "+h.Name, func(s lab.Status) bool {
						return countVersion(t, s, release.Version) == len(c.hosts)-i-1
					})
				}
				c.waitDrained(drained, true)
				r.wantNoChange("upgrade of " + h.Name)
			}
			lab.Consistently(t, quietPeriod, "the drained host to hold nothing", func() bool { return len(drained.Held()) == 0 })
			move := []string{c.addrs[0].String(), "--to", drained.Name}
			if got := drained.Vipd("move", move...); got.Code != 1 || !strings.Contains(got.Stderr, "drained") {
				t.Errorf("want a move to the drained host refused: %v", got)
			}
			r.wantNoChange("after the last upgrade")

			drained.MustVipd("resume")
			c.waitDrained(drained, false)
			drained.MustVipd("move", move...)
			if !drained.Holds(c.addrs[0]) {
				t.Errorf("after resume and a move, %v hold %s", l.Holders(c.addrs[0]), c.addrs[0])
			}
			r.wantNoLoss("move to the resumed host")
		})
	})
}

// With no other member running, only the old release's state file can tell the
// new daemon that it is drained.
func TestDrainStoredByTheReleaseHoldsAfterAReboot(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
			c := startCluster(t, l, together, "", release.Binary, release.Binary)
			drained, other := c.hosts[0], c.hosts[1]
			drained.MustVipd("drain")
			drained.PowerOff()
			other.Stop()

			drained.Binary = lab.Binary(t)
			drained.PowerOn()
			drained.WaitStatus("the drain", func(s lab.Status) bool { return s.Member(drained.Name).Drained })
			lab.Consistently(t, quietPeriod, "the drained host to hold nothing", func() bool { return len(drained.Held()) == 0 })

			drained.MustVipd("resume")
			for _, addr := range c.addrs {
				if server := c.client.WaitServed(addr); server != drained {
					t.Errorf("%s answers for %s", server, addr)
				}
			}
		})
	})
}
