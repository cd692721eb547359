package netif

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mdlayher/netlink"

	"vipd/election"
	"vipd/internal/snapshot"
)

// Carriers asks the kernel about the links that hold addresses and carry no gossip. Linux
// holds back the news of a lost carrier until a second after the last news of any link, but
// answers a question truly at once. On the gossip link, the heartbeats stop instead. It asks only
// when told to, so it costs an idle holder nothing.
type Carriers struct {
	monitor *Monitor
	gossip  netip.Addr

	watch  atomic.Pointer[carrierWatch]
	wanted chan struct{}
}

type carrierWatch struct {
	links []int
	gap   time.Duration // between questions
}

// NewCarriers returns a Carriers that knows no link until Update.
func NewCarriers(monitor *Monitor, gossip netip.Addr) *Carriers {
	c := &Carriers{monitor: monitor, gossip: gossip, wanted: make(chan struct{}, 1)}
	c.watch.Store(new(carrierWatch))
	return c
}

// Update hands over the latest snapshot. It never blocks.
func (c *Carriers) Update(snap *snapshot.Snapshot) {
	// The rest of that time is for the next heartbeat, and for the handover.
	next := &carrierWatch{gap: snap.Config.Cluster.Failover / 3}
	for _, l := range snap.Links {
		carriesGossip := slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == c.gossip })
		if !carriesGossip && holdsOn(snap, l.Index) {
			next.links = append(append(next.links, l.Index), l.Uplinks...)
		}
	}
	c.watch.Store(next)
}

// Check has the kernel asked soon. It never blocks.
func (c *Carriers) Check() {
	if len(c.watch.Load().links) > 0 {
		notify(c.wanted)
	}
}

func holdsOn(snap *snapshot.Snapshot, link int) bool {
	for _, g := range snap.Groups {
		if slices.ContainsFunc(g.Addresses, func(a election.AddressView) bool { return a.Link == link && a.Local >= election.Adding }) {
			return true
		}
	}
	return false
}

// Run has the links listed again whenever one has lost its carrier, until ctx ends.
func (c *Carriers) Run(ctx context.Context) error {
	for await(ctx, c.wanted) {
		watch := c.watch.Load()
		if c.anyLost(watch.links) {
			notify(c.monitor.Links)
		}
		pause(ctx, watch.gap)
	}
	return nil
}

func (c *Carriers) anyLost(links []int) bool {
	conn, err := dial()
	if err != nil {
		return false // descriptors are short
	}
	defer conn.Close()
	return slices.ContainsFunc(c.monitor.workingBeneath(links), func(link int) bool { return lacksCarrier(conn, link) })
}

// lacksCarrier is false in doubt. The kernel's own news still comes.
func lacksCarrier(conn *netlink.Conn, link int) bool {
	m, err := askForLink(conn, link)
	return err == nil && m.flags()&working != working
}

// workingBeneath lists the lowest link beneath each of some, if it worked in the last listing.
// Many VLANs thus take one question.
func (m *Monitor) workingBeneath(links []int) (lowest []int) {
	m.mu.Lock()
	listed := m.last.links
	m.mu.Unlock()
	for _, index := range links {
		for depth := 0; depth < maxStack && listed[index] != nil && parentOf(listed[index]) != 0; depth++ {
			index = parentOf(listed[index])
		}
		if listed.flags(index) == working && !slices.Contains(lowest, index) {
			lowest = append(lowest, index)
		}
	}
	return lowest
}
