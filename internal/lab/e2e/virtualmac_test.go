package e2e

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
)

// pinMAC gives a client a static entry for addr, with the MAC that it has learnt.
func pinMAC(t *testing.T, client *lab.Host, addr netip.Addr) net.HardwareAddr {
	t.Helper()
	holder := client.WaitServed(addr)
	mac := client.Neighbours()[addr]
	if mac == nil || bytes.Equal(mac, holder.MAC()) {
		t.Fatalf("the client has learnt %q for %s, which is no virtual MAC", mac, addr)
	}
	client.PinNeighbour(addr, mac)
	return mac
}

// startVirtualSite runs the manual's recipe on hosts with strict settings, for a client with a static entry.
func startVirtualSite(t *testing.T, l *lab.Lab, cluster string) (*site, net.HardwareAddr) {
	t.Helper()
	l.Gateway()
	s := &site{hosts: l.Hosts("a", "b", "c"), client: l.Client(), vip: l.Addr(10)}
	file := strings.Replace(recipeIn(t, l, "virtual-mac.md", "For devices that ignore announcements"), "cluster:\n", "cluster:\n"+cluster, 1)
	for _, h := range s.hosts {
		h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
		h.WriteConfig(file)
	}
	return s.start(), pinMAC(t, s.client, s.vip)
}

func TestVirtualMACMovesWithTheAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s, mac := startVirtualSite(t, l, "")
		for _, command := range [][]string{{"status"}, {"status", "--json"}, {"why", "plant"}, {"why", "plant", "--json"}} {
			if out := s.standbys()[0].MustVipd(command[0], command[1:]...); !strings.Contains(out, mac.String()) {
				t.Errorf("%v does not show %s:\n%s", command, mac, out)
			}
		}
		stream := s.client.Stream(s.vip)
		for _, next := range append(s.standbys(), s.holder) {
			next.MustVipd("move", s.vip.String(), "--to", next.Name)
			stream.WaitServedBy(next)
		}
		s.holder.Restart()
		waitAgreed(s.hosts, s.vip)
		wantNoLoss(t, stream.Lap())
		for _, h := range s.standbys() {
			lab.Eventually(t, "a standby to have no macvlan", func() bool { return len(h.VipdLinks()) == 0 })
		}

		s.holder.Cut()
		next := stream.WaitServedBy(s.standbys()...)
		wantOutageUnder(t, stream.Lap(), looseFailover)

		s.holder.Heal() // it still has the MAC
		waitAgreed(s.hosts, s.vip)
		stream.WaitServedBy(next)
		stream.Stop()
		for _, h := range s.hosts {
			h.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
		}
		if l.Family == lab.IPv4 && len(next.LogLines("changed a sysctl", "net.ipv4.conf.eth0.arp_ignore")) != 1 {
			t.Error("the log does not name the setting of eth0 once")
		}
	})
}

func TestVirtualMACsHolderIsNotLostWithItsDaemon(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		s, _ := startVirtualSite(t, l, "  lease: 3s\n")
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)
		s.holder.Kill()
		lab.Consistently(t, time.Second, "the address to stay", func() bool { return s.holder.Holds(s.vip) })
		wantNoLoss(t, stream.Lap())

		// The dead daemon's macvlan stays, and sends a few frames as the lease ends.
		stream.WaitServedBy(s.standbys()...)
		time.Sleep(afterChange)
		wantOutageUnder(t, stream.Lap(), looseFailover)
		s.holder.Start()
		lab.Eventually(t, "the new daemon to delete the macvlan", func() bool { return len(s.holder.VipdLinks()) == 0 })
		wantNoLoss(t, stream.Stop())
		wantOneCleanMove(t, observer.Stop())
	})
}

func TestVirtualMACIsTheOnlyOneThatClientsLearn(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		s, mac := startVirtualSite(t, l, "")
		newcomer := l.Client()
		sniffer := newcomer.Sniff()
		s.holder.FlushNeighbours() // so that it must ask for the client
		newcomer.WaitServed(s.vip)
		newcomer.WaitServed(s.holder.Addr())
		for _, f := range sniffer.Frames(func(f lab.Frame) bool { return !f.Outgoing }) {
			about := map[lab.FrameKind]netip.Addr{lab.ARPRequest: f.From, lab.ARPReply: f.From, lab.Solicitation: f.From, lab.Advertisement: f.Target}[f.Kind]
			if about.IsValid() && (about == s.vip) != bytes.Equal(f.Src, mac) {
				t.Errorf("%s from %s speaks for %s", f.Kind, f.Src, about)
			}
		}

		// Replies come from the holder's own MAC, so only a reminder can teach the switch.
		for _, h := range s.hosts {
			h.Link(0).NoFlooding()
		}
		waitQuiet := time.Now().Add(-time.Second)
		lab.Eventually(t, "a reminder", func() bool {
			return len(sniffer.Frames(func(f lab.Frame) bool {
				return f.Kind == lab.OtherFrame && bytes.Equal(f.Src, mac) && f.At.After(waitQuiet)
			})) > 0
		})
		s.holder.Link(0).Forget()
		lab.Within(t, 2*time.Second, "the switch to learn the MAC again", func() bool { return s.client.Ask(s.vip) == s.holder.Name })

		for _, undo := range []func(netlink.Link) error{s.holder.Netlink().LinkSetDown, s.holder.Netlink().LinkDel} {
			mustDo(t, undo(s.holder.VipdLinks()[0]))
			if h := s.client.WaitServed(s.vip); h != s.holder {
				t.Errorf("the address moved to %s", h)
			}
		}
	})
}

func TestVirtualMACsSpreadAndFailOver(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, client, addrs := l.Hosts("a", "b", "c"), l.Client(), l.Addrs(100, 9)
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("g", addrs...) + "    mode: spread\n    mac: auto\n"})
		hosts.Start()
		waitAgreed(hosts, addrs...)
		var streams []*lab.Stream
		for _, a := range addrs {
			pinMAC(t, client, a)
			streams = append(streams, client.StreamEvery(a, 4*gentleRate))
		}
		observer := l.Observe(addrs...)
		hosts[0].Cut()
		for _, stream := range streams {
			stream.WaitServedBy(hosts[1:]...)
			wantOutageUnder(t, stream.Stop(), looseFailover)
		}
		if holding := observer.Stop(); holding.Moves != 3 || holding.Overlaps != 0 {
			t.Errorf("want three moves, and never two holders: %v", holding)
		}
		hosts[1].Stop()
		if left := hosts[1].VipdLinks(); len(left) > 0 {
			t.Errorf("a stop left %d macvlans", len(left))
		}
	})
}

// While a new file is rolled out, only the holder's record says where its kernel answers.
func TestVirtualMACInOnlySomeFiles(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		s.hosts.Configure(lab.Config{Peers: s.hosts, Body: lab.Group("web", s.vip) + "    mac: 00-00-5E-00-01-33\n"})
		s.holder.MustVipd("reload")
		lab.Eventually(t, "a virtual MAC", func() bool {
			s.holder.Vipd("move", "web", "--to", s.holder.Name) // another host may have been quicker
			return s.client.Ask(s.vip) == s.holder.Name && s.client.Neighbours()[s.vip].String() == "00:00:5e:00:01:33"
		})
		waitAgreed(s.hosts, s.vip)
		s.holder.WaitStatus("the difference", func(s lab.Status) bool { return s.Warns("differ", "mac") })
		observer := l.Observe(s.vip)
		s.holder.Freeze()
		time.Sleep(time.Second)
		s.holder.Thaw()
		wantNoChange(t, observer.Stop())
	})
}

func TestVirtualMACThatCannotWorkIsInStatus(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h := l.Host("a")
	h.Sysctl("net.ipv4.conf.all.arp_filter", "1")
	h.Configure(lab.Config{Body: lab.Group("good", l.Addr(10)) + fmt.Sprintf("    mac: auto\n  bad: {addresses: %q, mac: %q}\n", l.Addr(9), h.MAC())})
	h.Start()
	h.WaitStatus("both causes", func(s lab.Status) bool {
		return s.Warns("virtual MAC", "net.ipv4.conf.all.arp_filter") && s.Warns("link eth0 has its MAC")
	})
}

func TestDoctorKnowsVirtualMACs(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		s, _ := startVirtualSite(t, l, "")
		standby := s.standbys()[0]
		wantFindings(t, standby)

		name := s.holder.VipdLinks()[0].Attrs().Name
		if out := standby.MustVipd("status"); !strings.Contains(out, name) {
			t.Errorf("status does not name the macvlan:\n%s", out)
		}
		dropFrom := func(link string) {
			standby.Nftables(func(c *nftables.Conn) {
				table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "filter"})
				chain := c.AddChain(&nftables.Chain{Table: table, Name: "outside"})
				c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
					&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
					&expr.Cmp{Register: 1, Data: []byte(link)},
					&expr.Verdict{Kind: expr.VerdictDrop},
				}})
			})
		}
		dropFrom("eth0\x00")
		if d := runDoctor(t, standby); !strings.Contains(d.text, name+", the link of its virtual MAC") {
			t.Errorf("doctor does not name the macvlan that the firewall misses: %s", d.text)
		}
		dropFrom("vipd") // vipd*
		wantFindings(t, standby)
	})
}
