package e2e

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

func TestSwitchReboots(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*lab.Lab) *site{
		"ThreeWithGateway": func(l *lab.Lab) *site { return startSite(l, lab.Config{}) },
		"Pair":             func(l *lab.Lab) *site { return newSite(l, lab.Config{}, "a", "b").start() },
	} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				s := start(l)
				// The client is behind another switch: it keeps its carrier, and its cache.
				others := l.Machines().Without(s.hosts...)
				for _, h := range others {
					h.Cut()
				}
				for _, h := range s.hosts {
					h.Link(0).Unplug()
				}
				time.Sleep(2 * time.Second)
				// The ports get their carrier, but forward nothing while spanning tree listens.
				for _, h := range s.hosts {
					h.Link(0).PlugInBlocked()
				}
				time.Sleep(quietPeriod)
				// They open one by one, the old holder's and the client's last.
				for _, h := range slices.Concat(s.standbys(), lab.Hosts{s.holder}, others) {
					time.Sleep(200 * time.Millisecond)
					h.Heal()
				}

				began := time.Now()
				lab.Within(t, 2*healLimit, "one holder, with the client pointing at it", func() bool { return s.isMended(s.client) })
				t.Logf("one holder, and the cache right, %v after the last port opened", since(began))
				observer := l.Observe(s.vip)
				lab.Consistently(t, quietPeriod, "the client points at the one holder", func() bool { return s.isMended(s.client) })
				wantNoChange(t, observer.Stop())
				s.client.WaitServed(s.vip)
			})
		})
	}
}

func TestFailoverDespiteAProxyingRouter(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		router := l.Gateway(l.LAN, l.Segment())
		s := newSite(l, lab.Config{}, "a", "b", "c").start()
		stream, kernel := s.client.StreamEvery(s.vip, gentleRate), router.Netlink()
		router.Sysctl("net.ipv4.conf.eth0.proxy_arp", "1")
		router.Sysctl("net.ipv6.conf.eth0.proxy_ndp", "1")
		router.Sysctl("net.ipv4.neigh.eth0.proxy_delay", "0")
		router.Sysctl("net.ipv6.neigh.eth0.proxy_delay", "0")
		if err := errors.Join(
			kernel.RouteAdd(&netlink.Route{LinkIndex: router.Link(1).Index, Dst: netlink.NewIPNet(s.vip.AsSlice())}),
			kernel.NeighAdd(&netlink.Neigh{LinkIndex: router.Link(0).Index, IP: s.vip.AsSlice(), Flags: netlink.NTF_PROXY}),
		); err != nil {
			t.Fatal(err)
		}
		asker := l.Client()
		sniffer := asker.Sniff()
		lab.Eventually(t, "the router to answer for the address", func() bool {
			asker.FlushNeighbours()
			asker.Ask(s.vip)
			return len(sniffer.Frames(func(f lab.Frame) bool {
				return slices.Equal(f.Src, router.MAC()) && (f.Kind == lab.ARPReply && f.From == s.vip || f.Kind == lab.Advertisement && f.Target == s.vip)
			})) > 0
		})

		s.holder.PowerOff()
		stream.WaitServedBy(s.standbys()...)
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

func TestFailoverDespiteARPSuppression(t *testing.T) {
	t.Parallel()
	const lease = 3 * time.Second
	for name, fabric := range map[string]struct {
		unicast bool
		limit   time.Duration
	}{"Broadcasts": {false, looseFailover}, "UnicastsToo": {true, lease + 2*time.Second + looseFailover}} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				l.Gateway()
				s := newSite(l, lab.Config{Lease: lease}, "a", "b", "c")
				l.Suppress(s.vip, fabric.unicast)
				stream := s.start().client.StreamEvery(s.vip, gentleRate)

				// The second loss follows the first so closely that the last host asks by broadcast too.
				for holder, rest := s.holder, s.standbys(); len(rest) > 0; rest = rest.Without(holder) {
					holder.PowerOff()
					holder = stream.WaitServedBy(rest...)
					wantOutageUnder(t, stream.Lap(), fabric.limit)
				}
			})
		})
	}
}

// kube-proxy puts every service address on a link of every host, and in IPv4 each
// of those kernels then answers for it.
func TestFailoverWithTheAddressOnAnotherLinkOfEveryHost(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const lease = 3 * time.Second
		l.Gateway()
		s := newSite(l, lab.Config{Lease: lease}, "a", "b", "c")
		for _, h := range s.hosts {
			attrs := netlink.NewLinkAttrs()
			attrs.Name = "kube-ipvs0"
			link := &netlink.Bridge{LinkAttrs: attrs}
			if err := errors.Join(h.Netlink().LinkAdd(link), h.Netlink().AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(s.vip.AsSlice())})); err != nil {
				t.Fatal(err)
			}
		}
		waitHolder := func(among lab.Hosts) *lab.Host {
			var holders lab.Hosts
			lab.Eventually(t, "one host to have the address on eth0", func() bool {
				holders = slices.DeleteFunc(slices.Clone(among), func(h *lab.Host) bool {
					return !slices.ContainsFunc(h.KernelAddrs(), func(a netlink.Addr) bool {
						return a.LinkIndex == h.Link(0).Index && a.IP.Equal(s.vip.AsSlice())
					})
				})
				return len(holders) == 1
			})
			return holders[0]
		}
		s.hosts.Start()
		first := waitHolder(s.hosts)
		s.hosts.WaitJoined()
		stream := s.client.StreamEvery(s.vip, gentleRate)
		stream.WaitServedBy(first)

		first.Cut()
		rest := s.hosts.Without(first)
		second := stream.WaitServedBy(waitHolder(rest))
		wantOutageUnder(t, stream.Lap(), looseFailover)

		began := time.Now()
		second.Kill()
		stream.WaitServedBy(waitHolder(rest.Without(second)))
		t.Logf("moved %v after the daemon was killed, with a lease of %v", since(began), lease)
		if limit := lease + 2*time.Second + looseFailover; time.Since(began) > limit {
			t.Errorf("want a move within %v", limit)
		}
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

func TestAnnouncementsPassASwitchThatPolices(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const count, rate, policed = 30, 10, 15
		l.Gateway()
		hosts, client, vips := l.Hosts("a", "b"), l.Client(), l.Addrs(100, count)
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vips...) + "announce:\n  rate: 10"})
		hosts.Start()
		old := waitAgreed(hosts, vips...)[vips[0]]
		next := hosts.Without(old)[0]
		for _, vip := range vips {
			client.WaitServed(vip)
		}
		next.Link(0).Police(policed)
		sent := next.Sniff()

		// The client is silent, so only announcements can correct its cache.
		began := time.Now()
		old.PowerOff()
		lab.Eventually(t, "the client to follow every address", func() bool {
			cache := client.Neighbours()
			return !slices.ContainsFunc(vips, func(vip netip.Addr) bool { return !slices.Equal(cache[vip], next.MAC()) })
		})
		t.Logf("%d cache entries right after %v, at %d packets a second", count, since(began), rate)
		lab.Eventually(t, "every announcement to be repeated", func() bool {
			time.Sleep(100 * time.Millisecond)
			return !slices.ContainsFunc(vips, func(vip netip.Addr) bool { return len(announcementsOf(sent, vip)) < 2 })
		})

		frames := sent.Frames(func(f lab.Frame) bool { return f.Outgoing && slices.ContainsFunc(vips, f.Announces) })
		most := 0
		for i, f := range frames {
			within := slices.IndexFunc(frames[i:], func(g lab.Frame) bool { return g.At.Sub(f.At) >= time.Second })
			most = max(most, within)
		}
		t.Logf("at most %d announcements in any second", most)
		if most == 0 || most > rate+2 {
			t.Fatalf("want about %d announcements a second", rate)
		}

		// A burst shows that the switch does police.
		const burst = 200
		heard := client.Sniff()
		next.Link(0).Inject(slices.Repeat([][]byte{frames[0].Data}, burst)...)
		if passed := heard.Frames(func(f lab.Frame) bool { return slices.Equal(f.Data, frames[0].Data) }); len(passed) > burst/2 {
			t.Errorf("the switch passed %d of a burst of %d", len(passed), burst)
		}
	})
}

func TestRefreshMendsAForgetfulSwitchAndAWrongCache(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const refresh = 2 * time.Second
		host, client, vip := l.Host("a"), l.Client(), l.Addr(10)
		host.Configure(lab.Config{Body: lab.Group("web", vip) + "announce:\n  refresh: " + refresh.String()})
		host.Link(0).NoFlooding()
		host.Start()
		client.WaitServed(vip)
		time.Sleep(quietPeriod + 3*time.Second) // the repeats have ended, and so have the kernels' own probes

		began := time.Now()
		host.Link(0).Forget()
		client.WaitServed(vip)
		t.Logf("served %v after the switch forgot, with a refresh every %v", since(began), refresh)
		if limit := refresh + looseFailover; time.Since(began) > limit {
			t.Errorf("want it within %v", limit)
		}

		wrong := &netlink.Neigh{LinkIndex: client.Link(0).Index, IP: vip.AsSlice(), State: netlink.NUD_REACHABLE, HardwareAddr: net.HardwareAddr{2, 0xbb, 0, 0, 0, 1}}
		if err := client.Netlink().NeighSet(wrong); err != nil {
			t.Fatal(err)
		}
		lab.Within(t, refresh+looseFailover, "the silent client's cache to be corrected", func() bool { return client.PointsAt(vip, host) })
	})
}
