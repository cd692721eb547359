package sim

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// With the option routed, one router has a BGP session with each host, and sends clients to the
// hosts whose routes have the lowest metric. It keeps the routes of a host that it cannot hear
// until its hold time ends.

const (
	// noSession is the fault in which host a's speaker is dead. The router keeps its routes, as for a restart.
	noSession = "no-session"

	// lowestMetric allows for far more moves than the faults of any run cause.
	lowestMetric = 16_000_000 - 500

	usualHoldTime = 5 * time.Second
	bgpLatency    = 5 * time.Millisecond
)

// routing is one host's part in that.
type routing struct {
	metrics   map[netip.Addr]uint32 // as its daemon has ordered them
	atRouter  map[netip.Addr]uint32
	cutOffAt  time.Duration // when the router stopped hearing it, or 0
	exporting bool
	noSession bool
	questions int
	slowBy    time.Duration // how much longer its updates take; only in stories
}

// drawRouted is the scenario of a seed, with routed groups.
func drawRouted(seed uint64) scenario {
	s, r := withChecks(withPools(generate(seed))), rand.New(rand.NewPCG(seed, 23))
	s.routed, s.second, s.rate = true, oneLink, 0
	for i := range s.faults {
		s.faults[i].link = everyLink
	}
	if r.IntN(3) == 0 {
		s.mode, s.preempt, s.checks = election.Anycast, false, false
		s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return slices.Contains(moveKinds, f.kind) || slices.Contains(checkKinds, f.kind) })
	}
	for range r.IntN(3) {
		at, lasts := time.Duration(r.IntN(6000))*time.Millisecond, time.Duration(1+r.IntN(4000))*time.Millisecond
		s.faults = append(s.faults, fault{at: at, lasts: lasts, kind: noSession, a: r.IntN(s.hosts)})
	}
	return s
}

// routesSpread is what routes add to every bound: the overlap of a handover, and the wait after a withdrawal.
func (w *world) routesSpread() time.Duration {
	if w.routed {
		return 2 * time.Second
	}
	return 0
}

func (w *world) startRouting(h *node) {
	if w.routed {
		w.later(h, w.upTo(500*time.Millisecond), nil, func() { w.tellSessions(h) })
	}
}

func (w *world) tellSessions(h *node) {
	sessions := election.Sessions{State: election.SessionsUp}
	if h.noSession {
		sessions = election.Sessions{State: election.SessionsDown, Detail: "vipd-bgp does not run"}
	}
	w.deliver(h, election.SessionsChanged{IPv4: sessions, IPv6: sessions})
}

func (w *world) applySessionFaults(h *node) {
	if !w.routed {
		return
	}
	if down := w.suffers(h, noSession); down != h.noSession {
		h.noSession = down
		w.tellSessions(h)
	}
	switch cutOff := w.suffers(h, noSession, "power", "cut", "carrier", "deaf", "mute"); {
	case !cutOff:
		h.cutOffAt = 0
		w.export(h)
	case h.cutOffAt == 0:
		began := max(w.now, 1)
		h.cutOffAt = began
		w.after(w.holdTime, func() {
			if h.cutOffAt == began {
				h.atRouter = nil
			}
		})
	}
}

// followRoutes carries out a plan's routes, and sends its questions.
func (w *world) followRoutes(h *node, plan *election.Plan) {
	if h.metrics == nil && len(plan.Routes) > 0 {
		h.metrics = map[netip.Addr]uint32{}
	}
	for _, r := range plan.Routes {
		w.logf("h%d routes %s with metric %d", h.index, r.Addrs, r.Metric)
		if r.Metric != 0 && r.Metric < lowestMetric {
			w.violate("h%d lowers its metric without end", h.index)
		}
		for a := range r.Addrs.All() {
			h.metrics[a] = r.Metric
		}
		w.export(h)
	}
	for _, b := range plan.Add {
		if _, ordered := h.metrics[b.Prefix.Addr()]; b.Routed != w.routed || w.routed && !ordered {
			w.violate("h%d adds %+v with no route, or in the wrong place", h.index, b)
		}
	}
	for _, q := range plan.Questions {
		w.question(h, q)
	}
}

// export tells the router of the routes whose addresses h's kernel has.
func (w *world) export(h *node) {
	if !w.routed || h.exporting {
		return
	}
	h.exporting = true
	w.after(bgpLatency+h.slowBy, func() {
		if h.exporting = false; h.cutOffAt != 0 {
			return
		}
		h.atRouter = maps.Clone(h.metrics)
		maps.DeleteFunc(h.atRouter, func(a netip.Addr, metric uint32) bool {
			_, has := h.kernel[a]
			return !has || metric == 0
		})
	})
}

// nextHops lists the hosts to which the router sends the clients of a.
func (w *world) nextHops(a netip.Addr) (hosts []*node) {
	best := uint32(math.MaxUint32)
	for _, h := range w.hostNodes() {
		switch metric, has := h.atRouter[a]; {
		case has && metric < best:
			best, hosts = metric, []*node{h}
		case has && metric == best:
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// served reports whether every client of a reaches a kernel that has it.
func (w *world) served(a netip.Addr) bool {
	hops := w.nextHops(a)
	return hops != nil && !slices.ContainsFunc(hops, func(h *node) bool {
		_, has := h.kernel[a]
		return !has || w.suffers(h, "cut", "carrier", "deaf", "mute")
	})
}

// question passes a closed gossip port. Only a daemon that runs answers it.
func (w *world) question(h *node, q election.Question) {
	to, daemon, until := w.hostAt(q.Host), h.daemon, w.now+q.Wait
	if h.questions++; to.dropsIP {
		return
	}
	w.carry(w.segments[0], h, to, func() {
		if to.daemon == nil || to.paused || to.daemon.KernelStuck() || !claims(to, q.Addr) {
			return
		}
		w.carry(w.segments[0], to, h, func() {
			if h.daemon == daemon && w.now <= until {
				w.deliver(h, election.Defended{Host: q.Host, Addr: q.Addr})
			}
		})
	})
}

func claims(h *node, a netip.Addr) bool {
	return slices.ContainsFunc(h.daemon.View().Members[0].Record.Claims, func(c election.Claim) bool {
		return c.State >= election.Adding && c.State != election.Removing && c.Addrs.Contains(a)
	})
}

func (h *node) shares(a netip.Addr) bool {
	return slices.ContainsFunc(h.file.Groups, func(g election.Group) bool {
		return g.Mode == election.Anycast && slices.Contains(g.Addresses, election.Address{Addr: a})
	})
}

// mayBeJoined reports whether h may add a routed address that holder has, with no handover or heal.
func (w *world) mayBeJoined(holder, h *node, a netip.Addr) bool {
	if h.shares(a) || holder.shares(a) {
		return true
	}
	return slices.ContainsFunc(w.faults, func(f fault) bool {
		if f.at > w.now || w.now > f.at+f.lasts+overlapBound {
			return false
		}
		switch f.kind {
		case "crash", "pause", stuckKernel: // for half its lease, or with no record that says what it holds
			unknown := h.born > f.at-time.Second || slices.ContainsFunc(w.faults, func(f fault) bool { return f.kind == "firewall" })
			return f.a == holder.index && (w.now-f.at >= w.lease/2 || unknown)
		case "stop": // in the middle of a restart
			return f.a == holder.index && holder.daemon == nil
		case "firewall":
			_, known := memberOf(h, holder.id())
			sameMoment, unheardOf := w.now-holder.acquired[a] < w.inEffect(), !known && holder.index >= listedHosts
			failsToRemove := holder.daemon != nil && !claims(holder, a)
			return sameMoment || unheardOf || failsToRemove
		}
		return false
	})
}

// wrongRoutes says where the router sends clients wrongly, once the faults are over.
func (w *world) wrongRoutes() string {
	for i, a := range w.vips {
		if !w.routed {
			break
		}
		holders := w.holders(a)
		if hops := w.nextHops(a); !slices.Equal(hops, holders) {
			return fmt.Sprintf("the router sends %s to %v, and %v have it", a, indexes(hops), indexes(holders))
		}
		if w.mode == election.Anycast && i < w.addresses {
			if wrong := w.wrongSharers(i, holders); wrong != "" {
				return wrong
			}
		}
	}
	return ""
}

// wrongSharers wants anycast address i on all of the best hosts, and no others. Only a host that
// is held back, by its own word, may wait.
func (w *world) wrongSharers(i int, holders []*node) string {
	a := w.vips[i]
	best := slices.DeleteFunc(slices.Clone(w.hostNodes()), func(h *node) bool { return h.daemon == nil || !h.eligible(a) })
	for _, worse := range []func(*node) bool{
		func(h *node) bool { return !slices.Contains(w.podHosts(i), h.index) },
		func(h *node) bool { return h.unhealthy },
	} {
		if better := slices.DeleteFunc(slices.Clone(best), worse); len(better) > 0 {
			best = better
		}
	}
	heldBack := func(h *node) bool { return h.daemon.View().Members[0].Record.Group("main").Tier == election.Flapped }
	missing := slices.ContainsFunc(best, func(h *node) bool { return !slices.Contains(holders, h) && (holders == nil || !heldBack(h)) })
	if missing || slices.ContainsFunc(holders, func(h *node) bool { return !slices.Contains(best, h) }) {
		return fmt.Sprintf("%s is on %v, not %v", a, indexes(holders), indexes(best))
	}
	return ""
}

func indexes(hosts []*node) (all []int) {
	for _, h := range hosts {
		all = append(all, h.index)
	}
	return all
}
