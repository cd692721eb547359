package gossip

import (
	"context"
	"crypto/cipher"
	"fmt"
	"sync"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/gossip/beacon"
)

// discovery runs a beacon.Finder on the gossip link, while the file asks for that.
type discovery struct {
	node    *Node
	trouble func(error)

	site beacon.Site // zero while no finder runs
	stop func()
}

// follow starts a new finder whenever the link comes back, so that its first beacons are quick.
func (d *discovery) follow(ctx context.Context, cluster config.Cluster, links []election.Link) {
	var site beacon.Site
	var err error
	if cluster.Discover {
		site, err = BeaconSite(d.node.Addr(), links)
	}
	if site != d.site {
		d.end()
	}
	switch {
	case !site.Self.IsValid():
		d.trouble(err)
	case site != d.site:
		d.begin(ctx, cluster.Name, site)
	}
}

func (d *discovery) begin(ctx context.Context, cluster string, site beacon.Site) {
	ctx, cancel := context.WithCancel(ctx)
	var finder sync.WaitGroup
	members := &meetings{node: d.node, running: map[election.HostID]bool{}}
	finder.Go(func() { beacon.Finder{Cluster: cluster, Site: site, Members: members, Trouble: d.trouble}.Run(ctx) })
	d.site, d.stop = site, func() {
		cancel()
		finder.Wait()
		members.joiners.Wait()
	}
}

func (d *discovery) end() {
	if d.stop != nil {
		d.stop()
	}
	d.site, d.stop = beacon.Site{}, nil
	d.trouble(nil)
}

// BeaconSite finds the link of a gossip address, or says why no beacon can use it.
func BeaconSite(self election.HostID, links []election.Link) (beacon.Site, error) {
	switch l, ok := ethernetOf(links, self.Addr()); {
	case !ok:
		return beacon.Site{}, fmt.Errorf("this host cannot send beacons: no Ethernet link has its gossip address, %s", self.Addr())
	case !l.Up:
		return beacon.Site{}, fmt.Errorf("this host cannot send beacons: %s is down", l.Name)
	default:
		return beacon.Site{Self: self, Link: l.Name, Index: l.Index}, nil
	}
}

// meetings are the joins that beacons cause.
type meetings struct {
	node    *Node
	joiners sync.WaitGroup

	mu      sync.Mutex
	running map[election.HostID]bool
}

func (m *meetings) Keys() []cipher.AEAD { return *m.node.opener.keys.Load() }

func (m *meetings) Alone() bool {
	m.node.mu.Lock()
	defer m.node.mu.Unlock()
	return len(m.node.known) <= 1 // memberlist knows this host too
}

func (m *meetings) Knows(id election.HostID) bool {
	m.node.mu.Lock()
	defer m.node.mu.Unlock()
	return m.node.known[id]
}

// Meet joins by datagrams, which get through wherever the beacon did. A failure is not
// reported, since the beacon may be an old one. If its sender is there, another follows.
func (m *meetings) Meet(id election.HostID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running[id] || len(m.running) == joinersAtOnce {
		return
	}
	m.running[id] = true
	m.joiners.Go(func() {
		m.node.join(id, &m.node.byDatagrams)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.running, id)
	})
}
