// Package bulk is the stage of holding for groups with bulk: true. It holds their addresses
// as local routes, merged into prefixes. Adding or renewing an ordinary address costs the
// kernel more for each one that its link has already, and a route does not.
//
// The stage stands around the one for ordinary addresses, and gives that all other bindings.
// The election does not know which form an address has. So a reload changes the form with
// no move, and an address that a route cannot serve is held in the ordinary way.
package bulk

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/bulk/ndp"
	"vipd/internal/config"
	"vipd/internal/hold"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// Something that keeps removing routes gets no more of our time than this allows.
const checkPause = 10 * time.Millisecond

// Ordinary is the stage that puts addresses on links.
type Ordinary interface {
	hold.Stage
	hold.Verifier
	// Holds reports whether the kernel had b at the last look.
	Holds(b election.Binding) bool
}

// Keeping is what the stage needs from the daemon.
type Keeping struct {
	Mark     uint32
	Log      *slog.Logger
	Problems *problem.Board
	Config   func() *config.Config
	// Progress is called whenever the kernel has answered.
	Progress func()
	// Missing is told of addresses that left the kernel without an order.
	Missing func([]netip.Addr)
	// VerifySoon asks for a call of Verify, once no order is waiting.
	VerifySoon func()
}

// Stage holds each address in the form that suits it.
type Stage struct {
	Keeping
	ordinary Ordinary
	routes   *routes
	answers  *ndp.Responder
	choice   choice
	removals io.Closer // nil until there are routes to watch

	plain   leases                    // the ordinary addresses, once their leases are known
	round   []election.Binding        // the routes' part of the round under way
	fresh   []election.Binding        // routes added since the last round ended
	leftOut map[election.Binding]bool // see noteLeftOut
	retry   bool                      // a round has ended since the kernel refused a route
	checked time.Time
}

// New returns a stage that has not yet touched the kernel.
func New(k Keeping, ordinary Ordinary) *Stage {
	routes := newRoutes(k.Mark, k.Progress)
	s := &Stage{
		Keeping: k, ordinary: ordinary, routes: routes, choice: choice{Keeping: k, table: &routes.table},
		plain: leases{}, leftOut: map[election.Binding]bool{},
	}
	s.answers = ndp.New(ndp.Options{
		Port: routes.table.Port(), Log: k.Log, Gone: s.unanswered,
		Report: func(table, groups error) {
			k.Problems.Set(problem.BulkNotPrepared, table)
			k.Problems.Set(problem.BulkNotAnswered, groups)
		},
	})
	return s
}

// Follow prepares for the addresses that this host may come to hold. It runs beside the keeper, in one goroutine.
func (s *Stage) Follow(snap *snapshot.Snapshot) {
	var expected []election.Binding
	var wanted bool
	for i, g := range snap.Config.Groups {
		if !g.Bulk || !snap.Selects(0, g.Name) {
			continue
		}
		wanted = true
		for _, a := range snap.Groups[i].Addresses {
			if a.Addr.Is6() && a.Located != 0 {
				expected = append(expected, election.Binding{Prefix: netip.PrefixFrom(a.Addr, a.Addr.BitLen()), Link: a.Located})
			}
		}
	}
	s.answers.Expect(expected)
	if wanted && s.choice.firewall.look() {
		s.VerifySoon()
	}
}

// Adopt takes over the routes of the set, and removes the cluster's other ones.
func (s *Stage) Adopt(set []election.Binding) error {
	serving, err := s.routes.list(bothFamilies)
	if err != nil {
		return err
	}
	routed, plain := hold.Split(set, func(b election.Binding) bool { return !serving[b].IsZero() })
	if err := s.ordinary.Adopt(plain); err != nil {
		return err
	}
	for _, b := range routed {
		s.routes.held[b] = serving[b]
	}
	s.answers.Adopt(s.routes.held.remaining())
	if len(routed) > 0 {
		s.ordinary.Release(routed) // the last process may have died while it changed their form
		if err := s.watch(); err != nil {
			return err
		}
	}
	s.prepare()
	return s.check()
}

func (s *Stage) watch() (err error) {
	if s.removals == nil {
		s.removals, err = local.WatchRemovals(s.VerifySoon)
	}
	return err
}

// Close leaves all in place for the next process. At a stop, it leaves nothing.
func (s *Stage) Close(stop bool) {
	if s.removals != nil {
		_ = s.removals.Close()
	}
	if !stop {
		s.answers.Close()
		return
	}
	s.deleteLeaseLink()
	if err := s.answers.Remove(); err != nil {
		s.Log.Warn("cannot remove the answers to NDP for bulk addresses", "error", err)
	}
}

// Acquire adds all routes at once, and then the ordinary addresses.
func (s *Stage) Acquire(ctx context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	s.choice.refresh()
	s.forgetLeftOut(set)
	routed, plain := hold.Split(set, func(b election.Binding) bool {
		return s.routes.holds(b) || !s.ordinary.Holds(b) && s.choice.wantsRoute(b)
	})
	if len(routed) > 0 {
		until := time.Now().Add(lease)
		added, failed := s.addRoutes(next.Wanted(routed), func(election.Binding) time.Time { return until })
		next.Ready(added)
		plain = slices.Concat(plain, failed)
	}
	if len(plain) > 0 {
		s.ordinary.Acquire(ctx, plain, lease, notingNext{next, s.plain, lease})
	}
	s.report()
}

// notingNext notes the leases of ordinary addresses.
type notingNext struct {
	hold.Next
	plain leases
	lease time.Duration
}

func (n notingNext) Ready(batch []election.Binding) {
	for _, b := range batch {
		n.plain[b] = time.Now().Add(n.lease)
	}
	n.Next.Ready(batch)
}

// addRoutes leaves nothing behind of the addresses that fail.
func (s *Stage) addRoutes(set []election.Binding, until func(election.Binding) time.Time) (added, failed []election.Binding) {
	s.lose(s.routes.dropExpired())
	if len(s.routes.held) == 0 {
		s.routes.held = make(leases, len(set)) // to grow it would delay a failover
	}
	var longest time.Time
	for _, b := range set {
		if s.routes.held[b] = until(b); until(b).After(longest) {
			longest = until(b)
		}
	}
	failure := hold.Failure{Set: set, Cause: s.watch()}
	if failure.Cause == nil {
		failure = s.routes.write(in(set))
	}
	failed, added = hold.Split(set, in(failure.Set))
	s.choice.routeFailed(failed, "add a route", failure.Cause)
	if err := s.answers.Acquire(added, time.Until(longest)); err != nil {
		var unanswered []election.Binding
		added, unanswered = hold.Split(added, isIPv4)
		s.choice.routeFailed(unanswered, "have the kernel answer NDP", err)
		failed = slices.Concat(failed, unanswered)
	}
	if len(failed) > 0 {
		s.removeRoutes(failed)
	}
	s.fresh = append(s.fresh, added...)
	return added, failed
}

// removeRoutes returns those of the set that the kernel may still serve.
func (s *Stage) removeRoutes(set []election.Binding) hold.Failure {
	for _, b := range set {
		delete(s.routes.held, b)
	}
	if len(s.routes.held) == 0 {
		s.fresh = nil
	}
	var failure hold.Failure
	if err := s.answers.Release(set); err != nil {
		_, v6 := hold.Split(set, isIPv4)
		failure = hold.Failure{Set: slices.Clone(v6), Cause: err}
	}
	if len(s.routes.inKernel)+len(s.routes.merged) > 0 {
		s.lose(s.routes.dropExpired())
		failure.Join(s.routes.write(nil))
	}
	failure.Set, _ = hold.Split(set, in(failure.Set))
	return failure
}

// Release removes the addresses, in whichever form they are.
func (s *Stage) Release(set []election.Binding) (failed hold.Failure) {
	_, plain := hold.Split(set, func(b election.Binding) bool { return s.routes.holds(b) && !s.ordinary.Holds(b) })
	failed = s.removeRoutes(set)
	for _, b := range plain {
		delete(s.plain, b)
	}
	s.forgetLeftOut(set)
	if len(plain) > 0 {
		failed.Join(s.ordinary.Release(plain))
	}
	s.report()
	return failed
}

// Renew renews ordinary addresses a batch at a time, and all routes at the end of the round.
func (s *Stage) Renew(r hold.Renewal) (failed hold.Failure) {
	s.forgetLeftOut(r.Set)
	var routed []election.Binding
	routed, r.Set = hold.Split(r.Set, s.routes.holds)
	s.round = append(s.round, routed...)
	if len(r.Set) > 0 || r.First && len(s.plain) > 0 {
		until := time.Now().Add(r.Lease)
		failed = s.ordinary.Renew(r)
		for _, b := range r.Set {
			if s.ordinary.Holds(b) && !slices.Contains(failed.Set, b) {
				s.plain[b] = until
			}
		}
	}
	if r.Last {
		failed.Join(s.renewRoutes(r.Lease))
		s.noteLeftOut()
		s.round, s.fresh, s.retry = nil, nil, len(s.choice.failures) > 0
		if toRoutes, toPlain := s.misshapen(); s.retry || len(toRoutes)+len(toPlain) > 0 {
			s.VerifySoon()
		}
		s.report()
	}
	return failed
}

// renewRoutes needs no listing, since it adds no route. It skips what has expired.
func (s *Stage) renewRoutes(lease time.Duration) hold.Failure {
	if len(s.round) == 0 {
		return hold.Failure{}
	}
	s.expire()
	set, _ := hold.Split(s.round, s.routes.holds)
	failed := s.routes.renew(set, lease)
	before := len(s.routes.held)
	if len(failed.Set) > 0 {
		_ = s.check() // those that are gone are missing instead
	}
	if s.expire(); len(s.routes.held) < before {
		set, _ = hold.Split(set, s.routes.holds)
	}
	if err := s.answers.Renew(set, lease); err != nil {
		_, v6 := hold.Split(set, isIPv4)
		failed.Join(hold.Failure{Set: v6, Cause: err})
	}
	failed.Set, _ = hold.Split(failed.Set, s.routes.holds)
	return failed
}

// expire reports the addresses whose leases have ended, and removes what is left of their routes.
func (s *Stage) expire() {
	if expired := s.routes.dropExpired(); len(expired) > 0 {
		s.routes.write(nil) // the next check tries again
		s.lose(expired)
	}
}

// unanswered takes addresses for which the kernel has stopped answering NDP.
func (s *Stage) unanswered(addrs []netip.Addr) {
	gone := election.NewSet(addrs...)
	for b := range s.routes.held {
		if gone.Contains(b.Prefix.Addr()) {
			s.routes.held[b] = time.Time{}
		}
	}
	s.expire()
}

// Verify looks for what has been removed, and changes the form of a batch of addresses.
func (s *Stage) Verify() {
	s.ordinary.Verify()
	if len(s.routes.held)+len(s.routes.inKernel) > 0 {
		time.Sleep(checkPause - time.Since(s.checked))
		if err := s.check(); err != nil {
			s.Log.Warn("cannot check the bulk addresses", "error", err)
		}
	}
	if s.retry { // only now, so that status keeps its warning until the new try has a result
		s.retry, s.choice.failures = false, nil
	}
	s.convert()
	s.prepare()
	s.report()
}

// check reports the addresses that are gone, and removes the routes that are left over.
func (s *Stage) check() error {
	s.checked = time.Now()
	lost, err := s.routes.dropLost()
	if err != nil {
		return err
	}
	s.lose(append(lost, s.routes.dropExpired()...))
	s.routes.write(nil) // the next check tries again
	return nil
}

func (s *Stage) lose(set []election.Binding) {
	if len(set) == 0 {
		return
	}
	s.Missing(slices.SortedFunc(slices.Values(hold.Addrs(set)), netip.Addr.Compare))
}

// prepare makes the lease link ahead of a failover, or deletes it if the file no longer needs it.
func (s *Stage) prepare() {
	if s.choice.refresh(); s.choice.families.V4 {
		_ = s.choice.readyIPv4() // a holder reports the error
	} else if !s.routes.families().V4 {
		s.deleteLeaseLink()
	}
}

func (s *Stage) deleteLeaseLink() {
	if !s.routes.table.HasLeaseLink() {
		return
	}
	if err := s.routes.table.DeleteLeaseLink(); err != nil {
		s.Log.Warn("cannot delete the link for bulk addresses", "error", err)
	}
}

func (s *Stage) report() { s.Problems.Set(problem.BulkNotUsed, s.choice.trouble(maps.Keys(s.plain))) }

// in returns a test for the members of a set.
func in(set []election.Binding) func(election.Binding) bool {
	has := make(map[election.Binding]bool, len(set))
	for _, b := range set {
		has[b] = true
	}
	return func(b election.Binding) bool { return has[b] }
}
