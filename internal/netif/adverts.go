package netif

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/hold"
)

// Adverts is the stage of holding that gives each routed address a route, for a routing daemon to
// export. It writes one only while the kernel has the address. A route is never replaced: the new
// one is added and then the old one deleted, so a router always has one of them.
type Adverts struct {
	Keeping
	addresses *RoutedAddresses
	routing   *Routing // status has one problem for the routes of both

	metrics map[netip.Addr]uint32 // as ordered; 0 is no route
	leases  map[netip.Addr]time.Time
	written map[netip.Addr][]advert // that may be in the kernel
	failing map[netip.Addr]error
}

// NewAdverts returns a stage that has not yet touched the kernel. It must follow addresses.
func NewAdverts(k Keeping, addresses *RoutedAddresses, routing *Routing) *Adverts {
	return &Adverts{
		Keeping: k, addresses: addresses, routing: routing,
		metrics: map[netip.Addr]uint32{}, leases: map[netip.Addr]time.Time{},
		written: map[netip.Addr][]advert{}, failing: map[netip.Addr]error{},
	}
}

// Adopt keeps the routes of the addresses that are still here, and removes the rest.
func (s *Adverts) Adopt(set []election.Binding) error {
	defer s.report()
	if s.addresses.link == 0 {
		return nil
	}
	found, err := listAdverts(s.addresses.link)
	if err != nil {
		return err
	}
	onLink, err := s.addresses.listAddresses()
	if err != nil {
		return err
	}
	s.written = found
	adopted := election.NewSet(routedAddrs(set)...)
	for _, a := range onLink {
		addr := a.Prefix.Addr()
		if !adopted.Contains(addr) {
			continue
		}
		s.leases[addr] = time.Now().Add(a.valid)
		// If the last process died while it changed the metric, routers use the lower one.
		for _, r := range found[addr] {
			s.metrics[addr] = min(cmp.Or(s.metrics[addr], r.metric), r.metric)
		}
	}
	s.apply(s.known(), changesOnly)
	return nil
}

func routedAddrs(set []election.Binding) []netip.Addr {
	routed, _ := hold.Split(set, isRouted)
	return hold.Addrs(routed)
}

// known lists the addresses that are held, or may have a route.
func (s *Adverts) known() []netip.Addr {
	addrs := slices.Collect(maps.Keys(s.leases))
	for addr := range s.written {
		if _, held := s.leases[addr]; !held {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// Route changes the routes of the addresses that are held, and keeps the metrics for the others.
func (s *Adverts) Route(routes []election.Route) {
	var addrs []netip.Addr
	for _, r := range routes {
		for addr := range r.Addrs.All() {
			s.metrics[addr], addrs = r.Metric, append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	s.apply(slices.Compact(addrs), changesOnly)
	s.report()
}

// Acquire refuses an address whose route cannot be written. No client would find it.
func (s *Adverts) Acquire(_ context.Context, set []election.Binding, lease time.Duration, next hold.Next) {
	addrs := routedAddrs(set)
	if len(addrs) == 0 {
		next.Ready(set)
		return
	}
	for _, addr := range addrs {
		s.leases[addr] = time.Now().Add(lease)
	}
	s.apply(addrs, everyRoute)
	refused, ready := hold.Split(set, func(b election.Binding) bool { return b.Routed && s.failing[b.Prefix.Addr()] != nil })
	if len(refused) > 0 {
		cause := s.failing[refused[0].Prefix.Addr()]
		s.withdraw(hold.Addrs(refused))
		next.Refuse(refused, fmt.Errorf("cannot %v", cause)) //nolint:errorlint // a bare errno would not say what failed
	}
	s.report()
	next.Ready(ready)
}

// Renew extends the IPv6 routes, and puts back what is missing.
func (s *Adverts) Renew(r hold.Renewal) hold.Failure {
	addrs := routedAddrs(r.Set)
	for _, addr := range addrs {
		if _, held := s.leases[addr]; held {
			s.leases[addr] = time.Now().Add(r.Lease)
		}
	}
	if s.apply(addrs, everyRoute); r.Last {
		s.apply(s.known(), changesOnly)
		s.report()
	}
	return hold.Failure{}
}

// Verify puts back what is missing, and follows the file.
func (s *Adverts) Verify() {
	s.apply(s.known(), everyRoute)
	s.report()
}

// Release removes the routes. A failure shows in status, and must not keep an address on two hosts.
func (s *Adverts) Release(set []election.Binding) hold.Failure {
	addrs := routedAddrs(set)
	for _, addr := range addrs {
		delete(s.metrics, addr)
	}
	s.withdraw(addrs)
	s.report()
	return hold.Failure{}
}

func (s *Adverts) withdraw(addrs []netip.Addr) {
	for _, addr := range addrs {
		delete(s.leases, addr)
	}
	s.apply(addrs, changesOnly)
}

// wanted is the route that an address should have now, if any, and how long it is to last.
// An IPv4 route that was written after its link's last lease had ended would never go.
func (s *Adverts) wanted(addr netip.Addr) (r advert, life time.Duration, ok bool) {
	r = advert{link: s.addresses.link, table: s.addresses.file().Announce.Table, metric: s.metrics[addr]}
	life = time.Until(s.leases[addr])
	return r, life, r.metric != 0 && life > 0 && s.addresses.Holds(routedBinding(addr))
}

func (s *Adverts) report() {
	failure := s.addresses.failure
	if failure == nil && len(s.failing) > 0 {
		addrs := slices.Collect(maps.Keys(s.failing))
		cause := s.failing[slices.MinFunc(addrs, netip.Addr.Compare)]
		failure = fmt.Errorf("advertise %s as it should be: %w", election.NewSet(addrs...), cause)
	}
	s.routing.reportAdverts(failure)
}
