//go:build vm

package e2e

import (
	"slices"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/lab"
)

// The guest has one slow processor.
func init() { atOnce, lab.Patience = "1", 120*time.Second }

func TestVMConnections(t *testing.T) { runBalanced(t, config.EngineIPVS) }

func TestVMConnectionsOfADirectPortAreReset(t *testing.T) {
	w := newWorld(t, config.EngineIPVS)
	hosts, clients := w.Hosts("a", "b", "c", "d"), w.clients()
	a, b, c, backend := hosts[0], hosts[1], hosts[2], hosts[3]
	backend.Talk(port)
	w.start(hosts, "connections: keep, ports: [{port: 80, forward: direct, backends: {nodes: [d]}}]")
	w.waitBackends(hosts, 2)

	open := w.connect(5, w.vips, slices.Concat(clients, lab.Hosts{a, b})...)
	a.MustVipd("drain")
	open.waitEnded()

	open = w.connect(5, w.vips, clients...)
	w.waitKnown(20, c)
	b.PowerOff()
	open.waitEnded()
}
