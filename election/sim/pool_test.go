package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// In a pool, each address but every fourth belongs to a Service with externalTrafficPolicy:
// Local. Address i has a pod on host i, counted around, and each fifth on the next host too.
// The fault "pods" moves the pods of host b to host a.

const newsDelay = 30 * time.Millisecond // from the API server to a daemon, at most

// withPools makes a pool of the main group in a third of the scenarios of mode spread.
func withPools(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 13))
	if s.mode != election.Spread || r.IntN(3) != 0 {
		return s
	}
	s.pool = true
	for range r.IntN(3) {
		at, lasts := time.Duration(r.IntN(6000))*time.Millisecond, time.Duration(1+r.IntN(3000))*time.Millisecond
		s.faults = append(s.faults, fault{at: at, lasts: lasts, kind: "pods", a: r.IntN(s.hosts), b: r.IntN(s.hosts)})
	}
	return s
}

// podHosts lists the hosts that have an endpoint for address i. It is nil for one that needs none.
func (w *world) podHosts(i int) (hosts []int) {
	if !w.pool || i >= w.addresses || i%4 == 3 {
		return nil
	}
	if hosts = []int{i % w.hosts}; i%5 == 4 {
		hosts = append(hosts, (i+1)%w.hosts)
	}
	for _, f := range w.active {
		if at := slices.Index(hosts, f.b); f.kind == "pods" && at >= 0 {
			hosts[at] = f.a
		}
	}
	return hosts
}

func (w *world) endpoints(h *node) election.EndpointsListed {
	var ready, lacking []netip.Addr
	for i, a := range w.vips {
		if hosts := w.podHosts(i); slices.Contains(hosts, h.index) {
			ready = append(ready, a)
		} else if hosts != nil {
			lacking = append(lacking, a)
		}
	}
	return election.EndpointsListed{Ready: election.NewSet(ready...), Lacking: election.NewSet(lacking...)}
}

// podsMoved tells each daemon, at a moment of its own.
func (w *world) podsMoved() {
	for _, h := range w.hostNodes() {
		w.later(h, w.upTo(newsDelay), nil, func() { w.deliver(h, w.endpoints(h)) })
	}
}

// offItsPods says which address is on a host with no endpoint, though one that has could hold it.
func (w *world) offItsPods() string {
	for i, a := range w.vips {
		pods, holders := w.podHosts(i), w.holders(a)
		able := func(h int) bool { return w.nodes[h].daemon != nil && w.nodes[h].eligible(a) }
		if len(holders) == 1 && !slices.Contains(pods, holders[0].index) && slices.ContainsFunc(pods, able) {
			return fmt.Sprintf("%s is on h%d, which has no endpoint", a, holders[0].index)
		}
	}
	return ""
}

// In this cluster, only h0 has a pod for the first address.
const poolOfThree = "hosts 3 addresses 1 mode spread failover 300ms lease 10s gateway true preempt false pool true\n"

func TestAnAddressFollowsItsPodWithNoGap(t *testing.T) {
	w := story(t, poolOfThree+"5s pods 1h 2 0", nil)
	w.wait(4900 * time.Millisecond)
	if w.holder(t, vip(0)) != w.nodes[0] || w.acquisitions != 1 {
		t.Fatalf("the address did not go straight to its pod: %d moves", w.acquisitions)
	}
	for w.now < 5*time.Second+newsDelay+moveBound {
		if w.advance(); w.holders(vip(0)) == nil {
			t.Fatalf("no host has it at %v", w.now)
		}
	}
	if a := w.nodes[2].daemon.View().Groups[1].Addresses[0]; a.Holder != 0 || a.Cause != election.Cause(election.NoEndpoint) || a.RecentMoves != 0 {
		t.Fatalf("h2 sees %+v", a)
	}
	w.wantStays(t, vip(0), w.nodes[2])
}

func TestALostHoldersAddressGoesStraightToAnotherPod(t *testing.T) {
	for _, other := range []int{1, 2} {
		w := story(t, poolOfThree+"6s power 1h 0 0", nil)
		w.wait(4 * time.Second)
		w.deliver(w.nodes[other], election.EndpointsListed{Ready: election.NewSet(vip(0))})
		if w.wait(2*time.Second + w.failover); w.holder(t, vip(0)) != w.nodes[other] || w.acquisitions != 2 {
			t.Errorf("it is on h%d after %d moves, want h%d", w.holder(t, vip(0)).index, w.acquisitions, other)
		}
	}
}

func TestAnAddressWithNoPodLeftIsStillHeldAndRests(t *testing.T) {
	w := story(t, poolOfThree+"5s power 1h 0 0", nil)
	w.wait(5*time.Second + w.failover)
	w.wantStays(t, vip(0), w.holder(t, vip(0)))
}

func TestAnAddressStaysWithItsOnlyPod(t *testing.T) {
	for name, cluster := range map[string]string{
		"though its host is unhealthy": poolOfThree + "5s unhealthy 1h 0 0",
		"though another is preferred":  "hosts 3 addresses 1 mode spread failover 300ms lease 10s gateway true preempt true pool true",
	} {
		t.Run(name, func(t *testing.T) {
			w := story(t, cluster, nil)
			w.wait(4 * time.Second)
			w.wantStays(t, vip(0), w.nodes[0])
			if _, err := w.nodes[1].daemon.PlanMove("main", vip(0), "h1"); err == nil {
				t.Error("a move to a host with no endpoint was accepted")
			}
			if transfers, err := w.nodes[1].daemon.PlanRebalance(""); err != nil || transfers != nil {
				t.Errorf("a rebalance plans %v, %v", transfers, err)
			}
			// A host of an earlier release would ask for it.
			w.command(t, w.nodes[1], []election.Transfer{{From: w.nodes[0].id(), To: w.nodes[1].id(), Addrs: election.NewSet(vip(0)), Cause: election.Moved}}, nil)
			if w.wantStays(t, vip(0), w.nodes[0]); w.acquisitions != 1 {
				t.Errorf("it moved %d times", w.acquisitions-1)
			}
		})
	}
}

func TestAHolderDoesNotLeaveOnAnotherHostsWordAlone(t *testing.T) {
	w := story(t, poolOfThree, nil)
	w.wait(4 * time.Second)
	// The Service's policy becomes Cluster. h1 had an endpoint too, and hears of that last.
	w.deliver(w.nodes[1], election.EndpointsListed{Ready: election.NewSet(vip(0))})
	w.deliver(w.nodes[0], election.EndpointsListed{})
	w.wantStays(t, vip(0), w.nodes[0])
}

// A host that knows nothing of pools ranks without the endpoints, so it may think itself next.
func TestBesideAHostThatIgnoresEndpointsASuccessorProbesFirst(t *testing.T) {
	for _, unaware := range []int{1, 2} {
		w := story(t, poolOfThree+"8s power 1h 0 0", nil)
		w.wait(4 * time.Second)
		w.reload(w.nodes[unaware], func(s *election.Settings) { s.Groups[1].Pool = false })
		aware := w.nodes[3-unaware]
		w.deliver(aware, election.EndpointsListed{Ready: election.NewSet(vip(0))})
		w.wait(4*time.Second + 2*w.failover)
		took := aware.daemon.View().Groups[1].Addresses[0].Took
		if w.holder(t, vip(0)) != aware || w.violation != "" || took <= w.failover*5/6+10*time.Millisecond {
			t.Errorf("h%d has it after %v, want h%d after it has probed %s", w.holder(t, vip(0)).index, took, aware.index, w.violation)
		}
	}
}
