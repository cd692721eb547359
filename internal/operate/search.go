package operate

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/snapshot"
)

// A search asks a host ten times at least, so that one on a lossy network is not missed.
const (
	searchEvery = 100 * time.Millisecond
	searchMin   = time.Second
)

// search has all members ask the host for a sign of life. It returns the state at its end,
// or why the host must not be forgotten.
func (f *forgetting) search(ctx context.Context) (*snapshot.Snapshot, error) {
	knocked := make(chan struct{}, 1)
	began := time.Now()
	for lasted := time.Duration(0); ; lasted = time.Since(began) {
		f.loop.Emit(election.Sought{Search: election.Search{Host: f.host.id, For: lasted}})
		snap, err := f.present(ctx)
		if err != nil {
			return nil, err
		}
		if by, heard := f.seenBy(snap, func(s election.Sighting) bool { return s.Daemon }); heard {
			return nil, fmt.Errorf("%s is alive: its daemon answers %s\n  To remove it, stop vipd there first", f.host, by)
		}
		length := max(searchMin, 3*snap.Config.Cluster.Failover, 3*snap.Self().Pace.InEffect)
		owesAnswer := func(m election.MemberView) bool {
			return m.ID != f.host.id && answersSearches(m) && m.Sighting.Search.For < length
		}
		if !slices.ContainsFunc(snap.Members, owesAnswer) || lasted > length+patience(snap) {
			return snap, f.objection(snap, len(knocked) > 0)
		}
		if lasted < searchMin {
			go f.knock(length, knocked)
		}
		select {
		case <-time.After(searchEvery):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func answersSearches(m election.MemberView) bool {
	return m.State == election.Alive && election.CanForget(m.Record)
}

// knock reaches a host behind a router too, and one of which only the address is known.
func (f *forgetting) knock(wait time.Duration, answered chan<- struct{}) {
	id := f.host.id
	result := f.Knock(election.Knock{Host: id, Echo: []netip.Addr{id.Addr()}, Connect: []netip.AddrPort{id}, Wait: wait})
	if _, ok := result.(election.KnockAnswered); ok {
		select {
		case answered <- struct{}{}:
		default:
		}
	}
}

// seenBy names a member that has had some sign of the host.
func (f *forgetting) seenBy(snap *snapshot.Snapshot, sign func(election.Sighting) bool) (name string, seen bool) {
	for i, m := range snap.Members {
		if m.Sighting.Search.Host == f.host.id && sign(m.Sighting) {
			return snap.Name(i), true
		}
	}
	return "", false
}

// objection says why a host whose daemon is silent may not be gone.
func (f *forgetting) objection(snap *snapshot.Snapshot, knocked bool) error {
	member := slices.IndexFunc(snap.Members, func(m election.MemberView) bool { return m.ID == f.host.id })
	for a := range snap.AllAddresses() {
		if slices.Contains(snapshot.Holders(a), member) {
			return fmt.Errorf("%s still holds %s\n  Wait until another host has it; see vipd why %[2]s", f.host, a.Addr)
		}
	}
	saidGoodbye := member >= 0 && snap.Members[member].State == election.Departed
	if f.force || saidGoodbye || snap.IsForgotten(f.host.id) {
		return nil
	}
	by, onWire := f.seenBy(snap, func(s election.Sighting) bool { return s.Kernel })
	if knocked {
		by, onWire = snap.Self().Name, true
	}
	switch {
	case onWire:
		return fmt.Errorf("%s may be alive: its daemon is silent, but its kernel answers %s\n"+
			"  If vipd is gone from that machine, or another has its address now, use --force", f.host, by)
	case isCutOff(snap):
		return fmt.Errorf("this host may be cut off, so it cannot tell whether %s is gone\n"+
			"  Run the command on another member, or use --force", f.host)
	}
	return nil
}

// isCutOff reports whether this host hears no member, and has trouble with a link.
func isCutOff(snap *snapshot.Snapshot) bool {
	alive := func(m election.MemberView) bool { return m.State == election.Alive }
	deadLink := func(g election.GroupRecord) bool {
		return g.Reason.Code == election.Disconnected || g.Reason.Code == election.LinkDown || g.Reason.Code == election.NoSession
	}
	return !slices.ContainsFunc(snap.Members[1:], alive) && slices.ContainsFunc(snap.Self().Groups, deadLink)
}
