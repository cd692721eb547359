package sim

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

func (w *world) schedule(f *fault) {
	w.after(f.at, func() {
		w.logf("%s %d %d begins", f.kind, f.a, f.b)
		w.active = append(w.active, f)
		w.strike(f)
		w.applyFaults()
	})
	w.calmAt = max(w.calmAt, f.at)
	if f.lasts == forever {
		return
	}
	w.calmAt = max(w.calmAt, f.at+f.lasts)
	w.after(f.at+f.lasts, func() { w.end(f) })
}

func (w *world) end(f *fault) {
	w.logf("%s %d %d ends", f.kind, f.a, f.b)
	w.active = slices.DeleteFunc(w.active, func(o *fault) bool { return o == f })
	w.applyFaults()
	if h := w.nodes[f.a]; f.kind == "drain" {
		w.deliver(h, election.Drain{On: w.suffers(h, "drain")})
	} else if f.kind == "power" || f.kind == "crash" || f.kind == "stop" {
		w.start(h)
	} else if f.kind == "pods" {
		w.podsMoved()
	}
}

func (w *world) suffers(h *node, kinds ...string) bool {
	return slices.ContainsFunc(w.active, func(f *fault) bool { return f.a == h.index && slices.Contains(kinds, f.kind) })
}

// strike does what a fault does once, as it begins.
func (w *world) strike(f *fault) {
	switch h := w.nodes[f.a]; f.kind {
	case "power":
		for _, a := range w.vips {
			w.drop(h, a, "goes with the power")
		}
		h.daemon, h.ledger, h.connected = nil, nil, nil
		clear(h.gates)
	case newVoters:
		w.changeVoters(f)
	case "crash":
		h.daemon = nil
	case "restart":
		w.deliver(h, election.Restart{})
	case "stop":
		w.deliver(h, election.Stop{})
	case "drain":
		w.deliver(h, election.Drain{On: true})
	case "pods":
		w.podsMoved()
	case "remove":
		a := w.vips[f.b%len(w.vips)]
		w.drop(h, a, "is removed by an operator")
		w.later(h, time.Millisecond, election.Missing{Addrs: []netip.Addr{a}}, nil)
	case "move", "move-address":
		w.move(f)
	case "rebalance":
		if h.daemon != nil && !h.paused {
			if transfers, err := h.daemon.PlanRebalance(""); err == nil {
				w.deliver(h, election.Requested{Transfers: transfers})
			}
		}
	}
}

// applyFaults makes the world as the active faults say.
func (w *world) applyFaults() {
	for _, seg := range w.segments {
		w.applySegmentFaults(seg)
	}
	for _, h := range w.hostNodes() {
		w.applyHostFaults(h)
		w.applyKernelFaults(h)
		w.applyCheckFaults(h)
		w.applySessionFaults(h)
	}
}

func (w *world) applySegmentFaults(seg *segment) {
	if !seg.whole() {
		seg.healedAt = w.now
	}
	seg.loss, seg.jitter, seg.slow = 0, 0, nil
	for _, row := range seg.blocked {
		clear(row)
	}
	for _, f := range w.active {
		if !f.strikes(seg) {
			continue
		}
		for from, row := range seg.blocked {
			for to := range row {
				row[to] = row[to] || w.blocks(f, from, to)
			}
		}
		if slices.Contains(slowKinds, f.kind) {
			seg.slow = append(seg.slow, f)
		}
		switch f.kind {
		case "loss":
			seg.loss = 0.2
		case "delay": // and with it, reordering and repeats
			seg.jitter = w.failover / 30
		}
	}
}

func (f *fault) strikes(seg *segment) bool { return f.link == everyLink || f.link == 1+seg.index }

// blocks reports whether f keeps the packets of one node from another.
func (w *world) blocks(f *fault, from, to int) bool {
	switch f.kind {
	case "cut", "carrier":
		return from == f.a || to == f.a
	case "no-gateway":
		return from == w.hosts+2
	case "deaf":
		return to == f.a
	case "mute":
		return from == f.a
	case "split":
		// A split parts hosts up to a, and one client, from the rest.
		side := func(n int) bool {
			gatewayHere := n == w.hosts+2 && f.b%2 == 0
			return n <= f.a || n == w.hosts || gatewayHere
		}
		return f.a < w.hosts-1 && side(from) != side(to)
	case "partial":
		between := [2]int{from, to} == [2]int{f.a, f.b} || [2]int{to, from} == [2]int{f.a, f.b}
		return between && from != to
	}
	return false
}

func (w *world) applyHostFaults(h *node) {
	h.off = w.suffers(h, "power")
	h.firewalled = slices.ContainsFunc(w.active, func(f *fault) bool { return f.kind == "firewall" && (f.a == h.index || f.b%2 == 0) })
	var carrierChanged bool
	for _, seg := range w.segments {
		down := slices.ContainsFunc(w.active, func(f *fault) bool { return f.kind == "carrier" && f.a == h.index && f.strikes(seg) })
		carrierChanged = carrierChanged || down != seg.noCarrier[h.index]
		seg.noCarrier[h.index] = down
	}
	if carrierChanged {
		w.deliver(h, election.LinksChanged{Links: w.links(h)})
	}
	if sick := w.suffers(h, "unhealthy"); sick != h.unhealthy {
		h.unhealthy = sick
		w.check(h)
	}
	variant := 0
	for _, f := range w.active {
		if f.kind == "file" && f.a == h.index {
			variant = 1 + int(f.lasts/time.Millisecond)%5
		}
	}
	if variant != h.variant {
		w.logf("h%d gets file %d", h.index, variant)
		h.variant, h.file, h.reloaded = variant, w.file(h.index, variant), true
		w.deliver(h, election.Configured{Settings: w.settings(h)})
		w.later(h, 10*time.Millisecond, nil, func() { w.check(h) })
	}
	if paused := w.suffers(h, "pause"); paused != h.paused {
		h.paused = paused
		// On waking, the timer may be seen before or after what has queued up.
		if inbox := h.inbox; !paused {
			h.inbox = nil
			if w.resume(h); w.rand.IntN(2) == 0 {
				w.deliver(h)
			}
			w.deliver(h, inbox...)
		}
	}
}
