package knocks

import (
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// A needless move of a routed address harms less than a needless reset of a backend's
// clients: the new holder serves. So a holder's Silence needs less proof than HostLost.

// Silence is the finding that a member's kernel has answered none of a round of knocks, and
// that nothing shows the fault to be on this host's side. The zero value is no such finding.
type Silence struct {
	At timing.Instant
	// Witnessed says that another machine did answer. If not, there was none to ask.
	Witnessed bool
}

// WatchHolders replaces the list of members that hold routed addresses. Review follows.
func (w *Watcher) WatchHolders(holders []*peers.Member) { w.holders = holders }

// Silence is the finding on p. It ends when p's kernel or daemon answers.
func (w *Watcher) Silence(p *peers.Member) Silence {
	if t := w.find(p); t != nil {
		return t.silence
	}
	return Silence{}
}

// Witnessed is when another machine last showed that this host can send and receive.
func (w *Watcher) Witnessed() timing.Instant { return max(w.confirmed, w.wire.Witnessed()) }

// Suspect asks the hosts that care about p to look for it themselves.
func (w *Watcher) Suspect(p *peers.Member) {
	holds := slices.Contains(w.holders, p)
	cares := func(q *peers.Member) bool { return w.balances(q) || holds && w.mayHoldRouted(q) }
	// With an address, a hint does not claim to have gone to all members.
	w.peers.Tell(record.Hint{Host: p.ID(), Addr: p.ID().Addr()}, cares)
}

// Suspected reports whether knocks have led to that since p's daemon last answered.
func (w *Watcher) Suspected(p *peers.Member) bool {
	t := w.find(p)
	return t != nil && t.suspected
}

func (w *Watcher) mayHoldRouted(p *peers.Member) bool {
	return slices.ContainsFunc(w.catalog.Groups(), func(g *catalog.Group) bool {
		r := p.Standing(g)
		return g.Routed && r != nil && r.Reason.Code != record.NotSelected
	})
}

// noteSilence follows a round that drew no answer.
func (w *Watcher) noteSilence(t *target, witnessed bool) {
	if t.holds && (witnessed || !w.wire.ExpectsWitness()) {
		t.silence = Silence{At: w.clock.Now(), Witnessed: witnessed}
		w.clock.WakeNow() // for the medium
	}
}
