package explain

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// tooManyMoves within election.MovesWindow is more than two failures cause, each with
// its move back.
const tooManyMoves = 5

// placingTime is longer than any start, failover or handover leaves an address free.
func placingTime(snap *snapshot.Snapshot) time.Duration {
	const (
		least        = 5 * time.Second // a start waits 3 s for absent peers
		crowd        = 16              // and that much again for each such number of members
		failovers    = 10
		perAddress   = 10 * time.Millisecond // the kernel takes long over thousands
		framesToTake = 4
	)
	each := perAddress
	if rate := snap.Config.Announce.Rate; rate > 0 {
		each += framesToTake * time.Second / time.Duration(rate)
	}
	var failover, adding time.Duration
	for _, m := range snap.Members {
		if m.State == election.Alive {
			failover = max(failover, inEffect(m.Record))
		}
	}
	for _, g := range snap.Groups {
		adding += each * time.Duration(len(g.Addresses))
	}
	return max(least, failovers*failover)*time.Duration(1+len(snap.Members)/crowd) + adding
}

// vacancyLimit adds to the placingTime what a group with a quorum may wait for votes.
func vacancyLimit(snap *snapshot.Snapshot, group string, placing time.Duration) time.Duration {
	if hasQuorum(snap, group) {
		return placing + election.LongestFence
	}
	return placing
}

// vacancies sorts out a group's addresses that have no holder, and no obstacle either.
type vacancies struct {
	// takers are the standings of the hosts that would take another address.
	takers []*election.GroupRecord
}

func vacanciesOf(snap *snapshot.Snapshot, g election.GroupView) (v vacancies) {
	holds := map[int]bool{}
	for _, a := range g.Addresses {
		holds[a.Holder] = true
	}
	for i := range snap.Members {
		r := snap.Standing(i, g.Name)
		if r == nil || r.Tier >= election.Barred {
			continue
		}
		if g.Mode != election.PerNode || !holds[i] && snap.Serves(i, g.Name) {
			v.takers = append(v.takers, r)
		}
	}
	return v
}

func (v vacancies) hasTaker(a netip.Addr) bool {
	return slices.ContainsFunc(v.takers, func(r *election.GroupRecord) bool {
		o := r.Offer(a)
		return o != nil && o.Reason.IsZero()
	})
}

// stranded reports whether only dead links keep a from the hosts that would take it.
func (v vacancies) stranded(a netip.Addr) bool {
	return !v.hasTaker(a) && slices.ContainsFunc(v.takers, func(r *election.GroupRecord) bool {
		o := r.Offer(a)
		return o != nil && isDeadLink(o.Reason.Code)
	})
}

// isDeadLink counts the BGP sessions of a routed address as its link.
func isDeadLink(why election.Code) bool {
	return why == election.LinkDown || why == election.Disconnected || why == election.NoSession
}

// unservedProblems are about addresses that stay without a holder, or keep moving.
// They leave out what is already told by an obstacle, or by a group with no candidate.
func unservedProblems(snap *snapshot.Snapshot) []problem.Problem {
	if snap.Starting() {
		return nil
	}
	var out []problem.Problem
	limit := placingTime(snap)
	for i, g := range snap.Groups {
		say := func(kind problem.Kind, addrs []netip.Addr, format string) {
			if set := election.NewSet(addrs...); len(addrs) > 0 {
				out = append(out, problem.New(kind, problem.OfAddresses(slices.Collect(set.All())...), format, prose.Addresses(set), g.Name))
			}
		}
		overdue, stranded := unheld(snap, g, vacancyLimit(snap, g.Name, limit))
		if toldByQuorum(snap, i) {
			overdue = nil
		}
		say(problem.NoHolder, overdue, "No host holds %s of group %s, though one is eligible. See vipd why %[2]s.")
		if snap.Config.Groups[i].Routed {
			say(problem.NoHolder, stranded, "No host is known to hold %s of group %s: no candidate that answers has a BGP session in that family. See vipd why %[2]s.")
		} else {
			say(problem.NoHolder, stranded, "No host is known to hold %s of group %s: no candidate that answers has a working link there. See vipd why %[2]s.")
		}
		var restless []netip.Addr
		for _, a := range g.Addresses {
			if a.RecentMoves >= tooManyMoves {
				restless = append(restless, a.Addr)
			}
		}
		say(problem.KeepsMoving, restless, "Group %[2]s keeps moving %[1]s from host to host. See vipd events.")
	}
	return out
}

// unheld finds the addresses that a host could have taken for longer than limit, and
// those that are on dead links.
func unheld(snap *snapshot.Snapshot, g election.GroupView, limit time.Duration) (overdue, stranded []netip.Addr) {
	if !slices.ContainsFunc(g.Addresses, func(a election.AddressView) bool { return a.Holder < 0 }) {
		return nil, nil
	}
	v := vacanciesOf(snap, g)
	for _, a := range g.Addresses {
		switch _, blocked := obstacleTo(snap, a); {
		case a.Holder >= 0 || blocked:
		case a.Vacant > limit && v.hasTaker(a.Addr):
			overdue = append(overdue, a.Addr)
		case g.Mode != election.PerNode && v.stranded(a.Addr):
			stranded = append(stranded, a.Addr)
		}
	}
	if g.Mode == election.PerNode { // the rest are spare
		overdue = overdue[:min(len(overdue), len(v.takers))]
	}
	return overdue, stranded
}
