package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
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

// operate carries out a planned operation, and returns when its moves are done.
func (s *session) operate(ctx context.Context, req control.Request, progress func(done, total int)) (control.Moved, error) {
	if !s.opMu.TryLock() {
		return control.Moved{}, errors.New("another drain, move or rebalance is under way on this host")
	}
	defer s.opMu.Unlock()
	p, err := s.picture(ctx)
	if err != nil {
		return control.Moved{}, err
	}
	result := control.Moved{Node: p.self().Name, Moves: []control.Move{}, Warnings: []string{}}
	switch req.Command {
	case control.Resume:
		_, err = s.setDrained(ctx, election.Drain{}, &result)
	case control.Drain:
		err = s.drain(ctx, req.Force, &result, progress)
	default:
		err = s.relocate(ctx, p, req, &result, progress)
	}
	return result, err
}

func (s *session) setDrained(ctx context.Context, e election.Drain, result *control.Moved) (*picture, error) {
	s.emit(e)
	var p *picture
	if err := s.call(ctx, func() { p = s.snapshot() }); err != nil {
		return nil, err
	}
	s.log.Info(map[bool]string{true: "drained", false: "resumed"}[e.On])
	s.store.remember(p)
	if err := s.notes.get(noteStateWrite); err != nil {
		result.Warnings = append(result.Warnings, sentence(fmt.Sprintf("This will not outlast a restart: %v", err)))
	}
	return p, nil
}

func (s *session) drain(ctx context.Context, force bool, result *control.Moved, progress func(done, total int)) error {
	var stranded []string
	var before *picture
	if err := s.whenSettled(ctx, progress, func() error {
		if before, stranded = s.snapshot(), s.machine.Stranded(); before.self().Phase == election.Starting {
			return election.ErrBusy
		}
		return nil
	}); err != nil {
		return err
	}
	if len(stranded) > 0 && !force {
		return fmt.Errorf("no other healthy host could serve %s, so nothing was drained\n  See vipd why %s, or use --force to drain anyway", list(stranded), stranded[0])
	}
	after, err := s.setDrained(ctx, election.Drain{On: true, Force: force}, result)
	if err != nil {
		return err
	}
	from := map[netip.Addr]string{}
	for _, p := range []*picture{before, after} { // one may have come in between
		for a := range p.all() {
			if a.Local >= election.Adding {
				from[a.Addr] = result.Node
			}
		}
	}
	err = s.awaitMoves(ctx, from, nil, result, progress, func(_ *picture, a election.AddressView) bool { return a.Local < election.Adding })
	if err != nil {
		return fmt.Errorf("%w\n  This host stays drained. Use --force to release the rest, or vipd resume", err)
	}
	return nil
}

func (s *session) relocate(ctx context.Context, p *picture, req control.Request, result *control.Moved, progress func(done, total int)) error {
	var group string
	var only netip.Addr
	if req.Command == control.MoveTo || req.Target != "" {
		i, addr, err := resolve(p, req.Target)
		if err != nil {
			return err
		}
		g := p.cfg.Groups[i]
		if group, only = g.Name, addr; len(g.Addresses) == 0 {
			return fmt.Errorf("group %s has mode host, and no address to move", group)
		}
		if g.Preempts && req.Command == control.MoveTo {
			result.Warnings = append(result.Warnings, fmt.Sprintf("Group %s has preempt set, so a preferred or under-loaded host will take addresses back.", group))
		}
	}
	var transfers []election.Transfer
	if err := s.whenSettled(ctx, progress, func() (err error) {
		if p = s.snapshot(); req.Command == control.MoveTo {
			transfers, err = s.machine.PlanMove(group, only, req.To)
		} else {
			transfers, err = s.machine.PlanRebalance(group)
		}
		return err
	}); err != nil {
		return err
	}
	if i, ok := p.group(group); ok && req.Command == control.MoveTo &&
		!slices.ContainsFunc(p.Groups[i].Addresses, func(a election.AddressView) bool { return a.Holder >= 0 }) {
		return fmt.Errorf("no host holds an address of group %s; see vipd why %[1]s", group)
	}
	from, to := map[netip.Addr]string{}, map[netip.Addr]election.HostID{}
	for _, t := range transfers {
		name := p.name(slices.IndexFunc(p.Members, func(m election.MemberView) bool { return m.ID == t.From }))
		for a := range t.Addrs.All() {
			from[a], to[a] = name, t.To
		}
	}
	return s.awaitMoves(ctx, from, transfers, result, progress, func(p *picture, a election.AddressView) bool {
		return a.Holder >= 0 && p.Members[a.Holder].ID == to[a.Addr] && !a.Moving
	})
}

// whenSettled runs f in the loop, and again for as long as addresses are moving.
func (s *session) whenSettled(ctx context.Context, progress func(done, total int), f func() error) (err error) {
	for deadline := time.Now().Add(settleMax); ; progress(0, 0) {
		if callErr := s.call(ctx, func() { err = f() }); callErr != nil {
			return callErr
		}
		if !errors.Is(err, election.ErrBusy) || time.Now().After(deadline) || !pause(ctx, pollEvery) {
			return err
		}
	}
}

// awaitMoves keeps asking for the transfers until every address in from has arrived.
func (s *session) awaitMoves(ctx context.Context, from map[netip.Addr]string, transfers []election.Transfer,
	result *control.Moved, progress func(done, total int), arrived func(*picture, election.AddressView) bool,
) error {
	var asked, told time.Time
	began, stirred, last := time.Now(), time.Now(), -1
	for len(from) > 0 {
		p, err := s.picture(ctx)
		if err != nil {
			return err
		}
		var left []netip.Addr
		for a := range p.all() {
			if _, ours := from[a.Addr]; ours && !arrived(p, a) {
				if left = append(left, a.Addr); a.Moving && time.Since(began) < stuckMax {
					stirred = time.Now()
				}
			}
		}
		if done := len(from) - len(left); done != last || time.Since(told) > time.Second {
			progress(done, len(from))
			if told = time.Now(); done != last {
				last, stirred = done, told
			}
		}
		if len(left) == 0 {
			result.Moves = madeMoves(p, from)
			return nil
		}
		if time.Since(stirred) > max(stuckAfter, 3*p.cfg.Cluster.Failover) {
			return fmt.Errorf("no host took %s; see vipd why %s", brief(election.NewSet(left...)), left[0])
		}
		if transfers != nil && time.Since(asked) > askAgain {
			asked = time.Now()
			s.emit(election.Requested{Transfers: transfers})
		}
		if !pause(ctx, pollEvery) {
			return ctx.Err()
		}
	}
	return nil
}

func madeMoves(p *picture, from map[netip.Addr]string) []control.Move {
	type route struct{ from, to string }
	index := map[route]int{}
	moves := []control.Move{}
	for a := range p.all() {
		name, ok := from[a.Addr]
		if !ok {
			continue
		}
		r := route{from: name}
		if a.Holder >= 0 {
			r.to = p.name(a.Holder)
		}
		if _, ok := index[r]; !ok {
			index[r], moves = len(moves), append(moves, control.Move{From: r.from, To: nullable(r.to)})
		}
		moves[index[r]].Addresses = append(moves[index[r]].Addresses, a.Addr)
	}
	return moves
}
