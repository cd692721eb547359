package sim

import (
	"testing"
	"time"

	"vipd/election"
)

// bulkLeases has one machine hold thousands of bulk addresses. It returns the lease of
// each round of renewals, on which the kernel works for the given times.
func bulkLeases(t *testing.T, rounds ...time.Duration) (leases []time.Duration) {
	t.Helper()
	w := story(t, "hosts 1 addresses 1 mode together failover 300ms lease 3s gateway false preempt false\n", nil)
	h, group := w.nodes[0], election.Group{Name: "main", Mode: election.Together}
	for a := vip(2); len(group.Addresses) < 3000; a = a.Next() {
		group.Addresses = append(group.Addresses, election.Address{Addr: a, Bulk: true})
	}
	h.file.Groups = []election.Group{group}
	m := election.New(0, election.Start{Self: h.id(), Instance: 1, Settings: h.file, Links: w.links(h)})

	var events []election.Event
	for now := time.Duration(0); len(leases) < len(rounds); {
		plan := m.Step(now, events...)
		if events = nil; len(plan.Add) > 0 {
			events = append(events, election.Added{Addrs: addrsOf(plan.Add)})
		}
		if len(plan.Renew) == len(group.Addresses) {
			events, leases = append(events, election.Renewed{Took: rounds[len(leases)]}), append(leases, plan.Lease)
		} else if len(plan.Renew) > 0 {
			events = append(events, election.Renewed{Took: kernelLatency})
		}
		if len(events) == 0 {
			now += max(plan.Sleep, time.Millisecond)
		}
		if now > time.Minute {
			t.Fatalf("after %v, %d rounds have had all addresses", now, len(leases))
		}
	}
	return leases
}

func TestBulkAddressesDoNotStretchTheLease(t *testing.T) {
	if leases := bulkLeases(t, kernelLatency, kernelLatency); leases[0] != 3*time.Second || leases[1] != 3*time.Second {
		t.Errorf("the leases were %v, want the file's", leases)
	}
}

func TestBulkAddressesStretchTheLeaseWhileTheyAreOrdinary(t *testing.T) {
	if leases := bulkLeases(t, 250*time.Millisecond, kernelLatency, kernelLatency); leases[1] != 6*time.Second || leases[2] != 3*time.Second {
		t.Errorf("the leases were %v, want 6s after the slow round, and then 3s again", leases)
	}
}
