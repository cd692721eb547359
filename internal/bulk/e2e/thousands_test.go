//go:build tools

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

// In mode spread each host has scattered addresses, and so about a thousand routes.
func TestThousandsOfAddresses(t *testing.T) {
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		t.Run(string(family), func(t *testing.T) {
			t.Parallel()
			l := lab.NewWide(t, family)
			s := &site{Lab: l, t: t, hosts: l.Hosts("a", "b"), client: l.Client(), addrs: l.Addrs(4096, 4096)}
			s.configure(s.hosts, true, "    mode: spread")
			s.hosts.Start()
			s.WaitPlacement(s.addrs...)
			a, b := s.hosts[0], s.hosts[1]

			time.Sleep(15*time.Second) //TMP
			const period = 7 * time.Second // two rounds of renewal
			held, before := len(a.Held()), cpuTime(t, a)
			time.Sleep(period)
			t.Logf("with %d addresses in %d routes, the daemon used %.2f%% of a core", held, len(a.BulkRoutes()), 100*float64(cpuTime(t, a)-before)/float64(period))
			if now := len(a.Held()); now != held {
				t.Errorf("a holds %d addresses, and had %d", now, held)
			}

			b.PowerOff()
			s.waitForm(a, true)
			lab.Eventually(t, "one route", func() bool { return len(a.BulkRoutes()) == 1 })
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

// cpuTime sums that of the daemon's threads.
func cpuTime(t *testing.T, h *lab.Host) (sum time.Duration) {
	dir := fmt.Sprintf("/proc/%d/task/", h.Daemon().PID())
	threads, err := os.ReadDir(dir)
	must(t, err)
	for _, thread := range threads {
		text, err := os.ReadFile(dir + thread.Name() + "/schedstat")
		must(t, err)
		ns, err := strconv.ParseInt(strings.Fields(string(text))[0], 10, 64)
		must(t, err)
		sum += time.Duration(ns)
	}
	return sum
}
