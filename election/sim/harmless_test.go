package sim

import (
	"math/rand/v2"
	"testing"
	"time"
)

// The judge allows any move while a fault lasts. These faults must cause none.
func TestHarmlessFaultsMoveNothing(t *testing.T) {
	for _, kind := range []string{"pause", "crash", "restart", "firewall", "loss", "delay", "remove"} {
		t.Run(kind, func(t *testing.T) {
			for seed := range *seeds / 10 {
				r := rand.New(rand.NewPCG(seed, 2))
				s := generate(seed)
				s.hosts, s.preempt = min(s.hosts, 8), false
				s.failover, s.lease = 300*time.Millisecond, 10*time.Second
				s.faults = []fault{{
					at: time.Duration(4000+r.IntN(4000)) * time.Millisecond, lasts: time.Duration(1+r.IntN(5000)) * time.Millisecond,
					kind: kind, a: r.IntN(s.hosts), b: r.IntN(s.hosts),
				}}
				w := newWorld(s, intact, nil)
				w.wait(3900 * time.Millisecond)
				before := w.acquisitions
				if w.wait(13 * time.Second); w.acquisitions != before {
					t.Errorf("%d moves in\n%s", w.acquisitions-before, s)
				}
			}
		})
	}
}
