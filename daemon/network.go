package daemon

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/gossip"
	"vipd/internal/netif"
)

const (
	// A burst of link changes is listed at most this often.
	listPause = 10 * time.Millisecond
	// Peers' names are looked up again this often, and sooner while one fails.
	resolveEvery = 30 * time.Second
	resolveRetry = 2 * time.Second
	// The gossip address must be gone this long before another is taken.
	rebindAfter = 5 * time.Second
)

func (s *session) followLinks(ctx context.Context) error {
	var bareSince time.Time
	for await(ctx, s.monitor.Links) {
		began := time.Now()
		links, _, err := netif.List(s.mark)
		s.notes.set(noteLinks, err)
		if err != nil {
			signal(s.monitor.Links)
			pause(ctx, time.Second)
			continue
		}
		s.wire.Describe(links)
		old := *s.links.Load()
		if !onlyLostAddresses(old, links) {
			bareSince = time.Time{}
		} else if bareSince.IsZero() {
			bareSince = began
		}
		switch {
		case !bareSince.IsZero() && began.Sub(bareSince) < s.cfg.Load().Cluster.Failover/3:
			// A network manager that applies its settings again removes a link's own
			// addresses and puts them back. That is no reason for a move, so look again.
			signal(s.monitor.Links)
		case !reflect.DeepEqual(links, old):
			bareSince = time.Time{}
			s.links.Store(&links)
			s.emit(election.LinksChanged{Links: links})
			signal(s.relist)
		}
		// On a host with thousands of links or routes, listing must not take all our time.
		pause(ctx, max(listPause, 2*time.Since(began)))
	}
	return nil
}

// onlyLostAddresses reports whether some link has lost an address of its own,
// while all are otherwise as they were. Gateways go with the addresses.
func onlyLostAddresses(old, now []election.Link) bool {
	lost := false
	same := slices.EqualFunc(old, now, func(a, b election.Link) bool {
		lost = lost || slices.ContainsFunc(a.Addrs, func(p netip.Prefix) bool { return !slices.Contains(b.Addrs, p) })
		return a.Index == b.Index && a.Name == b.Name && a.Up == b.Up && slices.Equal(a.MACs, b.MACs)
	})
	return same && lost
}

func (s *session) listNeighbours(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case link := <-s.neighbours:
			if found, err := netif.Neighbours(link, 12); err == nil {
				s.emit(election.NeighboursListed{Link: link, Neighbours: found})
			}
		}
	}
}

// followPeers keeps the peers' addresses current, and this host's own choice of
// gossip address.
func (s *session) followPeers(ctx context.Context, told election.PeersListed) error {
	var goneSince, resolvedAt time.Time
	var resolvedFor *config.Config
	var peers [][]election.HostID
	for {
		wait := resolveEvery
		if told.Unresolved > 0 || !goneSince.IsZero() {
			wait = resolveRetry
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.relist:
		case <-time.After(wait):
		}
		cfg, links := s.cfg.Load(), *s.links.Load()
		if cfg != resolvedFor || time.Since(resolvedAt) >= resolveRetry {
			found := gossip.Resolve(ctx, cfg.Cluster.Peers)
			for i := range found {
				if found[i] == nil && cfg == resolvedFor {
					found[i] = peers[i] // a name server's outage is no news about a peer
				}
			}
			peers, resolvedFor, resolvedAt = found, cfg, time.Now()
		}
		now := otherPeers(s.gossip.Addr(), links, cfg.Cluster.Peers, peers)
		s.gossip.SetPeers(now.Peers, s.store.peers())
		if now.Unresolved != told.Unresolved || !slices.Equal(now.Peers, told.Peers) {
			told = now
			s.emit(now)
		}

		if hasAddress(links, s.bind.addr) {
			goneSince = time.Time{}
		} else if goneSince.IsZero() {
			goneSince = time.Now()
		}
		gone := !goneSince.IsZero() && time.Since(goneSince) > rebindAfter
		if best, err := chooseBind(cfg, links, peers); err == nil && best.addr != s.bind.addr &&
			(best.rank < s.bind.rank || gone && best.rank != loopback) {
			s.log.Info("the gossip address changes", "from", s.bind.addr, "to", best.addr)
			s.rebind.Store(true)
			signal(s.news)
			return nil
		}
	}
}
