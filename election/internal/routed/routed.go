// Package routed is the medium for hosts that may be in different subnets. A holder has a
// route for each address, and a BGP daemon tells the routers of it. It has four parts:
//
//	locate.go   whether this host can reach a router
//	routes.go   the metric of each route, by which a successor's beats a lost holder's
//	watch.go    finding a silent holder lost, by knocks and questions
//	check.go    asking hosts that no gossip reaches, before this host takes an address
//
// A second holder does little harm here, since routers send all clients to the better route.
// So where the evidence is poor, an address is taken.
package routed

import (
	"net/netip"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/knocks"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Routed implements medium.Medium, which describes its methods.
type Routed struct {
	medium.Host
	knocks *knocks.Watcher
	claims catalog.Column[*claim] // nil for an address that this medium has no claim on

	place
	routes
	watches []*watch
	checks  []*check
	// stalledAt is when this process last woke from a stall.
	stalledAt timing.Instant

	// unprovenAt is when this host last was alone, with a claim that nothing proves.
	unprovenAt timing.Instant
	questions  []Question
}

// New starts from the highest generation that an earlier process knew.
func New(host medium.Host, watcher *knocks.Watcher, generation uint64) *Routed {
	return &Routed{Host: host, knocks: watcher, routes: routes{highest: generation, shared: map[string]uint64{}}}
}

// Output is what a step asks of the daemon.
type Output struct {
	Routes    []Route
	Questions []Question
}

// Flush ends a step, and returns its output.
func (r *Routed) Flush() Output {
	out := Output{Routes: r.flushRoutes(), Questions: r.questions}
	r.questions = nil
	return out
}

// Stalled does not count a stall of this process against the members.
func (r *Routed) Stalled(stall time.Duration) {
	for _, w := range r.watches {
		w.stalled(stall)
	}
	r.restartChecks()
}

// Hear takes news of the members.
func (r *Routed) Hear(n peers.News) {
	switch n.Kind {
	case peers.NewRecord:
		for _, theirs := range n.Member.Record().Claims {
			r.highest = max(r.highest, theirs.Generation)
		}
	case peers.Answered:
		r.daemonAnswered(n.Member)
	case peers.Suspected:
		r.suspected(n.Member, n.Hint, n.From)
	case peers.Vouched:
		r.vouched(n.Hint)
	}
}

// Observe runs the watches.
func (r *Routed) Observe() {
	for _, w := range r.watches {
		r.runWatch(w)
	}
	r.prove()
}

// Act runs the checks.
func (r *Routed) Act() { r.runChecks() }

// Defended takes a daemon's answer to a Question.
func (r *Routed) Defended(host record.HostID, a netip.Addr) {
	p := r.Peers.Find(host)
	if w := r.watchOn(p); w != nil {
		w.defended(a, r.Clock.Now())
	}
	if p != nil {
		r.block(p, r.Catalog.Find(a))
	}
}

func (r *Routed) ask(p *peers.Member, e *catalog.Entry, wait time.Duration) {
	r.questions = append(r.questions, Question{Host: p.ID(), Addr: e.Addr, Wait: wait})
}

// Unproven reports whether this host may be the one that is cut off: it knows of other hosts,
// and nothing has answered it lately.
func (r *Routed) Unproven(*catalog.Entry) bool {
	expected := func(p *peers.Member) bool { return !p.Left() }
	alone := r.Peers.Any(expected) && !r.Peers.Any((*peers.Member).Responsive)
	if !alone {
		return false
	}
	unproven := r.Clock.Since(r.knocks.Witnessed()) > r.Clock.DisconnectAfter()
	for _, w := range r.watches {
		unproven = unproven || w.isLost() && !w.witnessed
	}
	return unproven
}

// prove ends the doubt once members have answered for long enough to show any rival.
func (r *Routed) prove() {
	if r.unprovenAt == timing.Never {
		return
	}
	if !r.Peers.Any((*peers.Member).Responsive) {
		r.unprovenAt = r.Clock.Now()
		return
	}
	at := r.unprovenAt.Add(r.Clock.Probation())
	if r.Clock.WakeAt(at); r.Clock.Reached(at) {
		r.unprovenAt = timing.Never
		r.Reports.Proven(r.claimed())
	}
}

// claimed lists, in order, the addresses on which this medium has a claim.
func (r *Routed) claimed() (entries []*catalog.Entry) {
	for _, e := range r.Catalog.Entries() {
		if r.claims.Get(e) != nil {
			entries = append(entries, e)
		}
	}
	return entries
}
