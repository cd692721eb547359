package netif

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/order"
)

// firstIPv6Metric puts an IPv6 route before the host's own, as IPv4's default of 0 does. At
// the kernel's default it would share the traffic with them. Egress may need the one below.
const firstIPv6Metric = 2

// routing is what the held groups want in the kernel.
type routing struct {
	routes []wantedRoute
	rules  []config.Rule
}

type wantedRoute struct {
	route
	text  string // as the file has it
	early bool   // its group belongs on one host, and has not all arrived
}

// meets reports whether r, in the kernel, is a route of the file. That may leave the link open.
func (r route) meets(want wantedRoute) bool {
	sameWay := r.via == want.via && r.link == cmp.Or(want.link, r.link) && r.source == want.source
	return sameWay && r.dst == want.dst && r.table == want.table && r.metric == want.metric
}

func (s *Routing) wanted() (want routing, failure error) {
	links := linkIndexes{}
	for _, g := range s.file().Groups {
		if len(g.Routes)+len(g.Rules) == 0 {
			continue
		}
		var held []election.Binding
		for _, a := range g.Addresses {
			if b, ok := s.held[a.Addr]; ok {
				held = append(held, b)
			}
		}
		if held == nil {
			continue
		}
		early := g.Mode == config.Together && len(held) < len(g.Addresses)
		for _, r := range g.Routes {
			if resolved, err := s.resolve(r, held, links); err != nil {
				failure = cmp.Or(failure, fmt.Errorf("add the route %s: %w", r, err))
			} else {
				want.routes = append(want.routes, wantedRoute{resolved, r.String(), early})
			}
		}
		want.rules = append(want.rules, g.Rules...)
	}
	// A gateway may be reached only by one of the routes that have none.
	order.Stable(want.routes, func(a, b wantedRoute) int { return cmp.Compare(a.via.BitLen(), b.via.BitLen()) })
	return want, failure
}

// linkIndexes asks the kernel once for each name.
type linkIndexes map[string]int

// of is 0 for a link that does not exist.
func (known linkIndexes) of(name string) int {
	if _, asked := known[name]; !asked {
		known[name] = 0
		if link, err := netlink.LinkByName(name); err == nil {
			known[name] = link.Attrs().Index
		}
	}
	return known[name]
}

// resolve puts a route of the file in the kernel's terms. held are its group's addresses here.
func (s *Routing) resolve(r config.Route, held []election.Binding, links linkIndexes) (route, error) {
	out := route{dst: r.To, via: r.Via, source: r.Source, metric: r.Metric, proto: s.Monitor.mark.protocol()}
	if r.Table != config.MainTable {
		out.table = r.Table
	}
	if r.Interface != "" {
		if out.link = links.of(r.Interface); out.link == 0 {
			return out, fmt.Errorf("there is no link named %s", r.Interface)
		}
	}
	bringsGateway := func(b election.Binding) bool {
		return b.Prefix.Contains(r.Via) && !r.Via.IsLinkLocalUnicast() && b.Link == cmp.Or(out.link, b.Link)
	}
	if i := slices.IndexFunc(held, bringsGateway); i >= 0 {
		// The subnet is on the address's own link, which may be a macvlan.
		out.link = s.macs.kernelLink(held[i])
		if r.To.Addr().Is4() {
			// The kernel would choose this source anyway. Naming it ends the route with the lease.
			out.source = cmp.Or(r.Source, held[i].Prefix.Addr())
		}
	}
	switch {
	case r.To.Addr().Is6():
		out.metric = cmp.Or(r.Metric, firstIPv6Metric)
	case !r.Via.IsValid():
		out.scope = unix.RT_SCOPE_LINK
	}
	out.path = pathBy(out.link, r.Via)
	return out, nil
}
