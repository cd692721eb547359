package sim

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// This file models the fence in a host's kernel, and the task that carries out the orders for it.

// kernelTick is how much a kernel's timer may be off.
const kernelTick = 10 * time.Millisecond

// fence is that state of a host. All but the queue and the tickets' names outlast its daemon.
type fence struct {
	gates   map[netip.Addr]time.Duration // when each shuts
	tickets map[uint64]ticket
	// connected lists the addresses that it has served since it last ended their connections.
	connected []netip.Addr
	orders    []election.GateOrder
	busy      bool

	ledger *election.Ledger
	drift  float64 // by how much its clock is fast
}

type ticket struct{ length, end time.Duration }

// reading is what h's clock makes of a true duration, and truly is the reverse.
func (h *node) reading(d time.Duration) time.Duration { return d + time.Duration(float64(d)*h.drift) }
func (h *node) truly(d time.Duration) time.Duration {
	return d - time.Duration(float64(d)*h.drift/(1+h.drift))
}

// shutOut reports whether h's kernel has a gate for a that lets nothing pass.
func (w *world) shutOut(h *node, a netip.Addr) bool {
	end, gated := h.gates[a]
	return gated && end <= w.now
}

// serves reports whether h's kernel answers for a.
func (w *world) serves(h *node, a netip.Addr) bool {
	_, has := h.kernel[a]
	return has && !w.shutOut(h, a)
}

// inheritFence gives a new daemon what the last one left. A ledger is used only once.
func (w *world) inheritFence(h *node, s *election.Start) {
	for _, a := range w.vips {
		if end, gated := h.gates[a]; gated {
			s.Gates = append(s.Gates, election.Gate{Addr: a, Left: h.reading(max(end-w.now, 0))})
		}
	}
	s.Ledger, h.ledger = h.ledger, nil
	h.tickets, h.orders, h.busy = map[uint64]ticket{}, nil, false
}

// workOnGates carries out the next order, unless the daemon is paused or the kernel stuck.
func (w *world) workOnGates(h *node) {
	halted := func() bool { return h.paused || h.index%2 == 0 && w.suffers(h, stuckKernel) }
	if h.busy || len(h.orders) == 0 || halted() {
		return
	}
	h.busy = true
	w.later(h, kernelLatency, nil, func() {
		if w.stumble(h); halted() {
			h.busy = false
			return
		}
		done := election.GatesDone{Order: h.orders[0]}
		done.Error = w.changeGates(h, done.Order)
		h.orders, h.busy = h.orders[1:], false
		w.stumble(h)
		w.workOnGates(h)
		w.deliver(h, done)
	})
}

func (w *world) changeGates(h *node, o election.GateOrder) (failure string) {
	switch o.Step {
	case election.StartTickets:
		if h.noFence {
			return "no nftables"
		}
		delete(h.tickets, o.Serial-64)
		h.tickets[o.Serial] = ticket{o.For, w.now + h.truly(o.For) - kernelTick/2 + w.upTo(kernelTick*3/2)}
	case election.OpenGates:
		return w.openGates(h, o)
	case election.CloseGates:
		for _, a := range o.Addrs {
			if _, gated := h.gates[a]; gated {
				w.logf("h%d: the gate of %s is closed", h.index, a)
				h.gates[a] = w.now
			}
		}
	case election.DropGates:
		for _, a := range o.Addrs {
			if _, gated := h.gates[a]; gated || o.Served {
				h.connected = slices.DeleteFunc(h.connected, func(b netip.Addr) bool { return a == b })
			}
			delete(h.gates, a)
			w.judgeFence(h, a)
		}
	}
	return ""
}

func (w *world) openGates(h *node, o election.GateOrder) (failure string) {
	t := h.tickets[o.Serial]
	for _, a := range o.Addrs {
		if w.shutOut(h, a) && w.broken != timerAfterVotes {
			return "its ticket has run out"
		}
	}
	if w.broken == timerAfterVotes {
		t.end = w.now + t.length
	}
	for _, a := range o.Addrs {
		if _, gated := h.gates[a]; !gated {
			w.logf("h%d: the gate of %s opens", h.index, a)
			if slices.Contains(h.connected, a) {
				w.violate("h%d opens a gate for %s, and still has its old connections", h.index, a)
			}
		}
		h.gates[a] = t.end
		w.judgeFence(h, a)
	}
	return ""
}

// judgeFence sees each change that can make h serve a, and so misses no moment.
func (w *world) judgeFence(h *node, a netip.Addr) {
	if w.voters == 0 || h.flushed || !w.serves(h, a) {
		return
	}
	if !slices.Contains(h.connected, a) {
		h.connected = append(h.connected, a)
	}
	for _, o := range w.hostNodes() {
		if o != h && !o.flushed && w.serves(o, a) {
			w.violate("h%d and h%d both serve %s", h.index, o.index, a)
		}
	}
	if _, gated := h.gates[a]; !gated && !h.unfenced {
		w.violate("h%d has %s with no gate", h.index, a)
	}
}
