//go:build compat

package compat

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	group = "web"
	lease = 5 * time.Second
	// looseFailover is far above the default failover, yet below the lease.
	looseFailover = 1500 * time.Millisecond
	// quietPeriod is how long a test watches for something that must not happen.
	// It is longer than the longest wait of a starting host.
	quietPeriod = 4 * time.Second
	packetEvery = 5 * time.Millisecond
)

// A mode is a way to place the group, with a number of addresses that suits four hosts.
type mode struct {
	name      string
	addresses int
}

var (
	together = mode{"together", 2}
	spread   = mode{"spread", 8}
	perNode  = mode{"per-node", 2}
)

// eachMode runs story for each mode, in IPv4 and in IPv6.
func eachMode(t *testing.T, story func(*testing.T, *lab.Lab, mode)) {
	t.Parallel()
	for _, m := range []mode{together, spread, perNode} {
		t.Run(m.name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) { story(t, l, m) })
		})
	}
}

// eachDirection runs story with the release first and this tree second, and the
// other way round. The arguments are the paths of the two binaries.
func eachDirection(t *testing.T, story func(t *testing.T, first, second string)) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		t.Parallel()
		t.Run("old,new", func(t *testing.T) { story(t, release.Binary, lab.Binary(t)) })
		t.Run("new,old", func(t *testing.T) { story(t, lab.Binary(t), release.Binary) })
	})
}

// cluster is a set of hosts with one group, behind a gateway, and a client.
type cluster struct {
	t      *testing.T
	lab    *lab.Lab
	hosts  lab.Hosts
	client *lab.Host
	addrs  []netip.Addr
}

// startCluster runs each binary on a host of its own, named a, b and so on.
// groupKeys is one more line of YAML for the group.
func startCluster(t *testing.T, l *lab.Lab, m mode, groupKeys string, binaries ...string) *cluster {
	l.Gateway()
	c := &cluster{t: t, lab: l, client: l.Client(), addrs: l.Addrs(100, m.addresses)}
	for i, binary := range binaries {
		host := l.Host(string(rune('a' + i)))
		host.Binary = binary
		c.hosts = append(c.hosts, host)
	}
	body := lab.Group(group, c.addrs...) + fmt.Sprintf("    mode: %s\n    %s\n", m.name, groupKeys)
	c.hosts.Configure(lab.Config{Peers: c.hosts, Lease: lease, Body: body})
	c.hosts.Start()
	c.waitAgreed(c.hosts)
	return c
}

// waitAgreed waits until the hosts count each other alive, and each one's status
// names the holders that the kernels show. It returns those holders.
func (c *cluster) waitAgreed(hosts lab.Hosts) (holders map[netip.Addr]*lab.Host) {
	c.t.Helper()
	hosts.WaitJoined()
	for _, h := range hosts {
		h.WaitStatus("the true holders", func(s lab.Status) bool {
			holders = c.lab.WaitPlacement(c.addrs...)
			agrees := true
			for addr, holder := range holders {
				agrees = agrees && s.Holder(addr) == holder.Name
			}
			return agrees
		})
	}
	return holders
}

func (c *cluster) waitDrained(host *lab.Host, drained bool) {
	c.t.Helper()
	for _, h := range c.hosts {
		h.WaitStatus(fmt.Sprintf("drained: %v for %s", drained, host), func(s lab.Status) bool {
			return s.Member(host.Name).Drained == drained
		})
	}
}

// A recording is what the client and the kernels see of all the addresses.
type recording struct {
	*cluster
	streams  map[netip.Addr]*lab.Stream
	observer *lab.Observer
}

func (c *cluster) record() *recording {
	r := &recording{cluster: c, streams: map[netip.Addr]*lab.Stream{}, observer: c.lab.Observe(c.addrs...)}
	for _, addr := range c.addrs {
		r.streams[addr] = c.client.StreamEvery(addr, packetEvery)
	}
	return r
}

// lap waits until the hosts agree and each holder answers the client. It returns
// what was seen since the last lap.
func (r *recording) lap(running lab.Hosts) (map[netip.Addr]lab.Traffic, lab.Holding) {
	r.t.Helper()
	traffic := map[netip.Addr]lab.Traffic{}
	for addr, holder := range r.waitAgreed(running) {
		r.streams[addr].WaitServedBy(holder)
		traffic[addr] = r.streams[addr].Lap()
	}
	return traffic, r.observer.Lap()
}

// wantNoLoss ends a lap in which every packet must be answered, and every
// address must always have a holder.
func (r *recording) wantNoLoss(step string) lab.Holding {
	r.t.Helper()
	traffic, holding := r.lap(r.hosts)
	for addr, seen := range traffic {
		if seen.Lost > 0 {
			r.t.Errorf("%s: want no packet to %s lost: %v", step, addr, seen)
		}
	}
	if holding.Gaps > 0 {
		r.t.Errorf("%s: want a holder at all times: %v", step, holding)
	}
	return holding
}

// wantNoChange is wantNoLoss for a lap in which no kernel may add or remove an address.
func (r *recording) wantNoChange(step string) {
	r.t.Helper()
	if holding := r.wantNoLoss(step); len(holding.Changes) > 0 || holding.Overlaps > 0 {
		r.t.Errorf("%s: want no move, and never two holders: %v", step, holding)
	}
}

// wantHandover is wantNoLoss for a lap with planned moves. In each of them the
// new holder adds the address before the old one removes it.
func (r *recording) wantHandover(step string, moves int) {
	r.t.Helper()
	if holding := r.wantNoLoss(step); holding.Moves != moves || holding.LongestOverlap > looseFailover {
		r.t.Errorf("%s: want %d moves, each with two holders only for a moment: %v", step, moves, holding)
	}
}
