package netif

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

const (
	// An address is in the kernel, and fit to be a source, a moment after the
	// election has it. So a failure is retried soon, and told only if it lasts.
	egressRetry    = 10 * time.Millisecond
	egressPatience = 7 // tries, with the wait doubling
	// IPv6 routes are renewed once a lease and last this many, to outlast a restart.
	egressLeases = 3
	// Tables that a rule picks for one of this host's addresses are read this often.
	// It is less than the shortest lease.
	egressPoll = time.Second
	// With no news, a large table is read this often.
	largeTableEvery = time.Minute
)

// Egress keeps the held addresses of egress groups the source of outgoing
// connections. With none, it looks once for what an earlier process left.
type Egress struct {
	monitor  *Monitor
	log      *slog.Logger
	problems *problem.Board

	sources atomic.Pointer[[]Source]
	changed chan struct{}
}

// NewEgress returns an Egress that has not yet touched the kernel.
func NewEgress(monitor *Monitor, log *slog.Logger, problems *problem.Board) *Egress {
	return &Egress{monitor: monitor, log: log, problems: problems, changed: make(chan struct{}, 1)}
}

// Update hands over the latest snapshot. It never blocks.
func (e *Egress) Update(snap *snapshot.Snapshot) {
	next := egressSources(snap)
	if old := e.sources.Swap(&next); old == nil || !slices.Equal(*old, next) {
		notify(e.changed)
	}
}

// Run keeps the routes in step from the first Update until ctx ends, and then
// leaves them in place. lease gives cluster.lease as it is at the time.
func (e *Egress) Run(ctx context.Context, lease func() time.Duration) {
	if !await(ctx, e.changed) {
		return
	}
	var state egressState
	var listedAt time.Time
	for failures, quiet := 0, false; ; {
		began, lease, want := time.Now(), lease(), *e.sources.Load()
		var routes <-chan struct{}
		var again <-chan time.Time
		if len(want) > 0 {
			routes, again = e.monitor.Routes, time.After(lease)
		}
		var err error
		if quiet && failures == 0 && state.staysTrue() && began.Sub(listedAt) < largeTableEvery {
			err = state.renew(egressLeases * lease)
		} else {
			state, err = e.set(want, egressLeases*lease, state.interest)
			listedAt = began
		}
		if quiet = false; err == nil {
			failures = 0
			e.problems.Set(problem.EgressFailed, state.off)
			if state.unwatched {
				again = time.After(egressPoll)
			}
		} else {
			again = time.After(min(egressRetry<<min(failures, 10), lease))
			failures++
			e.report(err, failures)
		}
		// On a host with thousands of routes, listing must not take all our time.
		pause(ctx, max(listPause, 4*time.Since(began)))
		select {
		case <-ctx.Done():
			return
		case <-e.changed:
		case <-routes:
		case <-again:
			quiet = true
		}
	}
}

// staysTrue reports whether the table is too large to list once a lease, and need not be.
func (s egressState) staysTrue() bool { return s.interest != nil && s.interest.large && !s.unwatched }

// set is setEgress, with the monitor hearing all that bears on it.
func (e *Egress) set(want []Source, life time.Duration, before *egressInterest) (egressState, error) {
	if before == nil && len(want) > 0 {
		e.monitor.watchForEgress(new(egressInterest))
	}
	state, err := setEgress(e.monitor.mark, want, life)
	if state.interest != nil || len(want) == 0 {
		e.monitor.watchForEgress(state.interest)
	}
	if before != nil && before.large && state.interest.needsEveryRoute() && hasMore(state.interest.prefixes, before.prefixes) {
		notify(e.monitor.Routes) // news of those was ignored during the listing
	}
	return state, err
}

func (e *Egress) report(err error, failures int) {
	if failures == egressPatience {
		e.log.Warn("cannot set up egress", "error", err)
	}
	if failures >= egressPatience {
		e.problems.Set(problem.EgressFailed, fmt.Errorf("cannot set up egress, so connections may come from this host's own address: %w", err))
	}
}

// Remove takes the routes out of the kernel. Call it after Run.
func (e *Egress) Remove() {
	if _, err := setEgress(e.monitor.mark, nil, 0); err != nil {
		e.log.Warn("cannot remove the egress routes", "error", err)
	}
}

// egressSources picks, for each link and family, the first address that this
// host holds in an egress group.
func egressSources(snap *snapshot.Snapshot) []Source {
	var sources []Source
	for i, g := range snap.Groups {
		if !snap.Config.Groups[i].Egress {
			continue
		}
		for _, a := range g.Addresses {
			sameWay := func(s Source) bool { return s.Link == a.Link && s.Addr.Is4() == a.Addr.Is4() }
			if a.Local > election.Adding && !a.Addr.IsLinkLocalUnicast() && !slices.ContainsFunc(sources, sameWay) {
				sources = append(sources, Source{Addr: a.Addr, Link: a.Link})
			}
		}
	}
	return sources
}
