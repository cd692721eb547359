package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/election"
	"vipd/internal/netif"
)

const (
	// An address is in the kernel, and fit to be a source, a moment after the
	// election has it. So a failure is retried soon, and told only if it lasts.
	egressRetry    = 10 * time.Millisecond
	egressPatience = 7 // tries, with the wait doubling
	// IPv6 routes are renewed once a lease and last this many, to outlast a restart.
	egressLeases = 3
)

// startEgress keeps the held addresses of egress groups the source of outgoing
// connections. With none, it looks once for what an earlier process left.
func (s *session) startEgress(ctx context.Context, tasks *errgroup.Group) {
	var sources atomic.Pointer[[]netif.Source]
	changed := make(chan struct{}, 1)
	tasks.Go(s.follow(ctx, 10*time.Millisecond, func(p *picture) {
		next := egressSources(p)
		if old := sources.Swap(&next); old == nil || !slices.Equal(*old, next) {
			signal(changed)
		}
	}))
	tasks.Go(func() error {
		if await(ctx, changed) {
			s.keepEgress(ctx, &sources, changed)
		}
		if s.wanted() == stopping {
			if err := netif.SetEgress(s.mark, nil, 0); err != nil {
				s.log.Warn("cannot remove the egress routes", "error", err)
			}
		}
		return nil
	})
}

func (s *session) keepEgress(ctx context.Context, sources *atomic.Pointer[[]netif.Source], changed <-chan struct{}) {
	for failures := 0; ; {
		began, lease, want := time.Now(), s.cfg.Load().Cluster.Lease, *sources.Load()
		var routes <-chan struct{}
		var again <-chan time.Time
		if len(want) > 0 {
			routes, again = s.monitor.Routes, time.After(lease)
		}
		if err := netif.SetEgress(s.mark, want, egressLeases*lease); err == nil {
			failures = 0
			s.notes.set(noteEgress, nil)
		} else {
			again = time.After(min(egressRetry<<min(failures, 10), lease))
			if failures++; failures == egressPatience {
				s.log.Warn("cannot set up egress", "error", err)
			}
			if failures >= egressPatience {
				s.notes.set(noteEgress, fmt.Errorf("cannot set up egress, so connections may come from this host's own address: %w", err))
			}
		}
		// On a host with thousands of routes, listing must not take all our time.
		pause(ctx, max(listPause, 4*time.Since(began)))
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-routes:
		case <-again:
		}
	}
}

// egressSources picks, for each link and family, the first address that this
// host holds in an egress group.
func egressSources(p *picture) []netif.Source {
	var sources []netif.Source
	for i, g := range p.Groups {
		if !p.cfg.Groups[i].Egress {
			continue
		}
		for _, a := range g.Addresses {
			if a.Local > election.Adding && !slices.ContainsFunc(sources, func(s netif.Source) bool {
				return s.Link == a.Link && s.Addr.Is4() == a.Addr.Is4()
			}) {
				sources = append(sources, netif.Source{Addr: a.Addr, Link: a.Link})
			}
		}
	}
	return sources
}
