// Package standing judges this host: in each group, is it a candidate, how does it
// rank, and must it give up what it holds? The answers go into its record, and
// every host places by them.
//
// All kinds of eligibility meet in rank.go. Whether the host can reach an address's
// network is a medium's business, and comes in as the Trouble of a Location.
package standing

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/life"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Verdict is the state of a group's checks.
type Verdict uint8

// The verdicts.
const (
	Pending Verdict = iota
	Passing
	Failing
)

// Memory is what must outlast a reboot.
type Memory struct {
	Drained bool
	Forced  bool         // the drain releases what nobody can take
	Last    []netip.Addr // the addresses last held in per-node groups
	Pinned  []netip.Addr // the addresses that an operator moved here
	// Tombstones are kept by the table of members.
	Tombstones []record.Tombstone
	// Generation is the highest of any route so far. The medium for routes keeps it.
	Generation uint64
}

// Standing is this host's standing in all groups.
type Standing struct {
	clock   *timing.Clock
	catalog *catalog.Catalog
	life    *life.Life

	memory    Memory
	groups    map[string]*group
	refusals  map[*catalog.Entry]*refusal
	endpoints endpoints

	lastTrial     uint64
	trialsChanged bool

	// The last assessment, and when it no longer holds.
	locations catalog.Column[medium.Location]
	records   []record.GroupRecord
	outdated  bool
	expiry    timing.Timer
}

// group is this host's state in one group. It outlasts new settings.
type group struct {
	*catalog.Group
	verdict Verdict
	detail  string
	judged  bool // its checks have had a verdict since this process started
	// failedAt is the first failed run of its checks, while verdict is Failing.
	failedAt timing.Instant

	// withoutQuorum says why this host could not serve the group, if that has a quorum.
	withoutQuorum record.Reason

	weights  weights
	service  service
	flaps    flaps
	fitSince timing.Instant
	record   *record.GroupRecord
}

// New starts from what an earlier process stored.
func New(clock *timing.Clock, cat *catalog.Catalog, l *life.Life, memory Memory) *Standing {
	return &Standing{clock: clock, catalog: cat, life: l, memory: memory, refusals: map[*catalog.Entry]*refusal{}}
}

// Configured follows new settings in the catalog.
func (s *Standing) Configured() {
	groups := make(map[string]*group, len(s.catalog.Groups()))
	for _, spec := range s.catalog.Groups() {
		g := s.groups[spec.Name]
		if g == nil {
			g = &group{}
		}
		if hadNoChecks := g.Group != nil && !g.Checked; hadNoChecks && spec.Primary {
			g.verdict, g.judged = Pending, false // it passed only for lack of them
		}
		g.Group = spec
		if !spec.Checked {
			g.verdict, g.judged = Passing, true
		}
		if spec.WeighEvery == 0 {
			g.weights = weights{}
		}
		if !spec.OnTrial {
			g.service = service{}
		}
		if !spec.Quorum {
			g.withoutQuorum = record.Reason{}
		}
		groups[spec.Name] = g
	}
	s.trialsChanged = s.trialsChanged || s.lastTrial > 0 // some may have left the file
	s.groups = groups
	maps.DeleteFunc(s.refusals, func(e *catalog.Entry, _ *refusal) bool { return s.catalog.Dropped(e) })
	for _, r := range s.refusals {
		r.forgiven = true
	}
	s.Reassess()
}

// Checked takes a verdict on a group's checks, and reports whether it is the first.
func (s *Standing) Checked(name string, verdict Verdict, detail string, failingFor time.Duration) (first bool) {
	g := s.groups[name]
	if g == nil || !g.Checked {
		return false
	}
	first = !g.judged && verdict != Pending
	if g.verdict != Failing {
		g.failedAt = s.clock.After(-failingFor)
	}
	g.verdict, g.detail, g.judged = verdict, detail, g.judged || first
	s.Reassess()
	return first
}

// Drain drains or resumes this host.
func (s *Standing) Drain(on, force bool) {
	s.memory.Drained, s.memory.Forced = on, on && force
	s.Reassess()
}

// QuorumSays takes the reason why this host could not serve a group with a quorum, or none.
func (s *Standing) QuorumSays(name string, why record.Reason) {
	if g := s.groups[name]; g.withoutQuorum != why {
		g.withoutQuorum = why
		s.Reassess()
	}
}

// Remember makes e the address that this host last had in e's per-node group.
func (s *Standing) Remember(e *catalog.Entry) {
	replaced := func(a netip.Addr) bool { return e.Group.Addrs.Contains(a) || !s.catalog.Has(a) }
	s.memory.Last = append(slices.DeleteFunc(slices.Clone(s.memory.Last), replaced), e.Addr)
	s.Reassess()
}

// RememberPins replaces the list of pinned addresses. It changes no standing.
func (s *Standing) RememberPins(addrs []netip.Addr) { s.memory.Pinned = addrs }

// Memory is what the daemon should store.
func (s *Standing) Memory() Memory {
	memory := s.memory
	memory.Last, memory.Pinned = slices.Clone(memory.Last), slices.Clone(memory.Pinned)
	return memory
}

// Drained reports whether an operator has taken this host out.
func (s *Standing) Drained() bool { return s.memory.Drained }

// Judged reports whether g's checks have had a verdict since this process started.
func (s *Standing) Judged(g *catalog.Group) bool { return s.groups[g.Name].judged }

// Passing reports whether g's checks pass.
func (s *Standing) Passing(g *catalog.Group) bool {
	return s.groups[g.Name].verdict == Passing && !s.backingOff(s.groups[g.Name])
}

// FailedAt is the first failed run of the checks for which an address leaves g. It is Never
// if it leaves for another cause.
func (s *Standing) FailedAt(g *catalog.Group, why record.Cause) timing.Instant {
	switch code := record.Code(why); {
	case g != nil && (code == record.Unhealthy || code == record.NotPrimary):
		return s.groups[g.Name].failedAt
	case g != nil && code == record.BackingOff:
		return s.groups[g.Name].service.failedAt
	}
	return timing.Never
}

// Records are this host's standing in each group, as last assessed.
func (s *Standing) Records() []record.GroupRecord { return s.records }

// In is the one of them for g.
func (s *Standing) In(g *catalog.Group) *record.GroupRecord { return s.groups[g.Name].record }

// Location is where this host would put e, and why it cannot. It is zero for an orphan.
func (s *Standing) Location(e *catalog.Entry) medium.Location { return s.locations.Get(e) }

// Reassess says that something which Assess reads has changed.
func (s *Standing) Reassess() { s.outdated = true }

// Due reports whether Assess must run.
func (s *Standing) Due() bool { return s.outdated || s.expiry.Expired(s.clock.Now()) }

// Deadline is when Assess must run, even with no news.
func (s *Standing) Deadline() timing.Instant { return s.expiry.Deadline() }

// Assess works out the records from where the media would put each address. It
// reports whether they have changed.
func (s *Standing) Assess(locations medium.Locations) (changed bool) {
	s.outdated = false
	s.expiry.Clear(s.clock.Now())
	for _, e := range s.catalog.Entries() {
		s.locations.Set(e, locations[e])
	}
	records := make([]record.GroupRecord, len(s.catalog.Groups()))
	for i, spec := range s.catalog.Groups() {
		g := s.groups[spec.Name]
		g.record = &records[i]
		*g.record = record.GroupRecord{Name: g.Name, Mode: g.Mode, Terms: g.Terms, Last: s.last(g), Quorum: g.Quorum}
		g.record.Pool, g.record.Endpoints = g.Pool, s.readyIn(g)
		for _, e := range g.Entries {
			s.applyRefusal(e)
			addOffer(g.record, e.Addr, s.Location(e))
		}
		s.lower(g)
		s.rank(g)
	}
	changed = !reflect.DeepEqual(records, s.records)
	s.records = records
	return changed
}

// reassessAt has the assessment made again at t, unless t has come.
func (s *Standing) reassessAt(t timing.Instant) {
	if !s.clock.Reached(t) {
		s.expiry.At(t)
	}
}

func (s *Standing) last(g *group) netip.Addr {
	if i := slices.IndexFunc(s.memory.Last, g.Addrs.Contains); i >= 0 && g.Mode == record.PerNode {
		return s.memory.Last[i]
	}
	return netip.Addr{}
}
