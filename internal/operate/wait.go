package operate

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

const (
	pollEvery = 20 * time.Millisecond
	// A request to a holder is repeated this often, in case it was lost.
	askAgain = 250 * time.Millisecond
	// An operation fails when nothing has moved for this long, or for stuckMax if
	// something seems to be moving all the while.
	stuckAfter = 3 * time.Second
	stuckMax   = 10 * time.Minute
	// It waits this long for earlier moves to end.
	settleMax = 10 * time.Second
)

// whenSettled runs plan in the loop, and again for as long as it returns ErrBusy.
// It returns the snapshot that plan saw last.
func (op *operation) whenSettled(ctx context.Context, plan func(Planner, *snapshot.Snapshot) error) (seen *snapshot.Snapshot, err error) {
	for deadline := time.Now().Add(settleMax); ; op.progress(control.Progress{}) {
		if loopErr := op.loop.Consult(ctx, func(planner Planner, snap *snapshot.Snapshot) { seen, err = snap, plan(planner, snap) }); loopErr != nil {
			return nil, loopErr
		}
		if !errors.Is(err, election.ErrBusy) || time.Now().After(deadline) || !nextPoll(ctx) {
			return seen, err
		}
	}
}

// awaitMoves keeps asking for the transfers until every address in from has arrived.
func (op *operation) awaitMoves(ctx context.Context, from map[netip.Addr]string, transfers []election.Transfer,
	arrived func(*snapshot.Snapshot, election.AddressView) bool,
) error {
	var askedAt, toldAt time.Time
	began, activeAt, lastDone := time.Now(), time.Now(), -1
	for len(from) > 0 {
		snap, err := op.loop.Current(ctx)
		if err != nil {
			return err
		}
		var left []netip.Addr
		for a := range snap.AllAddresses() {
			if _, ours := from[a.Addr]; ours && !arrived(snap, a) {
				if left = append(left, a.Addr); a.Moving && time.Since(began) < stuckMax {
					activeAt = time.Now()
				}
			}
		}
		if done := len(from) - len(left); done != lastDone || time.Since(toldAt) > time.Second {
			op.progress(control.Progress{Done: done, Total: len(from)})
			if toldAt = time.Now(); done != lastDone {
				lastDone, activeAt = done, toldAt
			}
		}
		if len(left) == 0 {
			op.result.Moves = madeMoves(snap, from)
			return nil
		}
		if time.Since(activeAt) > patience(snap) {
			return fmt.Errorf("no host took %s; see vipd why %s", prose.Addresses(election.NewSet(left...)), left[0])
		}
		if transfers != nil && time.Since(askedAt) > askAgain {
			askedAt = time.Now()
			op.loop.Emit(election.Requested{Transfers: transfers})
		}
		if !nextPoll(ctx) {
			return ctx.Err()
		}
	}
	return nil
}

// awaitPins keeps asking holders to pin or unpin until they have.
func (op *operation) awaitPins(ctx context.Context, pins []election.Transfer) error {
	var askedAt time.Time
	for began := time.Now(); len(pins) > 0; op.progress(control.Progress{}) {
		snap, err := op.loop.Current(ctx)
		if err != nil {
			return err
		}
		a, waiting := firstUnchanged(snap, pins)
		switch {
		case !waiting:
			return nil
		case time.Since(began) > patience(snap):
			return fmt.Errorf("the holder of %s did not answer; see vipd why %[1]s", a)
		case time.Since(askedAt) > askAgain:
			askedAt = time.Now()
			op.loop.Emit(election.Requested{Transfers: pins})
		}
		if !nextPoll(ctx) {
			return ctx.Err()
		}
	}
	return nil
}

// firstUnchanged finds an address that is yet to be pinned or unpinned.
func firstUnchanged(snap *snapshot.Snapshot, pins []election.Transfer) (netip.Addr, bool) {
	for a := range snap.AllAddresses() {
		for _, t := range pins {
			if wanted := t.Cause == election.Moved; a.Pinned != wanted && t.Addrs.Contains(a.Addr) {
				return a.Addr, true
			}
		}
	}
	return netip.Addr{}, false
}

// patience is how long an operation waits while nothing happens.
func patience(snap *snapshot.Snapshot) time.Duration {
	wait := max(stuckAfter, 3*snap.Config.Cluster.Failover, 3*snap.Self().Pace.InEffect)
	if snap.Config.HasQuorum() { // a host that got no majority pauses before it asks again
		return max(wait, 3*snap.Config.Cluster.Fence)
	}
	return wait
}

// nextPoll waits until it is time to look again, and reports false if ctx ended instead.
func nextPoll(ctx context.Context) bool {
	select {
	case <-time.After(pollEvery):
		return true
	case <-ctx.Done():
		return false
	}
}

func madeMoves(snap *snapshot.Snapshot, from map[netip.Addr]string) []control.Move {
	type route struct{ from, to, holders string }
	index := map[route]int{}
	moves := []control.Move{}
	for _, g := range snap.Groups {
		for _, a := range g.Addresses {
			name, ok := from[a.Addr]
			if !ok {
				continue
			}
			r, move := route{from: name}, control.Move{From: name}
			if g.Mode == election.Anycast {
				move.Holders = snap.Names(a.Holders.All())
				r.holders = fmt.Sprint(a.Holders.All())
			} else if a.Holder >= 0 {
				r.to = snap.Name(a.Holder)
				move.To = control.NameOrNull(r.to)
			}
			if _, ok := index[r]; !ok {
				index[r], moves = len(moves), append(moves, move)
			}
			moves[index[r]].Addresses = append(moves[index[r]].Addresses, a.Addr)
		}
	}
	return moves
}
