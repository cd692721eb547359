//go:build kube

package kube

import (
	"net/netip"
	"testing"
	"time"

	"vipd/internal/lab"
)

// justStarted covers the second after a candidate's start, in which docs/promises.md
// allows a slower failover. No status shows the end of it.
const justStarted = 1500 * time.Millisecond

// failoverSite serves one Service from two workers, beside a master that the pool
// would prefer if its selector did not forbid that.
type failoverSite struct {
	*cluster
	workers  lab.Hosts
	addr     netip.Addr    // of the Service
	observer *lab.Observer // of the pool, from before anything ran
}

func startFailoverSite(c *cluster) failoverSite {
	c.t.Helper()
	c.lab.Gateway()
	c.addMaster("m1")
	addrs := c.lab.Addrs(100, 4)
	s := failoverSite{cluster: c, workers: c.addWorkers("w1", "w2"), observer: c.lab.Observe(addrs...)}
	c.configure(pool("services", "selector: "+notMaster+", priority: {m1: 100}", addrs...))
	c.startKubeProxy(s.workers...)
	c.start()
	s.addr = c.createAddressed("web")
	c.waitReached("web", s.addr)
	c.waitRules(s.addr, s.workers...)
	c.waitEligible("services", s.workers...)
	c.lab.WaitPlacement(addrs...)
	return s
}

// stopKubernetes stops the API server and every vipd-kube.
func (s failoverSite) stopKubernetes() {
	s.t.Helper()
	s.server.kill()
	s.stopCompanions(s.nodes...)
}

// loseHolder cuts off the Service's holder, and returns what the client saw. It
// then brings that host back with a new daemon. Power would not do as the fault,
// because kube-proxy cannot make its rules again without the API server.
func (s failoverSite) loseHolder(every, after time.Duration) lab.Traffic {
	s.t.Helper()
	s.nodes.WaitJoined()
	s.waitEligible("services", s.workers...)
	time.Sleep(justStarted)
	old := s.lab.WaitHolder(s.addr)
	stream := s.client.StreamTo(web(s.addr), every)
	time.Sleep(after)

	old.Cut()
	s.lab.WaitHolder(s.addr)
	stream.WaitServedBy(s.pod)
	traffic := stream.Stop()
	if traffic.Lost == 0 {
		s.t.Fatalf("the cut cost nothing, so it missed the holder: %v", traffic)
	}

	old.Stop()
	old.Heal()
	old.Start()
	return traffic
}

func TestFailoverWithoutKubernetes(t *testing.T) {
	c := newCluster(t)
	s := startFailoverSite(c)
	wantOnlyOn(t, s.observer.Lap(), s.workers...)

	s.stopKubernetes()
	c.nodes.Restart()
	c.nodes.WaitJoined()
	c.waitEligible("services", s.workers...)
	wantNoChange(t, s.observer.Lap())
	t.Log("after a restart:", s.loseHolder(gentleRate, 0))

	// A stop releases the addresses, so only the stored labels can place them again.
	c.nodes.Stop()
	c.nodes.Start()
	t.Log("after a stop and a start:", s.loseHolder(gentleRate, 0))
	c.nodes.WaitJoined()
	c.waitEligible("services", s.workers...)
	wantOnlyOn(t, s.observer.Lap(), s.workers...)

	// A vipd-kube that knows nothing yet must not make its daemon forget.
	c.startCompanions(c.nodes...)
	for _, h := range c.nodes {
		c.waitProblem(h, "companion-trouble", "API server")
	}
	c.server.start()
	start := time.Now()
	addr := c.createAddressed("new")
	t.Logf("a new Service showed its address %v after the API server was ready", since(start))
	c.waitReached("new", addr)
	c.waitAddrs("web", s.addr)
	for _, h := range c.nodes {
		c.waitCompanionWell(h)
	}
	wantNoChange(t, s.observer.Stop())
}
