package netif

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/problem"
)

// A burst of changes is listed at most this often.
const listPause = 10 * time.Millisecond

// LinkFollower lists the links whenever the monitor says that they may have changed.
type LinkFollower struct {
	Monitor  *Monitor
	Problems *problem.Board
	// Patience gives how long a link may lack its own addresses before that counts
	// as a change.
	Patience func() time.Duration
	// Listed gets every listing. Changed then gets those that count as a change.
	Listed, Changed func([]election.Link)
}

// Run follows the links from known on, until ctx ends.
func (f LinkFollower) Run(ctx context.Context, known []election.Link) error {
	var bareSince time.Time
	for await(ctx, f.Monitor.Links) {
		began := time.Now()
		links, _, err := f.Monitor.List()
		f.Problems.Set(problem.LinksNotListed, err)
		if err != nil {
			notify(f.Monitor.Links)
			pause(ctx, time.Second)
			continue
		}
		f.Listed(links)
		if !onlyLostAddresses(known, links) {
			bareSince = time.Time{}
		} else if bareSince.IsZero() {
			bareSince = began
		}
		switch {
		case !bareSince.IsZero() && began.Sub(bareSince) < f.Patience():
			// A network manager that applies its settings again removes a link's own
			// addresses and puts them back. That is no reason for a move, so look again.
			notify(f.Monitor.Links)
		case !reflect.DeepEqual(links, known):
			bareSince, known = time.Time{}, links
			f.Changed(links)
		}
		// On a host with thousands of links or routes, listing must not take all our time.
		pause(ctx, max(listPause, 2*time.Since(began)))
	}
	return nil
}

// onlyLostAddresses reports whether some link has lost an address of its own or an
// on-link route, while all are otherwise as they were. Gateways go with the addresses.
func onlyLostAddresses(old, now []election.Link) bool {
	lost := false
	same := slices.EqualFunc(old, now, func(a, b election.Link) bool {
		lost = lost || slices.ContainsFunc(a.Addrs, func(p netip.Prefix) bool { return !slices.Contains(b.Addrs, p) })
		lost = lost || slices.ContainsFunc(a.OnLink, func(was election.OnLinkRoute) bool {
			return !slices.ContainsFunc(b.OnLink, func(r election.OnLinkRoute) bool { return r.Subnet == was.Subnet })
		})
		sameLink := a.Index == b.Index && a.Name == b.Name
		return sameLink && a.Up == b.Up && slices.Equal(a.MACs, b.MACs)
	})
	return same && lost
}

// await waits for a signal, and reports false if ctx ended instead.
func await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
