package election

import "time"

const (
	// Every host pings one member in turn this often, whatever the cluster's size.
	// That finds lost standbys, and holders whose watchers were lost with them.
	patrolEvery = 900 * time.Millisecond
	// Absent members are pinged this often, so that a heal is noticed quickly.
	hailEvery = 250 * time.Millisecond
	maxHints  = 16
)

// heartbeat is the state of our exchange with one member.
type heartbeat struct {
	watched   bool // we are one of its watchers
	ask       bool // ping it now
	owed      bool // it waits for our reply
	consulted bool // decide waits for its reply

	pinged   instant
	awaiting instant // the first ping that it has not answered
	excused  time.Duration
	// It is silent once our patience is over, and away after a second or so.
	silent, away bool
	told         bool // the others know of this silence

	have        uint64 // the version of our record that it has
	sentVersion uint64
	resendAt    instant
	resendAfter time.Duration

	suspects, vouches []Hint
	transfers         []Transfer
}

// roster is the state that the exchanges share.
type roster struct {
	stamp        instant
	unresolved   int
	patrolAt     instant
	patrolTurn   int
	regroupLinks bool
}

func (m *Machine) nextStamp() instant {
	m.stamp = max(m.stamp+1, m.now)
	return m.stamp
}

// consult asks p for a reply that is newer than since, and reports whether we
// have one.
func (m *Machine) consult(p *member, since instant) bool {
	if p.fresh >= since {
		return true
	}
	p.consulted = true
	p.ask = p.ask || p.awaiting == 0 && !p.left()
	return false
}

func (m *Machine) confirm(p *member, echo instant) {
	p.confirmed, p.undefended = echo, 0
	if p.via != nil {
		p.via.answer(echo)
	}
	// After a heal the kernel delivers old pings that it had queued. Their
	// answers do end the silence, but ask again for a current one.
	if p.awaiting == 0 || echo < p.awaiting {
		m.answeredByGossip(p)
		return
	}
	if p.away || p.lost {
		m.stirred, p.ask = m.now, true
		m.decideSoon()
		// Clients on its side of a split may point at another host. If we took it
		// for lost, the same goes for our side, and it may not have noticed.
		if p.rec != nil {
			m.reannounceSoon()
		}
		if p.lost {
			p.suspects = append(p.suspects, Hint{Host: p.id})
		}
	}
	if p.silent {
		m.dirty = m.dirty || m.leaving
	}
	p.awaiting, p.silent, p.away, p.told = 0, false, false, false
	m.answeredByGossip(p)
}

// patience is how long p may take to answer. No failover waits on a member that we
// do not watch, and in a large cluster it may have many to answer at once.
func (m *Machine) patience(p *member) time.Duration {
	if p.watched {
		return m.set.Failover / 4
	}
	return max(m.set.Failover/4, time.Duration(len(m.members))*5*time.Millisecond)
}

func (m *Machine) tickMembers() {
	for _, p := range m.members {
		if p.awaiting == 0 || p.away {
			continue
		}
		since, patience := p.awaiting+p.excused, m.patience(p)
		if !p.silent && m.due(since+patience) {
			p.silent, m.dirty = true, m.dirty || m.urgentVacancy
		}
		if p.silent && !p.told && p.rec != nil && m.due(since+max(4*patience, hailEvery)) {
			p.told = true
			m.tell(Hint{Host: p.id}, func(*member) bool { return true })
		}
		if p.silent && m.due(since+max(8*patience, time.Second)) {
			p.away = true
			m.decideSoon()
			if p.rec != nil {
				m.stirred = m.now
			}
		}
	}
	if len(m.members) > 0 && m.due(m.patrolAt) {
		m.patrolAt = m.now + patrolEvery
		m.due(m.patrolAt)
		m.patrol()
		m.tidy()
	}
}

func (m *Machine) patrol() {
	// Each host starts at a place of its own, so that together they cover all
	// members in about one turn.
	n := len(m.members)
	for range n {
		m.patrolTurn++
		if p := m.members[(int(m.self.hash%uint64(n))+m.patrolTurn)%n]; p.present() {
			p.ask = p.ask || m.now-p.confirmed > patrolEvery/2
			return
		}
	}
}

// tell sends a suspicion to the members that it concerns.
func (m *Machine) tell(h Hint, concerned func(*member) bool) {
	for _, p := range m.members {
		if p.id != h.Host && p.present() && len(p.suspects) < maxHints && concerned(p) {
			p.suspects = append(p.suspects, h)
		}
	}
}

// pingAt is when p should be pinged next, or zero.
func (m *Machine) pingAt(p *member, absent int) instant {
	patience := m.patience(p)
	switch {
	case p.ask:
		return m.now
	case p.left():
		return 0
	case p.away:
		return p.pinged + hailEvery*time.Duration(1+absent/8)
	case p.lost || p.silent && !p.watched:
		return p.pinged + max(patience, 25*time.Millisecond)
	case p.silent:
		return p.pinged + patience/2
	case p.awaiting != 0 && !p.watched && len(m.members) >= crowd:
		return p.pinged + patience*3/4 // it is more likely busy than deaf
	case p.awaiting != 0:
		// Lost packets are made up for here, where no switch polices them.
		return max(p.awaiting+patience/2, p.pinged+patience/4)
	case p.watched:
		return p.pinged + patience
	}
	return 0
}

func (m *Machine) sendMessages() {
	absent := 0
	for _, p := range m.members {
		if p.away {
			absent++
		}
	}
	for _, p := range m.members {
		at := m.pingAt(p, absent)
		ping := at != 0 && m.due(at)
		record := m.recordDue(p)
		if !ping && !record && !p.owed && len(p.suspects)+len(p.vouches)+len(p.transfers) == 0 {
			continue
		}
		msg := Message{
			From: m.self.id, Instance: m.instance, Stamp: m.nextStamp(),
			Echo: p.stamp, EchoOf: p.instance,
			Version: m.self.version, Have: p.version,
			Ask:      ping || record || len(p.suspects) > 0,
			Suspects: p.suspects, Vouches: p.vouches, Transfers: p.transfers,
		}
		if record {
			msg.Record = m.self.rec
		}
		m.plan.Send = append(m.plan.Send, Envelope{p.id, msg})
		p.ask, p.owed, p.suspects, p.vouches, p.transfers = false, false, nil, nil, nil
		if msg.Ask {
			p.pinged = m.now
			if p.awaiting == 0 {
				p.awaiting, p.excused = m.now, 0
			}
			m.due(m.pingAt(p, absent))
		}
	}
}

// recordDue sends our record to each member until it acknowledges that version.
func (m *Machine) recordDue(p *member) bool {
	if p.instance == 0 || p.have >= m.self.version || p.away || p.left() && p.version != 0 {
		return false
	}
	switch {
	case p.sentVersion != m.self.version:
		p.sentVersion, p.resendAfter = m.self.version, max(m.set.Failover/16, time.Duration(4+len(m.members))*2*time.Millisecond)
	case !m.due(p.resendAt):
		return false
	default:
		p.resendAfter = min(p.resendAfter*3/2, time.Second)
	}
	p.resendAt = m.now + p.resendAfter
	m.due(p.resendAt)
	return true
}
