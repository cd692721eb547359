// Package e2e tests bulk addresses with real daemons.
package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// shortLease is for the tests that wait for renewals and expiry.
const shortLease = 4 * time.Second

// site is two hosts with one bulk group, and a client.
type site struct {
	*lab.Lab
	t      *testing.T
	hosts  lab.Hosts
	client *lab.Host
	addrs  []netip.Addr
	lease  time.Duration
}

// newSite has 21 addresses: a block of 16, and some beside it.
func newSite(t *testing.T, l *lab.Lab) *site {
	s := &site{Lab: l, t: t, hosts: l.Hosts("a", "b"), client: l.Client(), addrs: l.Addrs(94, 21)}
	s.configure(s.hosts, true, "")
	return s
}

func (s *site) withShortLease() *site {
	s.lease = shortLease
	s.configure(s.hosts, true, "")
	return s
}

// configure writes the file. more has further keys of the group, or further sections.
func (s *site) configure(hosts lab.Hosts, bulk bool, more string) {
	body := lab.Group("many", s.addrs...) + fmt.Sprintf("    bulk: %v\n", bulk) + more
	hosts.Configure(lab.Config{Peers: s.hosts, Lease: s.lease, Body: body})
}

// start returns once one host holds all addresses, and the other knows it.
func (s *site) start() (holder, standby *lab.Host) {
	s.t.Helper()
	s.hosts.Start()
	s.hosts.WaitJoined()
	holder = s.WaitHolder(s.addrs[0])
	s.waitHolds(holder)
	standby = s.hosts.Without(holder)[0]
	standby.WaitStatus("the holder", func(st lab.Status) bool { return st.Holder(s.addrs[len(s.addrs)-1]) == holder.Name })
	return holder, standby
}

func (s *site) waitHolds(h *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, h.Name+" to hold all addresses", func() bool { return slices.Equal(h.Held(), s.addrs) })
}

// firstsApart is how many routes a wide prefix has for its first address alone.
func firstsApart(l *lab.Lab) int {
	if l.Addr(1).Is6() {
		return 1
	}
	return 0
}

// onLinks counts the addresses that ip address would show on h.
func (s *site) onLinks(h *lab.Host) (n int) {
	for _, entry := range h.KernelAddrs() {
		if slices.Contains(s.addrs, toAddr(entry.IP)) {
			n++
		}
	}
	return n
}

// waitForm waits until h has all addresses as routes only, or as ordinary addresses only.
func (s *site) waitForm(h *lab.Host, bulk bool) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("%s to hold all with bulk %v", h, bulk), func() bool {
		if bulk {
			return s.onLinks(h) == 0 && slices.Equal(h.Held(), s.addrs)
		}
		return s.onLinks(h) == len(s.addrs) && len(h.BulkRoutes()) == 0
	})
}

// wantServed asks for each address with an empty cache, so h must answer ARP or NDP too.
func (s *site) wantServed(h *lab.Host) {
	s.t.Helper()
	s.client.FlushNeighbours()
	for _, addr := range s.addrs {
		if got := s.client.WaitServed(addr); got != h {
			s.t.Fatalf("%s serves %s, want %s", got, addr, h)
		}
	}
}

// undisturbed runs a story during which no packet may be lost, and no address may move.
func (s *site) undisturbed(holder *lab.Host, story func()) {
	s.t.Helper()
	observer, stream := s.Observe(s.addrs...), s.client.Stream(s.addrs[5])
	stream.WaitServedBy(holder)
	stream.Lap()
	story()
	if traffic := stream.Stop(); traffic.Lost > 0 {
		s.t.Errorf("the client saw %v", traffic)
	}
	if seen := observer.Stop(); len(seen.Changes) > 0 {
		s.t.Errorf("the kernels saw %v", seen)
	}
}

// looksLocal asks h's kernel where it would send a packet for addr.
func looksLocal(h *lab.Host, addr netip.Addr) bool {
	const rtnLocal = 2
	routes, err := h.Netlink().RouteGet(addr.AsSlice())
	return err == nil && routes[0].Type == rtnLocal
}

// tables lists h's nftables tables by name.
func tables(h *lab.Host) (names []string) {
	h.Nftables(func(c *nftables.Conn) {
		all, err := c.ListTables()
		if err != nil {
			names = []string{err.Error()}
		}
		for _, table := range all {
			names = append(names, table.Name)
		}
	})
	return names
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
