package connections

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"vipd/election"
	"vipd/internal/flows"
)

// A holder surveys the kernel's tables now and then. That costs about 5 µs for each entry, and
// misses nothing. For connections: keep it also adds, between surveys, those that have begun.
const (
	surveyEvery = 4 * time.Second
	youngEvery  = 500 * time.Millisecond
	// The wait between surveys is at least this multiple of the time that the last one took.
	usualRest = 20
	// hurriedRest takes its place while the kernel's news of young connections has gaps.
	hurriedRest = 6
	// The list of an address that is leaving is rid of the connections that have closed since the
	// last survey. A successor is waiting for it, so only this many are looked up, and loosened.
	mostToConfirm = 20_000
)

// lister is the holder's side.
type lister struct {
	roles    func() *roles
	supplies *supplies
	failures *failures
	limit    int
	wake     signal
	newcomer atomic.Bool // some standby may lack the last lists

	// What the lists have lacked since the last survey began.
	full, masquerades atomic.Bool

	// Only run uses the rest.
	last  map[netip.Addr]*list // each address with keep has one, and the others unless it is empty
	young young
	lull  lull
	// toLoosen is how many more entries this round has the time to loosen.
	toLoosen int
	// surveyDue is when the next survey is, and hurriedDue when it may be if young has a gap.
	surveyDue, hurriedDue time.Time
}

// follow has lists made at once where a standby is waiting for them.
func (l *lister) follow(old, next *roles) {
	for id, now := range next.standbys {
		if now != old.standbys[id] {
			l.newcomer.Store(true)
			l.wake.raise()
		}
	}
	for addr, now := range next.byAddr {
		if !now.isListed() {
			continue
		}
		was := old.byAddr[addr]
		if begins := !was.isListed() || was.keep != now.keep; begins || now.keep && now.claim != was.claim {
			l.wake.raise()
			return
		}
	}
}

func (r role) isListed() bool { return r.serves() && len(r.standbys) > 0 }

func isListed(_ netip.Addr, r role) bool { return r.isListed() }

// needs sums up the addresses that are listed.
type needs struct {
	any, keep bool
	// Of those with keep, one is leaving, or has had no survey.
	leaving, unsurveyed bool
}

func (l *lister) needs(now *roles) (n needs) {
	for addr, r := range now.byAddr {
		if n.any = n.any || r.isListed(); r.isListed() && r.keep {
			n.keep, n.leaving = true, n.leaving || r.claim == election.Leaving
			n.unsurveyed = n.unsurveyed || l.last[addr] == nil || !l.young.following()
		}
	}
	return n
}

func (l *lister) run(ctx context.Context) {
	defer l.young.stop()
	var due <-chan time.Time // nil while this host has nothing to list
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-l.wake:
			if due == nil { // resetting is in no hurry, and the host may be busy adding addresses
				l.surveyDue = time.Now().Add(surveyEvery)
			}
		}
		now := l.roles()
		n := l.needs(now)
		l.round(now, n)
		switch {
		case n.keep:
			due = time.After(youngEvery)
		case n.any:
			due = time.After(time.Until(l.surveyDue))
		default:
			due = nil
		}
	}
}

func (l *lister) round(now *roles, n needs) {
	began := time.Now()
	s := newSurvey(now, isListed, l.last, l.limit)
	l.toLoosen = mostToConfirm
	if n.keep {
		l.failures.note(l.young.read(s))
	} else {
		l.young.stop()
	}
	hurried := l.young.gap && (n.leaving || !began.Before(l.hurriedDue))
	usual := !began.Before(l.surveyDue) && !n.leaving // a survey may take longer than a successor waits
	if l.newcomer.Swap(false) {
		for addr, last := range l.last {
			l.offer(addr, last)
		}
	}
	switch {
	case usual || hurried || n.unsurveyed || !n.any:
		l.survey(s)
	case n.keep && !l.young.gap:
		l.addYoung(s)
	}
	l.supplies.retain(l.roles())
}

// survey makes a new list for each address that this host serves.
func (l *lister) survey(s *survey) {
	l.young.restart()
	s.lull = &l.lull
	l.failures.note(s.read(nil, func(flows.Flow) {}))
	took := time.Since(s.at)
	l.surveyDue, l.hurriedDue = s.at.Add(max(surveyEvery, usualRest*took)), s.at.Add(hurriedRest*took)
	l.full.Store(s.leftOut > 0)
	l.masquerades.Store(s.masquerades)
	for addr, r := range s.roles.byAddr {
		if r.isListed() && r.keep { // its standbys expect to hear from this host
			s.lists[addr] = s.listOf(addr)
		}
		// Any other empty list is news only once.
		if s.lists[addr] != nil || l.last[addr].size() > 0 {
			l.offer(addr, s.listOf(addr))
		}
	}
	l.last = s.lists
}

// addYoung brings the lists of the addresses with keep up to date.
func (l *lister) addYoung(s *survey) {
	l.failures.note(l.young.addTo(s))
	l.full.CompareAndSwap(false, s.leftOut > 0)
	// An address that comes back needs a survey.
	maps.DeleteFunc(l.last, func(addr netip.Addr, _ *list) bool { return !s.roles.byAddr[addr].isListed() })
	toConfirm := mostToConfirm
	for addr, last := range l.last {
		if !s.roles.byAddr[addr].keep {
			continue
		}
		young := s.listOf(addr)
		maps.DeleteFunc(young.conns, func(c connection, _ struct{}) bool { return last.has(c) })
		if young.leaving && last.size() <= toConfirm {
			toConfirm -= last.size()
			last = last.stillOpen()
		}
		l.last[addr] = last.with(young.conns, young.at, young.leaving)
		l.offer(addr, l.last[addr])
	}
}

// offer leaves out an address that has left meanwhile. That has had its last list.
func (l *lister) offer(addr netip.Addr, next *list) {
	r := l.roles().byAddr[addr]
	if !r.serves() {
		return
	}
	// Once the successor has this list, some packets of a connection may pass it, and others this host.
	// Strict tracking would not translate those, and this host's kernel would answer them with a reset.
	if r.keep && next.leaving && next.size() <= l.toLoosen {
		l.toLoosen -= next.size()
		l.failures.note(flows.Loosen(slices.Collect(next.notIn(nil))))
	}
	l.supplies.offer(addr, next, r.recipients()...)
}
