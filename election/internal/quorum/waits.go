package quorum

import (
	"slices"

	"vipd/election/internal/timing"
)

// This file has what waits for the quorum: a take after a change of voters, a restart and a stop.

// waits are Never while nothing waits.
type waits struct {
	takeFrom          timing.Instant
	restartAt, stopAt timing.Instant // when it began
}

// votersChanged starts afresh under a new list. Its majorities meet those of the last list, but maybe
// not those of the one before, under which another host's ticket may still run.
func (q *Quorum) votersChanged() {
	longest := q.Catalog.Settings().Fence
	for _, p := range q.Peers.Others() {
		if r := p.Record(); r != nil && r.Voting != nil {
			longest = max(longest, min(r.Voting.Fence, timing.LongestFence))
		}
	}
	q.waits.takeFrom, q.rounds.next = q.Clock.After(timing.Promise(longest)), q.Clock.Now()
	q.roll.call(q.Peers) // votes may come before Observe
	q.roll.outdated = true
}

// MayAsk reports whether this host may ask for an address that it does not serve yet.
func (q *Quorum) MayAsk() bool { return q.Clock.Reached(q.waits.takeFrom) }

// timeWaits notes when a restart or a stop begins, and asks for a decision when a wait is over.
func (q *Quorum) timeWaits() {
	w, now := &q.waits, q.Clock.Now()
	if q.Clock.WakeAt(w.takeFrom); w.takeFrom != timing.Never && q.MayAsk() {
		w.takeFrom = timing.Never
		q.claims.Reconsider()
	}
	if !q.Life.Restarting() {
		w.restartAt = timing.Never
	} else if w.restartAt == timing.Never {
		w.restartAt, q.rounds.next = now, now
	}
	if q.Life.Ending() {
		if w.stopAt == timing.Never {
			w.stopAt = now
		}
		q.claims.Reconsider() // which asks ReadyForStop
	}
}

// ReadyForRestart reports whether each open gate has the long ticket that carries it to the next process.
func (q *Quorum) ReadyForRestart() bool {
	began := q.waits.restartAt
	limit := began.Add(timing.RestartWait)
	q.Clock.WakeAt(limit)
	return q.Clock.Reached(limit) || !slices.ContainsFunc(q.grants, func(g *grant) bool {
		return g.needsVotes() && (g.phase != open || g.until < began.Add(timing.LongestFence))
	})
}

// ReadyForStop reports whether the gates are gone, and the others can soon do without this host's vote.
func (q *Quorum) ReadyForStop() bool {
	clearing := slices.ContainsFunc(q.grants, func(g *grant) bool {
		return g.phase != pausing && q.Clock.Since(g.since) < timing.GateOrdersMax
	})
	standsIn := q.standsIn() && q.Clock.Since(q.waits.stopAt) < timing.Promise(timing.LongestFence)
	return !clearing && !standsIn
}

// standsIn reports whether a majority needs this host's vote only until voters that have just started vote.
func (q *Quorum) standsIn() bool {
	others := map[VoterState]int{}
	for _, s := range q.roll.seats {
		if s.member != q.Peers.Self() {
			others[s.state]++
		}
	}
	votes, needed := q.roll.counts(q.Peers.Self()) && !q.voter.waiting(), q.roll.needed()
	return votes && others[Ready] < needed && others[Ready]+others[Waiting] >= needed
}
