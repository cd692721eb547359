//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

// workerSite is a master and two workers, with a pool that only the workers may hold.
type workerSite struct {
	*cluster
	workers      lab.Hosts
	pool4, pool6 []netip.Addr
}

func TestServicesOnWorkers(t *testing.T) {
	c := newCluster(t)
	master := c.addMaster("m1")
	s := workerSite{
		cluster: c, workers: c.addWorkers("w1", "w2"),
		pool4: c.lab.Addrs(100, 17), pool6: []netip.Addr{c.lab.LAN.Addr6(0x100), c.lab.LAN.Addr6(0x101)},
	}
	c.configure(
		"control-plane: {nodes: [m1], addresses: [192.0.2.10]}",
		// The priority would draw every address to the master, if the selector ever let it.
		"services: {kubernetes: true, selector: "+notMaster+", priority: {m1: 100}, preempt: 1s,"+
			` addresses: [192.0.2.100-192.0.2.116, "2001:db8::100-101"]}`)
	observer := c.lab.Observe(s.addrs()...)
	c.startKubeProxy(s.workers...)

	// Once the other group is placed, the daemons would have placed the pool too.
	c.startDaemons()
	c.lab.WaitHolder(c.lab.Addr(10))
	c.startCompanions(master)
	c.waitLeader()
	c.waitCompanionWell(master)
	wantNoChange(t, observer.Lap())
	c.startCompanions(s.workers...)
	s.waitSettled()

	c.run("a new Service is reached", s.newService)
	c.run("local traffic", s.localTraffic)
	c.run("dual stack", s.dualStack)
	c.run("sharing", s.sharing)
	c.run("an address is freed", s.freeing)
	c.run("the leftover finalizer", s.leftoverFinalizer)
	c.run("the exclude label", s.excludeLabel)
	c.run("a deleted Node", s.deletedNode)
	wantOnlyOn(t, observer.Stop(), s.workers...)
}

func (s workerSite) addrs() []netip.Addr { return slices.Concat(s.pool4, s.pool6) }

func (s workerSite) waitSettled() {
	s.t.Helper()
	s.waitEligible("services", s.workers...)
	s.waitPlaced(s.addrs()...)
}

// waitAllOn waits until the one worker has the whole pool, and the other has none of it.
func (s workerSite) waitAllOn(h *lab.Host) {
	s.t.Helper()
	waitFor(s.t, fmt.Sprint(h, " to hold the pool"), h.Held, func(held []netip.Addr) bool { return slices.Equal(held, s.addrs()) })
	s.waitNoneOn(s.workers.Without(h)[0])
}

func (s workerSite) waitNoneOn(h *lab.Host) {
	s.t.Helper()
	waitFor(s.t, fmt.Sprint(h, " to hold nothing"), h.Held, func(held []netip.Addr) bool { return len(held) == 0 })
}

func (s workerSite) newService(t *testing.T) {
	for i, name := range []string{"web", "mail"} {
		start := time.Now()
		s.create(name)
		s.waitAddrs(name, s.pool4[i])
		t.Logf("%s showed its address after %v", name, since(start))
		s.waitReached(name, s.pool4[i])
		if got := s.service(name).addressed(); got.Status != "True" {
			t.Errorf("%s has an address, but its condition is %+v", name, got)
		}
	}
}

func (s workerSite) localTraffic(t *testing.T) {
	addr := s.createAddressed("web", localTraffic)
	holder := s.lab.WaitHolder(addr)
	s.setEndpoints("web", lab.Hosts{holder})
	s.waitAnswer(web(addr), holder)
	observer := s.lab.Observe(addr)

	// An endpoint is lost first by failing its readiness probe, and then by being deleted.
	for _, unready := range []lab.Hosts{{holder}, nil} {
		next := s.workers.Without(holder)[0]
		s.setEndpoints("web", s.workers)
		start := time.Now()
		s.setEndpoints("web", lab.Hosts{next}, unready...)
		lab.Eventually(t, "the address to follow", func() bool { return next.Holds(addr) && !holder.Holds(addr) })
		t.Logf("the address followed after %v", since(start))
		s.waitAnswer(web(addr), next)

		if holding := observer.Lap(); holding.Moves != 1 || holding.Gaps != 0 {
			t.Errorf("want one move, and never no holder: %v", holding)
		}
		type move struct {
			Addresses       []netip.Addr
			From, To, Cause string
		}
		moves := slices.DeleteFunc(ask[[]move](t, next, "events"), func(m move) bool { return !slices.Contains(m.Addresses, addr) })
		if n := len(moves); n == 0 || moves[n-1].From != holder.Name || moves[n-1].Cause != "no-endpoint" {
			t.Errorf("want the last move to be from %s, with the cause no-endpoint: %+v", holder, moves)
		}
		holder = next
	}

	s.setEndpoints("web", nil)
	s.waitProblem(holder, "no-endpoint", "default/web")
	s.setEndpoints("web", lab.Hosts{holder})
	s.waitStatus(holder, "no warning of endpoints", func(st status) bool { return !st.has("no-endpoint", "") })
	s.waitAnswer(web(addr), holder)
	wantNoChange(t, observer.Stop())
}

func (s workerSite) dualStack(*testing.T) {
	s.create("both", families("RequireDualStack", "IPv4", "IPv6"))
	s.waitAddrs("both", s.pool4[0], s.pool6[0])
	s.waitReached("both", s.pool4[0], s.pool6[0])
	s.create("six", families("SingleStack", "IPv6"))
	s.waitAddrs("six", s.pool6[1])
	s.waitReached("six", s.pool6[1])

	// No IPv6 address is left.
	s.create("requires", families("RequireDualStack", "IPv4", "IPv6"))
	s.waitPending("requires", "PoolFull")
	s.create("prefers", families("PreferDualStack"))
	s.waitAddrs("prefers", s.pool4[1])
}

func (s workerSite) sharing(t *testing.T) {
	const dnsPort = 53
	key := annotated("vipd/share", "front")
	addr := s.createAddressed("web", key)
	fixed := annotated("vipd/addresses", addr)
	s.create("dns", key, onPort(dnsPort))
	s.waitAddrs("dns", addr)

	s.waitReached("web", addr)
	s.setEndpoints("dns", s.workers[:1])
	s.waitAnswer(netip.AddrPortFrom(addr, dnsPort), s.workers[0])

	s.create("same-port", key, fixed)
	s.waitPending("same-port", "AddressTaken")
	s.create("other-key", annotated("vipd/share", "back"), fixed, onPort(81))
	s.waitPending("other-key", "AddressTaken")
	s.create("no-key", fixed, onPort(82))
	s.waitPending("no-key", "AddressTaken")

	// The address is not free while one of the two is left.
	s.deleteService("same-port")
	s.deleteService("web")
	if got := s.createAddressed("late"); got == addr {
		t.Errorf("a Service with no key got %s, which dns still has", addr)
	}
	s.waitAddrs("dns", addr)
}

func (s workerSite) freeing(*testing.T) {
	addr := s.createAddressed("deleted")
	s.create("retyped", annotated("vipd/addresses", addr))
	s.waitPending("retyped", "AddressTaken")
	s.deleteService("deleted")
	s.waitAddrs("retyped", addr)

	s.edit("retyped", "ClusterIP", "spec", "type")
	s.create("last")
	s.waitAddrs("last", addr)
	s.waitReached("last", addr)
}

func (s workerSite) leftoverFinalizer(t *testing.T) {
	const leftover, foreign = "service.kubernetes.io/load-balancer-cleanup", "example.com/backup"
	addr := s.createAddressed("old", func(s *service) { s.Metadata.Finalizers = []string{leftover} })
	s.createAddressed("kept", func(s *service) { s.Metadata.Finalizers = []string{leftover, foreign} })

	s.deleteService("old")
	lab.Eventually(t, "the Service to be gone", func() bool {
		return refusedWith(s.api.try(http.MethodGet, servicesPath+"/old", nil, nil), http.StatusNotFound)
	})
	s.create("new")
	s.waitAddrs("new", addr)

	s.deleteService("kept")
	s.waitService("kept", "only another program's finalizer", func(s service) bool {
		return slices.Equal(s.Metadata.Finalizers, []string{foreign})
	})
	s.edit("kept", nil, "metadata", "finalizers")
}

func (s workerSite) excludeLabel(*testing.T) {
	const exclude = "node.kubernetes.io/exclude-from-external-load-balancers"
	addr := s.createAddressed("web")
	first := s.lab.WaitHolder(addr)
	second := s.workers.Without(first)[0]

	s.label(first, exclude+"=")
	s.waitAllOn(second)
	s.waitReached("web", addr)

	// With no worker left, the pool must not fall back to the master.
	s.label(second, exclude+"=true")
	s.waitNoneOn(second)

	s.label(first, exclude+"=false")
	s.waitAllOn(first)
	s.waitAnswer(web(addr), s.pod)
	s.waitAddrs("web", addr)

	s.label(second, exclude+"-")
	s.waitSettled()
}

func (s workerSite) deletedNode(*testing.T) {
	gone := s.lab.WaitHolder(s.pool4[0])
	s.api.remove(nodesPath + "/" + gone.Name)
	s.waitAllOn(s.workers.Without(gone)[0])
	s.waitProblem(gone, "companion-trouble", "Node")

	s.register(gone, nil)
	s.waitCompanionWell(gone)
	s.waitSettled()
}
