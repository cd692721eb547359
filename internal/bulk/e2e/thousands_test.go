//go:build tools

package e2e

import (
	"testing"
	"time"

	"vipd/internal/lab"
)

// In mode spread each host has scattered addresses, and so a thousand routes or more.
func TestThousandsOfAddresses(t *testing.T) {
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		t.Run(string(family), func(t *testing.T) {
			l := lab.NewWide(t, family)
			s := &site{Lab: l, t: t, hosts: l.Hosts("a", "b"), client: l.Client(), addrs: l.Addrs(4096, 4096)}
			s.configure(s.hosts, true, "    mode: spread")
			s.hosts.Start()
			s.WaitPlacement(s.addrs...)
			a, b := s.hosts[0], s.hosts[1]

			b.PowerOff()
			s.waitForm(a, true)
			lab.Eventually(t, "one prefix", func() bool { return len(a.BulkRoutes()) == 1+firstsApart(l) })
			for i := 0; i < len(s.addrs); i += 97 {
				s.client.WaitServed(s.addrs[i])
			}
			if left := leaseLeft(a); left <= 0 || left > 10*time.Second {
				t.Errorf("the lease has %v left, want at most the default of 10s", left)
			}
		})
	}
}

func leaseLeft(h *lab.Host) time.Duration {
	for _, entry := range h.KernelAddrs() {
		if entry.IP.IsLoopback() && entry.IP.To4() != nil && entry.IP.To4()[1] == 117 {
			return time.Duration(entry.ValidLft) * time.Second
		}
	}
	return h.BulkRoutes()[0].Left
}
