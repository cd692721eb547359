// Package operate carries out an operator's planned moves: drain, resume, move and
// rebalance. The election decides and makes each move. This package asks for them,
// and waits until they are done. It also has a host forgotten, once no member finds a sign
// of life from it.
package operate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// Loop is the daemon's loop, which owns the election.
type Loop interface {
	// Current returns the present state.
	Current(context.Context) (*snapshot.Snapshot, error)
	// Emit hands the election an event.
	Emit(election.Event)
	// Consult runs f in the loop, after the events that were emitted before, with
	// the election and a new snapshot of it. f must not block.
	Consult(ctx context.Context, f func(Planner, *snapshot.Snapshot)) error
}

// Planner is the part of the election that says what an operation would do.
type Planner interface {
	Stranded() []string
	PlanMove(group string, only netip.Addr, host string) ([]election.Transfer, error)
	PlanRebalance(group string) ([]election.Transfer, error)
}

// Operator runs one operation at a time. It is safe for concurrent use.
type Operator struct {
	log  *slog.Logger
	save func(*snapshot.Snapshot) error
	busy sync.Mutex
	// forgetting is apart from busy, since it moves nothing.
	forgetting sync.Mutex
}

// New returns an operator. save makes a drain or a resume outlast a restart.
func New(log *slog.Logger, save func(*snapshot.Snapshot) error) *Operator {
	return &Operator{log: log, save: save}
}

// operation is one run of a command.
type operation struct {
	log      *slog.Logger
	save     func(*snapshot.Snapshot) error
	loop     Loop
	progress func(control.Progress)
	result   control.Moved
}

// Run carries out a drain, resume, move or rebalance, and returns when its moves are done.
func (o *Operator) Run(ctx context.Context, loop Loop, req control.Request, progress func(control.Progress)) (control.Moved, error) {
	if !o.busy.TryLock() {
		return control.Moved{}, errors.New("another drain, move or rebalance is under way on this host")
	}
	defer o.busy.Unlock()
	snap, err := loop.Current(ctx)
	if err != nil {
		return control.Moved{}, err
	}
	op := &operation{log: o.log, save: o.save, loop: loop, progress: progress,
		result: control.Moved{Node: snap.Self().Name, Moves: []control.Move{}, Warnings: []string{}}}
	switch req.Command {
	case control.Resume:
		_, err = op.setDrained(ctx, election.Drain{})
		op.result.Rejoins = anycastGroups(snap)
	case control.Drain:
		err = op.drain(ctx, req.Force)
	default:
		err = op.relocate(ctx, snap, req)
	}
	return op.result, err
}

// anycastGroups lists those that select this host.
func anycastGroups(snap *snapshot.Snapshot) (names []string) {
	for _, g := range snap.Groups {
		if g.Mode == election.Anycast && snap.Selects(0, g.Name) {
			names = append(names, g.Name)
		}
	}
	return names
}

// setDrained returns the state just after the change.
func (op *operation) setDrained(ctx context.Context, e election.Drain) (after *snapshot.Snapshot, err error) {
	op.loop.Emit(e)
	if err := op.loop.Consult(ctx, func(_ Planner, snap *snapshot.Snapshot) { after = snap }); err != nil {
		return nil, err
	}
	if e.On {
		op.log.Info("drained")
	} else {
		op.log.Info("resumed")
	}
	if err := op.save(after); err != nil {
		op.result.Warnings = append(op.result.Warnings, prose.Sentence(fmt.Sprintf("This will not outlast a restart: %v", err)))
	}
	return after, nil
}

func (op *operation) drain(ctx context.Context, force bool) error {
	var stranded []string
	before, err := op.whenSettled(ctx, func(planner Planner, snap *snapshot.Snapshot) error {
		if snap.Starting() {
			return election.ErrBusy
		}
		stranded = planner.Stranded()
		return nil
	})
	if err != nil {
		return err
	}
	if err := keepsPrimary(before, stranded); err != nil && !force {
		return err
	}
	if len(stranded) > 0 && !force {
		return fmt.Errorf("no other healthy host could serve %s, so nothing was drained\n  See vipd why %s, or use --force to drain anyway", prose.List(stranded), stranded[0])
	}
	after, err := op.setDrained(ctx, election.Drain{On: true, Force: force})
	if err != nil {
		return err
	}
	op.result.Warnings = append(op.result.Warnings, primaryWarnings(after, stranded)...)
	op.result.Warnings = append(op.result.Warnings, voteWarnings(after)...)
	from := map[netip.Addr]string{}
	for _, snap := range []*snapshot.Snapshot{before, after} { // one may have come in between
		for a := range snap.AllAddresses() {
			if a.Local >= election.Adding {
				from[a.Addr] = op.result.Node
			}
		}
	}
	gone := func(snap *snapshot.Snapshot, a election.AddressView) bool {
		return a.Local < election.Adding && !awaitsSuccessor(snap, a, force)
	}
	if err := op.awaitMoves(ctx, from, nil, gone); err != nil {
		return fmt.Errorf("%w\n  This host stays drained. Use --force to release the rest, or vipd resume", err)
	}
	return nil
}

// relocate is move and rebalance.
func (op *operation) relocate(ctx context.Context, snap *snapshot.Snapshot, req control.Request) error {
	isMove := req.Command == control.MoveTo
	var group string
	var addrs []netip.Addr
	if isMove || req.Target != "" {
		t, err := snap.Resolve(req.Target)
		if err != nil {
			return err
		}
		if t.Group == snapshot.NoGroup {
			return fmt.Errorf("the Service %s has no address of a pool; see vipd why %[1]s", t.Service.Name)
		}
		g := snap.Config.Groups[t.Group]
		if group, addrs = g.Name, t.Addrs; len(g.Addresses) == 0 {
			return fmt.Errorf("group %s has mode host, and no address to move", group)
		}
	}
	var transfers []election.Transfer
	snap, err := op.whenSettled(ctx, func(planner Planner, _ *snapshot.Snapshot) (err error) {
		if isMove {
			transfers, err = planMove(planner, group, addrs, req.To)
		} else {
			transfers, err = planner.PlanRebalance(group)
		}
		return err
	})
	if err != nil {
		return err
	}
	if isMove {
		return op.move(ctx, snap, group, transfers)
	}
	return op.rebalance(ctx, snap, group, transfers)
}

// planMove plans for some addresses of a group or, with none, for all.
func planMove(planner Planner, group string, addrs []netip.Addr, host string) (all []election.Transfer, err error) {
	if addrs == nil {
		return planner.PlanMove(group, netip.Addr{}, host)
	}
	for _, a := range addrs {
		transfers, err := planner.PlanMove(group, a, host)
		if err != nil {
			return nil, err
		}
		all = append(all, transfers...)
	}
	return all, nil
}

func (op *operation) move(ctx context.Context, snap *snapshot.Snapshot, group string, transfers []election.Transfer) error {
	if i, ok := snap.GroupIndex(group); ok && !slices.ContainsFunc(snap.Groups[i].Addresses, isHeld) {
		return fmt.Errorf("no host holds an address of group %s; see vipd why %[1]s", group)
	}
	// Pins come first, or pre-emption might take from the host what it has, as it gains more.
	moves, pins := splitPins(transfers)
	if err := op.awaitPins(ctx, pins); err != nil {
		return err
	}
	return op.transfer(ctx, snap, moves)
}

// rebalance is for one group or, with no name, for all.
func (op *operation) rebalance(ctx context.Context, snap *snapshot.Snapshot, group string, transfers []election.Transfer) error {
	// Pins go last, or pre-emption might start moves of its own meanwhile.
	moves, unpins := splitPins(transfers)
	if err := op.transfer(ctx, snap, moves); err != nil {
		return err
	}
	if err := op.awaitPins(ctx, unpins); err != nil {
		return err
	}
	snap, err := op.loop.Current(ctx)
	if err != nil {
		return err
	}
	var pinned []netip.Addr
	for _, g := range snap.Groups {
		for _, a := range g.Addresses {
			if a.Pinned && (group == "" || g.Name == group) {
				pinned = append(pinned, a.Addr)
			}
		}
	}
	if pinned != nil {
		op.result.Warnings = append(op.result.Warnings,
			fmt.Sprintf("Could not unpin %s: the holder's daemon does not answer.", prose.Addresses(election.NewSet(pinned...))))
	}
	return nil
}

func isHeld(a election.AddressView) bool { return a.Holder >= 0 }

// splitPins sets apart the transfers from a host to itself, which only pin or unpin.
func splitPins(transfers []election.Transfer) (moves, pins []election.Transfer) {
	for _, t := range transfers {
		if t.From == t.To {
			pins = append(pins, t)
		} else {
			moves = append(moves, t)
		}
	}
	return moves, pins
}

// transfer returns once the moves are done.
func (op *operation) transfer(ctx context.Context, snap *snapshot.Snapshot, transfers []election.Transfer) error {
	from, to := map[netip.Addr]string{}, map[netip.Addr]election.HostID{}
	for _, t := range transfers {
		name := snap.Name(slices.IndexFunc(snap.Members, func(m election.MemberView) bool { return m.ID == t.From }))
		for a := range t.Addrs.All() {
			from[a], to[a] = name, t.To
		}
	}
	return op.awaitMoves(ctx, from, transfers, func(snap *snapshot.Snapshot, a election.AddressView) bool {
		return isHeld(a) && snap.Members[a.Holder].ID == to[a.Addr] && !a.Moving
	})
}
