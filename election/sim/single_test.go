package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// While faults last, the judge allows any move and any outage. One fault alone,
// in a settled cluster at the default settings, is held to more.

func eachSingleFault(t *testing.T, kinds []string, test func(*testing.T, *world, fault)) {
	eachSingleFaultWith(t, kinds, func(*scenario, *fault) {}, test)
}

func eachSingleFaultWith(t *testing.T, kinds []string, options func(*scenario, *fault), test func(*testing.T, *world, fault)) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			for seed := range *seeds / 20 {
				r := rand.New(rand.NewPCG(seed, 2))
				s := generatePlain(seed)
				s.hosts, s.preempt = min(s.hosts, 8), false
				s.failover, s.lease = 300*time.Millisecond, 10*time.Second
				f := fault{
					at: time.Duration(4000+r.IntN(4000)) * time.Millisecond, lasts: time.Duration(1+r.IntN(5000)) * time.Millisecond,
					kind: kind, a: r.IntN(s.hosts), b: r.IntN(s.hosts),
				}
				options(&s, &f)
				s.faults = []fault{f}
				w := newWorld(s, intact, nil)
				w.wait(3900 * time.Millisecond)
				if test(t, w, f); t.Failed() {
					t.Fatalf("in\n%s", s)
				}
			}
		})
	}
}

func TestAHarmlessFaultMovesNothing(t *testing.T) {
	kinds := []string{"pause", "crash", "restart", "firewall", "loss", "delay", "remove"}
	eachSingleFault(t, kinds, func(t *testing.T, w *world, _ fault) {
		before := w.acquisitions
		if w.wait(13 * time.Second); w.acquisitions != before {
			t.Errorf("%d moves", w.acquisitions-before)
		}
	})
}

func TestALostHostCostsAtMostFailover(t *testing.T) {
	eachSingleFault(t, []string{"power", "cut", "carrier"}, func(t *testing.T, w *world, f fault) {
		if outage := w.worstOutage(f); outage > w.failover {
			t.Errorf("an outage of %v", outage)
		}
	})
}

func TestAPlannedMoveCostsNothing(t *testing.T) {
	eachSingleFault(t, []string{"stop", "drain", "unhealthy", "rebalance"}, func(t *testing.T, w *world, f fault) {
		if outage := w.worstOutage(f); outage > 0 {
			t.Errorf("an outage of %v", outage)
		}
	})
}

func TestAnOperatorsMoveCostsNothing(t *testing.T) {
	anyAddress := func(s *scenario, f *fault) {
		if f.kind == "move-address" {
			f.address = int(s.seed) % s.addresses
		}
	}
	eachSingleFaultWith(t, moveKinds, anyAddress, func(t *testing.T, w *world, f fault) {
		if outage := w.worstOutage(f); outage > 0 || w.violation != "" {
			t.Errorf("an outage of %v; %s", outage, w.violation)
		}
	})
}

func TestALostCarrierOnTheSecondLinkCostsAtMostFailover(t *testing.T) {
	second := func(s *scenario, f *fault) { s.second, f.link = secondLinks[int(s.seed)%len(secondLinks)], 2 }
	eachSingleFaultWith(t, []string{"carrier"}, second, func(t *testing.T, w *world, f fault) {
		if outage := w.worstOutage(f); outage > w.failover {
			t.Errorf("an outage of %v", outage)
		}
	})
}

func TestAFaultOfTheGossipLinkMovesNothingOnTheOther(t *testing.T) {
	first := func(s *scenario, f *fault) { s.second, f.link = mainOnSecond, 1 }
	eachSingleFaultWith(t, wireKinds, first, func(t *testing.T, w *world, _ fault) {
		before := w.acquisitions
		if w.wait(13 * time.Second); w.acquisitions != before {
			t.Errorf("%d moves", w.acquisitions-before)
		}
	})
}

// worstOutage runs to the end of f, and returns the longest that a client looked in
// vain for an address that another host could have taken.
func (w *world) worstOutage(f fault) (worst time.Duration) {
	addrs := slices.DeleteFunc(slices.Clone(w.vips), func(a netip.Addr) bool {
		return w.mode == election.PerNode && a != w.address(w.addresses) ||
			!slices.ContainsFunc(w.hostNodes(), func(h *node) bool { return h.index != f.a && selects(h.file, a) })
	})
	client, since := w.clients()[0], map[netip.Addr]time.Duration{}
	for w.now < f.at+f.lasts {
		w.advance()
		for _, a := range addrs {
			if began, out := since[a]; out {
				worst = max(worst, w.now-began)
			}
			if at := client.cache[a]; slices.Contains(w.holders(a), at) && !w.segmentOf(a).blocked[client.index][at.index] {
				delete(since, a)
			} else if _, out := since[a]; !out {
				since[a] = w.now
			}
		}
	}
	return worst
}
