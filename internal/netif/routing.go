package netif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hold"
	"vipd/internal/problem"
)

const (
	// routeSlack makes an IPv6 route outlast its address, which can expire a second late.
	routeSlack = 2 * time.Second
	// The links of one group are taken one by one. A route may fail until its link has its
	// address, so for this long that is no problem.
	groupArrives = time.Second
)

// Routing is the stage of holding that keeps a group's routes and rules in the kernel, for as
// long as this host holds an address of the group. It touches only those that carry its mark.
//
// A route that fails does not refuse the addresses. The same mistake in the file would fail
// on every host, and the addresses may serve well enough without it.
type Routing struct {
	Keeping
	file func() *config.Config
	macs *VirtualMACs

	held      map[netip.Addr]election.Binding
	waiting   []election.Binding // for Finish
	waitUntil time.Time
	lease     time.Duration
	changedAt time.Time

	routes   map[route]bool // that may be in the kernel; true once it has had them
	rules    []config.Rule
	hasRules bool // the kernel may have some

	failure, advertFailure error
	shown                  string
}

// NewRouting returns a stage that has not yet touched the kernel. It must follow macs. file
// gives the settings as they are at the time, and Verify applies a change of them.
func NewRouting(k Keeping, macs *VirtualMACs, file func() *config.Config) *Routing {
	return &Routing{Keeping: k, file: file, macs: macs, held: map[netip.Addr]election.Binding{}, routes: map[route]bool{}}
}

// Adopt keeps what an earlier process left for the addresses that are still here, and removes the rest.
func (s *Routing) Adopt(set []election.Binding) error {
	s.add(set)
	s.lease, s.hasRules = s.file().Cluster.Lease, true
	want, _ := s.wanted()
	err := routeQuery{protocol: s.Monitor.mark.protocol()}.each(func(b routeMessage) bool {
		s.Progress()
		have, _ := parseAnyRoute(b)
		if i := slices.IndexFunc(want.routes, have.meets); i >= 0 {
			have = want.routes[i].route
		}
		s.routes[have] = true
		return true
	})
	if err != nil {
		s.Log.Warn("cannot look for the routes of an earlier run", "error", err)
	}
	s.apply()
	return nil
}

func (s *Routing) add(set []election.Binding) {
	for _, b := range set {
		s.held[b.Prefix.Addr()] = b
	}
	s.changedAt = time.Now()
}

// Acquire keeps back the addresses of groups with routes or rules. A route may need any of them.
func (s *Routing) Acquire(_ context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	s.add(set)
	s.lease = lease
	routed, others := s.routed(set)
	if len(routed) > 0 {
		s.waiting, s.waitUntil = append(s.waiting, routed...), time.Time{}
	}
	next.Ready(others)
}

// routed parts a set by whether an address's group has routes or rules.
func (s *Routing) routed(set []election.Binding) (routed, others []election.Binding) {
	var addrs []netip.Addr
	for _, g := range s.file().Groups {
		if len(g.Routes)+len(g.Rules) == 0 {
			continue
		}
		for _, a := range g.Addresses {
			addrs = append(addrs, a.Addr)
		}
	}
	ofRoutedGroups := election.NewSet(addrs...)
	return hold.Split(set, func(b election.Binding) bool { return ofRoutedGroups.Contains(b.Prefix.Addr()) })
}

// Finish adds the routes and rules, and lets their addresses be announced. While a route waits
// for an address of its group, clients that came would be told that there is no way. But that
// address may stay with another host until this one serves the rest, so the wait is short.
func (s *Routing) Finish() (ready []election.Binding, again time.Duration) {
	if len(s.waiting) == 0 {
		return nil, 0
	}
	awaitsAddress := s.apply()
	if s.waitUntil.IsZero() { // from now, or a slow kernel would use it up while the next order is queued
		s.waitUntil = time.Now().Add(min(s.file().Cluster.Failover/2, groupArrives))
	}
	if left := time.Until(s.waitUntil); awaitsAddress && left > 0 {
		return nil, left
	}
	ready, s.waiting = s.waiting, nil
	return ready, 0
}

// Renew extends the IPv6 routes, and puts back what is missing.
func (s *Routing) Renew(r hold.Renewal) hold.Failure {
	if s.lease = r.Lease; r.First {
		s.apply()
	}
	return hold.Failure{}
}

// Verify puts back what is missing, and follows the file.
func (s *Routing) Verify() { s.apply() }

// Release removes the routes and rules of the groups that are left with no address. A failure
// shows in status. It must not keep an address on two hosts.
func (s *Routing) Release(set []election.Binding) hold.Failure {
	s.macs.awaitReports(set) // those clients need the routes too
	for _, b := range set {
		if s.held[b.Prefix.Addr()] == b {
			delete(s.held, b.Prefix.Addr())
		}
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(b election.Binding) bool { return s.held[b.Prefix.Addr()] != b })
	s.changedAt = time.Now()
	s.apply()
	return hold.Failure{}
}

// apply makes the kernel have what the held groups want, and no more. It reports whether a
// route is missing whose group has not all arrived.
func (s *Routing) apply() (awaitsAddress bool) {
	want, failure := s.wanted()
	if len(want.routes)+len(want.rules)+len(s.routes) == 0 && !s.hasRules {
		s.report(failure)
		return false
	}
	if len(want.routes)+len(want.rules) > 0 {
		s.Monitor.holdMore()
	}
	s.report(cmp.Or(failure, s.removeRoutes(want.routes), s.addRoutes(want.routes), s.setRules(want.rules)))
	return slices.ContainsFunc(want.routes, func(r wantedRoute) bool { return r.early && !s.routes[r.route] })
}

func (s *Routing) removeRoutes(want []wantedRoute) (failure error) {
	wanted := make(map[route]bool, len(want))
	for _, r := range want {
		wanted[r.route] = true
	}
	for r := range s.routes {
		if wanted[r] {
			continue
		}
		err := r.send(s.macs.addresses.conn, unix.RTM_DELROUTE, 0, 0)
		if s.Progress(); ignoreGone(err) != nil && !errors.Is(err, unix.ESRCH) {
			failure = cmp.Or(failure, fmt.Errorf("remove the route to %s: %w", r.dst, err))
			continue
		}
		delete(s.routes, r)
	}
	return failure
}

func (s *Routing) addRoutes(want []wantedRoute) (failure error) {
	for _, r := range want {
		err := s.addRoute(r)
		if s.Progress(); errors.Is(err, errHostHasIt) {
			continue
		}
		if err == nil && s.routes[r.route] {
			s.Log.Warn("put a route back", "route", r.text)
		}
		if errors.Is(err, unix.EEXIST) {
			err = nil
		}
		if s.routes[r.route] = err == nil; err != nil && (!r.early || time.Since(s.changedAt) > groupArrives) {
			failure = cmp.Or(failure, r.failed(err))
		}
	}
	return failure
}

func (r wantedRoute) failed(err error) error {
	if r.early {
		return fmt.Errorf("add the route %s, while this host has only a part of its group: %w", r.text, errno(err))
	}
	return fmt.Errorf("add the route %s: %w", r.text, errno(err))
}

var errHostHasIt = errors.New("the host has the same route of its own")

// addRoute reports EEXIST for a route that is there already. Create alone puts an IPv4 route
// before its equals. For an IPv6 route that exists it renews the expiry, whoever added that route.
func (s *Routing) addRoute(r wantedRoute) error {
	create := func(flags netlink.HeaderFlags) error {
		return r.send(s.macs.addresses.conn, unix.RTM_NEWROUTE, netlink.Create|flags, s.lease+routeSlack)
	}
	if r.dst.Addr().Is4() || s.routes[r.route] {
		return create(0)
	}
	if err := create(netlink.Excl); !errors.Is(err, unix.EEXIST) {
		return err
	}
	// Some route has the same network and metric.
	var same bool
	err := routeQuery{family: unix.AF_INET6, table: cmp.Or(r.table, unix.RT_TABLE_MAIN), link: r.link}.each(func(b routeMessage) bool {
		if s.Progress(); b.dst() == r.dst {
			have, _ := parseAnyRoute(b)
			have.source = r.source // the kernel does not compare these
			same = have.proto != r.proto && have.meets(r)
		}
		return !same
	})
	if same {
		return errHostHasIt
	}
	if err != nil {
		return err
	}
	return create(0)
}

// errno leaves out the netlink library's own words.
func errno(err error) error {
	if number, ok := errors.AsType[unix.Errno](err); ok {
		return number
	}
	return err
}

func (s *Routing) setRules(want []config.Rule) error {
	if len(want) == 0 && !s.hasRules {
		return nil
	}
	added, err := s.syncRules(want)
	for _, r := range added {
		if slices.Contains(s.rules, r) {
			s.Log.Warn("put a rule back", "rule", r.String())
		}
	}
	s.rules, s.hasRules = want, len(want) > 0 || err != nil
	return err
}

func (s *Routing) report(failure error) {
	s.failure = failure
	s.show()
}

func (s *Routing) reportAdverts(failure error) {
	s.advertFailure = failure
	s.show()
}

func (s *Routing) show() {
	var text string
	failure := cmp.Or(s.advertFailure, s.failure)
	if failure != nil {
		text = "cannot " + failure.Error()
		failure = errors.New(text)
	}
	if text != s.shown {
		s.shown = text
		s.Problems.Set(problem.RouteFailed, failure)
	}
}
