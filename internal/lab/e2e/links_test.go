package e2e

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

// newFrontSite is two hosts that gossip on eth0 and serve on eth1. Host a is
// preferred, and takes the address back as soon as it can.
func newFrontSite(l *lab.Lab, groupKeys string) *site {
	front := l.Segment()
	l.Gateway(front)
	s := &site{hosts: lab.Hosts{l.Host("a", l.LAN, front), l.Host("b", l.LAN, front)}, client: l.Client(front), vip: front.Addr(10)}
	s.hosts.Configure(lab.Config{Peers: s.hosts, Body: lab.Group("web", s.vip) + "    priority: {a: 10}\n    preempt: 100ms\n" + groupKeys})
	return s
}

func renameLink(t *testing.T, k *lab.Link, name string) {
	t.Helper()
	kernel, device := k.Host.Netlink(), k.Device()
	// Kernels before 6.2 rename only a link that is down, and that costs it its IPv6 address.
	if err := errors.Join(kernel.LinkSetDown(device), kernel.LinkSetName(device, name), kernel.LinkSetUp(device)); err != nil {
		t.Fatal(err)
	}
	if !k.Host.Holds(k.Addr()) {
		k.AddAddr(netip.PrefixFrom(k.Addr(), k.Segment.Subnet().Bits()))
	}
}

func TestLinkGoesAndReturns(t *testing.T) {
	t.Parallel()
	type step func(*testing.T, *lab.Link)
	for name, fault := range map[string]struct {
		keys, why      string
		damage, repair step
	}{
		"Deleted": {"", "no link on the subnet",
			func(_ *testing.T, k *lab.Link) { k.Delete() }, func(_ *testing.T, k *lab.Link) { k.Create() }},
		"Renamed": {"    interface: eth1", "no Ethernet link named eth1",
			func(t *testing.T, k *lab.Link) { renameLink(t, k, "other") }, func(t *testing.T, k *lab.Link) { renameLink(t, k, "eth1") }},
		"NoAddress": {"", "no link on the subnet",
			func(_ *testing.T, k *lab.Link) { k.RemoveAddr(k.Addr()) },
			func(_ *testing.T, k *lab.Link) { k.AddAddr(netip.PrefixFrom(k.Addr(), k.Segment.Subnet().Bits())) }},
	} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				s := newFrontSite(l, fault.keys)
				a, b := s.hosts[0], s.hosts[1]
				fault.damage(t, a.Link(1)) // at boot first, and then under a holder
				s.start()
				stream := s.client.StreamEvery(s.vip, gentleRate)

				for round := range 2 {
					if round > 0 {
						fault.damage(t, a.Link(1))
					}
					stream.WaitServedBy(b)
					a.WaitStatus("why it is not eligible", func(s lab.Status) bool { return s.Warns("on a", fault.why) })
					lab.Eventually(t, "a to let go", func() bool { return !a.Holds(s.vip) })

					began := time.Now()
					fault.repair(t, a.Link(1))
					stream.WaitServedBy(a)
					t.Logf("serves %v after the link was repaired", since(began))
					lab.Eventually(t, "b to let go", func() bool { return !b.Holds(s.vip) })
				}
				wantOutageUnder(t, stream.Stop(), looseFailover)
			})
		})
	}
}

func TestLinkIsRecreatedOrRenamedUnderTheOnlyHost(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a").start()
		link, stream := s.holder.Link(0), s.client.StreamEvery(s.vip, gentleRate)

		for _, upset := range []func(){func() { link.Delete(); link.Create() }, func() { renameLink(t, link, "lan0") }} {
			time.Sleep(quietPeriod) // earlier announcements have ended
			sniffer := s.client.Sniff()
			upset()
			stream.WaitServedBy(s.holder)
			lab.Eventually(t, "an announcement", func() bool { return len(announcementsOf(sniffer, s.vip)) > 0 })
			wantOutageUnder(t, stream.Lap(), looseFailover)
		}
	})
}

func TestGossipLinkIsMissingAtBoot(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{}, "a", "b")
		late, other := s.hosts[0], s.hosts[1]
		late.Link(0).Delete()
		s.hosts.Start()
		late.WaitStatus("why it waits", func(s lab.Status) bool { return s.Warns("no link or route") })
		stream := s.client.StreamEvery(s.vip, gentleRate)

		began := time.Now()
		late.Link(0).Create()
		waitAgreed(s.hosts, s.vip)
		t.Logf("joined %v after the link appeared", since(began))
		wantNoLoss(t, stream.Lap())

		other.PowerOff()
		stream.WaitServedBy(late)
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

func TestNamedLinkNeedsNoAddressOfItsOwn(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		front := l.Segment()
		hosts := lab.Hosts{l.Host("a", l.LAN, front), l.Host("b", l.LAN, front), l.Host("c", l.LAN, front)}
		s := &site{hosts: hosts, client: l.Client(front), vip: front.Addr(10)}
		for _, h := range hosts {
			h.Link(1).RemoveAddr(h.Link(1).Addr())
		}
		entry := netip.PrefixFrom(s.vip, front.Subnet().Bits()).String()
		hosts.Configure(lab.Config{Peers: hosts, Body: "groups:\n  web:\n    interface: eth1\n    addresses: '" + entry + "'"})
		stream := s.start().client.StreamEvery(s.vip, gentleRate)

		s.holder.PowerOff()
		stream.WaitServedBy(s.standbys()...)
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

func TestHolderAnnouncesANewMAC(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		time.Sleep(quietPeriod) // the first announcements have ended
		stream, observer, sniffer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip), s.client.Sniff()

		mac := net.HardwareAddr{2, 0xaa, 0, 0, 0, 1}
		if err := s.holder.Netlink().LinkSetHardwareAddr(s.holder.Link(0).Device(), mac); err != nil {
			t.Fatal(err)
		}
		stream.WaitServedBy(s.holder)
		time.Sleep(quietPeriod)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		wantNoChange(t, observer.Stop())
		for _, f := range announcementsOf(sniffer, s.vip) {
			named := f.Data[22:28] // ARP's sender
			if s.vip.Is6() {
				named = f.Data[len(f.Data)-6:] // NDP's one option
			}
			if !slices.Equal(named, mac) {
				t.Errorf("an announcement names %s, want %s", net.HardwareAddr(named), mac)
			}
		}
	})
}

// A client drops its default route through an address that is announced without the flag.
func TestRouterFlagFollowsForwarding(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv6)
	host, client, vip := l.Host("a"), l.Client(), l.Addr(10)
	host.Configure(lab.Config{Body: lab.Group("web", vip) + "announce:\n  refresh: 1s"})
	host.Sysctl("net.ipv6.conf.all.forwarding", "1")
	sniffer := client.Sniff()
	host.Start()

	var from time.Time
	for _, forwarding := range []string{"1", "0", "2"} {
		host.Sysctl("net.ipv6.conf.eth0.forwarding", forwarding)
		var frames []lab.Frame
		if len(announcementsOf(sniffer, vip)) > 0 {
			from = time.Now().Add(500 * time.Millisecond)
		}
		lab.Eventually(t, "two announcements", func() bool {
			frames = sniffer.Frames(func(f lab.Frame) bool { return f.Announces(vip) && f.At.After(from) })
			return len(frames) >= 2
		})
		for _, f := range frames {
			if router := f.Data[14+40+4]&0x80 != 0; router != (forwarding != "0") {
				t.Errorf("with forwarding %s, the Router flag is %v", forwarding, router)
			}
		}
	}
}

func announcementsOf(sniffer *lab.Sniffer, addr netip.Addr) []lab.Frame {
	return sniffer.Frames(func(f lab.Frame) bool { return f.Announces(addr) })
}
