package netif

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/quiet"
	"vipd/internal/snapshot"
)

// Carriers asks the kernel about the links that hold addresses and carry no gossip. Linux
// holds back the news of a lost carrier until a second after the last news of any link, but
// answers a question truly at once. On the gossip link, the heartbeats stop instead.
type Carriers struct {
	monitor *Monitor
	gossip  netip.Addr

	watch   atomic.Pointer[carrierWatch]
	changed chan struct{}
}

type carrierWatch struct {
	links []int
	every time.Duration
}

// NewCarriers returns a Carriers that asks nothing until Update gives it a reason.
func NewCarriers(monitor *Monitor, gossip netip.Addr) *Carriers {
	c := &Carriers{monitor: monitor, gossip: gossip, changed: make(chan struct{}, 1)}
	c.watch.Store(new(carrierWatch))
	return c
}

// Update hands over the latest snapshot. It never blocks.
func (c *Carriers) Update(snap *snapshot.Snapshot) {
	// The other half is for the handover.
	next := &carrierWatch{every: snap.Config.Cluster.Failover / 2}
	for _, l := range snap.Links {
		carriesGossip := slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == c.gossip })
		if !carriesGossip && len(snap.Members) > 1 && holdsOn(snap, l.Index) {
			next.links = append(append(next.links, l.Index), l.Uplinks...)
		}
	}
	if old := c.watch.Swap(next); old.every != next.every || !slices.Equal(old.links, next.links) {
		notify(c.changed)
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
	for await(ctx, c.changed) {
		if watch := c.watch.Load(); len(watch.links) > 0 && c.ask(ctx) != nil {
			// Descriptors are short. Meanwhile the kernel's own news still comes.
			pause(ctx, time.Second)
			notify(c.changed)
		}
	}
	return nil
}

// ask goes on for as long as there is a link to watch.
func (c *Carriers) ask(ctx context.Context) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	timer, err := quiet.NewTimer()
	if err != nil {
		return err
	}
	defer timer.Close()
	for watch := c.watch.Load(); len(watch.links) > 0 && ctx.Err() == nil; watch = c.watch.Load() {
		timer.Set(time.Now().Add(watch.every))
		if slices.ContainsFunc(c.monitor.workingBeneath(watch.links), func(link int) bool { return lacksCarrier(conn, link) }) {
			notify(c.monitor.Links)
		}
		select {
		case <-ctx.Done():
		case <-c.changed:
		case <-timer.C:
		}
	}
	return nil
}

// lacksCarrier is false in doubt. The kernel's own news still comes.
func lacksCarrier(conn *netlink.Conn, link int) bool {
	answer, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.RTM_GETLINK, Flags: netlink.Request}, Data: linkRequest(link)})
	return err == nil && len(answer) > 0 && linkMessage(answer[0].Data).flags()&working != working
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
