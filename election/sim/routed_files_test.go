package sim

import (
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// A new file reaches the hosts one by one, so for a while only some of them share the address.
func TestHostsThatDisagreeOnAnycastKeepTheirMetrics(t *testing.T) {
	for first := range 3 {
		w, _ := racks(t, 3, 1, election.Anycast, true)
		h := w.nodes[first]
		w.befall(h, "drain", 3*time.Second) // its claim is then the newest
		w.wait(5 * time.Second)
		w.reload(h, func(s *election.Settings) { s.Groups[1].Mode = election.Together })
		w.wait(time.Second)
		before := h.daemon.Memory().Generation
		if w.staysServed(t, time.Second); h.daemon.Memory().Generation != before {
			t.Fatalf("the generation has gone from %d to %d", before, h.daemon.Memory().Generation)
		}
		w.befall(w.otherThan(h), "power", forever)
		w.wait(w.failover)
		w.staysServed(t, time.Second)
	}
}

func TestAnAddressThatJoinsAnAnycastGroupGetsItsMetric(t *testing.T) {
	w, _ := racks(t, 3, 1, election.Anycast, true)
	joining := w.vips[w.addresses]
	holder := w.holder(t, joining)
	lost := w.otherThan(holder)
	for range 2 { // the anycast group's generation passes the other's
		w.befall(lost, "cut", time.Second)
		w.wait(3 * time.Second)
	}
	for _, h := range w.hostNodes() {
		w.reload(h, func(s *election.Settings) {
			s.Groups[1].Addresses = slices.Concat(s.Groups[1].Addresses, s.Groups[0].Addresses)
			s.Groups[0].Addresses = nil
		})
	}
	w.wait(3 * time.Second)
	if hops := w.nextHops(joining); !slices.Equal(hops, w.holders(joining)) {
		t.Errorf("clients go to %v only, of %v", indexes(hops), indexes(w.holders(joining)))
	}
}

func TestALastResortBeatsAnAnycastHostWithNoSessionAtOnce(t *testing.T) {
	w, holder := racks(t, 2, 1, election.Anycast, true)
	w.befall(w.otherThan(holder), "unhealthy", forever)
	w.wait(4 * time.Second)
	w.befall(holder, noSession, forever)
	w.wait(w.failover)
	if hops := w.nextHops(vip(0)); slices.Contains(hops, holder) {
		t.Errorf("clients go to %v", indexes(hops))
	}
}

func TestADeadDaemonIsBeatenInTimeWhileOtherHostsAreDown(t *testing.T) {
	for _, mode := range []election.Mode{election.Together, election.Spread} {
		for phase := range 14 {
			w, holder := racks(t, 8, 80, mode, true)
			down := []*node{holder}
			for range 5 {
				down = append(down, w.otherThan(down...))
				w.befall(down[len(down)-1], "power", forever)
				w.wait(time.Second)
			}
			w.wait(w.lease + time.Duration(phase)*w.lease/40)
			holder.slowBy = forever
			w.befall(holder, "crash", forever)
			w.staysServed(t, 2*w.lease)
		}
	}
}
