package main

import (
	"context"
	"sync"
	"time"
)

// A host that hears no other member may be the one that is cut off, and would take every
// other host for lost. So it leads only if nobody else takes the Lease.
const (
	standAside = 4 * time.Second // longer than the others need to take a free Lease
	lonelyTerm = time.Minute     // after which it stands aside again
)

// campaign tries for the Lease whenever this instance could do a leader's work.
func (s *session) campaign(ctx context.Context) {
	for s.changes.waitFor(ctx, func() bool { return s.cluster.Load() != nil && s.api.View() != nil }) {
		var lonelyUntil time.Time
		if c := s.cluster.Load(); c != nil && c.Isolated {
			await(ctx, nil, standAside)
			lonelyUntil = time.Now().Add(lonelyTerm)
		}
		ctx, resign := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			defer resign()
			for ctx.Err() == nil {
				changed := s.changes.next()
				if c := s.cluster.Load(); c == nil || c.Isolated && time.Now().After(lonelyUntil) {
					return
				}
				await(ctx, changed, standAside)
			}
		})
		s.api.Campaign(ctx, s.lead)
		resign()
		watcher.Wait()
	}
}

func (s *session) lead(ctx context.Context) {
	s.log.Info("leading")
	s.leading.Store(true)
	var events sync.WaitGroup
	events.Go(func() { s.announce(ctx) })
	(&leader{session: s}).run(ctx)
	events.Wait()
	s.leading.Store(false)
	s.leaderTrouble.Store(nil)
	s.log.Info("no longer leading")
}
