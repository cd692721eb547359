package sim

import (
	"net/netip"
	"testing"
	"time"

	"vipd/election"
)

// tellAtStart gives each daemon some events before it can take an address.
func (w *world) tellAtStart(events func(*node) []election.Event) {
	for told := map[*node]bool{}; len(told) < w.hosts; w.advance() {
		for _, h := range w.hostNodes() {
			if h.daemon != nil && !told[h] {
				told[h] = true
				w.deliver(h, events(h)...)
			}
		}
	}
}

func TestAHostListedForEachLinkCostsNoTime(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway false preempt false second main\n", nil)
	w.tellAtStart(w.listedOnEachLink)
	w.wait(1500 * time.Millisecond)
	old := w.holder(t, w.vips[0])
	if members := old.daemon.View().Members; len(members) != 2 {
		t.Errorf("the members are %v", members)
	}
	w.wait(5 * time.Second)
	w.schedule(&fault{lasts: forever, kind: "power", a: old.index})
	if w.wait(w.failover); w.holder(t, w.vips[0]) == old {
		t.Error("the address has not moved")
	}
}

func discovering(h *node) []election.Event {
	h.file.Discover = true
	return []election.Event{election.Configured{Settings: h.file}, election.PeersListed{}}
}

func TestHostsThatDiscoverEachOtherLateShareEvenly(t *testing.T) {
	w := story(t, "hosts 3 addresses 6 mode spread"+usual, func(h *node) { h.firewalled = true })
	w.tellAtStart(discovering)
	for _, h := range w.hostNodes() {
		w.wait(600 * time.Millisecond)
		h.firewalled = false
	}
	w.wait(3 * time.Second)
	for _, h := range w.hostNodes() {
		held := 0
		for _, a := range w.vips[:w.addresses] {
			if w.holder(t, a) == h {
				held++
			}
		}
		if held != 2 {
			t.Errorf("h%d has %d addresses", h.index, held)
		}
	}
}

func TestHostsThatDiscoverNobodyStillFindASecondHolder(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway false preempt false\n", nil)
	w.schedule(&fault{lasts: forever, kind: "firewall", a: 0})
	w.schedule(&fault{lasts: 6 * time.Second, kind: "split", a: 0})
	w.tellAtStart(discovering)
	if w.wait(5 * time.Second); len(w.holders(vip(0))) != 2 {
		t.Fatal("each side should have a holder")
	}
	w.wait(4 * time.Second)
	w.holder(t, vip(0))
}

func TestAHostWhosePartnerIsListedTwiceAndAbsentServes(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway false preempt false second main\n", nil)
	w.schedule(&fault{lasts: forever, kind: "power", a: 1})
	for _, c := range w.clients() {
		w.schedule(&fault{lasts: forever, kind: "mute", a: c.index})
	}
	w.wait(300 * time.Millisecond)
	w.deliver(w.nodes[0], w.listedOnEachLink(w.nodes[0])...)
	w.wait(5 * time.Second)
	w.holder(t, w.vips[0])
}

func (w *world) listedOnEachLink(h *node) []election.Event {
	var both election.PeersListed
	for _, seg := range w.segments {
		both.Peers = append(both.Peers, netip.AddrPortFrom(seg.addr(w.nodes[1-h.index]), h.id().Port()))
	}
	return []election.Event{both}
}
