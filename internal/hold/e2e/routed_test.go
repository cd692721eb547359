package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestHooksRoutesAndRulesFollowARoutedAddress(t *testing.T) {
	w := newWorld(t)
	log := filepath.Join(t.TempDir(), "hooks")
	hook := func(what string) string {
		return fmt.Sprintf(`on_%s: [[sh, -c, 'echo $VIPD_NODE %[1]s $VIPD_ADDRESSES >> %s']]`, what, log)
	}
	w.start(hook("acquire"), hook("release"),
		`routes: [{to: 203.0.113.0/24, interface: eth0, source: 10.100.0.10, table: 100}, {to: "2001:db8:f::/64", interface: eth0, source: "2001:db8:100::a", table: 100}]`,
		`rules: [{from: 10.100.0.10/32, to: 203.0.113.0/24, table: 100}, {from: "2001:db8:100::a/128", to: "2001:db8:f::/64", table: 100}]`)
	ran := func(h *lab.Host, what string) bool {
		text, _ := os.ReadFile(log)
		return strings.Count(string(text), fmt.Sprintln(h.Name, what, w.addrs[0], w.addrs[1])) == 1
	}
	hasAll := func(h *lab.Host) bool {
		return ran(h, "acquire") && len(h.VipdRoutes()) == 2 && len(h.VipdRules()) == 2
	}

	first := w.holder(w.Hosts)
	lab.Eventually(t, "the first holder's hook, routes and rules", func() bool { return hasAll(first) })
	first.Stop()
	second := w.holder(w.Hosts.Without(first))
	lab.Eventually(t, "the successor's hook, routes and rules", func() bool { return hasAll(second) })
	if !ran(first, "release") || len(first.VipdRoutes())+len(first.VipdRules())+len(first.VipdLinks()) > 0 {
		t.Errorf("a stop ran no hook, or left %v, %v and %v", first.VipdRoutes(), first.VipdRules(), first.VipdLinks())
	}
}

func TestOnlyADaemonThatRunsKeepsItsAddressesWithoutGossip(t *testing.T) {
	w := newWorld(t)
	w.start()
	first := w.holder(w.Hosts)
	others := w.Hosts.Without(first)
	first.Block(lab.GossipPort, lab.TCP, lab.UDP)
	lab.Consistently(t, 4*time.Second, "the others left the addresses alone", func() bool { return len(others[0].Held())+len(others[1].Held()) == 0 })
	first.Freeze()
	w.holder(others)
}

// waitBackends waits until each of the hosts balances over n backends, in both families together.
func (w *world) waitBackends(hosts lab.Hosts, n int) {
	w.t.Helper()
	for _, h := range hosts {
		h.WaitStatus(fmt.Sprint(n, " backends that are up"), func(s lab.Status) bool {
			var status struct {
				Ports []struct{ Backends []struct{ State string } }
			}
			_ = json.Unmarshal([]byte(s.JSON), &status)
			up := 0
			for _, p := range status.Ports {
				for _, b := range p.Backends {
					if b.State == "up" {
						up++
					}
				}
			}
			return up == n
		})
	}
}

func (w *world) wantEachToServe(crowds []*lab.Crowd) {
	w.t.Helper()
	for _, c := range crowds {
		if slices.ContainsFunc(w.Hosts, func(h *lab.Host) bool { return c.ServedBy(h) == 0 }) {
			w.t.Fatalf("a, b and c serve %d, %d and %d connections", c.ServedBy(w.Hosts[0]), c.ServedBy(w.Hosts[1]), c.ServedBy(w.Hosts[2]))
		}
	}
}

// waitCopied waits until the standbys know of n connections.
func (w *world) waitCopied(standbys lab.Hosts, n int) {
	w.t.Helper()
	for _, h := range standbys {
		h.WaitStatus(fmt.Sprint("copies of ", n, " connections"), func(s lab.Status) bool { return strings.Contains(s.JSON, fmt.Sprintf(`"known": %d`, n)) })
	}
}

func TestAMoveResetsSilentClients(t *testing.T) {
	w := newWorld(t)
	w.Hosts.Talk(8080)
	w.start("ports: [{port: 80, backends: {port: 8080}}]")
	w.waitBackends(w.Hosts, 6)
	first := w.holder(w.Hosts)
	balanced := w.connect(w.Client, 80, 3)
	w.wantEachToServe(balanced)
	crowds := append(balanced, w.connect(w.Client, 8080, 3)...)
	first.MustVipd("drain")
	for _, c := range crowds {
		c.WaitEnded()
	}

	second := w.holder(w.Hosts.Without(first))
	crowds = append(w.connect(w.Client, 80, 2), w.connect(w.Client, 8080, 2)...)
	w.waitCopied(w.Hosts.Without(first, second), 8)
	second.Cut()
	for _, c := range crowds {
		c.WaitEnded()
	}
}

func TestBalancedConnectionsAreKeptAcrossRacks(t *testing.T) {
	w := newWorld(t)
	talkers := w.Hosts.Talk(8080)
	w.start("connections: keep", "ports: [{port: 80, backends: {port: 8080}}]")
	w.waitBackends(w.Hosts, 6)
	first := w.holder(w.Hosts)
	crowds := w.connect(w.Client, 80, 6)
	w.wantEachToServe(crowds)
	var draining sync.WaitGroup
	defer draining.Wait()
	draining.Go(func() { first.Vipd("drain") })
	w.holder(w.Hosts.Without(first))
	for _, c := range crowds { // while both hosts have the addresses
		c.Ask()
	}
	w.waitReleased(first)
	lab.Hear(talkers, crowds...)
	for i, c := range crowds {
		if c.Ask(); c.SeenAs(w.addrs[i]) != 6 {
			t.Errorf("%d backends saw %s", c.SeenAs(w.addrs[i]), w.addrs[i])
		}
	}
}

// The successor's own backend sends past the old holder, which still gets the client's acknowledgements.
func TestKeptConnectionsOutlastALateRouter(t *testing.T) {
	w := newWorld(t)
	a, b := w.Hosts[0], w.Hosts[1]
	talkers := lab.Hosts{b}.Talk(8080)
	w.start("connections: keep", "priority: {a: 100}", "ports: [{port: 80, backends: {nodes: [b], port: 8080}}]")
	w.waitBackends(w.Hosts, 2)
	w.holder(lab.Hosts{a})
	crowds := w.connect(w.Client, 80, 2)

	w.routerIsLate.Store(true)
	var moving sync.WaitGroup
	defer moving.Wait()
	moving.Go(func() { a.Vipd("move", "web", "--to", "b") })
	lab.Eventually(t, "b to have the addresses", func() bool { return b.Holds(w.addrs[0]) && b.Holds(w.addrs[1]) })
	lab.Hear(talkers, crowds...)
	w.waitReleased(a)
	w.routerIsLate.Store(false)
	w.holder(lab.Hosts{b})
	for _, c := range crowds {
		c.Ask()
	}
}

func TestEachAnycastHostBalancesAndDisturbsNoOther(t *testing.T) {
	w := newWorld(t)
	w.Hosts.Talk(80)
	w.start("mode: anycast", "ports: [{port: 80}]")
	w.waitBackends(w.Hosts, 6)
	for _, addr := range w.addrs {
		w.WaitNextHops(addr, w.Hosts...)
	}
	spread := w.connect(w.Client, 80, 30)
	w.wantEachToServe(spread)

	// A host's own clients never pass the router, whose hash changes with the hosts.
	a, c := w.Hosts[0], w.Hosts[2]
	own := w.connect(a, 80, 3)
	w.wantEachToServe(own)
	c.MustVipd("drain")
	w.waitReleased(c)
	c.MustVipd("resume")
	for _, addr := range w.addrs {
		w.WaitNextHops(addr, w.Hosts...)
	}
	for _, crowd := range append(own, spread...) {
		crowd.Ask()
	}
}
