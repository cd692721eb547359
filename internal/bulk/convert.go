package bulk

import (
	"context"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/hold"
)

// convertBatch is how many addresses change their form before orders and renewals get a turn.
const convertBatch = 128

// ownRouteWait is how long a batch waits for the kernel before orders get a turn.
const ownRouteWait = 250 * time.Millisecond

// misshapen returns up to a batch of the addresses whose form should change, each way.
func (s *Stage) misshapen() (toRoutes, toPlain []election.Binding) {
	s.choice.refresh()
	now := time.Now()
	for b, until := range s.plain {
		if len(toRoutes) == convertBatch {
			break
		}
		shouldBeRoute := !s.leftOut[b] && s.choice.wantsRoute(b)
		if shouldBeRoute && s.ordinary.Holds(b) && now.Before(until) {
			toRoutes = append(toRoutes, b)
		}
	}
	for b, until := range s.routes.held {
		if len(toPlain) == convertBatch {
			break
		}
		shouldBePlain := s.leftOut[b] || s.choice.wantsPlain(b)
		if shouldBePlain && now.Before(until) {
			toPlain = append(toPlain, b)
		}
	}
	return toRoutes, toPlain
}

// noteLeftOut ends a round. It finds the routes that the election holds and does not renew,
// as when their checks have no verdict. Routes share their leases, so each of those becomes
// an ordinary address. Otherwise it would last as long as the rest in IPv4, and take the
// rest of its prefix with it in IPv6. A fresh route may just have come too late for the round.
func (s *Stage) noteLeftOut() {
	if renewed, _ := hold.Split(s.round, s.routes.holds); len(renewed) == len(s.routes.held) {
		return
	}
	accountedFor := in(slices.Concat(s.round, s.fresh))
	for b := range s.routes.held {
		if !accountedFor(b) {
			s.leftOut[b] = true
		}
	}
}

func (s *Stage) forgetLeftOut(set []election.Binding) {
	for _, b := range set {
		delete(s.leftOut, b)
	}
}

// convert changes the form of a batch. Each address keeps its lease, and has its new form
// before it loses the old one. It must follow a look at the kernel.
func (s *Stage) convert() {
	toRoutes, toPlain := s.misshapen()
	var added []election.Binding
	if len(toRoutes) > 0 {
		added, _ = s.addRoutes(toRoutes, func(b election.Binding) time.Time { return s.plain[b] })
		var undone []election.Binding
		undone, added = hold.Split(added, in(s.ordinary.Release(added).Set))
		s.removeRoutes(undone)
		for _, b := range added {
			delete(s.plain, b)
		}
	}
	if changed := len(added) + s.makePlain(toPlain); changed > 0 {
		s.VerifySoon()
	}
}

// makePlain returns how many of the set it has made ordinary addresses.
func (s *Stage) makePlain(set []election.Binding) int {
	if len(set) == 0 {
		return 0
	}
	byLease := map[time.Duration][]election.Binding{}
	for _, b := range set {
		if left := time.Until(s.routes.held[b]).Round(time.Second); left > 0 {
			byLease[left] = append(byLease[left], b)
		} else if s.leftOut[b] {
			s.routes.held[b] = time.Time{} // too little is left for a lease of its own
		}
	}
	s.expire()
	var done converted
	for lease, part := range byLease {
		s.ordinary.Acquire(context.Background(), part, lease, notingNext{&done, s.plain, lease})
	}
	if len(done) == 0 {
		return 0
	}
	if !awaitOwnRoutes(done) {
		for _, b := range done {
			delete(s.plain, b) // they are still routes, and are added again
		}
		s.VerifySoon()
		return 0
	}
	s.removeRoutes(done) // the next check removes what stays
	return len(done)
}

// awaitOwnRoutes reports whether new addresses can do without our routes. IPv6 leaves an
// address's local route to a work queue, which can lag on a busy host.
func awaitOwnRoutes(set []election.Binding) bool {
	deadline := time.Now().Add(ownRouteWait)
	for _, b := range set {
		for !isIPv4(b) && local.Serves(b.Prefix.Addr()) {
			if time.Now().After(deadline) {
				return false
			}
			time.Sleep(time.Millisecond)
		}
	}
	return true
}

// converted collects the addresses that the ordinary stage has added. The rest stay routes.
type converted []election.Binding

func (*converted) Wanted(batch []election.Binding) []election.Binding { return batch }
func (c *converted) Ready(batch []election.Binding)                   { *c = append(*c, batch...) }
func (*converted) Refuse([]election.Binding, error)                   {}
