package hook

import (
	"net/netip"
	"slices"
)

// maxQueued is how many of a group's events wait before they are coalesced.
const maxQueued = 8

// extend adds an event to those that wait, and keeps them few. Repeats in a row become
// one. The newest on_standby keeps its place among the moves.
func extend(queue []Event, e Event) []Event {
	if last := len(queue) - 1; last >= 0 && e.Repeat && queue[last].Repeat {
		return append(queue[:last], coalesce([]Event{queue[last], e})...)
	}
	if queue = append(queue, e); len(queue) <= maxQueued {
		return queue
	}
	for i, standby := range slices.Backward(queue) {
		if standby.Kind == OnStandby {
			return slices.Concat(coalesce(queue[:i]), []Event{standby}, coalesce(queue[i+1:]))
		}
	}
	return coalesce(queue)
}

// coalesce sums the moves among events up as at most two: each address appears once,
// in the direction of its last event. The newest event's direction comes last, and
// each direction has the commands, reason and hosts of its own newest event.
func coalesce(events []Event) []Event {
	events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Kind == OnStandby })
	if len(events) == 0 {
		return nil
	}
	newest := events[len(events)-1].Kind
	var last, other *Event
	seen := map[netip.Addr]bool{}
	for _, e := range slices.Backward(events) {
		sum := &other
		if e.Kind == newest {
			sum = &last
		}
		if *sum == nil {
			*sum = new(e)
			(*sum).Addresses = nil
		} else if (*sum).Repeat && !e.Repeat { // which must not hide the move before it
			(*sum).Repeat, (*sum).Reason, (*sum).From = false, e.Reason, e.From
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
