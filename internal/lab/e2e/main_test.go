// Package e2e tests the real binary on the lab's hosts. The tests judge by what
// clients and kernels saw, and their time bounds are loose.
package e2e

import (
	"net/netip"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// looseFailover is far above the default failover, yet below what the slower
	// ways to notice a loss (the lease, memberlist's verdict) would take.
	looseFailover = 1500 * time.Millisecond
	// quietPeriod is how long a test watches for something that must not happen.
	// It is longer than the longest wait of a starting host.
	quietPeriod = 4 * time.Second
	// gentleRate spares the CPU where single packets do not matter.
	gentleRate = 5 * time.Millisecond
)

// site is a running cluster with one virtual address and a client.
type site struct {
	hosts  lab.Hosts
	client *lab.Host
	vip    netip.Addr
	holder *lab.Host // when the site had settled
}

// newSite configures hosts that list each other, and starts nothing.
func newSite(l *lab.Lab, config lab.Config, names ...string) *site {
	s := &site{hosts: l.Hosts(names...), client: l.Client(), vip: l.Addr(10)}
	config.Peers, config.Body = s.hosts, lab.Group("web", s.vip)
	s.hosts.Configure(config)
	return s
}

// startSite starts three hosts behind a gateway, and waits until they serve.
func startSite(l *lab.Lab, config lab.Config) *site {
	l.Gateway()
	return newSite(l, config, "a", "b", "c").start()
}

func (s *site) start() *site {
	s.hosts.Start()
	s.holder = waitAgreed(s.hosts, s.vip)[s.vip]
	s.client.WaitServed(s.vip)
	return s
}

func (s *site) standbys() lab.Hosts { return s.hosts.Without(s.holder) }

// waitAgreed waits until the hosts know each other, and what the kernels hold.
func waitAgreed(hosts lab.Hosts, addrs ...netip.Addr) map[netip.Addr]*lab.Host {
	hosts.WaitJoined()
	l := hosts[0].Lab()
	placement := l.WaitPlacement(addrs...)
	for _, h := range hosts {
		h.WaitStatus("the true holders", func(s lab.Status) bool {
			for addr, holder := range placement {
				if s.Holder(addr) != holder.Name {
					placement = l.WaitPlacement(addrs...)
					return false
				}
			}
			return true
		})
	}
	return placement
}

func wantOutageUnder(t *testing.T, traffic lab.Traffic, limit time.Duration) {
	t.Helper()
	t.Log(traffic)
	if traffic.Outage > limit+traffic.Stall {
		t.Errorf("want an outage under %v: %v", limit, traffic)
	}
}

func wantNoLoss(t *testing.T, traffic lab.Traffic) {
	t.Helper()
	if traffic.Lost > 0 {
		t.Errorf("want no packet lost: %v", traffic)
	}
}

func wantNoChange(t *testing.T, holding lab.Holding) {
	t.Helper()
	if len(holding.Changes) > 0 {
		t.Errorf("want no address added or removed: %v", holding)
	}
}

func wantOneCleanMove(t *testing.T, holding lab.Holding) {
	t.Helper()
	if holding.Moves != 1 || holding.Overlaps != 0 {
		t.Errorf("want one move, and never two holders: %v", holding)
	}
}
