package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/internal/lab"
)

func init() {
	register(row{name: "hosts", order: 70, run: hostsRow, about: "1,000 addresses spread over 3 to 100 hosts"})
	register(row{name: "addresses", order: 80, run: addressesRow, about: "10 to 4,096 addresses on one host"})
}

const (
	// scaleFailover is the same at every size, so that costs can be compared. It is
	// longer than the default because a hundred daemons share this machine's cores.
	scaleFailover = 2 * time.Second
	// Costs are compared with those of this many hosts. Three have fewer watchers.
	baselineHosts = 10
)

func hostsRow(b *bench) error {
	var (
		baseline cost
		failures error
	)
	for _, n := range pick(b, []int{3, baselineHosts, 30, 100}, []int{3, baselineHosts}) {
		failures = errors.Join(failures, lab.Run(func(t lab.T) {
			s := newSite(t, vipd{failover: scaleFailover, spread: true}, lab.IPv4, n, 1000)
			// On so few cores, a hundred daemons take too long to start to share evenly.
			lab.Eventually(t, "even shares", func() bool {
				if !slices.ContainsFunc(s.hosts, func(h *lab.Host) bool { return len(h.Held()) > 1000/n+1 }) {
					return true
				}
				s.hosts[0].Vipd("rebalance")
				return false
			})
			time.Sleep(pick(b, 10*time.Second, time.Second)) // the gossip from the start ends
			observer := s.lab.Observe(s.vips...)
			used := s.measure(s.hosts, pick(b, 10*time.Second, 3*time.Second))

			lost := s.holder()
			itsAddrs := lost.Held()
			took := s.timeToReplies(lost)
			time.Sleep(pick(b, 5*time.Second, time.Second))
			others := map[netip.Addr]bool{}
			for _, change := range observer.Stop().Changes {
				if !slices.Contains(itsAddrs, change.Addr) {
					others[change.Addr] = true
				}
			}

			b.report(result{
				Measure: fmt.Sprintf("%d hosts: one lost, with %d addresses", n, len(itsAddrs)),
				Vipd:    fmt.Sprintf("%s, %d others moved", millis(took), len(others)),
				Target:  fmt.Sprintf("at most %s, 0 others", millis(2*scaleFailover)),
				Pass:    took <= 2*scaleFailover && len(others) == 0,
			})
			line := result{
				Measure: fmt.Sprintf("%d hosts: cost per host", n),
				Vipd:    fmt.Sprintf("%.0f packets/s, %.2f%% CPU, %.1f MiB", used.packets, used.cpu, used.memory),
			}
			if n == baselineHosts {
				baseline = used
			} else if n > baselineHosts {
				line.Target = fmt.Sprintf("packets, CPU within 1.5x of %d hosts", baselineHosts)
				line.Pass = used.packets <= 1.5*baseline.packets && used.cpu <= 1.5*baseline.cpu
			}
			b.report(line)
		}))
	}
	return failures
}

// addressesRow watches a holder for longer than a lease. A late heartbeat shows
// on the wire, as the standby's probe for one of the addresses.
func addressesRow(b *bench) error {
	var failures error
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		for _, sizes := range pick(b, [][]int{{10, 100}, {1000}, {4096}}, [][]int{{10, 100}}) {
			failures = errors.Join(failures, sideBySide(b, sizes, func(t lab.T, n int) []result {
				s := newSite(t, vipd{}, family, 2, n)
				holder := s.holder()
				standby := s.hosts.Without(holder)[0]
				observer, sniffer := s.lab.Observe(s.vips...), standby.Sniff()
				lease := leaseLeft(holder, s.vips[0])
				used := s.measure(lab.Hosts{holder}, pick(b, max(lease, defaultLease)+3*time.Second, 4*time.Second))
				sniffer.Stop()
				lapses := observer.Stop().Gaps
				probes := len(sniffer.Frames(func(f lab.Frame) bool { return f.Outgoing && slices.ContainsFunc(s.vips, f.Asks) }))
				before := userTime(t, standby.Daemon().PID())
				took := s.timeToReplies(holder)
				own := userTime(t, standby.Daemon().PID()) - before

				return []result{{
					Measure: fmt.Sprintf("%d %s addresses: failover, cost", n, family),
					Vipd:    fmt.Sprintf("%s, %.2f%% CPU, %.1f MiB", millis(took), used.cpu, used.memory),
					Note:    fmt.Sprintf("%v of lease left; the successor spent %s outside the kernel", lease, millis(own)),
				}, {
					Measure: "  lapsed leases, probes for late heartbeats",
					Vipd:    fmt.Sprintf("%d, %d", lapses, probes),
					Target:  "none", Pass: lapses == 0 && probes == 0,
				}}
			}))
		}
	}
	return failures
}

func leaseLeft(h *lab.Host, addr netip.Addr) time.Duration {
	entry, _ := h.Lookup(addr)
	return time.Duration(entry.ValidLft) * time.Second
}
