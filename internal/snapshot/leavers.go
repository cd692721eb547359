package snapshot

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// Leaver is a host that has stopped serving some addresses of an anycast group.
type Leaver struct {
	Group string
	Host  election.HostID
	Name  string
	Addrs election.Set
	Cause election.Cause
	// Joined is when it got the first of them, by its own clock. That is the same on all hosts.
	Joined time.Duration
	// Last says that some of them now have no holder.
	Last bool
}

// ForLeavers returns s if it must be kept for the next call of Leavers, or else nil.
func ForLeavers(s *Snapshot) *Snapshot {
	if slices.ContainsFunc(s.Groups, func(g election.GroupView) bool { return g.Mode == election.Anycast }) {
		return s
	}
	return nil
}

// Leavers returns the hosts that have left an anycast group between two snapshots. Such a host has no
// successor whose move would tell of it, and one that is lost tells nobody. before may be nil.
func Leavers(before, now *Snapshot) (out []Leaver) {
	if before == nil {
		return nil
	}
	for _, g := range before.Groups {
		if g.Mode != election.Anycast {
			continue
		}
		if i, found := now.GroupIndex(g.Name); found && now.Groups[i].Mode == election.Anycast {
			out = append(out, leaversOf(before, now, g, now.Groups[i])...)
		}
	}
	return out
}

func leaversOf(before, now *Snapshot, was, is election.GroupView) (out []Leaver) {
	held, holds := servedBy(before, was), servedBy(now, is)
	listed := addressesOf(is, func(election.AddressView) bool { return true })
	unheld := addressesOf(is, func(a election.AddressView) bool { return a.Holder < 0 })
	for member, m := range before.Members {
		var kept election.Set
		if i, known := now.MemberIndex(m.ID); known {
			kept = holds[i]
		}
		if slices.Equal(held[member], kept) {
			continue
		}
		left := slices.Collect(held[member].All())
		left = slices.DeleteFunc(left, func(a netip.Addr) bool { return kept.Contains(a) || !listed.Contains(a) })
		if len(left) == 0 {
			continue
		}
		l := Leaver{Group: is.Name, Host: m.ID, Name: before.Name(member), Addrs: election.NewSet(left...), Cause: now.CauseOfRelease(m.ID, left[0])}
		if i, known := now.MemberIndex(m.ID); known && l.Cause == election.HolderLost && now.Members[i].OnWire {
			l.Cause = election.LeaseEnded
		}
		l.Last = l.Addrs.Overlaps(unheld)
		for _, c := range m.Record.Claims {
			if c.Addrs.Contains(left[0]) {
				l.Joined = c.Since
			}
		}
		out = append(out, l)
	}
	return out
}

// servedBy returns what each member serves of an anycast group.
func servedBy(s *Snapshot, g election.GroupView) []election.Set {
	lists := make([][]netip.Addr, len(s.Members))
	for _, a := range g.Addresses {
		for _, member := range a.Holders {
			lists[member] = append(lists[member], a.Addr)
		}
	}
	sets := make([]election.Set, len(lists))
	for member, addrs := range lists {
		sets[member] = election.NewSet(addrs...)
	}
	return sets
}

func addressesOf(g election.GroupView, wanted func(election.AddressView) bool) election.Set {
	var addrs []netip.Addr
	for _, a := range g.Addresses {
		if wanted(a) {
			addrs = append(addrs, a.Addr)
		}
	}
	return election.NewSet(addrs...)
}
