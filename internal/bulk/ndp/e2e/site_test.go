// Package e2e tests the kernel's answers to NDP for bulk addresses, with real daemons.
package e2e

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// site is two hosts with one bulk group and a client, on a switch that snoops on MLD.
type site struct {
	*lab.Lab
	t               *testing.T
	holder, standby *lab.Host
	client          *lab.Host
	addrs           []netip.Addr
}

func newSite(t *testing.T, count int, failover time.Duration) *site {
	l := lab.NewWide(t, lab.IPv6)
	hosts := l.Hosts("a", "b")
	s := &site{Lab: l, t: t, client: l.Client(), addrs: l.Addrs(0x1000, count)}
	l.QueryMulticast()
	hosts.Configure(lab.Config{Peers: hosts, Failover: failover, Lease: 30 * time.Second, Body: lab.Group("many", s.addrs...) + "    bulk: true\n"})
	hosts.Start()
	hosts.WaitJoined()
	s.holder = l.WaitHolder(s.addrs[0])
	s.standby = hosts.Without(s.holder)[0]
	s.standby.WaitStatus("the holder", func(st lab.Status) bool { return st.Holder(s.addrs[count-1]) == s.holder.Name })

	heard := s.standby.Sniff()
	defer heard.Stop()
	lab.Eventually(t, "the switch to pass the standby its groups, and no others", func() bool {
		stranger, began := l.Addr(0x9999), time.Now()
		s.solicit(append([]netip.Addr{stranger}, s.addrs...))
		asked := map[netip.Addr]bool{}
		for _, f := range heard.Frames(func(f lab.Frame) bool { return f.Kind == lab.Solicitation && f.At.After(began) }) {
			asked[f.Target] = true
		}
		time.Sleep(100 * time.Millisecond) // the sniffer has a limit
		return !asked[stranger] && !slices.ContainsFunc(s.addrs, func(a netip.Addr) bool { return !asked[a] })
	})
	return s
}

// solicit asks once for each address, as a new client does. The client's own kernel
// cannot: all namespaces share one limit on neighbours.
func (s *site) solicit(addrs []netip.Addr) {
	var frames [][]byte
	for _, addr := range addrs {
		a := addr.As16()
		group := []byte{0xff, 2, 11: 1, 0xff, a[13], a[14], a[15]}
		ends := slices.Concat(s.client.Addr6().AsSlice(), group)
		body := slices.Concat([]byte{135, 7: 0}, a[:], []byte{1, 1}, s.client.MAC())
		sum := uint32(len(body) + unix.IPPROTO_ICMPV6)
		for pair := range slices.Chunk(slices.Concat(ends, body), 2) {
			sum += uint32(binary.BigEndian.Uint16(pair))
		}
		binary.BigEndian.PutUint16(body[2:], ^uint16((sum-1)%0xffff+1))
		header := []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(body)), unix.IPPROTO_ICMPV6, 255}
		frames = append(frames, slices.Concat([]byte{0x33, 0x33}, group[12:], s.client.MAC(), header, ends, body))
	}
	s.client.Link(0).Inject(frames...)
}

// wantResolved asks once for each address. Only h may answer, and it must answer all.
func (s *site) wantResolved(when string, h *lab.Host) {
	s.t.Helper()
	sniffer := s.client.Sniff()
	defer sniffer.Stop()
	s.Notef("the client asks %s", when)
	s.solicit(s.addrs)
	answered := map[netip.Addr]bool{}
	lab.Within(s.t, 2*time.Second, "an answer for every address "+when, func() bool {
		for _, f := range sniffer.Frames(func(f lab.Frame) bool { return f.Kind == lab.Advertisement && f.To == s.client.Addr6() }) {
			if _, ours := slices.BinarySearchFunc(s.addrs, f.Target, netip.Addr.Compare); !ours {
				continue
			}
			if answered[f.Target] = true; !bytes.Equal(f.Src, h.MAC()) {
				s.t.Fatalf("%s: %s answers for %s, want %s", when, f.Src, f.Target, h)
			}
		}
		return len(answered) == len(s.addrs)
	})
	s.client.FlushNeighbours()
	if got := s.client.WaitServed(s.addrs[len(s.addrs)-1]); got != h {
		s.t.Fatalf("%s: %s serves the client, want %s", when, got, h)
	}
}

func (s *site) wantNothingLeft(h *lab.Host) {
	s.t.Helper()
	entries, err := h.Netlink().NeighProxyList(0, unix.AF_INET6)
	if err != nil || len(entries) > 0 {
		s.t.Errorf("%s still has %d proxy entries (%v)", h, len(entries), err)
	}
	h.Nftables(func(c *nftables.Conn) {
		if tables, err := c.ListTablesOfFamily(nftables.TableFamilyNetdev); err != nil || len(tables) > 0 {
			s.t.Errorf("%s still has %d tables (%v)", h, len(tables), err)
		}
	})
}
