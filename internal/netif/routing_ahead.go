package netif

import (
	"context"
	"time"

	"vipd/election"
	"vipd/internal/hold"
)

// routesAhead is Routing's share of the work before the addresses. Clients can come before any
// announcement: the kernel answers their requests, and a macvlan's first frame moves its MAC.
// So the addresses that bring a subnet go first, then the routes, and then the other addresses.
type routesAhead struct{ routing *Routing }

// Ahead returns a stage that must come before the addresses. It leaves all else to s.
func (s *Routing) Ahead() hold.Stage { return routesAhead{s} }

func (routesAhead) Adopt([]election.Binding) error          { return nil }
func (routesAhead) Renew(hold.Renewal) hold.Failure         { return hold.Failure{} }
func (routesAhead) Release([]election.Binding) hold.Failure { return hold.Failure{} }

func (a routesAhead) Acquire(_ context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	s := a.routing
	routed, others := s.routed(set)
	if next.Ready(others); len(routed) == 0 {
		return
	}
	first, rest := hold.Split(routed, bringsRoutableSubnet)
	next.Ready(first)
	if rest = next.Wanted(rest); len(rest) == 0 {
		return
	}
	s.add(rest)
	s.lease = lease
	want, _ := s.wanted()
	_, _ = s.addRoutes(want.routes), s.setRules(want.rules) // Finish tries again, and reports what still fails
	next.Ready(rest)
}

func bringsRoutableSubnet(b election.Binding) bool {
	return !b.Prefix.IsSingleIP() && !b.Prefix.Addr().IsLinkLocalUnicast()
}
