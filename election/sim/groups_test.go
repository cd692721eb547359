package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

const manyGroups = 120

// takeOverManyGroups gives each address a group of its own, and has one host take them
// all at the given announce.rate. It returns when each group was held.
func takeOverManyGroups(t *testing.T, rate int) (held []time.Duration) {
	t.Helper()
	w := story(t, fmt.Sprintf("hosts 2 addresses %d mode together", manyGroups)+usual, func(h *node) {
		h.file.Rate = rate
		for i, a := range h.file.Groups[1].Addresses[1:] {
			h.file.Groups = append(h.file.Groups, election.Group{
				Name: fmt.Sprintf("service-%03d", i), Mode: election.Together, Priority: 1 - h.index, Addresses: []election.Address{a},
			})
		}
		h.file.Groups[1].Addresses, h.file.Groups[1].Priority = h.file.Groups[1].Addresses[:1], 1-h.index
	})
	w.wait(15 * time.Second)
	holder, successor := w.nodes[0], w.nodes[1]
	w.wantAllOn(t, holder)
	successor.moves = nil
	w.afflict(holder, "power", forever)
	w.wait(3 * time.Second)
	w.wantAllOn(t, successor)
	for _, m := range successor.moves {
		if m.Kind == election.Acquired {
			held = append(held, m.Stamp)
		}
	}
	if len(held) != manyGroups {
		t.Fatalf("%d groups were acquired, want %d", len(held), manyGroups)
	}
	return held
}

func TestManyGroupsAreHeldInOneStepAsOneGroupIs(t *testing.T) {
	if steps := slices.Compact(takeOverManyGroups(t, 2000)); len(steps) != 1 {
		t.Errorf("they were held in %d steps, each with a new record and hooks", len(steps))
	}
}

func TestAGroupDoesNotWaitForALongTakeover(t *testing.T) {
	held := takeOverManyGroups(t, 100)
	if ahead := held[len(held)-1] - held[0]; ahead < time.Second {
		t.Errorf("the first group was held only %v before the last, though it was announced 1.2 s earlier", ahead)
	}
}

// takeAlone has one host take so many addresses, and returns the size of each order to its
// kernel. The world's steps take no time, so it steps one machine by itself. Each step takes a
// millisecond, and as much longer as stall says.
func takeAlone(t *testing.T, count int, stall func(step int) time.Duration) (orders []int) {
	t.Helper()
	w := story(t, "hosts 1 addresses 1 mode together failover 20ms lease 10s gateway false preempt false\n", nil)
	h, group := w.nodes[0], election.Group{Name: "main", Mode: election.Together}
	for a := vip(2); len(group.Addresses) < count; a = a.Next() {
		group.Addresses = append(group.Addresses, election.Address{Addr: a})
	}
	h.file.Groups = []election.Group{group}
	m := election.New(0, election.Start{Self: h.id(), Instance: 1, Settings: h.file, Links: w.links(h)})

	var events []election.Event
	now, taken := time.Duration(0), 0
	for step := 1; taken < count; step++ {
		plan := m.Step(now, events...)
		if events = nil; len(plan.Add) > 0 {
			taken, orders = taken+len(plan.Add), append(orders, len(plan.Add))
			events = append(events, election.Added{Addrs: addrsOf(plan.Add)})
		}
		if len(plan.Renew) > 0 {
			events = append(events, election.Renewed{Took: kernelLatency})
		}
		if now += max(plan.Sleep, time.Millisecond) + stall(step); now > 30*time.Second {
			t.Fatalf("after %v it has taken %d addresses", now, taken)
		}
	}
	return orders
}

func TestAHostThatKeepsStallingStillTakesThousandsOfAddresses(t *testing.T) {
	takeAlone(t, 2000, func(step int) time.Duration {
		if step%60 == 0 {
			return 50 * time.Millisecond
		}
		return 0
	})
}

// A route of the group may need the last address, before the first is announced.
func TestAGroupThatIsProbedInSeveralStepsIsOneOrder(t *testing.T) {
	for stalled := range 40 {
		orders := takeAlone(t, 200, func(step int) time.Duration {
			if step == stalled {
				return 50 * time.Millisecond
			}
			return 0
		})
		if len(orders) != 1 {
			t.Errorf("with a stall after step %d, the orders had %v addresses", stalled, orders)
		}
	}
}
