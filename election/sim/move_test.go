package sim

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

const (
	// An operator's command repeats its request this often, until it is done.
	askAgain = 250 * time.Millisecond
	// A move that nothing disturbs is done within this, plus failover.
	moveBound = 100 * time.Millisecond
	// And then the addresses stay for this long, which is more than a group's preempt.
	moveHolds = 1500 * time.Millisecond
)

// move runs an operator's command, which gives up when the fault ends.
func (w *world) move(f *fault) {
	h, to := w.nodes[f.a], w.nodes[f.b]
	if h.daemon == nil || h.paused {
		return
	}
	var only netip.Addr
	if f.kind == "move-address" {
		only = w.address(f.address)
	}
	transfers, err := h.daemon.PlanMove("main", only, to.file.Name)
	if err != nil {
		w.logf("h%d refuses the move: %v", h.index, err)
		return
	}
	// What must move does not depend on what the daemon has planned.
	addrs := slices.DeleteFunc(slices.Clone(w.vips[:w.addresses]), func(a netip.Addr) bool {
		asked := !only.IsValid() || a == only || w.mode == election.Together
		return !asked || w.holders(a) == nil
	})
	arrived := func() bool {
		return !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !slices.Equal(w.holders(a), []*node{to}) })
	}
	var ask func()
	ask = func() {
		w.deliver(h, election.Requested{Transfers: transfers})
		w.later(h, askAgain, nil, func() {
			if slices.Contains(w.active, f) && !arrived() {
				ask()
			}
		})
	}
	if w.broken != noRequest {
		ask()
	}
	w.judgeMove(f, arrived)
}

// judgeMove checks that a move which was accepted is made, and holds. The addresses
// may go elsewhere once another fault has begun.
func (w *world) judgeMove(f *fault, arrived func() bool) {
	bound := moveBound + w.failover + w.paced() + w.routesSpread()
	for _, wait := range []time.Duration{bound, bound + moveHolds} {
		w.after(wait, func() {
			if !w.disturbed(f) && !arrived() {
				w.violate("the move to h%d was not made, or did not hold", f.b)
			}
		})
	}
}

// disturbed reports whether another fault has been active since shortly before f.
func (w *world) disturbed(f *fault) bool {
	since := f.at - overlapBound - 2*w.failover - w.paced()
	return slices.ContainsFunc(w.faults, func(o fault) bool { return o != *f && o.at <= w.now && o.at+o.lasts >= since })
}
