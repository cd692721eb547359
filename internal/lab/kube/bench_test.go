//go:build kube

package kube

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/internal/lab"
)

var (
	serviceCount = flag.Int("services", 1000, "how many Services the benchmark creates at once")
	sampleCount  = flag.Int("samples", 10, "how often the benchmarks measure each time")
)

const (
	manyServicesTarget = 30 * time.Second
	memoryTargetMiB    = 80
	newServiceTarget   = 2 * time.Second
	followTarget       = time.Second
	failoverTarget     = 300 * time.Millisecond // the default of cluster.failover
)

// report prints one figure, and fails the benchmark if it missed its target.
func report(b *testing.B, measure, figure, target string, met bool) {
	b.Helper()
	verdict := "met"
	if !met {
		verdict = "MISSED"
		b.Fail()
	}
	b.ReportMetric(0, "ns/op") // hides that figure, which would be the time to build a lab
	fmt.Printf("%-44s %-42s target %-12s %s\n", measure, figure, target, verdict)
}

// reportSamples takes the samples, and judges the worst.
func reportSamples(b *testing.B, measure string, target time.Duration, take func(n int) time.Duration) {
	b.Helper()
	samples := make([]time.Duration, *sampleCount)
	for n := range samples {
		samples[n] = take(n)
	}
	slices.Sort(samples)
	median, worst := samples[len(samples)/2], samples[len(samples)-1]
	figure := fmt.Sprintf("median %v, worst of %d %v", median.Round(time.Millisecond), len(samples), worst.Round(time.Millisecond))
	report(b, measure, figure, target.String(), worst <= target)
}

// randomPhase keeps samples out of step with heartbeats and other timers.
func randomPhase() time.Duration { return rand.N(time.Second) }

func peakMiB(b *testing.B, p *lab.Process) float64 {
	b.Helper()
	_, rest, _ := strings.Cut(readFile(b, fmt.Sprintf("/proc/%d/status", p.PID())), "VmHWM:")
	var kiB float64
	_, err := fmt.Sscan(rest, &kiB)
	must(b, err)
	return kiB / 1024
}

// The clock runs from the first request, so it includes the API server's time to create them.
func BenchmarkManyServices(b *testing.B) {
	c := newClusterIn(b, lab.NewWide)
	workers, addrs := c.addWorkers("w1", "w2", "w3"), c.lab.Addrs(1024, *serviceCount+1)
	c.configure(fmt.Sprintf("services: {kubernetes: true, selector: %s, addresses: [%s-%s]}", notMaster, addrs[0], addrs[len(addrs)-1]))
	c.start()
	c.waitEligible("services", workers...)
	c.waitPlaced(addrs...)
	working := c.createAddressed("working")
	// Only where it is needed: here all nodes take their CPU from the API server.
	c.startKubeProxy(c.lab.WaitHolder(working))
	c.waitReached("working", working)
	ledger, observer, stream := c.watchServices(), c.lab.Observe(addrs...), c.client.StreamTo(web(working), gentleRate)

	start := time.Now()
	var creating errgroup.Group
	creating.SetLimit(8)
	for n := range *serviceCount {
		creating.Go(func() error { return c.api.try(http.MethodPost, servicesPath, newService(fmt.Sprint("s", n)), nil) })
	}
	must(b, creating.Wait())
	created := since(start)
	waitFor(b, "every Service to have an address", func() int { return len(ledger.addressedAt()) }, func(n int) bool { return n == len(addrs) })
	var took time.Duration
	for _, at := range ledger.addressedAt() {
		took = max(took, at.Sub(start))
	}
	report(b, fmt.Sprintf("%d Services have their addresses", *serviceCount),
		fmt.Sprintf("%v (created in %v)", took.Round(time.Millisecond), created), manyServicesTarget.String(), took <= manyServicesTarget)

	for _, h := range workers {
		c.waitStatus(h, "every Service", func(s status) bool {
			return len(s.Services) == len(addrs) && !slices.ContainsFunc(s.Services, func(e serviceStatus) bool { return len(e.Addresses) == 0 })
		})
		peak := peakMiB(b, c.companions[h])
		report(b, "  peak memory of vipd-kube on "+h.Name, fmt.Sprintf("%.1f MiB", peak), fmt.Sprint(memoryTargetMiB, " MiB"), peak < memoryTargetMiB)
	}
	holding, traffic := observer.Stop(), stream.Stop()
	report(b, "  addresses added or removed meanwhile", fmt.Sprint(len(holding.Changes)), "0", len(holding.Changes) == 0)
	report(b, "  packets that a working Service lost", fmt.Sprintf("%d of %d", traffic.Lost, traffic.Sent), "0", traffic.Lost == 0)
	ledger.wantNeverShared()
	ledger.wantNeverRenumbered()
}

func BenchmarkReactions(b *testing.B) {
	c := newClusterIn(b, lab.New)
	s := startFailoverSite(c)

	ledger := c.watchServices()
	reportSamples(b, "A new Service shows its address", newServiceTarget, func(n int) time.Duration {
		time.Sleep(randomPhase())
		name, start := fmt.Sprint("s", n), time.Now()
		c.create(name)
		defer c.deleteService(name)
		return waitFor(b, name+" to have an address", func() time.Time { return ledger.addressedAt()[name] },
			func(at time.Time) bool { return !at.IsZero() }).Sub(start)
	})

	addr := c.createAddressed("local", localTraffic)
	c.setEndpoints("local", lab.Hosts{c.lab.WaitHolder(addr)})
	reportSamples(b, "A Local address follows its endpoint", followTarget, func(int) time.Duration {
		old := c.lab.WaitHolder(addr)
		next := s.workers.Without(old)[0]
		c.waitAnswer(web(addr), old)
		time.Sleep(randomPhase())
		observer, start := c.lab.Observe(addr), time.Now()
		c.setEndpoints("local", lab.Hosts{next})
		lab.Eventually(b, "the address to follow", func() bool { return next.Holds(addr) && !old.Holds(addr) })
		changes := observer.Stop().Changes
		return changes[len(changes)-1].At.Sub(start)
	})
}

func BenchmarkFailover(b *testing.B) {
	s := startFailoverSite(newClusterIn(b, lab.New))
	outage := func(int) time.Duration { return s.loseHolder(time.Millisecond, randomPhase()).Outage }

	reportSamples(b, "Failover with the API server up", failoverTarget, outage)
	s.stopKubernetes()
	s.nodes.Restart()
	reportSamples(b, "Failover with it and every vipd-kube down", failoverTarget, outage)
	wantOnlyOn(b, s.observer.Stop(), s.workers...)
}
