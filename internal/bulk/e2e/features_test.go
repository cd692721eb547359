package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

func TestProgramsAndListenersUseBulkAddresses(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		vip, noted := s.addrs[5], filepath.Join(t.TempDir(), "addresses")
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(vip, port) }
		s.configure(s.hosts, true, fmt.Sprintf(`    on_acquire: echo "$VIPD_ADDRESSES" >> %s
			metrics: {listen: "%s"}
			dns: {listen: "%s", zone: vip.example.com}`, noted, at(9947), at(53)))
		for _, h := range s.hosts {
			h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
		}
		s.hosts.Talk(80)
		holder, standby := s.start()

		lab.Eventually(t, "the hook to be told of each address", func() bool {
			text, _ := os.ReadFile(noted)
			return len(strings.Fields(string(text))) == len(s.addrs)
		})
		web := http.Client{Transport: &http.Transport{DialContext: s.client.DialContext, DisableKeepAlives: true}}
		page, err := web.Get(fmt.Sprintf("http://%s/metrics", at(9947)))
		must(t, err)
		must(t, page.Body.Close())
		names := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return s.client.DialContext(ctx, network, at(53).String())
		}}
		if got, err := names.LookupNetIP(t.Context(), "ip", "many.vip.example.com."); len(got) == 0 {
			t.Errorf("the name server gave nothing: %v", err)
		}

		// A plain socket, connected, so that it takes replies only from the address that it asked.
		server := holder.ListenUDP("udp", at(9000).String())
		conn, err := s.client.DialContext(t.Context(), "udp", at(9000).String())
		must(t, err)
		defer conn.Close()
		_, err = server.WriteTo([]byte("x"), conn.LocalAddr())
		must(t, err)
		must(t, conn.SetReadDeadline(time.Now().Add(lab.Patience)))
		_, err = conn.Read(make([]byte, 1))
		must(t, err)
		if err := bind(standby, at(9000)); vip.Is4() && err == nil {
			t.Error("a program on the standby could bind to the address")
		}
		if holder.ReadSysctl("net.ipv6.ip_nonlocal_bind") == "1" != vip.Is6() || holder.ReadSysctl("net.ipv4.ip_nonlocal_bind") != "0" {
			t.Error("want ip_nonlocal_bind for IPv6 addresses only")
		}
		if vip.Is6() {
			holder.Sysctl("net.ipv6.ip_nonlocal_bind", "0")
			if bind(holder, at(9001)) == nil {
				t.Error("binding needs no ip_nonlocal_bind, so vipd should not set it")
			}
			lab.Eventually(t, "the setting to be put back", func() bool { return bind(holder, at(9001)) == nil })
		}

		open := s.client.Connect(at(80), 3)
		holder.MustVipd("drain")
		open.WaitEnded()
		s.wantServed(standby)
	})
}

func bind(h *lab.Host, at netip.AddrPort) error {
	return h.Do(func() error {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func TestOtherModes(t *testing.T) {
	for keys, held := range map[string]int{"mode: per-node": 2, "mode: spread": 21, "kubernetes: true": 21} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.New(t, lab.IPv4))
			s.configure(s.hosts, true, "    "+keys)
			s.hosts.Start()
			a, b := s.hosts[0], s.hosts[1]
			lab.Eventually(t, "the addresses to be placed", func() bool { return len(a.Held())+len(b.Held()) == held })
			for _, h := range s.hosts {
				for _, addr := range h.Held() {
					if got := s.client.WaitServed(addr); got != h || s.onLinks(h) > 0 {
						t.Fatalf("%s serves %s, want %s, with a route", got, addr, h)
					}
				}
			}
			if held == len(s.addrs) {
				b.PowerOff()
				s.waitForm(a, true)
				s.wantServed(a)
			}
		})
	}
}

func TestARPIgnoreMakesThemOrdinary(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.New(t, lab.IPv4)).withShortLease()
	holder, standby := s.start()
	const setting = "net.ipv4.conf.eth0.arp_ignore"
	standby.Sysctl(setting, "1")
	if r := standby.Vipd("doctor"); !strings.Contains(r.Stdout, setting) {
		t.Errorf("doctor does not name the setting: %v", r)
	}
	s.undisturbed(holder, func() {
		holder.Sysctl(setting, "2")
		s.waitForm(holder, false)
		s.wantServed(holder)
		holder.WaitStatus("a warning", func(st lab.Status) bool { return st.Warns("bulk is not in effect", setting) })
		holder.Sysctl(setting, "0")
		s.waitForm(holder, true)
		holder.WaitStatus("no warning", func(st lab.Status) bool { return !st.Warns("bulk") })
	})
}

func TestAddressesThatNoRouteMayServe(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	a, b := hosts[0], hosts[1]
	// The range has b's own address in it.
	around, offSubnet := l.Addrs(12, 4), netip.MustParseAddr("203.0.113.5")
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("many", around...) + `    bulk: true
		    priority: {a: 1}
		  apart: {addresses: [203.0.113.5/24], interface: eth0, bulk: true, priority: {a: 1}}`})
	hosts.Start()
	lab.Eventually(t, "a to hold the rest", func() bool { return slices.Equal(a.Held(), append(around[1:], offSubnet)) })
	if looksLocal(a, b.Addr()) {
		t.Error("a route covers a member's own address")
	}
	if entry, _ := a.Lookup(offSubnet); entry.IPNet.String() != "203.0.113.5/24" {
		t.Errorf("got %v, want an ordinary address that brings its subnet", entry)
	}
	a.WaitStatus("a warning", func(st lab.Status) bool { return st.Warns("bulk is not in effect for 203.0.113.5", "subnet") })
	if status := a.Status().JSON; strings.Contains(status, "vipd-bulk") || strings.Contains(status, "127.117") {
		t.Errorf("the lease link is in status: %s", status)
	}
}

func TestALongerPrefixInTheMainTableTakesNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		for _, h := range s.hosts {
			must(t, h.Netlink().RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(s.addrs[5].AsSlice()), Gw: l.Addr(1).AsSlice()}))
		}
		rules := func(h *lab.Host) int {
			all, err := h.Netlink().RuleList(netlink.FAMILY_V4)
			must(t, err)
			return len(all)
		}
		holder, _ := s.start()
		if !looksLocal(holder, s.addrs[5]) || rules(holder) != rules(s.client) {
			t.Errorf("%s is not local on the holder, or that has a rule left", s.addrs[5])
		}
	})
}

// As for ordinary addresses, Linux answers ARP on each link, and NDP only on the address's own.
func TestOtherLinks(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		other := l.Segment()
		holder, neighbour, vip := l.Host("a", l.LAN, other), l.Client(other), l.Addr(100)
		holder.Configure(lab.Config{Body: lab.Group("many", vip) + "    bulk: true"})
		holder.Start()
		l.WaitHolder(vip)
		route := &netlink.Route{LinkIndex: neighbour.Link(0).Index, Dst: netlink.NewIPNet(vip.AsSlice()), Scope: netlink.SCOPE_LINK}
		must(t, neighbour.Netlink().RouteAdd(route))
		if vip.Is4() {
			neighbour.WaitServed(vip)
		} else if neighbour.Ask(vip) != "" || neighbour.Neighbours()[vip] != nil {
			t.Error("the holder answered NDP on another link")
		}
	})
}

func TestTwoClustersOnOneHost(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, client := l.Host("a"), l.Client()
		first, second := l.Addrs(96, 4), l.Addrs(100, 4) // together they would fill a prefix
		h.Configure(lab.Config{Body: lab.Group("many", first...) + "    bulk: true"})
		file := lab.Config{Cluster: "port: 7000", Lease: shortLease, Body: lab.Group("many", second...) + "    bulk: true"}
		other := h.Spawn(lab.Binary(t), "run", "--config", h.WriteFile("other/vipd.yaml", file.String()),
			"--socket", h.Socket+"2", "--state-dir", h.StateDir+"2")
		h.Start()
		both := slices.Concat(first, second)
		l.WaitPlacement(both...)
		observer := l.Observe(both...)
		h.Restart()
		h.WaitStatus("the adopted addresses", func(st lab.Status) bool { return st.Holder(first[0]) == h.Name })
		if seen := observer.Stop(); len(seen.Changes) > 0 {
			t.Errorf("the kernel saw %v", seen)
		}
		other.Signal(syscall.SIGKILL)
		lab.Eventually(t, "only the dead daemon's addresses to expire", func() bool { return slices.Equal(h.Held(), first) })
		client.WaitServed(first[0])
	})
}
