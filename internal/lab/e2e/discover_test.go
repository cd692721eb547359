package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/config"
	"vipd/internal/lab"
)

const discover, noGroups = "discover: true", "groups: {}"

func isBeacon(f lab.Frame) bool { return f.Kind == lab.UDPDatagram && f.To.IsMulticast() }

// withChecksum finishes a recorded UDP datagram. A veth leaves only the sum of the
// pseudo-header in its checksum.
func withChecksum(f lab.Frame) []byte {
	udp := f.Data[14+40:]
	if f.From.Is4() {
		udp = f.Data[14+20:]
	}
	sum := 0
	for word := range slices.Chunk(udp, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(udp[6:], ^uint16(sum%0xffff))
	return f.Data
}

func wantNoWarnings(t *testing.T, hosts lab.Hosts) {
	t.Helper()
	for _, h := range hosts {
		if warnings := h.Status().Warnings; len(warnings) > 0 {
			t.Errorf("%s warns: %q", h, warnings)
		}
	}
}

func TestDiscoveryRecipe(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		l.SnoopMulticast()
		hosts, client := l.Hosts("a", "b", "c"), l.Client()
		vips := []netip.Addr{l.Addr(10), l.Addr(20), l.Addr(30)}
		file := strings.NewReplacer("<output of vipd keygen>", lab.Key,
			"192.0.2.10", vips[0].String(), "192.0.2.20", vips[1].String(), "192.0.2.30", vips[2].String(),
		).Replace(lab.Recipe(t, "discovery.md", "No list of peers"))
		for _, h := range hosts {
			h.WriteConfig(file)
		}
		observer, sniffer := l.Observe(vips...), client.Sniff()
		hosts.Start()
		placement := waitAgreed(hosts, vips...)
		if holding := observer.Stop(); len(holding.Changes) != len(vips) || slices.ContainsFunc(hosts, func(h *lab.Host) bool { return len(h.Held()) != 1 }) {
			t.Errorf("want each host to add one address: %v", holding)
		}
		wantNoWarnings(t, hosts)
		settled := time.Now()
		wantFindings(t, hosts[0])

		// One member's beacon stands for all.
		since := func(f lab.Frame) bool { return isBeacon(f) && f.At.After(settled) }
		lab.Eventually(t, "three more beacons", func() bool { return len(sniffer.Frames(since)) >= 3 })
		if n, seconds := len(sniffer.Frames(since)), time.Since(settled).Seconds(); float64(n) > seconds+2 {
			t.Errorf("%d beacons in %.1f s", n, seconds)
		}
		hopLimitAt := map[lab.Family]int{lab.IPv4: 14 + 8, lab.IPv6: 14 + 7}[l.Family]
		for _, f := range sniffer.Frames(isBeacon) {
			fromOwn := slices.ContainsFunc(hosts, func(h *lab.Host) bool { return h.Addr() == f.From })
			if !fromOwn || !f.To.IsLinkLocalMulticast() || f.Data[hopLimitAt] != 1 || bytes.Count(f.Data, f.From.AsSlice()) != 1 {
				t.Errorf("a beacon from %s to %s: %x", f.From, f.To, f.Data)
			}
		}

		old, stream := placement[vips[0]], client.StreamEvery(vips[0], gentleRate)
		old.Cut()
		stream.WaitServedBy(hosts.Without(old)...)
		wantOutageUnder(t, stream.Stop(), looseFailover)
	})
}

func TestDiscoveryIgnoresOtherClustersAndReplays(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, strangers, client := l.Hosts("a", "b"), l.Hosts("keyless", "renamed"), l.Client()
		hosts.Configure(lab.Config{Cluster: discover, Body: lab.Group("web", l.Addr(10))})
		strangers[0].Configure(lab.Config{Cluster: discover, Key: config.NewKey().Base64(), Body: noGroups})
		strangers[1].Configure(lab.Config{Cluster: discover + "\nname: other", Body: noGroups})

		// A member that has gone before the others start leaves beacons that are new to them.
		gone, sniffer := l.Host("gone"), client.Sniff()
		gone.Configure(lab.Config{Cluster: discover, Body: noGroups})
		gone.Start()
		lab.Eventually(t, "a beacon", func() bool { return len(sniffer.Frames(isBeacon)) > 0 })
		gone.Stop()
		recorded := withChecksum(sniffer.Frames(isBeacon)[0])

		atStrangers, atGone := []*lab.Sniffer{strangers[0].Sniff(), strangers[1].Sniff()}, gone.Sniff()
		slices.Concat(hosts, strangers).Start()
		waitAgreed(hosts, l.Addr(10))
		observer := l.Observe(l.Addr(10))
		gone.Link(0).Inject(slices.Repeat([][]byte{recorded}, 200)...)
		for _, h := range strangers {
			h.WaitStatus("that it has found nobody", func(s lab.Status) bool {
				return len(s.Members) == 1 && len(s.Warnings) == 1 && s.Warns("No other host has been found")
			})
		}

		gossip := func(f lab.Frame) bool { return f.DstPort == lab.GossipPort && !isBeacon(f) }
		for i, s := range atStrangers {
			if got := s.Frames(func(f lab.Frame) bool { return gossip(f) && (f.To == strangers[i].Addr() || f.Outgoing) }); len(got) > 0 {
				t.Errorf("%s has exchanged %d packets of gossip", strangers[i], len(got))
			}
		}
		const oneAttempt = 5
		if n := len(atGone.Frames(func(f lab.Frame) bool { return gossip(f) && f.To == gone.Addr() })); n == 0 || n > oneAttempt*len(hosts) {
			t.Errorf("the replays drew %d packets, want one attempt from each host", n)
		}
		for _, h := range hosts {
			if n := len(h.Status().Members); n != len(hosts) {
				t.Errorf("%s has %d members", h, n)
			}
		}
		wantNoWarnings(t, hosts)
		wantNoChange(t, observer.Stop())
	})
}

func TestDiscoveryMergesSidesThatNeverMet(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, vip := l.Hosts("a", "b", "c", "d"), l.Addr(10)
		// The sides are at different steps of a change of key.
		next := config.NewKey().Base64()
		hosts[:2].Configure(lab.Config{Key: fmt.Sprintf("[%q, %q]", lab.Key, next), Cluster: discover, Body: lab.Group("web", vip)})
		hosts[2:].Configure(lab.Config{Key: fmt.Sprintf("[%q, %q]", next, lab.Key), Cluster: discover, Body: lab.Group("web", vip)})
		l.Split(hosts[2:])
		hosts.Start()
		lab.Eventually(t, "a holder on each side", func() bool { return len(l.Holders(vip)) == 2 })
		l.Heal()
		waitAgreed(hosts, vip)
	})
}

func TestReloadTurnsDiscoveryOnAndOff(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		// Two hosts gossip on another link than that of the address, and a third lists nobody.
		back := l.Segment()
		hosts, vip := lab.Hosts{l.Host("a", back, l.LAN), l.Host("b", back, l.LAN), l.Host("c")}, l.Addr(10)
		listed, found := lab.Config{Peers: hosts[:2], Body: lab.Group("web", vip)}, lab.Config{Cluster: discover, Body: lab.Group("web", vip)}
		hasBeaconSocket := func(h *lab.Host) bool {
			return strings.Count(h.Run("cat", "/proc/net/udp", "/proc/net/udp6").Stdout, fmt.Sprintf(":%04X ", lab.GossipPort)) == 2
		}
		reload := func(c lab.Config) {
			for _, h := range hosts[:2] {
				h.Configure(c)
				h.MustVipd("reload")
			}
		}
		hosts[:2].Configure(listed)
		hosts[2].Configure(found)
		hosts[:2].Start()
		waitAgreed(hosts[:2], vip)
		observer := l.Observe(vip)
		hosts[2].Start()
		if hasBeaconSocket(hosts[0]) {
			t.Error("a host without discover listens for beacons")
		}

		reload(found)
		hosts.WaitJoined()
		if !hasBeaconSocket(hosts[0]) {
			t.Error("a host with discover does not listen for beacons")
		}

		reload(lab.Config{Body: found.Body})
		lab.Eventually(t, "the socket to close", func() bool { return !hasBeaconSocket(hosts[0]) })
		hosts.WaitJoined()
		wantNoChange(t, observer.Stop())
	})
}

func TestDiscoveryOnALateLinkBehindAFirewall(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts := l.Hosts("a", "b")
		a := hosts[0]
		hosts.Configure(lab.Config{Cluster: discover, Body: noGroups})
		table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "strict"}
		for _, h := range hosts {
			h.Nftables(func(conn *nftables.Conn) {
				chain := conn.AddChain(&nftables.Chain{
					Table: conn.AddTable(table), Name: "input", Type: nftables.ChainTypeFilter,
					Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
				})
				conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
					&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_UDP}},
					&expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.PACKET_MULTICAST}},
					&expr.Verdict{Kind: expr.VerdictDrop},
				}})
			})
		}
		a.Link(0).Unplug()
		hosts.Start()
		a.WaitStatus("the link's fault", func(s lab.Status) bool { return s.Warns("cannot send beacons", "eth0 is down") })
		a.Heal()
		a.WaitStatus("only that it has found nobody", func(s lab.Status) bool { return len(s.Warnings) == 1 && s.Warns("No other host") })
		wantFindings(t, a, "broken firewall beacons strict", "warning discovery found")

		a.Nftables(func(conn *nftables.Conn) { conn.DelTable(table) })
		hosts.WaitJoined()
		wantNoWarnings(t, hosts)
	})
}
