package life

import (
	"net/netip"
	"testing"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const ms = time.Millisecond

type host struct {
	*Life
	clock *timing.Clock
	table *peers.Table
	now   time.Duration
}

func id(n byte) record.HostID {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, n}), 7947)
}

func newHost() *host {
	h := &host{clock: timing.NewClock(0)}
	h.clock.Configure(240*ms, 10*time.Second)
	h.clock.Advance(0)
	h.table = peers.New(h.clock, id(1), 1, func(peers.News) {})
	h.Life = New(h.clock, h.table)
	return h
}

// hear has member n answer a ping, with its record and the version that it has of ours.
func (h *host) hear(n byte, have uint64) {
	h.table.Discover(id(n))
	for _, e := range h.table.Flush() {
		if stamp := e.Message.Stamp; e.To == id(n) {
			h.table.Receive(&record.Message{
				From: id(n), Instance: 2, Stamp: stamp, Echo: stamp, EchoOf: 1, Version: 1, Have: have, Record: &record.Record{},
			})
		}
	}
}

func (h *host) hearCrowd() {
	for n := range byte(16) {
		h.hear(10+n, 0)
	}
}

// at begins a step, in which only Life sets timers.
func (h *host) at(now time.Duration) {
	h.now = now
	h.clock.Advance(now)
}

// settle steps when Life asks, and returns when it began to run.
func (h *host) settle() time.Duration {
	const oddSleep = 437 * ms // so that no step falls on a deadline by chance
	h.at(h.now)
	for !h.Tick() && h.now < time.Minute {
		h.at(h.now + min(h.clock.Sleep(), oddSleep))
	}
	return h.now
}

func TestAStartingHostWaitsForTheOthers(t *testing.T) {
	for _, tc := range []struct {
		name  string
		setUp func(*host)
		want  time.Duration
	}{
		{"not at all if it is alone", func(*host) {}, 0},
		{"1 s if all are heard", func(h *host) { h.hear(2, 0) }, time.Second},
		{"3 s for an absent peer", func(h *host) { h.table.List([]record.HostID{id(2)}, 0) }, 3 * time.Second},
		{"3 s for a name that does not resolve", func(h *host) { h.table.List(nil, 1) }, 3 * time.Second},
		{"not for a latecomer to a small cluster", func(h *host) { h.at(800 * ms); h.hear(2, 0) }, time.Second},
		{"3 s if it discovers nobody", func(h *host) { h.table.SetDiscovering(true) }, 3 * time.Second},
		{"1 s after the last that it discovers", func(h *host) { h.table.SetDiscovering(true); h.at(800 * ms); h.hear(2, 0) }, 1800 * ms},
		{"1 s after the last of a crowd", func(h *host) { h.at(800 * ms); h.hearCrowd() }, 1800 * ms},
		{"3 s in a crowd for an absent peer", func(h *host) { h.hearCrowd(); h.table.List([]record.HostID{id(2)}, 0) }, 3 * time.Second},
		{"3 s more in a crowd for a host only heard of", func(h *host) { h.hearCrowd(); h.table.Discover(id(2)) }, 6 * time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := newHost()
			tc.setUp(h)
			if got := h.settle(); got != tc.want || h.Phase() != record.Running {
				t.Errorf("it is in phase %d after %v, want it running after %v", h.Phase(), got, tc.want)
			}
			if h.Tick() {
				t.Error("it began to run twice")
			}
		})
	}
}

func TestAStopIsNewsOnceAndEndsTheStart(t *testing.T) {
	h := newHost()
	if !h.Stop() || h.Stop() {
		t.Error("only the first stop should be news")
	}
	if h.Tick() || h.Phase() != record.Stopping || !h.Ending() || h.Over() {
		t.Errorf("the phase is %d, want it to stay Stopping", h.Phase())
	}
}

func TestOnlyAHostThatIsStoppingLeaves(t *testing.T) {
	h := newHost()
	if h.Leave() || h.Ending() {
		t.Error("it left without a stop")
	}
	h.Stop()
	if !h.Leave() || h.Leave() || !h.Over() {
		t.Error("a host that is alone should leave once, and be done")
	}
}

func TestARestartIsNoPhase(t *testing.T) {
	h := newHost()
	h.settle()
	if !h.Restart() || !h.Restarting() || h.Phase() != record.Running || h.Ending() {
		t.Errorf("the phase is %d and restarting is %v", h.Phase(), h.Restarting())
	}
}

func TestAStopWinsOverARestartInEitherOrder(t *testing.T) {
	h := newHost()
	h.Restart()
	h.Stop()
	if h.Restarting() {
		t.Error("the stop did not call off the restart")
	}
	if h.Restart() || h.Restarting() {
		t.Error("a stopping daemon restarts")
	}
}

// leaving has said goodbye to one member, which has not acknowledged it.
func leaving() *host {
	h := newHost()
	h.hear(2, 0)
	h.Stop()
	h.Leave()
	h.table.Publish(&record.Record{Phase: h.Phase()})
	return h
}

func TestAGoodbyeEndsWhenTheMembersHaveIt(t *testing.T) {
	h := leaving()
	if h.Over() {
		t.Fatal("it is over before the member knows")
	}
	h.hear(2, 1)
	if !h.Over() {
		t.Error("it is not over, though the member knows")
	}
}

func TestAGoodbyeThatNobodyAcknowledgesEndsAfter200ms(t *testing.T) {
	h := leaving()
	h.at(199 * ms)
	h.Tick()
	if h.Over() || h.clock.Sleep() != ms {
		t.Errorf("over is %v and the sleep %v, want 1ms more", h.Over(), h.clock.Sleep())
	}
	if h.at(200 * ms); !h.Over() {
		t.Error("it is not over")
	}
}
