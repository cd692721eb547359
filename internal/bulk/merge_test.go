package bulk

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"vipd/election"
)

func TestMergeCoversExactlyItsAddresses(t *testing.T) {
	for seed := range uint64(200) {
		random, held := rand.New(rand.NewPCG(seed, 0)), leases{}
		for _, first := range []string{"192.0.2.200", "2001:db8::ffc0"} {
			for _, b := range run(first, 300, 1, 1) {
				if random.IntN(30) == 0 {
					b.Link = 2
				}
				if random.IntN(20) > 0 {
					held[b] = time.Unix(1+random.Int64N(100), 0)
				}
			}
		}
		left, spans := maps.Clone(held), merge(held)
		for i, s := range spans {
			for _, b := range bindings(s.Route) {
				if until, wanted := left[b]; !wanted || s.until.After(until) {
					t.Fatalf("seed %d: %v covers %v, whose lease ends at %v", seed, s, b, until)
				}
				delete(left, b)
			}
			if _, halves := join(spans[max(i-1, 0)], s); i > 0 && halves {
				t.Fatalf("seed %d: %v and the route before it should be one", seed, s)
			}
		}
		if len(left) > 0 {
			t.Fatalf("seed %d: no route covers %v", seed, left)
		}
	}
}

// run returns n bindings, step apart.
func run(first string, n, step, link int) (set []election.Binding) {
	a := netip.MustParseAddr(first)
	for range n {
		set = append(set, election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Link: link})
		for range step {
			a = a.Next()
		}
	}
	return set
}
