package claims

import (
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/timing"
)

// Decide brings this host's claims into line with the records. It costs time for
// each address, so it runs only when Due, or after a new assessment.
func (c *Claims) Decide() {
	c.schedule.begin()
	c.holdComplete()   // batches that have waited long enough
	c.survey()         // who claims what
	c.review()         // give up what we should not have, so that it does not count below
	c.reviewOrders()   // and what the kernel does not hold for us
	all := c.weigh()   // what each step below places is added to it
	c.takeHandedOver() // before fill, so that a per-node host does not get two
	c.fill(all)        // claim our share of what is free
	c.giveWay()        // to higher hosts, where weighted checks fail
	c.preempt(all)     // before handOver, which carries its moves out
	c.handOver(all)
	c.observe()
	c.reportStandbys()
	c.reportRestored()
	c.followTrials()
	c.countPrimaries()
}

// schedule says when the next decision is needed.
type schedule struct {
	clock   *timing.Clock
	urgent  bool // it is needed in this step
	behind  bool // news is waiting for the timer
	timer   timing.Timer
	decided timing.Instant

	// The last decision left something that depends on which members are silent.
	seeksSuccessor bool
	outage         bool // some address has lost its holder, and has no new one
}

func (s *schedule) begin() {
	*s = schedule{clock: s.clock, decided: s.clock.Now()}
	s.timer.Clear(s.clock.Now())
}

// at asks for a decision at t. If t has come, this is that decision.
func (s *schedule) at(t timing.Instant) {
	if !s.clock.Reached(t) {
		s.timer.At(t)
	}
}

// soon follows news from a member. In a crowd, news that comes in a burst is gathered first.
func (s *schedule) soon() {
	if !s.clock.Crowded() {
		s.urgent = true
		return
	}
	s.behind = true
	s.timer.At(s.decided.Add(s.clock.GatherNews()))
}

// Due reports whether Decide must run.
func (c *Claims) Due() bool {
	return c.schedule.urgent || c.schedule.timer.Expired(c.Clock.Now()) || c.Leases.JudgeDue()
}

// Deadline is when Decide must run, even with no news.
func (c *Claims) Deadline() timing.Instant { return c.schedule.timer.Deadline() }

// Reconsider says that something which Decide reads has changed.
func (c *Claims) Reconsider() { c.schedule.urgent = true }

// Undecided reports whether there is news that no decision has seen.
func (c *Claims) Undecided() bool { return c.schedule.urgent || c.schedule.behind }

// CandidatesChanged says that hosts may, for a moment, disagree on the candidates.
func (c *Claims) CandidatesChanged() { c.candidatesChangedAt = c.Clock.Now() }

// Stalled says that this process has not run for the given time.
func (c *Claims) Stalled(stall time.Duration) {
	c.Leases.Stalled(stall)
	if stall > c.Clock.StallLosesTurn() {
		c.CandidatesChanged()
	}
}

// Hear takes news of the members.
func (c *Claims) Hear(n peers.News) {
	switch n.Kind {
	case peers.Met, peers.Discovered, peers.Consulted:
		c.schedule.soon()
	case peers.Forgotten, peers.Relisted, peers.Died, peers.BackOnWire:
		c.Reconsider()
	case peers.NewRecord:
		c.schedule.soon()
		for _, theirs := range n.Member.Record().Claims {
			c.highest = max(c.highest, theirs.Counter)
		}
	case peers.NewStanding:
		c.CandidatesChanged()
	case peers.Returned:
		c.schedule.soon()
		c.CandidatesChanged()
	case peers.WentAway:
		c.schedule.soon()
		if n.Member.Record() != nil {
			c.CandidatesChanged()
		}
	case peers.FellSilent:
		if c.schedule.outage {
			c.Reconsider() // it may be the one that was to take over
		}
	case peers.SilenceEnded:
		if c.schedule.seeksSuccessor {
			c.Reconsider()
		}
	}
}
