package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// The faults of the task that carries out the orders.
const (
	stuckKernel   = "stuck-kernel"   // it does nothing, and catches up afterwards
	slowKernel    = "slow-kernel"    // an order for all addresses takes a quarter of a lease
	failingKernel = "failing-kernel" // removals and renewals fail
)

var kernelKinds = []string{stuckKernel, slowKernel, failingKernel}

const kernelLatency = 300 * time.Microsecond

// keeper is the state of that task in one daemon.
type keeper struct {
	queue      []task // orders that a fault has held up
	working    bool
	notRemoved map[netip.Addr]bool
}

// task is one order, which the keeper works through an address at a time.
type task struct {
	addrs []netip.Addr
	each  func(netip.Addr) election.Event
	last  func() []election.Event
}

// withKernelFaults gives some scenarios such faults.
func withKernelFaults(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 5))
	if r.IntN(8) != 0 {
		return s
	}
	millis := func(high int) time.Duration { return time.Duration(1+r.IntN(high)) * time.Millisecond }
	for range 1 + r.IntN(2) {
		s.faults = append(s.faults, fault{at: millis(5000), lasts: millis(9000), kind: kernelKinds[r.IntN(len(kernelKinds))], a: r.IntN(s.hosts)})
	}
	// A host that has lost a lease to an error does not pre-empt for minutes, which is longer than a run.
	if slices.ContainsFunc(s.faults, func(f fault) bool { return f.kind == failingKernel }) {
		s.preempt = false
	}
	return s
}

// applyKernelFaults follows a change of the active faults.
func (w *world) applyKernelFaults(h *node) {
	w.work(h)
	w.workOnGates(h)
}

// obeys reports whether h's kernel does at once what its daemon orders.
func (w *world) obeys(h *node) bool {
	return len(h.keeper.queue)+len(h.keeper.notRemoved) == 0 && !w.suffers(h, kernelKinds...)
}

// order carries out a plan in h's kernel, as the keeper does.
func (w *world) order(h *node, plan election.Plan) {
	remove, add, renew := addrsOf(plan.Remove), addrsOf(plan.Add), addrsOf(plan.Renew)
	if remove == nil && add == nil && renew == nil {
		return
	}
	if !w.obeys(h) {
		h.keeper.queue = append(h.keeper.queue, w.removal(h, remove), w.addition(h, add, plan.Lease), w.renewal(h, renew, plan.Lease))
		w.work(h)
		return
	}
	if remove != nil {
		w.later(h, kernelLatency, election.Removed{Addrs: remove}, func() {
			for _, a := range remove {
				w.drop(h, a, "is removed")
			}
		})
	}
	if refused := slices.DeleteFunc(slices.Clone(add), h.canAdd); len(refused) > 0 {
		w.later(h, kernelLatency, election.Refused{Addrs: refused, Error: "IPv6 is off"}, nil)
	}
	if added := slices.DeleteFunc(add, func(a netip.Addr) bool { return !h.canAdd(a) }); len(added) > 0 {
		w.later(h, kernelLatency, election.Added{Addrs: added}, func() {
			for _, a := range added {
				w.adding(h, a)
				w.keep(h, a, plan.Lease)
			}
		})
	}
	if renew != nil {
		w.later(h, kernelLatency, election.Renewed{Took: kernelLatency}, func() {
			for _, a := range renew {
				w.renew(h, a, plan.Lease)
			}
		})
	}
}

func (h *node) canAdd(a netip.Addr) bool { return !h.noIPv6 || a.Is4() }

func addrsOf(bindings []election.Binding) (addrs []netip.Addr) {
	for _, b := range bindings {
		addrs = append(addrs, b.Prefix.Addr())
	}
	return addrs
}

// work has the keeper take on the next address of its queue, if it can.
func (w *world) work(h *node) {
	k := &h.keeper
	k.queue = slices.DeleteFunc(k.queue, func(t task) bool { return len(t.addrs) == 0 })
	halted := func() bool { return h.paused || w.suffers(h, stuckKernel) }
	if k.working || len(k.queue) == 0 || halted() {
		return
	}
	takes := kernelLatency
	if w.suffers(h, slowKernel) {
		takes = w.lease / 4 / time.Duration(len(w.vips))
	}
	k.working = true
	w.later(h, takes, nil, func() {
		if k.working = false; halted() {
			return
		}
		t := &k.queue[0]
		events := []election.Event{t.each(t.addrs[0])}
		if t.addrs = t.addrs[1:]; len(t.addrs) == 0 && t.last != nil {
			events = append(events, t.last()...)
		}
		w.work(h)
		w.deliver(h, events...)
	})
}

func (w *world) removal(h *node, addrs []netip.Addr) task {
	k := &h.keeper
	return task{addrs: addrs, each: func(a netip.Addr) election.Event {
		if _, has := h.kernel[a]; !has || !w.suffers(h, failingKernel) {
			delete(k.notRemoved, a)
			w.drop(h, a, "is removed")
			return election.Removed{Addrs: []netip.Addr{a}}
		}
		if k.notRemoved == nil {
			k.notRemoved = map[netip.Addr]bool{}
		}
		k.notRemoved[a] = true
		w.later(h, 250*time.Millisecond, nil, func() {
			k.queue = append(k.queue, w.retry(h, a))
			w.work(h)
		})
		return election.NotRemoved{Addrs: []netip.Addr{a}}
	}}
}

// retry removes a again, unless another order has dealt with it by then.
func (w *world) retry(h *node, a netip.Addr) task {
	return task{addrs: []netip.Addr{a}, each: func(a netip.Addr) election.Event {
		if !h.keeper.notRemoved[a] {
			return election.Progressed{}
		}
		return w.removal(h, nil).each(a)
	}}
}

// addition adds even what has been ordered out since, as a request that is under way does.
func (w *world) addition(h *node, addrs []netip.Addr, lease time.Duration) task {
	return task{addrs: addrs, each: func(a netip.Addr) election.Event {
		delete(h.keeper.notRemoved, a)
		if !h.canAdd(a) {
			return election.Refused{Addrs: []netip.Addr{a}, Error: "IPv6 is off"}
		}
		// An add that was held up may find another holder. The judge times that overlap.
		if _, has := h.kernel[a]; !has {
			w.logf("h%d: %s is added late", h.index, a)
			w.changed, h.acquired[a], w.allowed[holding{h.index, a}] = w.now, w.now, w.now
			w.addedLate[holding{h.index, a}] = true
		}
		w.keep(h, a, lease)
		return election.Added{Addrs: []netip.Addr{a}}
	}}
}

func (w *world) renewal(h *node, addrs []netip.Addr, lease time.Duration) task {
	var failed []netip.Addr
	ordered := w.now
	return task{
		addrs: addrs,
		each: func(a netip.Addr) election.Event {
			if _, has := h.kernel[a]; has && w.suffers(h, failingKernel) {
				failed = append(failed, a)
			} else {
				w.renew(h, a, lease)
			}
			return election.Progressed{}
		},
		last: func() (events []election.Event) {
			if failed != nil {
				events = append(events, election.NotRenewed{Addrs: failed, Error: "no memory"})
			}
			return append(events, election.Renewed{Took: w.now - ordered})
		},
	}
}

func (w *world) renew(h *node, a netip.Addr, lease time.Duration) {
	if _, has := h.kernel[a]; has {
		w.keep(h, a, lease)
	}
}

// keep gives a its lease. It expires up to a second late, in step with others of its family.
func (w *world) keep(h *node, a netip.Addr, lease time.Duration) {
	phase := time.Duration(h.index*131+a.BitLen()*7) * time.Millisecond
	at := (w.now + lease + phase).Truncate(time.Second) + time.Second - phase
	if w.broken == noLease {
		at = forever
	}
	if h.kernel[a] == at {
		return
	}
	h.kernel[a] = at
	w.judgeFence(h, a)
	w.export(h)
	w.after(at-w.now, func() {
		if h.kernel[a] == at {
			w.drop(h, a, "expires")
			w.strayFrame(h, a)
			w.reportMissing(h, a)
		}
	})
}

// reportMissing is the keeper's work too, so one that is stuck does not tell.
func (w *world) reportMissing(h *node, a netip.Addr) {
	missing := election.Missing{Addrs: []netip.Addr{a}}
	if !w.suffers(h, stuckKernel) {
		w.later(h, kernelLatency, missing, nil)
		return
	}
	h.keeper.queue = append(h.keeper.queue, task{addrs: missing.Addrs, each: func(netip.Addr) election.Event {
		if _, back := h.kernel[a]; back {
			return election.Progressed{}
		}
		return missing
	}})
}

func (w *world) drop(h *node, a netip.Addr, how string) {
	if _, ok := h.kernel[a]; ok {
		delete(h.kernel, a)
		w.logf("h%d: %s %s", h.index, a, how)
		w.changed = w.now
		w.export(h)
	}
}
