//go:build kube

package kube

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

// All nodes have a link on the subnet of both pools, so only labels keep the sites apart.
func TestOneSite(t *testing.T) {
	c := newCluster(t)
	tor1 := lab.Hosts{c.addNode("t1", pairs{"datacenter": "tor1"}), c.addNode("t2", pairs{"datacenter": "tor1"})}
	fra1 := c.addNode("f1", pairs{"datacenter": "fra1"})
	torPool, fraPool := c.lab.Addrs(100, 3), c.lab.Addrs(120, 3)
	c.configure(pool("tor1", "selector: datacenter=tor1", torPool...), pool("fra1", "selector: datacenter=fra1", fraPool...))
	torObserver, fraObserver := c.lab.Observe(torPool...), c.lab.Observe(fraPool...)
	c.startKubeProxy(c.nodes...)
	c.start()
	c.waitEligible("tor1", tor1...)
	c.waitPlaced(slices.Concat(torPool, fraPool)...)

	// fra1 is the first pool by name, so only a Service that asks gets tor1.
	c.create("annotated", inGroup("tor1"))
	c.waitAddrs("annotated", torPool[0])
	c.create("labelled", labelled("svccontroller.k3s.cattle.io/lbpool", "tor1"))
	c.waitAddrs("labelled", torPool[1])
	c.create("plain")
	c.waitAddrs("plain", fraPool[0])
	c.waitReached("annotated", torPool[0])
	c.waitReached("labelled", torPool[1])
	c.waitReached("plain", fraPool[0])

	c.annotate("plain", "vipd/group", "tor1")
	c.waitAddrs("plain", torPool[2])
	c.waitAnswer(web(torPool[2]), c.pod)

	c.lab.WaitHolder(torPool[0]).PowerOff()
	for _, addr := range torPool {
		c.waitAnswer(web(addr), c.pod)
	}
	wantOnlyOn(t, torObserver.Stop(), tor1...)
	wantOnlyOn(t, fraObserver.Stop(), fra1)
}

func TestNoSpareAddress(t *testing.T) {
	c := newCluster(t)
	far, farther := c.lab.Segment(), c.lab.Segment()
	c.lab.Gateway(c.lab.LAN, far, farther)
	isEdge := pairs{"edge": "true"}
	edge := lab.Hosts{c.addNode("edge1", isEdge), c.addNode("edge2", isEdge, far), c.addNode("edge3", isEdge, farther)}
	inner := c.addNode("inner", nil)
	c.configure("edge: {kubernetes: true, mode: host, selector: edge=true}")
	c.startKubeProxy(edge...)
	c.startDaemons()
	c.startCompanions(edge...)
	c.waitLeader()
	c.startCompanions(inner)

	c.run("both families", func(*testing.T) {
		c.create("both", families("RequireDualStack", "IPv4", "IPv6"))
		var own []netip.Addr
		for _, h := range edge {
			own = append(own, h.Addr4(), h.Addr6())
		}
		c.waitAddrs("both", own...)
		c.waitReached("both", own...)
	})
	c.run("one Service for each port", func(*testing.T) {
		c.create("web")
		c.waitAddrs("web", ownAddrs(edge)...)
		c.create("other-port", onPort(81))
		c.waitAddrs("other-port", ownAddrs(edge)...)
		c.create("same-port")
		c.waitPending("same-port", "AddressTaken")
		c.create("gossip-port", onPort(lab.GossipPort))
		c.waitPending("gossip-port", "AddressTaken")
	})
	c.run("local traffic", func(*testing.T) {
		c.create("web", localTraffic)
		for _, ready := range []lab.Hosts{edge[:2], edge[2:]} {
			c.setEndpoints("web", ready, edge.Without(ready...)...)
			c.waitAddrs("web", ownAddrs(ready)...)
			for _, h := range ready {
				c.waitAnswer(web(h.Addr()), h)
			}
		}

		// Its port stays its own while its pod restarts.
		c.create("same-port")
		c.waitPending("same-port", "AddressTaken")
		c.setEndpoints("web", nil, edge...)
		c.waitPending("web", "NoHost")
		c.setEndpoints("web", edge)
		c.waitAddrs("web", ownAddrs(edge)...)
		c.waitPending("same-port", "AddressTaken")
	})
	c.run("lost hosts are dropped", func(t *testing.T) {
		c.create("web")
		live := edge
		c.waitAddrs("web", ownAddrs(live)...)
		lose := func(h *lab.Host, role string) {
			start := time.Now()
			h.PowerOff()
			live = live.Without(h)
			c.waitAddrs("web", ownAddrs(live)...)
			t.Logf("%s was dropped after %v", role, since(start))
			c.waitReached("web", ownAddrs(live)...)
		}
		lose(live.Without(c.waitLeader())[0], "a host without the Lease")
		leader := c.waitLeader()
		if live.Named(leader.Name) == nil {
			t.Fatalf("the Lease has moved to %s for no reason", leader)
		}
		lose(leader, "the holder of the Lease")

		leader.PowerOn()
		c.startCompanions(leader)
		c.waitAddrs("web", ownAddrs(append(live, leader))...)
	})
}

func ownAddrs(hosts lab.Hosts) (addrs []netip.Addr) {
	for _, h := range hosts {
		addrs = append(addrs, h.Addr())
	}
	return addrs
}
