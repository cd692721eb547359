package hook

import (
	"net/netip"
	"slices"
	"testing"
)

func TestRepeatsAndAStandbyKeepTheQueueShortAndTrue(t *testing.T) {
	a, b := []netip.Addr{address(0)}, []netip.Addr{address(1)}
	queue := []Event{{Kind: OnStandby, Reason: "standby"}, {Kind: OnAcquire, Addresses: a, Reason: "holder-lost"}}
	repeat := func(addrs []netip.Addr) {
		queue = extend(queue, Event{Kind: OnAcquire, Addresses: addrs, Reason: "restored", Repeat: true})
	}
	for range 100 {
		repeat(a)
		repeat(b)
	}
	if len(queue) != 3 || !slices.Equal(queue[2].Addresses, slices.Concat(a, b)) {
		t.Fatalf("after the repeats: %+v", queue)
	}
	if owed := coalesce(queue); len(owed) != 1 || owed[0].Reason != "holder-lost" {
		t.Errorf("the next process would get %+v", owed)
	}
	for i := range 100 {
		if queue = extend(queue, Event{Kind: direction(i%2 == 0), Addresses: a}); len(queue) > maxQueued || queue[0].Kind != OnStandby {
			t.Fatalf("after %d moves: %+v", i, queue)
		}
	}
}

func TestAnOwedHookNamesNoHostOfAMoveTheOtherWay(t *testing.T) {
	owed := Event{From: "a", To: "b"}
	if e := owed.as(OnAcquire, "b"); e.From != "a" || e.To != "b" {
		t.Errorf("with the address still here: %+v", e)
	}
	if e := owed.as(OnRelease, "b"); e.From != "b" || e.To != "" {
		t.Errorf("with the address expired: %+v", e)
	}
}
