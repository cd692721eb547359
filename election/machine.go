// Package election decides which host holds which address. It is a state
// machine with no clock, goroutine or I/O: time and events come in through Step,
// and what to do goes out as a Plan. docs/how-it-works.md gives the rules.
package election

import (
	"net/netip"
	"slices"
	"time"
)

// instant is a reading of this host's monotonic clock. Step adds epoch to it, so
// that zero, for "never", is long ago.
type instant = time.Duration

const (
	epoch    = 10_000 * time.Hour
	maxSleep = 500 * time.Millisecond

	// A starting host takes no free address for settleMin, so that hosts started
	// together share evenly, and waits up to settleMax for absent peers.
	settleMin = time.Second
	settleMax = 3 * time.Second
	// goodbyeWait bounds the wait for peers to acknowledge that this host left.
	goodbyeWait = 200 * time.Millisecond
)

// Start is what a daemon knows when it starts.
type Start struct {
	Self     HostID
	Instance uint64 // random, and not zero
	Settings Settings
	Memory   Memory
	Links    []Link
	Leases   []Lease // what an earlier process left in the kernel
	Peers    PeersListed
}

// Machine is one host's part in the election. One goroutine at a time may use it.
type Machine struct {
	set      Settings
	instance uint64
	memory   Memory

	now, wake, started instant
	resumed            instant // when the last stall of this process ended
	plan               Plan

	phase      Phase
	leftAt     instant
	restarting bool

	self    *member
	members []*member // the others, sorted by id
	byID    map[HostID]*member
	roster
	links  []*link
	groups []*group
	slots  []*slot // sorted by address
	byAddr map[netip.Addr]*slot

	// reassess and dirty ask for this host's eligibility, and for the placement,
	// to be worked out again. Their At twins ask for it later. A step that sets
	// none of them does no work for each address.
	reassess, dirty     bool
	reassessAt, dirtyAt instant
	behind              bool // news waits for dirtyAt
	decided             instant
	newcomer            instant // when we last met a host
	groupRecords        []GroupRecord
	highest             uint64  // counter seen in any claim
	stirred             instant // when the candidates last changed
	leaving             bool    // some address is looking for a successor
	urgentVacancy       bool    // some address has lost its holder, and has no new one
	preemptAt           instant // after a planned move has failed

	probing  []*slot
	watches  []*watch
	contests []*contest
	vigil
	outbox
	leases
	counts Counts
}

// New makes a machine. Nothing happens until the first Step.
func New(now time.Duration, s Start) *Machine {
	m := &Machine{
		instance: s.Instance,
		memory:   s.Memory,
		now:      now + epoch,
		phase:    Starting,
		self:     &member{id: s.Self, rec: &Record{}},
		byID:     map[HostID]*member{},
		byAddr:   map[netip.Addr]*slot{},
	}
	m.started, m.wake = m.now, m.now
	Configured{s.Settings}.apply(m)
	LinksChanged{s.Links}.apply(m)
	s.Peers.apply(m)
	m.adopt(s.Leases)
	return m
}

// Step advances the machine to now, a monotonic time, and applies the events.
// With no event it only runs the timers.
func (m *Machine) Step(now time.Duration, events ...Event) Plan {
	m.plan = Plan{Send: m.plan.Send[:0], Frames: m.plan.Frames[:0]}
	m.now = max(m.now, now+epoch)
	if late := m.now - m.wake; late > m.set.Failover/8 {
		m.excuse(late)
	}
	m.wake = m.now + maxSleep

	for _, e := range events {
		e.apply(m)
	}
	m.tickPhase()
	m.tickMembers()
	m.tickLinks()
	m.tickWatches()
	m.tickContests()
	m.decide()
	m.tickInquiries()
	m.tickAnnouncements()
	m.tickVigil()
	m.decide()
	m.tickLease()
	m.sendMessages()

	m.plan.Lease = m.lease()
	m.plan.Sleep = m.wake - m.now
	return m.plan
}

// due reports whether t has come, and otherwise has the machine woken then.
func (m *Machine) due(t instant) bool {
	if t <= m.now {
		return true
	}
	m.wake = min(m.wake, t)
	return false
}

// passed is due for the timers that decide looks at.
func (m *Machine) passed(t instant) bool {
	if t <= m.now {
		return true
	}
	m.dirtyAt = min(m.dirtyAt, t)
	return false
}

// excuse keeps a stall of this process from being counted against others, and
// distrusts what the wire said before it.
func (m *Machine) excuse(stall time.Duration) {
	if stall > m.set.Failover/3 {
		m.resumed = m.now
	}
	if stall > m.grace() {
		m.stirred = m.now
	}
	if stall > m.inquiryWindow() {
		m.askAgain()
	}
	for _, p := range m.members {
		p.excused += stall
	}
	for _, l := range m.links {
		l.excused, l.excusedAt = l.excused+stall, m.now
	}
}

// grace is how long a host gets to act before another acts for it. It has a
// floor because, unlike a probe, it depends on a daemon being scheduled.
func (m *Machine) grace() time.Duration { return max(m.set.Failover, 100*time.Millisecond) }

func (m *Machine) setPhase(p Phase) {
	m.phase, m.reassess = p, true
}

func (m *Machine) tickPhase() {
	switch m.phase {
	case Starting:
		alone := len(m.members) == 0 && m.unresolved == 0
		absent := m.unresolved > 0 || slices.ContainsFunc(m.members, func(p *member) bool { return p.rec == nil })
		// In a crowd, hosts that act on different lists of members go for the same addresses.
		arriving := len(m.members) >= crowd && (!m.due(m.newcomer+settleMin) ||
			slices.ContainsFunc(m.members, func(p *member) bool { return p.rec == nil && !p.listed }))
		if alone || m.due(m.started+settleMin) && (!absent || m.due(m.started+settleMax)) && !arriving ||
			m.due(m.started+m.settleLimit()) {
			m.setPhase(Running)
		}
	case Left:
		unaware := slices.ContainsFunc(m.members, func(p *member) bool { return p.present() && p.have < m.self.version })
		m.plan.Done = !unaware || m.due(m.leftAt+goodbyeWait)
	}
}

func (Stop) apply(m *Machine) {
	if m.phase < Stopping {
		m.restarting = false
		m.setPhase(Stopping)
	}
}

func (e Drain) apply(m *Machine) {
	m.memory.Drained, m.memory.Forced = e.On, e.On && e.Force
	m.reassess = true
}

// Memory is what the daemon should store.
func (m *Machine) Memory() Memory {
	mem := m.memory
	mem.Last = slices.Clone(mem.Last)
	return mem
}
