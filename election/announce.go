package election

import (
	"slices"
	"time"
)

// framesPerStep keeps a step short, so that heartbeats pass between bulk sends.
const framesPerStep = 64

// repeats follow each announcement, for lost packets and slow switches. Some
// devices honour only ARP's request form, and some only the reply.
var repeats = [...]struct {
	after time.Duration
	kind  FrameKind
}{
	{0, AnnouncementReply},
	{100 * time.Millisecond, Announcement},
	{time.Second, AnnouncementReply},
	{3 * time.Second, Announcement},
}

// outbox paces announcements and other frames that come in bulk.
type outbox struct {
	urgent       []*slot // added, and never announced
	queue        []queued
	bursts       []*burst
	reannounceAt instant
	reannounced  instant
	refreshed    instant
	sendAt       instant // the rate limit's clock
}

type queued struct {
	*slot
	of   *claim
	kind FrameKind
	to   MAC
}

type burst struct {
	slots []*slot
	began instant
	next  int
}

// heldOn lists what we hold on a link, or on all.
func (m *Machine) heldOn(l *link) []*slot {
	var held []*slot
	for _, s := range m.slots {
		if c := s.claim; c != nil && c.state == Held && (l == nil || c.link == l) {
			held = append(held, s)
		}
	}
	return held
}

func (m *Machine) enqueue(s *slot, kind FrameKind, to MAC) {
	if c := s.claim; c != nil && c.queued&(1<<kind) == 0 {
		c.queued |= 1 << kind
		m.queue = append(m.queue, queued{s, c, kind, to})
	}
}

func (m *Machine) announce(slots []*slot) {
	for _, s := range slots {
		m.enqueue(s, Announcement, MAC{})
	}
	m.repeat(slots)
}

func (m *Machine) announceOnce(slots []*slot) {
	for _, s := range slots {
		m.enqueue(s, Announcement, MAC{})
		if s.Addr.Is4() {
			m.enqueue(s, AnnouncementReply, MAC{})
		}
	}
}

func (m *Machine) repeat(slots []*slot) {
	const maxBursts = 2048
	if len(slots) > 0 && len(m.bursts) < maxBursts {
		m.bursts = append(m.bursts, &burst{slots: slots, began: m.now})
		m.wake = m.now
	}
}

// reannounceSoon announces everything after a reconnection. It waits until the
// members have had time to say whether they took over meanwhile.
func (m *Machine) reannounceSoon() {
	if m.reannounceAt == 0 && m.count != [2]int{} {
		m.reannounceAt = max(m.now+m.grace()/2, m.reannounced+m.chorus()/4)
	}
}

// chorus is the least time between announcements that all holders make at once, as
// a precaution. Every host must read each frame, so in a crowd they could keep
// members too busy to answer, and that would call for more.
func (m *Machine) chorus() time.Duration {
	const perSecond = 16
	if len(m.members) < crowd || len(m.slots) <= 2*manyAddresses {
		return 0
	}
	return time.Duration(len(m.slots)) * time.Second / perSecond
}

// maySend takes one frame from the allowance.
func (m *Machine) maySend() bool {
	if len(m.plan.Frames) >= framesPerStep {
		m.wake = m.now
		return false
	}
	if m.set.Rate > 0 {
		if !m.due(m.sendAt) {
			return false
		}
		// Catching up by a timer's inaccuracy keeps high rates exact.
		m.sendAt = max(m.sendAt, m.now-2*time.Millisecond) + time.Second/time.Duration(m.set.Rate)
	}
	return true
}

func (m *Machine) tickAnnouncements() {
	for len(m.urgent) > 0 {
		s := m.urgent[0]
		if c := s.claim; c != nil && c.state == Adding && c.inKernel && !c.announced {
			if !m.maySend() {
				return
			}
			m.plan.Frames = append(m.plan.Frames, Frame{Kind: Announcement, Link: c.link.Index, Addr: s.Addr})
			c.announced = true
			m.arrive(c.take)
		}
		m.urgent = m.urgent[1:]
	}
	m.schedule()
	// After a pause another host may have the address. Hear from the members first.
	if len(m.queue) > 0 && !m.due(m.resumed+m.grace()) {
		return
	}
	for len(m.queue) > 0 {
		q := m.queue[0]
		// A late announcement would pull clients back from a new holder.
		if c := q.claim; c == q.of && c.state == Held && (q.kind == Probe || !q.top.beats(m.mine(c))) {
			if !m.maySend() {
				return
			}
			m.plan.Frames = append(m.plan.Frames, Frame{Kind: q.kind, Link: c.link.Index, Addr: q.Addr, Peer: q.to})
		}
		q.of.queued &^= 1 << q.kind
		m.queue = m.queue[1:]
	}
	m.urgent, m.queue = nil, nil
}

// refreshEvery is shorter while a host is out of touch. If that host is lost on the
// far side of a split, nothing will tell us of the heal, and its clients need us.
func (m *Machine) refreshEvery() time.Duration {
	if n := m.count[0] + m.count[1]; n > 0 && m.missesSomeone() {
		return min(m.set.Refresh, max(4*time.Second*time.Duration(1+n/manyAddresses), m.chorus()))
	}
	return m.set.Refresh
}

func (m *Machine) schedule() {
	if m.reannounceAt != 0 && m.due(m.reannounceAt) {
		m.reannounceAt, m.reannounced = 0, m.now
		if held := m.heldOn(nil); len(held) <= manyAddresses && m.chorus() == 0 {
			m.announce(held)
		} else {
			m.announceOnce(held) // this is a precaution, and every holder takes it at once
		}
	}
	if m.set.Refresh > 0 && m.due(m.refreshed+m.refreshEvery()) {
		m.refreshed = m.now
		// With nobody answering we may be deaf, and would only draw clients from a
		// holder that works.
		m.announceOnce(slices.DeleteFunc(m.heldOn(nil), func(s *slot) bool { return !s.claim.link.company && s.claim.link.hosts > 0 }))
	}
	m.bursts = slices.DeleteFunc(m.bursts, func(b *burst) bool {
		for ; b.next < len(repeats) && m.due(b.began+repeats[b.next].after); b.next++ {
			r := repeats[b.next]
			for _, s := range b.slots {
				if s.Addr.Is4() {
					m.enqueue(s, r.kind, MAC{})
				} else if r.after > 0 {
					m.enqueue(s, Announcement, MAC{})
				}
			}
		}
		return b.next == len(repeats)
	})
}
