package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestClonedHostNames(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, client, vips := l.Hosts("a", "b", "c"), l.Client(), l.Addrs(100, 6)
		for _, h := range hosts {
			h.SetHostname("clone")
		}
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vips...) + "    mode: spread"})
		observer := l.Observe(vips...)

		hosts.Start()
		old := l.WaitPlacement(vips...)[vips[0]]
		for _, h := range hosts {
			h.WaitStatus("the clones", func(s lab.Status) bool {
				return s.Warns("same name", hosts[0].Addr().String(), hosts[1].Addr().String(), hosts[2].Addr().String())
			})
		}
		time.Sleep(time.Second)
		stream := client.StreamEvery(vips[0], gentleRate)
		old.PowerOff()
		stream.WaitServedBy(hosts.Without(old)...)
		time.Sleep(2 * time.Second)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		wantNeverTwoHolders(t, observer.Stop())
		for _, h := range hosts.Without(old) {
			if held := h.Held(); len(held) != len(vips)/2 {
				t.Errorf("%s has %v, want half of the addresses", h, held)
			}
		}
	})
}

func (s *site) waitRenumbered(h *lab.Host, to netip.Addr) {
	for _, other := range s.hosts {
		other.WaitStatus("the host once, on its new address", func(status lab.Status) bool {
			return len(status.Members) == len(s.hosts) && status.Alive() == len(s.hosts) && status.Member(h.Name).Address == to.String()
		})
	}
}

func TestHolderComesBackOnANewAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)
		s.holder.PowerOff()
		stream.WaitServedBy(s.standbys()...)

		s.holder.Link(0).RemoveAddr(s.holder.Addr())
		s.holder.Link(0).AddAddr(netip.PrefixFrom(l.Addr(50), l.LAN.Subnet().Bits()))
		began := time.Now()
		s.holder.PowerOn()
		s.waitRenumbered(s.holder, l.Addr(50))
		t.Logf("known by its new address alone after %v", since(began))
		time.Sleep(quietPeriod)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		wantOneCleanMove(t, observer.Stop())
	})
}

func TestHolderGetsANewAddressWhileItRuns(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		began := time.Now()
		s.holder.Sysctl("net.ipv4.conf.eth0.promote_secondaries", "1")
		s.holder.Link(0).AddAddr(netip.PrefixFrom(l.Addr(50), l.LAN.Subnet().Bits()))
		s.holder.Link(0).RemoveAddr(s.holder.Addr())
		s.waitRenumbered(s.holder, l.Addr(50))
		t.Logf("known by its new address alone after %v", since(began))
		time.Sleep(2 * time.Second)

		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

// With no address on the subnet the holder is not eligible, so it hands over. It
// cannot hear the successor's gossip, and the overlap lasts until ARP or NDP ends it.
func TestHolderLosesItsAddressAndLaterGetsAnother(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		s.holder.Link(0).RemoveAddr(s.holder.Addr())
		stream.WaitServedBy(s.standbys()...)
		s.holder.Link(0).AddAddr(netip.PrefixFrom(l.Addr(50), l.LAN.Subnet().Bits()))
		s.waitRenumbered(s.holder, l.Addr(50))
		time.Sleep(2 * time.Second)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		holding := observer.Stop()
		t.Logf("two holders for %v", holding.TwoHolders.Round(time.Millisecond))
		if holding.Moves != 1 || holding.Overlaps > 1 || holding.TwoHolders > healLimit {
			t.Errorf("want one handover: %v", holding)
		}
	})
}

func TestHostWithAWrongKey(t *testing.T) {
	testOutsider(t, lab.Config{Key: "YW5vdGhlciBrZXksIHRoaXJ0eS10d28gYnl0ZXMgLi4="}, "wrong key")
}

func TestHostOfAnotherCluster(t *testing.T) {
	testOutsider(t, lab.Config{Cluster: "name: other"}, "another cluster")
}

// testOutsider starts a host that lists the same peers and address, but cannot gossip with them.
func testOutsider(t *testing.T, config lab.Config, words string) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{Lease: 2 * time.Second}, "a", "b", "c")
		members, outsider := s.hosts[:2], s.hosts[2]
		config.Peers, config.Body, config.Lease = s.hosts, lab.Group("web", s.vip), 2*time.Second
		outsider.Configure(config)
		observer := l.Observe(s.vip)
		members.Start()
		holder := waitAgreed(members, s.vip)[s.vip]
		stream := s.client.StreamEvery(s.vip, gentleRate)

		outsider.Start()
		for _, h := range members {
			h.WaitStatus(words, func(s lab.Status) bool { return s.Alive() == 2 && s.Warns(outsider.Addr().String(), words) })
		}
		outsider.WaitStatus(words+", and who has the address", func(status lab.Status) bool {
			return status.Warns(holder.Addr().String(), words) && status.Warns(s.vip.String(), holder.MAC().String())
		})
		time.Sleep(5 * time.Second) // past the lease
		wantNoLoss(t, stream.Lap())

		holder.PowerOff() // the two that are left probe for the address, and cannot talk
		stream.WaitServedBy(s.hosts.Without(holder)...)
		time.Sleep(2 * time.Second)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		wantNeverTwoHolders(t, observer.Stop())
	})
}

func TestGossipPortIsInUse(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a", "b")
		port := func(h *lab.Host) string { return netip.AddrPortFrom(h.Addr(), lab.GossipPort).String() }
		s.hosts[0].Listen("tcp", port(s.hosts[0]))
		s.hosts[1].ListenUDP("udp", port(s.hosts[1]))
		observer := l.Observe(s.vip)

		for _, h := range s.hosts {
			if got := h.Launch().Wait(); got.Code != 1 || !strings.Contains(got.Stderr, "port is in use") || !strings.Contains(got.Stderr, port(h)) {
				t.Errorf("want exit 1 and the port named, got %v", got)
			}
		}
		wantNoChange(t, observer.Stop())
	})
}

func TestSecondDaemonOnAHostLeavesTheFirstAlone(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a").start()
		observer, h := l.Observe(s.vip), s.holder

		args := slices.Clone(h.RunArgs())
		args[slices.Index(args, h.Socket)] += "2"
		if got := h.Run(lab.Binary(t), args...); got.Code != 1 || !strings.Contains(got.Stderr, "port is in use") {
			t.Errorf("want exit 1 and the port named, got %v", got)
		}
		s.client.WaitServed(s.vip)
		wantNoChange(t, observer.Stop())
	})
}

func TestHookWarningLeavesWithItsGroup(t *testing.T) {
	t.Parallel()
	host := lab.Single(t)
	l := host.Lab()
	host.Configure(lab.Config{Body: lab.Group("web", l.Addr(10)) + "    on_acquire: exit 3\n    on_release: exit 4"})
	host.Start()
	host.WaitStatus("the failed hook", func(s lab.Status) bool { return s.Warns("Group web") })

	host.Configure(lab.Config{Body: lab.Group("other", l.Addr(20))})
	host.MustVipd("reload")
	lab.Eventually(t, "the release hook to fail too", func() bool { return len(host.LogLines("on_release")) > 0 })
	if status := host.Status(); status.Warns("Group web") {
		t.Errorf("status warns of a group that is gone: %q", status.Warnings)
	}
}

func wantNeverTwoHolders(t *testing.T, holding lab.Holding) {
	t.Helper()
	if holding.Overlaps > 0 {
		t.Errorf("want never two holders: %v", holding)
	}
}
