package hook

import (
	"net/netip"
	"slices"
)

// maxQueued is how many of a group's events wait before they are coalesced.
const maxQueued = 8

// coalesce sums events up as at most two: each address appears once, in the
// direction of its last event. The newest event's direction comes last, and
// each direction has the commands and reason of its own newest event.
func coalesce(events []Event) []Event {
	newest := events[len(events)-1].Acquired
	var last, other *Event
	seen := map[netip.Addr]bool{}
	for _, e := range slices.Backward(events) {
		sum := &other
		if e.Acquired == newest {
			sum = &last
		}
		if *sum == nil {
			*sum = new(e)
			(*sum).Addresses = nil
		}
		for _, addr := range e.Addresses {
			if !seen[addr] {
				seen[addr] = true
				(*sum).Addresses = append((*sum).Addresses, addr)
			}
		}
	}
	slices.SortFunc(last.Addresses, netip.Addr.Compare)
	if other == nil || len(other.Addresses) == 0 {
		return []Event{*last}
	}
	slices.SortFunc(other.Addresses, netip.Addr.Compare)
	return []Event{*other, *last}
}

// maxList bounds VIPD_ADDRESSES. The kernel refuses to start a program with a
// variable over 128 KiB (MAX_ARG_STRLEN), and 4,096 IPv6 addresses take 160 KiB.
const maxList = 120 << 10

// lists joins addresses with spaces, in as few pieces as fit in a variable.
func lists(addrs []netip.Addr) []string {
	var pieces []string
	var list []byte
	for _, addr := range addrs {
		if len(list) >= maxList {
			pieces, list = append(pieces, string(list)), list[:0]
		}
		if len(list) > 0 {
			list = append(list, ' ')
		}
		list = addr.AppendTo(list)
	}
	return append(pieces, string(list))
}
