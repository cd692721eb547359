package netif

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/problem"
	"vipd/internal/prose"
)

const (
	maxDependents = 64
	// maxListed is the largest table that is looked through again and again. A larger one is
	// a routing daemon's, which puts its routes back itself.
	maxListed = 10_000
	// hookTime is how long on_acquire gets to put such routes back, before status names them.
	hookTime = time.Second
	// A listing of the routes is followed by a rest that is this many times as long.
	listingRest = 20
)

// dependents are other people's routes on a link whose only IPv4 addresses are ours. When
// the last of those goes, Linux drops the link's routes in every table, and tells nobody.
// They are not ours to put back. But a holder without them may serve nobody, so status says so.
//
// IPv6 routes stay when a link's addresses go.
type dependents struct {
	Keeping
	sole map[int]netip.Addr // for each such link, the first of our addresses
	// routeLink is no such link. Other routes on it are a routing daemon's copies of ours.
	routeLink int

	seen       map[config.Route]netip.Addr // at the last review, and the address that each needs
	lost       map[config.Route]netip.Addr // seen before that address came back, and not since
	returnedAt time.Time
	restUntil  time.Time
	tooMany    bool // routes, so there are no more reviews
}

// listed takes all addresses of the links that have one of ours.
func (d *dependents) listed(all []address) {
	d.sole = map[int]netip.Addr{}
	hasOwn := map[int]bool{}
	for _, a := range all {
		switch addr := a.Prefix.Addr(); {
		case !addr.Is4() || a.Link == d.routeLink:
		case !a.ours(d.Monitor.mark):
			hasOwn[a.Link] = true
		case !d.sole[a.Link].IsValid():
			d.sole[a.Link] = addr
		}
	}
	maps.DeleteFunc(d.sole, func(link int, _ netip.Addr) bool { return hasOwn[link] })
}

// returned takes addresses that are being added. Their routes from before are now due.
func (d *dependents) returned(set []election.Binding) {
	for r, needs := range d.seen {
		if hasAddr(set, needs) {
			d.lost[r], d.returnedAt = needs, time.Now()
		}
	}
}

// released takes addresses that have been removed. A host that does not hold lacks nothing.
func (d *dependents) released(set []election.Binding) {
	if len(d.lost) > 0 {
		maps.DeleteFunc(d.lost, func(_ config.Route, needs netip.Addr) bool { return hasAddr(set, needs) })
		d.report()
	}
}

func hasAddr(set []election.Binding, a netip.Addr) bool {
	return slices.ContainsFunc(set, func(b election.Binding) bool { return b.Prefix.Addr() == a })
}

// review follows a listing of the addresses.
func (d *dependents) review() {
	began := time.Now()
	if len(d.sole)+len(d.lost) == 0 || d.tooMany || began.Before(d.restUntil) {
		return
	}
	d.Monitor.holdMore()
	now, present, err := d.list()
	d.restUntil = time.Now().Add(listingRest * time.Since(began))
	if d.tooMany {
		d.seen, d.lost = nil, nil
		d.report()
	}
	if err != nil || d.tooMany {
		return
	}
	if d.seen == nil {
		d.seen, d.lost = map[config.Route]netip.Addr{}, map[config.Route]netip.Addr{}
	}
	// An address that has gone since its listing has taken its routes, and those must be remembered.
	maps.DeleteFunc(d.seen, func(_ config.Route, needs netip.Addr) bool { return present[needs] })
	for r, needs := range now {
		if delete(d.lost, r); needs.IsValid() {
			d.seen[r] = needs
		}
	}
	if time.Since(d.returnedAt) > hookTime {
		d.report()
	}
}

// list returns the routes that depend on an address of ours, or were lost. It also says
// which of those addresses the kernel still had.
func (d *dependents) list() (routes map[config.Route]netip.Addr, present map[netip.Addr]bool, err error) {
	routes, present = map[config.Route]netip.Addr{}, map[netip.Addr]bool{}
	ours := []uint8{unix.RTPROT_KERNEL, shadowProtocol, standInProtocol, d.Monitor.mark.protocol()}
	listed := 0
	err = routeQuery{family: unix.AF_INET}.each(func(b routeMessage) bool {
		d.Progress()
		if listed++; listed > maxListed {
			d.tooMany = true
			return false
		}
		r, _ := parseAnyRoute(b)
		if b[7] == unix.RTN_LOCAL && r.dst.IsSingleIP() {
			present[r.dst.Addr()] = true
		}
		key := config.Route{To: r.dst, Via: r.via, Table: cmp.Or(r.table, config.MainTable)}
		depends := d.sole[r.link].IsValid() && !slices.Contains(ours, r.proto)
		if depends && len(routes) < maxDependents {
			routes[key] = d.sole[r.link]
		} else if _, lost := d.lost[key]; lost {
			routes[key] = netip.Addr{} // it is back, perhaps as one of the file's
		}
		return true
	})
	return routes, present, err
}

func (d *dependents) report() {
	if len(d.lost) == 0 {
		d.Problems.Set(problem.RoutesLost, nil)
		return
	}
	var routes []string
	for r := range d.lost {
		routes = append(routes, r.String())
	}
	slices.Sort(routes)
	d.Problems.Set(problem.RoutesLost, fmt.Errorf("Linux dropped routes that vipd did not add when %s, its link's only address, was away. They are still missing: %s", //nolint:staticcheck // Linux is a name
		election.NewSet(slices.Collect(maps.Values(d.lost))...), prose.List(routes)))
}
