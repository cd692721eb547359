package election

import (
	"slices"
	"time"
)

// The kernel walks all of a link's addresses to renew one, so a round costs the
// square of their number: about 30 ms for 1,000 in IPv4, and 400 ms in IPv6.
var renewalCost = [2]time.Duration{30 * time.Nanosecond, 400 * time.Nanosecond}

const (
	// The lease is stretched to this many rounds, which keeps renewal to a fifth
	// of one core at most.
	leaseRounds = 15
	cheapRound  = 50 * time.Millisecond
)

type leases struct {
	count     [2]int    // addresses in the kernel or on their way, by family
	strays    []Binding // second copies, left by an earlier process
	renewAt   instant
	renewing  []*claim
	promised  instant       // what the round under way renews to
	granted   time.Duration // the lease of the last round
	lastRound time.Duration // the longest, since the count last changed
	measured  [2]int
	finalSent bool
}

func (m *Machine) roundCost() time.Duration {
	var cost time.Duration
	for f, n := range m.count {
		cost += renewalCost[f] * time.Duration(n*n)
	}
	// A slow round of a few addresses is a busy machine, not a large task.
	return max(cost, min(m.lastRound, 8*cost))
}

// lease is the file's, unless renewing takes too long for that.
func (m *Machine) lease() time.Duration {
	need := leaseRounds * m.roundCost()
	lease := m.set.Lease
	for lease < need {
		lease += m.set.Lease // in whole steps, so that the record seldom changes
	}
	return lease
}

// alignLeases renews older addresses along with new ones. If the daemon dies,
// all then expire together, and a probe for one speaks for the rest.
func (m *Machine) alignLeases() {
	if m.roundCost() < cheapRound {
		m.renewAt = min(m.renewAt, m.now+100*time.Millisecond)
	}
}

func (Restart) apply(m *Machine) {
	if m.phase < Stopping {
		m.restarting, m.dirty = true, true
	}
}

func (m *Machine) tickLease() {
	m.plan.Remove, m.strays = append(m.plan.Remove, m.strays...), nil
	if m.renewing != nil {
		return
	}
	if m.restarting {
		// A handover that is cut short would leave the address on both hosts.
		busy := slices.ContainsFunc(m.slots, func(s *slot) bool {
			return s.claim != nil && s.claim.state.solid() && s.claim.state != Held
		})
		if m.leftAt == 0 {
			m.leftAt = m.now
		}
		if busy && !m.due(m.leftAt+successorWait) {
			return
		}
		m.plan.Done, m.renewAt = m.finalSent, 0
		if m.finalSent {
			return
		}
		m.finalSent, m.wake = true, m.now
	}
	if m.count == [2]int{} {
		m.renewAt, m.granted = m.now+m.lease()/3, m.lease()
		return
	}
	// A lease that has changed is put into effect at once.
	if m.lease() == m.granted && !m.due(m.renewAt) {
		return
	}
	m.granted = m.lease()
	m.renewAt, m.promised = m.now+m.granted/3, m.now+m.granted
	m.due(m.renewAt)
	for _, s := range m.slots {
		c := s.claim
		// A daemon that keeps crashing must not keep a dead service's address alive.
		if c == nil || !c.inKernel || c.state == Removing || c.take.cause == Adopted && s.group != nil && !s.group.judged {
			continue
		}
		m.plan.Renew, m.renewing = append(m.plan.Renew, s.binding()), append(m.renewing, c)
	}
}

func (e Renewed) apply(m *Machine) {
	for _, c := range m.renewing {
		c.expires = m.promised
	}
	before := m.lease()
	if m.measured != m.count {
		m.measured, m.lastRound = m.count, 0
	}
	m.renewing, m.lastRound = nil, max(m.lastRound, e.Took)
	m.dirty = m.dirty || m.lease() != before
}

// Missing addresses are put back at once, unless another host could have found
// them gone: because the lease ran out, or because this process was stalled.
func (e Missing) apply(m *Machine) {
	for _, a := range e.Addrs {
		s := m.byAddr[a]
		if s == nil || s.claim == nil || !s.claim.inKernel || s.claim.state == Removing {
			continue
		}
		c := s.claim
		switch {
		case m.now >= c.expires-time.Second && c.take.cause == Adopted || m.now >= c.expires-100*time.Millisecond:
			m.release(s, LeaseEnded)
		case m.now-m.resumed < m.grace() || !c.link.Up || s.top.beats(m.mine(c)):
			m.release(s, Vanished)
		default:
			m.counts.Restored++
			m.plan.Add = append(m.plan.Add, s.binding())
		}
	}
}
