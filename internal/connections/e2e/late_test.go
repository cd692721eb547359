package e2e

import (
	"net/netip"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/lab"
)

// These stories have a successor that gets the holder's list late, or never, or with a gap. A download
// is the first to suffer: its next packet draws a reset from a host that has the address and no entry.

// downloads starts n from each address. The backends take turns.
func (w *world) downloads(client *lab.Host, n int) traffic {
	tr := traffic{w: w}
	for _, vip := range w.vips {
		for range n {
			tr.downloads = append(tr.downloads, client.Download(netip.AddrPortFrom(vip, port)))
		}
	}
	return tr
}

func aFormerHolderNeedsNoList(w *world) {
	hosts, client := w.Hosts("a", "b"), w.Client()
	a, b := hosts[0], hosts[1]
	hosts.Talk(port)
	a.Block(lab.GossipPort, lab.TCP)
	w.start(hosts, "connections: keep, ports: [{port: 80, backends: [$a, $b]}]")
	w.waitBackends(hosts, 4)
	tr := w.downloads(client, 2)
	w.waitKnown(4, b)

	for _, to := range []*lab.Host{b, a} {
		a.MustVipd("move", "web", "--to", to.Name)
		w.waitHolder(to)
		tr.flowing()
	}
}

func TestASuccessorWaitsForALateListAsLongAsForAHost(t *testing.T) {
	w := newWorld(t, config.EngineNftables)
	w.slow = 10 // cluster.failover is 3 s
	hosts, backend, client := w.Hosts("a", "b"), w.Host("x"), w.Client()
	a, b := hosts[0], hosts[1]
	backend.Talk(port)
	w.start(hosts, "connections: keep, ports: [{port: 80, backends: [$x]}]")
	w.waitBackends(hosts, 2)

	b.Block(lab.GossipPort, lab.TCP)
	tr := w.downloads(client, 1)
	moved := make(chan lab.Result, 1)
	go func() { moved <- a.Vipd("move", "web", "--to", "b") }()
	const listIsLateBy = 400 * time.Millisecond
	time.Sleep(listIsLateBy)
	b.Unblock()
	if result := <-moved; result.Code != 0 {
		t.Fatalf("the move has failed: %v", result)
	}
	w.waitHolder(b)
	tr.flowing()
}

func TestASlowHandshakeIsInTheLastList(t *testing.T) {
	w := newWorld(t, config.EngineNftables)
	hosts, backend, client := w.Hosts("a", "b"), w.Host("x"), w.Client()
	a, b := hosts[0], hosts[1]
	backend.Talk(port)
	w.start(hosts, "connections: keep, ports: [{port: 80, backends: [$x]}]")
	w.waitBackends(hosts, 2)

	a.MustVipd("move", "web", "--to", "b") // b reads its tables now, and then not for 4 s
	client.LoseFirst(1, lab.SYN)
	tr := w.downloads(client, 1)
	b.MustVipd("move", "web", "--to", "a")
	w.waitHolder(a)
	tr.flowing()
}
