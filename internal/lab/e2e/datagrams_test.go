package e2e

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

const leastMTU = 1280

// dropIf has h's kernel drop, at a hook, the packets that meet the condition.
func dropIf(h *lab.Host, hook *nftables.ChainHook, condition ...expr.Any) {
	h.Nftables(func(c *nftables.Conn) {
		table := c.AddTable(&nftables.Table{Name: "path", Family: nftables.TableFamilyINet})
		chain := c.AddChain(&nftables.Chain{
			Table: table, Name: fmt.Sprint("hook", *hook), Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter,
		})
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(condition, &expr.Verdict{Kind: expr.VerdictDrop})})
	})
}

// loseAbove makes larger IP packets to h vanish, whole or in fragments.
func loseAbove(h *lab.Host, size uint32) {
	dropIf(h, nftables.ChainHookInput,
		&expr.Meta{Key: expr.MetaKeyLEN, Register: 1},
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 4, Size: 4},
		&expr.Cmp{Op: expr.CmpOpGt, Register: 1, Data: binaryutil.BigEndian.PutUint32(size)})
}

// setMTU changes only the host's end. The switch passes 1500.
func setMTU(t *testing.T, h *lab.Host, mtu int) {
	t.Helper()
	if err := h.Netlink().LinkSetMTU(h.Link(0).Device(), mtu); err != nil {
		t.Fatal(err)
	}
}

// noise is text that stays large in a compressed record.
func noise(length int) string {
	var text strings.Builder
	for text.Len() < length {
		text.WriteString(strings.ToLower(rand.Text()))
	}
	return text.String()[:length]
}

// bulkyLabels fill a record with about that many KiB.
func bulkyLabels(kib int) string {
	labels := "labels:\n"
	for i := range 4 * kib {
		labels += fmt.Sprintf("  label-%03d%s: x%s\n", i, noise(187), noise(55))
	}
	return labels
}

func TestJumboFramesOnASwitchWithoutThemStrandNoAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, client, addrs := l.Hosts("a", "b", "c"), l.Client(), l.Addrs(100, 20)
		body := "groups:\n"
		for i, addr := range addrs {
			body += fmt.Sprintf("  service-%d: {addresses: %s, checks: {link: eth1}, if_all_fail: release}\n", i, lab.List(addr))
		}
		checked := l.Segment()
		for _, h := range hosts {
			h.Plug(checked)
		}
		hosts.Configure(lab.Config{Peers: hosts, Body: body})
		hosts.Start()
		failing := waitAgreed(hosts, addrs...)[addrs[0]]
		for _, h := range hosts {
			setMTU(t, h, 9000)
		}

		seen, moving := l.Observe(addrs...), len(failing.Held())
		failing.Link(1).Unplug()
		lab.Eventually(t, "the failing host to let go", func() bool { return len(failing.Held()) == 0 })
		for addr, holder := range waitAgreed(hosts, addrs...) {
			if got := client.WaitServed(addr); got != holder {
				t.Errorf("%s answers for %s, which is on %s", got, addr, holder)
			}
		}
		if holding := seen.Stop(); holding.Moves != moving {
			t.Errorf("want %d moves: %v", moving, holding)
		}
	})
}

func TestSmallDatagramsAreEnoughToJoinRestartAndFailOver(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{}, "a", "b", "c")
		// b and c learn of each other only from a.
		s.hosts.Configure(lab.Config{Peers: s.hosts[:1], Node: bulkyLabels(8), Body: lab.Group("web", s.vip)})
		for _, h := range s.hosts {
			h.Block(lab.GossipPort, lab.TCP)
			loseAbove(h, leastMTU)
		}
		seen := l.Observe(s.vip)
		s.start()
		waitNoWarnings(s.hosts)
		stream := s.client.StreamEvery(s.vip, gentleRate)
		if holding := seen.Lap(); holding.Overlaps > 0 {
			t.Errorf("want one holder at the start: %v", holding)
		}

		s.hosts.Restart()
		waitAgreed(s.hosts, s.vip)
		wantNoChange(t, seen.Lap())

		s.wantHandoverThenFailover(t, stream)
	})
}

func TestRecordsOfManyPartsArriveWithAFifthLostAndNoTCP(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{}, "a", "b", "c")
		body := lab.Group("web", s.vip)
		for i, addr := range l.Addrs(40, 75) { // labels alone cannot make it so large
			body += fmt.Sprintf("  idle-%02d%s: {nodes: absent-%s, addresses: %s}\n", i, noise(56), noise(56), lab.List(addr))
		}
		s.hosts.Configure(lab.Config{Peers: s.hosts, Node: bulkyLabels(32), Body: body})
		for _, h := range s.hosts {
			h.Block(lab.GossipPort, lab.TCP)
		}
		s.start()
		l.Loss(20)
		seen, began := l.Observe(s.vip), time.Now()
		s.holder.MustVipd("drain")
		lab.Eventually(t, "the holder to let go", func() bool { return !s.holder.Holds(s.vip) })
		t.Logf("the drain took %v", time.Since(began))
		waitAgreed(s.hosts, s.vip)
		if holding := seen.Stop(); holding.Moves != 1 || holding.Gaps > 0 {
			t.Errorf("want one move, and a holder at all times: %v", holding)
		}
	})
}

func TestGossipDatagramsAreSmallAndMarkedAsNetworkControl(t *testing.T) {
	const cs6, priorityControl = 48, 7
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{Node: bulkyLabels(4)}, "a", "b")
		a := s.hosts[0]
		// A frame does not show its priority. So only datagrams that have it may leave.
		dropIf(a, nftables.ChainHookPostrouting,
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_UDP}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 2},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(lab.GossipPort)},
			&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binaryutil.NativeEndian.PutUint32(priorityControl)})
		sniffer := s.hosts[1].Sniff()
		s.start()

		frames := sniffer.Frames(func(f lab.Frame) bool {
			return f.Kind == lab.UDPDatagram && f.From == a.Addr() && f.SrcPort == lab.GossipPort
		})
		if !slices.ContainsFunc(frames, func(f lab.Frame) bool { return len(f.Data) > 1024 }) {
			t.Errorf("none of %d datagrams has a part of a record", len(frames))
		}
		for _, f := range frames {
			if packet := f.Data[14:]; dscp(f.From, packet) != cs6 || len(packet) > leastMTU {
				t.Fatalf("a packet has DSCP %d and %d bytes", dscp(f.From, packet), len(packet))
			}
		}
	})
}

func dscp(from netip.Addr, packet []byte) byte {
	if from.Is4() {
		return packet[1] >> 2
	}
	return byte(binary.BigEndian.Uint16(packet)>>4) >> 2
}
