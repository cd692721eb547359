package notify

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// holds has the last holder of each address, to find those that nobody took over. That is read
// from snapshots, because the host that let go may be dead, or may have no notify.
type holds map[netip.Addr]hold

type hold struct {
	group  string
	holder election.HostID
	record *election.Record // the holder's, while it held
	// ended is zero while it holds.
	ended time.Time
	cause election.Cause
}

// longestGap is the longest that a failover leaves an address with no holder.
func longestGap(snap *snapshot.Snapshot) time.Duration {
	gap := vacancyAfter + 2*max(snap.Self().Failover, snap.Self().Pace.InEffect)
	if snap.Config.HasQuorum() { // the last holder's votes must run out
		return gap + snap.Config.Cluster.Fence
	}
	return gap
}

// follow returns the holds after a snapshot, and whether one of them has ended.
func (before holds) follow(snap *snapshot.Snapshot, now time.Time) (after holds, anyEnded bool) {
	after = make(holds, len(before))
	for _, g := range snap.Groups {
		if g.Mode == election.Anycast { // see anycastNotice
			continue
		}
		for _, a := range g.Addresses {
			switch h, wasHeld := before[a.Addr]; {
			case a.Holder >= 0:
				m := snap.Members[a.Holder]
				after[a.Addr] = hold{group: g.Name, holder: m.ID, record: m.Record}
			case wasHeld:
				if h.ended.IsZero() {
					h.ended, h.cause = now, snap.CauseOfRelease(h.holder, a.Addr)
				}
				after[a.Addr], anyEnded = h, true
			}
		}
	}
	return after, anyEnded
}

// takeVacant returns a move to nobody for the holds that ended by a time, and forgets them.
// Addresses that some host is about to take are left.
func (hs holds) takeVacant(snap *snapshot.Snapshot, endedBy time.Time) (out []notice) {
	for _, g := range snap.Groups {
		var releases []hold
		addrs := map[hold][]netip.Addr{}
		for _, a := range g.Addresses {
			h := hs[a.Addr]
			if h.ended.IsZero() || h.ended.After(endedBy) || a.Moving {
				continue
			}
			if addrs[h] = append(addrs[h], a.Addr); len(addrs[h]) == 1 {
				releases = append(releases, h)
			}
			delete(hs, a.Addr)
		}
		for _, h := range releases {
			out = append(out, h.vacancyNotice(election.NewSet(addrs[h]...)))
		}
	}
	return out
}

func (h hold) vacancyNotice(set election.Set) notice {
	from, addrs := h.record.Name, slices.Collect(set.All())
	var acquired time.Duration
	if i := slices.IndexFunc(h.record.Claims, func(c election.Claim) bool { return c.Addrs.Contains(addrs[0]) }); i >= 0 {
		acquired = h.record.Claims[i].Since
	}
	n := newMoveNotice(control.Event{
		Time: h.ended, Kind: control.MoveEvent, Node: from, Group: h.group, Addresses: addrs, From: &from, Cause: h.cause,
		Text: fmt.Sprintf("%s: %s -> nobody (%s) %s", h.group, from, h.cause, prose.Addresses(set)),
	}, "vacancy", from, addrs[0].String(), stampText(acquired))
	n.inferred = true
	return n
}
