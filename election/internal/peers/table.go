// Package peers keeps this host's exchange with each member: the handshake, the
// pings that show who answers, and the copying of records. It knows nothing of who
// holds what. It reports what it learns as News.
//
// A member that stops answering is first silent, and after a second or so away.
// Neither frees its addresses. Only a medium can find it lost.
package peers

import (
	"net/netip"
	"reflect"
	"slices"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const maxMembers = 1024

// Table is this host and all the members that it knows.
type Table struct {
	clock  *timing.Clock
	listen func(News)

	self        *Member
	others      []*Member // sorted by id
	byID        map[record.HostID]*Member
	inFile      []record.HostID // cluster.peers, with the members' other addresses
	listed      []record.HostID // the same, less the forgotten hosts
	unresolved  int
	discovering bool
	newcomer    timing.Instant // when a member last sent its first record

	stamp      timing.Instant // of our newest message
	patrolAt   timing.Instant
	patrolTurn int
	outbox     []Envelope
	stale      uint64
	hurried    bool // see FlushHurried

	forgetting
}

// New makes a table with only this host in it. instance tells this run of the
// daemon from the next. listen is called as each piece of news arises.
func New(clock *timing.Clock, self record.HostID, instance uint64, listen func(News)) *Table {
	return &Table{
		clock: clock, listen: listen, byID: map[record.HostID]*Member{},
		self:       &Member{id: self, instance: instance, record: &record.Record{}},
		forgetting: forgetting{sum: tombstones{}.sum()},
	}
}

// Self is this host.
func (t *Table) Self() *Member { return t.self }

// Others are all members except this host, sorted by id.
func (t *Table) Others() []*Member { return t.others }

// Find returns one of the others, or nil.
func (t *Table) Find(id record.HostID) *Member { return t.byID[id] }

// Any reports whether one of the others passes the test.
func (t *Table) Any(test func(*Member) bool) bool { return slices.ContainsFunc(t.others, test) }

// Unresolved is how many names in cluster.peers do not resolve.
func (t *Table) Unresolved() int { return t.unresolved }

// AnyListed reports whether one of the file's peers passes the test.
func (t *Table) AnyListed(test func(record.HostID) bool) bool {
	return slices.ContainsFunc(t.listed, test)
}

// SetDiscovering says whether this host looks for members that no file lists.
func (t *Table) SetDiscovering(on bool) { t.discovering = on }

// Discovering reports what SetDiscovering said.
func (t *Table) Discovering() bool { return t.discovering }

// AnyUnknown reports whether this host expects members that it has no address for. A
// host that discovers expects at least one.
func (t *Table) AnyUnknown() bool { return t.unresolved > 0 || t.discovering && len(t.others) == 0 }

// AnyOutOfTouch reports whether some host may be running where we cannot hear it.
func (t *Table) AnyOutOfTouch() bool { return t.AnyUnknown() || t.Any((*Member).Away) }

// LastNewcomer is when a member last sent its first record.
func (t *Table) LastNewcomer() timing.Instant { return t.newcomer }

// AllUpToDate reports whether every present member has our current record.
func (t *Table) AllUpToDate() bool {
	return !t.Any(func(p *Member) bool { return p.Present() && p.have < t.self.version })
}

// Stale counts the messages that were dropped as repeated, overtaken or replayed.
func (t *Table) Stale() uint64 { return t.stale }

// Configured follows new settings, in which this host has the given name.
func (t *Table) Configured(name string) {
	t.self.name, t.self.hash = name, record.HashName(name)
	for _, p := range t.others {
		p.renamed = nil
	}
}

// Publish makes r our record, as a new version if it differs from the last.
func (t *Table) Publish(r *record.Record) {
	if !reflect.DeepEqual(r, t.self.record) {
		t.self.record = r
		t.self.version++
	}
}

// List takes the file's peers, and how many of its names do not resolve.
func (t *Table) List(ids []record.HostID, unresolved int) {
	t.inFile = ids
	ids = slices.DeleteFunc(slices.Clone(ids), t.tombstones.gone)
	t.listed, t.unresolved = ids, unresolved
	t.forget(func(p *Member) bool { return p.listed && p.record == nil && !slices.Contains(ids, p.id) })
	for _, p := range t.others {
		p.listed = false
	}
	for _, id := range ids {
		if p := t.meet(id); p != nil {
			p.listed = true
		}
	}
	for _, p := range slices.Clone(t.others) {
		t.absorbAliases(p)
	}
	t.report(Relisted, nil)
}

// absorbAliases lets p stand for the listed peers that are only its other addresses. A file
// may list a host once for each family or link, and its daemon answers on one of them.
func (t *Table) absorbAliases(p *Member) {
	if p.record == nil {
		return
	}
	for _, l := range p.record.Links {
		for _, own := range l.Addrs {
			alias := t.byID[netip.AddrPortFrom(own.Addr(), p.id.Port())]
			if neverAnswered := alias != nil && alias.instance == 0; neverAnswered && alias.listed {
				p.listed = true
				t.forget(func(q *Member) bool { return q == alias })
			}
		}
	}
}

// Discover takes memberlist's word that a host may be a member.
func (t *Table) Discover(id record.HostID) {
	if t.tombstones.gone(id) {
		return // that word may be old. A host that runs shakes hands by itself.
	}
	if p := t.meet(id); p != nil {
		p.dead, p.ask = false, !p.Left()
		t.report(Discovered, p)
	}
}

// GiveUp takes memberlist's death notice.
func (t *Table) GiveUp(id record.HostID) {
	// A host that we only heard of is no loss. If it returns, it is discovered anew.
	t.forget(func(p *Member) bool { return p.id == id && p.record == nil && !p.listed })
	if p := t.byID[id]; p != nil {
		p.dead, p.ask = true, !p.Left()
		t.report(Died, p)
	}
}

// meet finds or adds a member. It returns nil for this host, and if the table is full.
func (t *Table) meet(id record.HostID) *Member {
	if p := t.byID[id]; p != nil {
		return p
	}
	if id == t.self.id || !id.IsValid() || len(t.others) >= maxMembers {
		return nil
	}
	p := &Member{id: id, name: id.String(), met: t.clock.Now(), heartbeat: heartbeat{ask: true}}
	i, _ := slices.BinarySearchFunc(t.others, id, func(p *Member, id record.HostID) int { return p.id.Compare(id) })
	t.others, t.byID[id] = slices.Insert(t.others, i, p), p
	t.clock.Resize(len(t.others))
	t.doubtIfForgotten(p)
	t.report(Met, p)
	return p
}

func (t *Table) forget(gone func(*Member) bool) {
	var forgotten []*Member
	for _, p := range t.others {
		if gone(p) {
			forgotten = append(forgotten, p)
		}
	}
	for _, p := range forgotten {
		t.others = slices.DeleteFunc(t.others, func(q *Member) bool { return q == p })
		delete(t.byID, p.id)
		t.clock.Resize(len(t.others))
		t.report(Forgotten, p)
	}
}

// obsolete reports whether p is long gone, or is the former self of a host that is
// back on a new address.
func (t *Table) obsolete(p *Member) bool {
	if !p.away && !p.Left() {
		return false
	}
	replaces := func(q *Member) bool { return q.Responsive() && sameMachine(p, q) }
	if p.record != nil && (sameMachine(p, t.self) || t.Any(replaces)) {
		return true
	}
	return !p.listed && !p.remembered && t.clock.Since(max(p.met, p.confirmed, p.kernelAnswered)) > timing.ForgetAfter
}

// MemberState is how a member looks from here.
type MemberState string

// The states.
const (
	Alive    MemberState = "alive"
	Silent   MemberState = "silent" // it does not answer gossip
	Dead     MemberState = "dead"   // nor does its kernel answer, or memberlist has given it up
	Departed MemberState = "left"
)

// State sums p up for status.
func (t *Table) State(p *Member) MemberState {
	switch {
	case p.Left():
		return Departed
	case (p.lost || p.GivenUp()) && !t.OnWire(p):
		return Dead
	case !p.Present():
		return Silent
	}
	return Alive
}

// OnWire reports whether p's kernel has answered lately.
func (t *Table) OnWire(p *Member) bool { return t.clock.Since(p.kernelAnswered) < timing.OnWireFor }

// Quiet is how long p has not answered.
func (t *Table) Quiet(p *Member) time.Duration { return t.clock.Since(max(p.confirmed, p.met)) }

// Outdated is for how long p, which answers, has had a newer record than our copy.
func (t *Table) Outdated(p *Member) time.Duration {
	if p.outdatedAt == timing.Never || p.away {
		return 0
	}
	return t.clock.Since(p.outdatedAt)
}
