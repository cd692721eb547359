// Package knocks finds out whether the host of a silent member is lost. It asks the member's
// kernel for a sign of life, by IP, which also crosses routers. If the first knocks draw none,
// it tells the other hosts that care, and each knocks for itself.
//
// It frees no address. Two kinds of member are watched: the backends of ports, for the
// balancer (backends.go), and the holders of routed addresses, for their medium (holders.go).
// round.go does the knocking.
package knocks

import (
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/timing"
)

// Contact is what this host has found of a member whose daemon does not answer.
type Contact uint8

// The findings.
const (
	// NoFinding is also for a member that answers, has left, or is not watched from here.
	NoFinding Contact = iota
	// KernelAnswers says that its daemon has stalled or is restarting.
	KernelAnswers
	// OnlyKernel says that its kernel answers, but that its record can no longer be trusted. Its
	// daemon has been silent for longer than its lease, or the host may have rebooted.
	OnlyKernel
	// Unreachable says that its kernel does not answer either. The fault may be this host's.
	Unreachable
	// HostLost says the same, while other machines did answer this host.
	HostLost
)

// Wire asks by ARP and NDP, which no IP firewall stops.
type Wire interface {
	// AskKernel asks p for its own address, on the links that it shares with this host.
	AskKernel(p *peers.Member)
	// AskWitness asks anyone on the gossip link for a reply, unless it did within every.
	AskWitness(every time.Duration)
	// Witnessed is when that link last worked.
	Witnessed() timing.Instant
	// ExpectsWitness reports whether a machine other than the members should reply there.
	ExpectsWitness() bool
}

// Watcher keeps the watch.
type Watcher struct {
	clock   *timing.Clock
	catalog *catalog.Catalog
	peers   *peers.Table
	wire    Wire

	holders []*peers.Member // of routed addresses
	watched []*target       // backends first, in the order of the ring
	rounds  int             // how many have one

	confirmed   timing.Instant // when we sent the newest message that any member has answered
	doubtedAt   timing.Instant // when this host last may have been cut off
	witnessTurn int
	out         Output
}

// target is a member that this host watches.
type target struct {
	*peers.Member
	pinged bool // all the time
	holds  bool // routed addresses
	round  *round
	evidence
}

// evidence is what has been found since a target's daemon last answered.
type evidence struct {
	contact   Contact
	restUntil timing.Instant
	hintedAt  timing.Instant // when another host said that it misses it
	// interrupted says that its kernel has failed a round. It may have rebooted, and then
	// an answer says nothing of its service.
	interrupted bool
	suspected   bool // this host has told the others that it misses it
	silence     Silence
}

// Output is what a step asks of the daemon. It is valid until the next step.
type Output struct {
	Knocks  []Knock
	Changed bool // some Contact may differ from before
}

// New watches nobody.
func New(clock *timing.Clock, cat *catalog.Catalog, table *peers.Table, wire Wire) *Watcher {
	return &Watcher{clock: clock, catalog: cat, peers: table, wire: wire}
}

// Flush ends a step, and returns its output.
func (w *Watcher) Flush() Output {
	out := w.out
	w.out = Output{Knocks: out.Knocks[:0]}
	return out
}

// Contact is the finding on p.
func (w *Watcher) Contact(p *peers.Member) Contact {
	if t := w.find(p); t != nil {
		return t.contact
	}
	return NoFinding
}

func (w *Watcher) find(p *peers.Member) *target {
	if i := slices.IndexFunc(w.watched, func(t *target) bool { return t.Member == p }); i >= 0 {
		return w.watched[i]
	}
	return nil
}

// Review works out whom to watch. It follows each change of the file, or of a record.
func (w *Watcher) Review() {
	if len(w.watched)+len(w.holders) == 0 && !slices.ContainsFunc(w.catalog.Groups(), hasBackends) {
		return
	}
	known := make(map[*peers.Member]*target, len(w.watched))
	for _, t := range w.watched {
		known[t.Member] = t
	}
	w.watched, w.rounds = w.watched[:0], 0
	enter := func(p *peers.Member, pinged bool) {
		t := known[p]
		if t == nil {
			t = &target{Member: p}
		}
		if t.round != nil {
			w.rounds++
		}
		t.pinged, t.holds, w.watched = pinged, slices.Contains(w.holders, p), append(w.watched, t)
	}
	w.listBackends(enter)
	for _, p := range w.holders {
		if w.find(p) == nil {
			enter(p, false) // its watchers ping it anyway
		}
	}
}

// Hear takes news of the members.
func (w *Watcher) Hear(n peers.News) {
	switch n.Kind {
	case peers.Answered:
		w.confirmed = max(w.confirmed, n.Member.Confirmed())
		if t := w.find(n.Member); t != nil {
			w.daemonAnswered(t)
		}
	case peers.Returned:
		w.doubtedAt = w.clock.Now() // it may be this host that is back
	case peers.Suspected:
		if t := w.find(n.Member); t != nil && n.Hint.Addr.IsValid() {
			t.hintedAt = w.clock.Now()
		}
	}
}

func (w *Watcher) daemonAnswered(t *target) {
	w.endRound(t)
	w.conclude(t, NoFinding)
	t.evidence = evidence{}
}

func (w *Watcher) conclude(t *target, c Contact) {
	w.out.Changed = w.out.Changed || c != t.contact
	t.contact = c
}

// Stalled calls off the rounds: their answers may have come, and not been read.
func (w *Watcher) Stalled() {
	for _, t := range w.watched {
		w.endRound(t)
	}
}

// Tick pings, and knocks where pings go unanswered.
func (w *Watcher) Tick() {
	for _, t := range w.watched {
		if t.pinged && !t.OwesAnswer() {
			w.keepPinging(t)
		}
		if t.round != nil {
			w.runRound(t)
		}
	}
	// New silences come first, since clients are waiting.
	for _, known := range []bool{false, true} {
		for _, t := range w.watched {
			if t.round == nil && t.interrupted == known && w.roundDue(t) {
				w.beginRound(t)
			}
		}
	}
}

// keepPinging does not slow down for a slow answer. The next answer may show that it was a stall.
func (w *Watcher) keepPinging(t *target) {
	every := w.clock.Heartbeat(true).Patience
	at := t.Pinged().Add(every)
	w.clock.WakeAt(at)
	if w.clock.Reached(at) {
		t.Ping()
		w.clock.WakeAt(w.clock.After(every))
	}
}

// schedule allows for the way to t. The failover time in effect may not, since only
// members that share a group with this host stretch that.
func (w *Watcher) schedule(t *target) timing.Knocking {
	roundTrip := w.clock.LateAnswer() / 2
	switch {
	case t.RepliedAt() != timing.Never:
		roundTrip = max(t.RoundTrip(), t.RepliedAt().Sub(t.Confirmed()))
	case t.Confirmed() != timing.Never: // its first answers came in pings of its own
		roundTrip = min(roundTrip, t.EchoTook())
	}
	return w.clock.Knocking(roundTrip)
}
