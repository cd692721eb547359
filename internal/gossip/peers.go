package gossip

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
)

const (
	// Peers' names are looked up again this often, and sooner while one fails.
	resolveEvery = 30 * time.Second
	resolveRetry = 2 * time.Second
	// The gossip address must be gone this long before another is taken.
	rebindAfter = 5 * time.Second
)

// OtherPeers drops this host from the peers, and names' addresses of the family
// that it does not gossip in. peers is what Resolve made of listed.
func OtherPeers(self election.HostID, links []election.Link, listed []config.Peer, peers [][]election.HostID) election.PeersListed {
	var out election.PeersListed
	for i, ids := range peers {
		byAddress := listed[i].Addr.IsValid()
		usable := byAddress
		for _, id := range ids {
			switch own := hasAddress(links, id.Addr()) || id.Addr().IsLoopback() && !self.Addr().IsLoopback(); {
			case own && id.Port() == self.Port():
				usable = true
			case byAddress || id.Addr().Is4() == self.Addr().Is4():
				usable, out.Peers = true, append(out.Peers, id)
			}
		}
		if !usable {
			out.Unresolved++
		}
	}
	return out
}

// PeerFollower keeps the peers' addresses current, looks for members if the file
// says so, and watches for a better gossip address.
type PeerFollower struct {
	Node   *Node
	Choice Choice // of the node's address
	Route  Router
	// Host gives the file and the links as they are at the time. A signal on
	// HostChanged says that one of them has changed.
	Host        func() (*config.Config, []election.Link)
	HostChanged <-chan struct{}
	// Remembered gives the members met before.
	Remembered func() []election.HostID
	// Listed is told of each change in the listed peers.
	Listed func(election.PeersListed)
	// BeaconTrouble is told why cluster.discover fails, and nil when it does not.
	BeaconTrouble func(error)
}

// Run goes on from what the election was told at its start. It returns an address if the
// host should gossip from that instead, or false when ctx ends.
func (f PeerFollower) Run(ctx context.Context, told election.PeersListed) (netip.Addr, bool) {
	var names resolver
	var goneSince time.Time
	beacons := discovery{node: f.Node, trouble: f.BeaconTrouble}
	defer beacons.end()
	cfg, links := f.Host()
	beacons.follow(ctx, cfg.Cluster, links)
	for {
		wait := resolveEvery
		if told.Unresolved > 0 || !goneSince.IsZero() {
			wait = resolveRetry
		}
		select {
		case <-ctx.Done():
			return netip.Addr{}, false
		case <-f.HostChanged:
		case <-time.After(wait):
		}
		cfg, links = f.Host()
		beacons.follow(ctx, cfg.Cluster, links)
		peers := names.resolve(ctx, cfg)
		now := OtherPeers(f.Node.Addr(), links, cfg.Cluster.Peers, peers)
		f.Node.SetPeers(now.Peers, f.Remembered())
		if now.Unresolved != told.Unresolved || !slices.Equal(now.Peers, told.Peers) {
			told = now
			f.Listed(now)
		}

		if hasAddress(links, f.Choice.Addr) {
			goneSince = time.Time{}
		} else if goneSince.IsZero() {
			goneSince = time.Now()
		}
		gone := !goneSince.IsZero() && time.Since(goneSince) > rebindAfter
		best, err := ChooseAddress(cfg, links, peers, f.Route)
		if err == nil && (best.replaces(f.Choice, gone) || best.strands(f.Choice, links)) {
			return best.Addr, true
		}
	}
}

// replaces reports whether a host should leave its present address for c. gone
// says that the host has lost the present one.
func (c Choice) replaces(present Choice, gone bool) bool {
	worthTheChange := c.rank < present.rank || gone && c.rank != rankLoopback
	return c.Addr != present.Addr && worthTheChange
}

// resolver remembers the last lookup of a file's peers.
type resolver struct {
	cfg   *config.Config
	peers [][]election.HostID
	at    time.Time
}

func (r *resolver) resolve(ctx context.Context, cfg *config.Config) [][]election.HostID {
	if cfg == r.cfg && time.Since(r.at) < resolveRetry {
		return r.peers
	}
	found := Resolve(ctx, cfg.Cluster.Peers)
	for i := range found {
		if found[i] == nil && cfg == r.cfg {
			found[i] = r.peers[i] // a name server's outage is no news about a peer
		}
	}
	*r = resolver{cfg, found, time.Now()}
	return found
}
