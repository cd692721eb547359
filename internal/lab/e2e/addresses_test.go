package e2e

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestRemovedAddressIsPutBack(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)
		elections := len(s.holder.LogLines("acquired"))

		var gaps []time.Duration
		for range 9 {
			began := time.Now()
			s.holder.Link(0).RemoveAddr(s.vip)
			lab.Eventually(t, "the address to be back", func() bool { return len(l.Holders(s.vip)) > 0 })
			time.Sleep(400 * time.Millisecond)
			changes := observer.Lap().Changes
			if len(changes) != 2 || changes[1].Host != s.holder {
				t.Fatalf("want the address back on %s, and nothing else: %v", s.holder, changes)
			}
			gaps = append(gaps, changes[1].At.Sub(began).Round(100*time.Microsecond))
		}

		slices.Sort(gaps)
		median := gaps[len(gaps)/2]
		t.Logf("back after %v (median of %d), at worst %v; %v", median, len(gaps), slices.Max(gaps), stream.Stop())
		if median > 100*time.Millisecond {
			t.Errorf("want the address back within 100 ms, took %v", gaps)
		}
		if lines := s.holder.LogLines("acquired"); len(lines) != elections {
			t.Errorf("want no election: %q", lines)
		}
	})
}

// NetworkManager and netplan do this when they apply a link's settings again.
func TestLinkIsFlushedAndSetUpAgain(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{Failover: 3 * time.Second}) // the link may lack the address for a third of this
		link, stream, observer := s.holder.Link(0), s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		link.RemoveAddr(s.vip)
		link.RemoveAddr(link.Addr())
		time.Sleep(100 * time.Millisecond)
		link.AddAddr(netip.PrefixFrom(link.Addr(), l.LAN.Subnet().Bits()))
		time.Sleep(2 * time.Second)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		if changes := observer.Stop().Changes; len(changes) != 2 || changes[1].Host != s.holder {
			t.Errorf("want the address back on %s, and nothing else: %v", s.holder, changes)
		}
	})
}

func TestHostWithIPv6OffStandsAsideAndRetries(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.LAN.Addr6(10)
	broken, sound := hosts[0], hosts[1]
	broken.Sysctl("net.ipv6.conf.eth0.disable_ipv6", "1")
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) + "    interface: eth0\n    priority: {a: 10}"})

	hosts.Start()
	began := time.Now()
	broken.WaitStatus("why it cannot add", func(s lab.Status) bool { return s.Warns("on a", "IPv6 is turned off") })
	if server := client.WaitServed(vip); server != sound {
		t.Fatalf("%s answered", server)
	}
	t.Logf("served by the other host %v after the start", since(began))

	sound.Stop()
	time.Sleep(time.Second)
	broken.Sysctl("net.ipv6.conf.eth0.disable_ipv6", "0")
	broken.Link(0).AddAddr(netip.PrefixFrom(broken.Addr6(), l.LAN.Subnet6.Bits()))
	began = time.Now()
	if server := client.WaitServed(vip); server != broken {
		t.Fatalf("%s answered", server)
	}
	t.Logf("taken %v after IPv6 came on", since(began))
}

// In a user namespace of its own, as in some containers, the daemon has every
// capability, and yet no right to change the host's network.
func TestHostThatMayNotAddStandsAsideAndRetries(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		broken, sound := hosts[0], hosts[1]
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) + "    priority: {a: 10}"})
		cmd := exec.Command(lab.Binary(t), broken.RunArgs()...)
		root := []syscall.SysProcIDMap{{Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: root, GidMappings: root}

		began := time.Now()
		broken.SpawnCmd(cmd)
		sound.Start()
		if server := client.WaitServed(vip); server != sound {
			t.Fatalf("%s answered", server)
		}
		t.Logf("served by the other host %v after the start", since(began))
		broken.WaitStatus("why it cannot add", func(s lab.Status) bool { return s.Warns("not permitted") })

		stream, observer := client.StreamEvery(vip, gentleRate), l.Observe(vip)
		time.Sleep(quietPeriod)
		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())

		tries := len(broken.LogLines("cannot add", "addresses="))
		sound.Stop()
		lab.Eventually(t, "two more tries", func() bool { return len(broken.LogLines("cannot add", "addresses=")) >= tries+2 })
	})
}

func TestReleasingOneAddressOfASubnetLeavesTheOthers(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		// The host has no address in the second subnet, so the first that vipd adds
		// there is what IPv4 calls the primary, which takes the others with it.
		host, client, foreign := l.Host("a"), l.Client(), l.Segment()
		bits := foreign.Subnet().Bits()
		client.Link(0).AddAddr(netip.PrefixFrom(foreign.Addr(200), bits))
		serve := func(numbers ...int) (vips []netip.Addr) {
			body := "groups:\n"
			for _, n := range numbers {
				vips = append(vips, l.Addr(n), foreign.Addr(n))
				body += fmt.Sprintf("  g%d:\n    interface: eth0\n    addresses: ['%s/%d', '%s/%[3]d']\n", n, l.Addr(n), bits, foreign.Addr(n))
			}
			host.Configure(lab.Config{Body: body})
			return vips
		}
		first := serve(101)
		host.Start()
		l.WaitPlacement(first...)
		all := serve(101, 102, 103, 104)
		host.MustVipd("reload")
		l.WaitPlacement(all...)
		observer := l.Observe(serve(103, 104)...)
		stream := client.StreamEvery(foreign.Addr(104), gentleRate)
		release := func(keep ...int) {
			serve(keep...)
			host.MustVipd("reload")
			lab.Eventually(t, "the release", func() bool { return len(host.Held()) == 2*len(keep) })
		}

		release(102, 103, 104)
		host.Sysctl("net.ipv4.conf.eth0.promote_secondaries", "0") // as sysctl --system may
		host.Restart()
		release(103, 104)
		time.Sleep(time.Second)

		traffic := stream.Stop()
		t.Log(traffic)
		wantNoLoss(t, traffic)
		wantNoChange(t, observer.Stop())
		if !host.Holds(host.Addr()) {
			t.Error("the host lost its own address")
		}
	})
}

func since(began time.Time) time.Duration { return time.Since(began).Round(time.Millisecond) }
