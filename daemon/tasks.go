package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/explain"
	"vipd/internal/gossip"
	"vipd/internal/netif"
	"vipd/internal/problem"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// These run beside a session's loop, because they can block.

// maxNeighbours is how many of a link's neighbours the election is given.
const maxNeighbours = 12

// mendPause keeps a socket that fails again and again from taking all our time.
const mendPause = 100 * time.Millisecond

// followLinks tells the election of changes to the links, and keeps the wire hearing them.
func (s *session) followLinks(ctx context.Context, from origin) error {
	var mending sync.WaitGroup
	defer mending.Wait()
	mending.Go(func() { s.mendWire(ctx) })
	return netif.LinkFollower{
		Monitor: from.monitor, Problems: s.problems,
		Patience: func() time.Duration { return s.inputs.cfg.Load().Cluster.Failover / 3 },
		Listed:   s.wire.Describe,
		Changed: func(links []election.Link) {
			s.Emit(election.LinksChanged{Links: links})
			s.links.Store(&links) // after that, for awaitLinks
			signal(s.hostChanged)
		},
	}.Run(ctx, from.Links)
}

// linksWait is the longest that a reload waits for links to be listed.
const linksWait = time.Second

// awaitLinks waits until the election has been told of the links that a new file names. A crowded
// host may have left them out, and would give up a group whose link seems to be missing.
func (s *session) awaitLinks(cfg *config.Config) {
	deadline := time.Now().Add(linksWait)
	for _, index := range s.monitor.Include(netif.NeedsOf(cfg, nil).Names) {
		isIt := func(l election.Link) bool { return l.Index == index }
		for !slices.ContainsFunc(*s.links.Load(), isIt) && time.Now().Before(deadline) {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// followPeers ends the session if the host gets a better gossip address.
func (s *session) followPeers(ctx context.Context, from origin) error {
	better, found := gossip.PeerFollower{
		Node: s.gossip, Choice: from.choice, Route: netif.RouteTo,
		Host:          func() (*config.Config, []election.Link) { return s.inputs.cfg.Load(), *s.links.Load() },
		HostChanged:   s.hostChanged,
		Remembered:    s.store.Peers,
		Listed:        func(peers election.PeersListed) { s.Emit(peers) },
		BeaconTrouble: func(err error) { s.problems.Set(problem.DiscoveryFailed, err) },
	}.Run(ctx, from.Peers)
	if found {
		s.log.Info("the gossip address changes", "from", from.choice.Addr, "to", better)
		s.rebind.Store(true)
		s.inputs.wakeLoop()
	}
	return nil
}

func (s *session) listNeighbours(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case link := <-s.neighbours:
			if found, err := netif.Neighbours(link, maxNeighbours); err == nil {
				s.Emit(election.NeighboursListed{Link: link, Neighbours: found})
			}
		}
	}
}

// keepEgress leaves the routes in place, unless the daemon is stopping.
func (s *session) keepEgress(ctx context.Context, egress *netif.Egress) error {
	egress.Run(ctx, func() time.Duration { return s.inputs.cfg.Load().Cluster.Lease })
	if s.inputs.wanted() == stopping {
		egress.Remove()
	}
	return nil
}

func (s *session) tuneWire(snap *snapshot.Snapshot) {
	s.problems.Set(problem.LinkNotHeard, s.wire.Update(snap.Links, settings.Addresses(snap.Config)))
}

func (s *session) mendWire(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wire.Failed:
			s.problems.Set(problem.LinkNotHeard, s.wire.Mend())
			time.Sleep(mendPause)
		}
	}
}

func (s *session) remember(snap *snapshot.Snapshot) {
	_ = s.store.Remember(snap) // status shows the failure, and the next snapshot tries again
}

// reporter returns a follower that tells the log and systemd what has changed.
func (s *session) reporter() func(*snapshot.Snapshot) {
	reporter := explain.NewReporter(s.log)
	return func(snap *snapshot.Snapshot) {
		host := explain.HostProblems(snap.Config, s.problems, s.runner.Failures())
		reporter.Report(snap, append(host, s.connections.Status().Problems...))
		s.notifier.Status(explain.StatusLine(snap))
	}
}
