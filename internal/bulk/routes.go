package bulk

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/hold"
	"vipd/internal/nlbatch"
)

// tick is how much earlier than ours the kernel's coarse clock may end a lease.
const tick = 20 * time.Millisecond

// routes keeps the kernel's local routes in step with a set of addresses.
type routes struct {
	table    local.Table
	progress func()
	held     leases
	merged   []span // held, as of the last write
	inKernel map[local.Route]bool
	leased   bool // the lease link may have its address
}

func newRoutes(mark uint32, progress func()) *routes {
	return &routes{table: local.Table{Mark: mark}, progress: progress, held: leases{}, inKernel: map[local.Route]bool{}}
}

func (r *routes) holds(b election.Binding) bool {
	_, held := r.held[b]
	return held
}

// families are those that have routes.
func (r *routes) families() (of local.Families) {
	for route := range r.inKernel {
		of.Include(route.Prefix.Addr())
	}
	return of
}

// list reads the kernel's routes, and returns the addresses that they serve.
func (r *routes) list(of local.Families) (leases, error) {
	began := time.Now()
	listing, err := r.table.List(of)
	if r.progress(); err != nil {
		return nil, err
	}
	clear(r.inKernel)
	serving := make(leases, len(r.held))
	for route, left := range listing {
		is4 := route.Prefix.Addr().Is4()
		r.inKernel[route], r.leased = true, r.leased || is4
		if !is4 && left <= 0 {
			continue
		}
		for _, b := range bindings(route) {
			if until := began.Add(left); until.After(serving[b]) {
				serving[b] = until
			}
		}
	}
	return serving, nil
}

// dropLost forgets the addresses that the kernel no longer serves, and returns them.
func (r *routes) dropLost() ([]election.Binding, error) {
	serving, err := r.list(r.families())
	if err != nil {
		return nil, err
	}
	return r.drop(func(b election.Binding, _ time.Time) bool { return serving[b].IsZero() }), nil
}

// dropExpired forgets the addresses whose leases have ended, and returns them. It must
// precede each write, which would otherwise bring them back.
func (r *routes) dropExpired() []election.Binding {
	now := time.Now().Add(tick)
	return r.drop(func(_ election.Binding, until time.Time) bool { return !now.Before(until) })
}

func (r *routes) drop(test func(election.Binding, time.Time) bool) (dropped []election.Binding) {
	for b, until := range r.held {
		if test(b, until) {
			dropped = append(dropped, b)
			delete(r.held, b)
		}
	}
	return dropped
}

// write adds the routes that are missing, and only then removes those that are not wanted.
// So an address loses no packet when its prefix is split or merged. The routes of an address
// for which rewrite is true are written even if they seem to be there.
//
// The failure has the addresses of each route that is not as it should be.
func (r *routes) write(rewrite func(election.Binding) bool) (failed hold.Failure) {
	stale := maps.Clone(r.inKernel)
	var v4, v6 []span
	var until4 time.Time
	r.merged = routesFor(r.held)
	for _, s := range r.merged {
		due := !r.inKernel[s.Route] || rewrite != nil && slices.ContainsFunc(bindings(s.Route), rewrite)
		delete(stale, s.Route)
		if !due {
			continue
		}
		if s.Prefix.Addr().Is4() {
			v4 = append(v4, s)
		} else {
			v6 = append(v6, s)
		}
	}
	for b, until := range r.held {
		if isIPv4(b) && until.After(until4) {
			until4 = until
		}
	}
	r.add(v4, until4, &failed)
	r.add(v6, time.Time{}, &failed)
	// A stale route may be all that serves an address whose new route has failed.
	for _, b := range failed.Set {
		for bits := b.Prefix.Bits(); bits >= 0 && len(stale) > 0; bits-- {
			wider, _ := b.Prefix.Addr().Prefix(bits)
			if route := (local.Route{Prefix: wider, Link: b.Link}); stale[route] {
				delete(stale, route)
				noteRoute(&failed, route, failed.Cause)
			}
		}
	}
	r.remove(slices.Collect(maps.Keys(stale)), &failed)
	if until4.IsZero() && r.leased {
		r.leased = false
		r.send([]nlbatch.Request{r.table.EndLease()}) // it expires anyway
	}
	return failed
}

// add writes routes of one family. For IPv4, each system call first sets the lease to end at
// until4. A route that came after the end of the lease would never expire.
func (r *routes) add(all []span, until4 time.Time, failed *hold.Failure) {
	for part := range slices.Chunk(all, nlbatch.Size-1) {
		requests := make([]nlbatch.Request, 0, len(part)+1)
		if !until4.IsZero() {
			requests, r.leased = append(requests, r.table.Lease(time.Until(until4))), true
		}
		for _, s := range part {
			requests = append(requests, r.table.Add(s.Route, time.Until(s.until)))
		}
		errs := r.send(requests)
		var noLease error
		if !until4.IsZero() {
			noLease, errs = errs[0], errs[1:]
		}
		for i, s := range part {
			if errs[i] == nil {
				r.inKernel[s.Route] = true
			}
			noteRoute(failed, s.Route, cmp.Or(noLease, errs[i]))
		}
	}
}

func (r *routes) remove(all []local.Route, failed *hold.Failure) {
	requests := make([]nlbatch.Request, len(all))
	for i, route := range all {
		requests[i] = r.table.Remove(route)
	}
	for i, err := range r.send(requests) {
		if err == nil || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENODEV) {
			delete(r.inKernel, all[i])
		} else {
			noteRoute(failed, all[i], err)
		}
	}
}

// renew gives a set of held addresses a new lease. It adds no route.
func (r *routes) renew(set []election.Binding, lease time.Duration) (failed hold.Failure) {
	until := time.Now().Add(lease)
	v4, v6 := hold.Split(set, isIPv4)
	if len(v4) > 0 {
		if err := r.send([]nlbatch.Request{r.table.Lease(lease)})[0]; err != nil {
			failed.Join(hold.Failure{Set: v4, Cause: err})
		}
	}
	if len(v6) > 0 {
		spans := r.renewedIPv6(set, until)
		requests, now := make([]nlbatch.Request, len(spans)), time.Now()
		for i, s := range spans {
			requests[i] = r.table.Renew(s.Route, s.until.Sub(now))
		}
		for i, err := range r.send(requests) {
			noteRoute(&failed, spans[i].Route, err)
		}
	}
	// A renewal that a stall has made late counts for nothing.
	now, didFail := time.Now().Add(tick), in(failed.Set)
	for _, b := range set {
		if now.Before(r.held[b]) && !didFail(b) {
			r.held[b] = until
		}
	}
	return failed
}

// renewedIPv6 returns the IPv6 routes as they are to be once a set lasts until then.
func (r *routes) renewedIPv6(set []election.Binding, until time.Time) (spans []span) {
	if len(set) == len(r.held) { // the usual case, which needs no sorting
		spans = make([]span, 0, len(r.merged))
		for _, s := range r.merged {
			spans = append(spans, span{s.Route, until})
		}
	} else {
		renewed := maps.Clone(r.held)
		for _, b := range set {
			renewed[b] = until
		}
		spans = routesFor(renewed)
	}
	return slices.DeleteFunc(spans, func(s span) bool { return s.Prefix.Addr().Is4() })
}

// send returns an error, or nil, for each request.
func (r *routes) send(requests []nlbatch.Request) []error {
	results, err := nlbatch.Send(unix.NETLINK_ROUTE, requests)
	r.progress()
	errs := make([]error, len(requests))
	for i := range errs {
		if errs[i] = err; err == nil {
			errs[i] = results[i].Err
		}
	}
	return errs
}

func noteRoute(failed *hold.Failure, route local.Route, err error) {
	if err != nil {
		failed.Set, failed.Cause = append(failed.Set, bindings(route)...), err
	}
}
