//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"vipd/internal/lab"
)

// A leader decides, and its write arrives only after its successor has given the
// address to another Service.
func TestLateWriteOfAnOldLeader(t *testing.T) {
	c := newCluster(t)
	workers, addr := c.addWorkers("w1", "w2"), c.lab.Addr(100)
	old, next := workers[0], workers[1]
	oldGate, nextGate := c.putGateBefore(old, addr), c.putGateBefore(next, addr)
	c.configure(pool("services", "nodes: [w*]", addr))
	ledger := c.watchServices()
	c.startDaemons()
	c.startCompanions(old)
	c.create("first", inGroup("nowhere"))
	c.waitPending("first", "NoSuchGroup")
	c.startCompanions(next)

	c.create("second")
	if name := oldGate.waitCaught(); name != "second" {
		t.Fatalf("the old leader gives the address to %s, want second", name)
	}
	c.companions[old].Signal(syscall.SIGSTOP)
	start := time.Now()

	// The test must leave second alone, or that change would stop the late write.
	c.edit("first", map[string]any{"vipd/group": nil, "vipd/addresses": addr}, "metadata", "annotations")
	if name := nextGate.waitCaught(); name != "first" {
		t.Fatalf("the new leader gives the address to %s, want first, which is older and asks for it", name)
	}
	t.Logf("%s had the Lease and wrote after %v", c.leader(), since(start))
	if code := nextGate.deliver(); code != http.StatusOK {
		t.Fatalf("the new leader's write got the status %d", code)
	}
	// Its gate now delays the new leader, so only what it did beforehand can help.
	if code := oldGate.deliver(); code != http.StatusConflict {
		t.Errorf("the late write got the status %d, want a conflict", code)
	}
	ledger.wantNeverShared()

	oldGate.open()
	nextGate.open()
	c.companions[old].Signal(syscall.SIGCONT)
	c.waitPending("second", "PoolFull")
	c.waitStatus(old, "the new owner", func(s status) bool { return slices.Equal(s.servicesAt(addr), []string{"default/first"}) })
	ledger.wantNeverShared()
	ledger.wantNeverRenumbered()
}

// There are always more Services than addresses, so each freed address is wanted at once.
func TestLeadersAreKilledAndPaused(t *testing.T) {
	const addresses, services = 8, 12
	c := newCluster(t)
	c.addWorkers("w1", "w2", "w3")
	c.configure(pool("services", "nodes: [w*]", c.lab.Addrs(100, addresses)...))
	ledger := c.watchServices()
	c.start()

	created := 0
	name := func(n int) string { return fmt.Sprintf("s%d", n) }
	replace := func(count int) {
		for range count {
			c.create(name(created))
			if created++; created > services {
				c.deleteService(name(created - services - 1))
			}
		}
	}
	waitPoolUsed := func() {
		t.Helper()
		waitFor(t, "every address to be given out", func() int {
			return len(slices.DeleteFunc(c.services(), func(s service) bool { return len(s.addrs()) == 0 }))
		}, func(n int) bool { return n == addresses })
	}
	replace(services)

	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL} {
		waitPoolUsed()
		leader := c.waitLeader()
		replace(addresses / 2) // so that it is stopped in the middle of its work
		c.companions[leader].Signal(signal)
		start := time.Now()
		waitFor(t, "another node to take the Lease", func() *lab.Host {
			replace(1)
			time.Sleep(200 * time.Millisecond)
			return c.leader()
		}, func(h *lab.Host) bool { return h != nil && h != leader })
		t.Logf("%s was %s, and replaced after %v", leader, signal, since(start))

		replace(addresses / 2)
		if signal == syscall.SIGSTOP {
			c.companions[leader].Signal(syscall.SIGCONT)
		} else {
			c.startCompanions(leader)
		}
		replace(addresses)
	}
	waitPoolUsed()
	ledger.wantNeverShared()
	ledger.wantNeverRenumbered()
	t.Logf("%d of %d Services had an address, in %d versions", len(ledger.addressedAt()), created, len(ledger.seen()))
}
