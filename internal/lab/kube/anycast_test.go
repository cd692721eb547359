//go:build kube

package kube

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"vipd/internal/lab"
)

// Nothing exports the routes here. The tests of BGP have real routers.
func TestARoutedAnycastPool(t *testing.T) {
	const table = 198
	c := newCluster(t)
	workers, addr := c.addWorkers("w1", "w2", "w3"), lab.Routed4(1)
	c.configure(pool("edge", "routed: true, mode: anycast, selector: "+notMaster, addr, addr.Next()))
	c.start()
	waitServers := func(a netip.Addr, want ...*lab.Host) {
		t.Helper()
		for _, h := range workers {
			serves := slices.Contains(want, h)
			lab.Eventually(t, fmt.Sprintf("%s to have %s and its route: %v", h, a, serves), func() bool {
				_, routed := h.HostRoutes(table)[a]
				return h.Holds(a) == serves && routed == serves
			})
		}
	}
	waitServers(addr, workers...)

	c.create("web", localTraffic, annotated("vipd/addresses", addr.String()))
	c.waitAddrs("web", addr)
	c.waitReason("web", "Assigned")
	c.setEndpoints("web", workers[:2])
	waitServers(addr, workers[:2]...)
	waitServers(addr.Next(), workers...)
	c.waitStatus(workers[2], "no warning", func(s status) bool { return len(s.Problems) == 0 })

	c.setEndpoints("web", workers[2:])
	waitServers(addr, workers[2])
	c.setEndpoints("web", nil)
	waitServers(addr, workers...)
	c.waitProblem(workers[0], "no-endpoint", "default/web")

	c.create("plain")
	c.waitAddrs("plain", addr.Next())
}
