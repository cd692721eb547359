package election

import (
	"time"

	"vipd/election/internal/record"
)

// Plan is what the host must do after a step. It is valid until the next step.
type Plan struct {
	Send   []Envelope
	Frames []Frame
	Knocks []Knock
	// Echoes may be left unsent. Heartbeats then go by gossip.
	Echoes    []Echo
	Questions []Question

	// Remove, Routes, Add and Renew are carried out in that order. Renew must not bring
	// back an address that the kernel has lost.
	Remove, Add, Renew []Binding
	Routes             []Route
	Lease              time.Duration

	// Gates are for groups with a quorum. They must not wait for the orders above.
	Gates []GateOrder

	// CheckCarriers says that a watcher may be missing this host on some link. If Linux has
	// yet to report a lost carrier, it should be asked.
	CheckCarriers bool

	ListNeighbours []int // links
	Moves          []Move
	// Trials names the groups whose checks with when: holding are to run. Under a new
	// number they begin again, with their grace. It is nil if nothing has changed.
	Trials map[string]uint64

	// Changed says that View or Memory may differ from before.
	Changed bool
	// Done says that a Stop or Restart is complete.
	Done bool
	// Sleep is the longest that the next step may wait.
	Sleep time.Duration
}

// Step advances the machine to now, a monotonic time, and applies the events.
// With no event it only runs the timers.
func (m *Machine) Step(now time.Duration, events ...Event) Plan {
	// A stall comes first, so that no timer below blames it on another host.
	if stall := m.clock.Advance(now); stall > 0 {
		m.stalled(stall)
	}
	m.quorum.Expire()

	// Events come before timers: an answer that was waiting must count before its
	// deadline does.
	for _, e := range events {
		e.apply(m)
	}

	// The events may show that the network is slow, and every timer below depends on that.
	if paceChanged := m.patience.Tick(); paceChanged {
		m.claims.Reconsider() // to publish it
	}

	// Then find out what has changed. The members come before the media, so that a
	// holder that falls silent is probed in the same step.
	if nowRunning := m.life.Tick(); nowRunning {
		m.standing.Reassess()
	}
	done := m.life.Over()
	m.peers.Tick()
	m.quorum.Observe()
	for _, md := range m.media.All {
		md.Observe()
	}

	// Decide before the media act, so that they send nothing for a claim that is being
	// given up. Acting moves claims on, so decide again to publish that in this step.
	changed := m.decide()
	for _, md := range m.media.All {
		md.Act()
	}
	changed = m.decide() || changed

	// The decisions say which ports this host balances, and which holders it watches.
	m.knocks.Tick()
	m.quorum.Act()

	// Renew only the claims that have come through all that.
	if m.life.Restarting() {
		done = m.leases.RenewForRestart(m.claims) && m.quorum.ReadyForRestart()
	} else {
		m.leases.Renew(m.claims)
	}

	// Messages go last, so that each member gets one, with the final record in it.
	// Sending sets timers too, so Sleep is read after it.
	send, wire, orders := m.peers.Flush(), m.segment.Flush(), m.leases.Flush()
	watch, routes := m.knocks.Flush(), m.routed.Flush()
	return Plan{
		Send: send, Frames: wire.Frames, Echoes: wire.Echoes, Knocks: watch.Knocks, ListNeighbours: wire.ListNeighbours,
		Routes: routes.Routes, Questions: routes.Questions, Gates: m.quorum.Flush(),
		Remove: orders.Remove, Add: orders.Add, Renew: orders.Renew, Lease: m.leases.Length(),
		CheckCarriers: m.peers.FlushHurried(), Moves: m.claims.Flush(), Trials: m.standing.FlushTrials(),
		Changed: changed || wire.Changed || watch.Changed, Done: done, Sleep: m.clock.Sleep(),
	}
}

// stalled tells the parts that this process has not run for a while.
func (m *Machine) stalled(stall time.Duration) {
	m.claims.Stalled(stall)
	m.peers.Stalled(stall)
	m.knocks.Stalled()
	for _, md := range m.media.All {
		md.Stalled(stall)
	}
}

// decide assesses this host, decides on its claims and publishes its record, as far as
// any of that is due. It reports whether it was. If not, the step does no work for each address.
func (m *Machine) decide() bool {
	if m.standing.Due() {
		if changed := m.standing.Assess(m.media.Locate(m.catalog.Groups())); changed {
			m.claims.CandidatesChanged()
		}
		m.claims.Reconsider()
	}
	due := m.claims.Due()
	if due {
		m.claims.Decide()
		m.quorum.Follow()
		if m.claims.None() && m.quorum.ReadyForStop() {
			if left := m.life.Leave(); left {
				m.claims.Reconsider()
			}
		}
		m.leases.Counted(m.claims.Count())
		m.publish()
		m.knocks.Review()
	}
	m.clock.WakeAt(m.standing.Deadline())
	m.clock.WakeAt(m.claims.Deadline())
	if m.standing.Due() || m.claims.Due() {
		m.clock.WakeNow()
	}
	return due
}

// publish gathers this host's record from the parts.
func (m *Machine) publish() {
	s := m.catalog.Settings()
	sum, tombstones := m.peers.Forgetting()
	m.peers.Publish(&record.Record{
		Name: s.Name, Roles: s.Roles, Labels: s.Labels, Release: s.Release, Failover: s.Failover,
		Phase: m.life.Phase(), Drained: m.standing.Drained(), Lease: m.leases.Length(), Pace: m.patience.Pace(), Bids: true,
		Links: m.segment.Records(), Groups: m.standing.Records(), Claims: m.claims.Records(), Outboxes: m.outboxes,
		TombstoneSum: sum, Tombstones: tombstones, Voting: m.quorum.Voting(),
	})
}
