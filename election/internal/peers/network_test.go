package peers

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const (
	ms = time.Millisecond
	// With this failover, the patience with a member is 60 ms.
	failover = 240 * ms
)

// network carries each message between tables in 1 ms.
type network struct {
	*testing.T
	now       time.Duration
	hosts     []*host
	instances uint64
	inFlight  []Envelope
}

type host struct {
	*Table
	id    record.HostID
	clock *timing.Clock
	news  []News
	sent  []Envelope

	mute   bool // what it sends is lost
	paused bool // it takes no step, and what it is sent is lost
}

func id(n byte) record.HostID {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, n}), 7947)
}

// start runs a new daemon at address n, in place of any that was there.
func (n *network) start(at byte, r *record.Record) *host {
	n.instances++
	h := &host{id: id(at), clock: timing.NewClock(n.now)}
	h.clock.Configure(failover, 10*time.Second)
	h.Table = New(h.clock, h.id, n.instances, func(news News) { h.news = append(h.news, news) })
	h.Configured(r.Name)
	h.Publish(r)
	n.hosts = append(slices.DeleteFunc(n.hosts, func(o *host) bool { return o.id == h.id }), h)
	return h
}

func starting(name string) *record.Record { return &record.Record{Name: name, Phase: record.Starting} }

// pair is two hosts that have each other's records, and no news or message so far.
func pair(t *testing.T) (n *network, a, b *host) {
	n = &network{T: t}
	a, b = n.start(1, starting("a")), n.start(2, starting("b"))
	a.Discover(b.id)
	n.run(10 * ms)
	a.news, a.sent, b.news, b.sent = nil, nil, nil, nil
	return n, a, b
}

func (n *network) run(d time.Duration) {
	for end := n.now + d; n.now < end; {
		n.step(ms)
	}
}

func (n *network) step(after time.Duration) {
	n.now += after
	arriving := n.inFlight
	n.inFlight = nil
	for _, h := range n.hosts {
		if h.paused {
			continue
		}
		if stall := h.clock.Advance(n.now); stall > 0 {
			h.Stalled(stall)
		}
		for _, e := range arriving {
			if e.To == h.id {
				h.Receive(&e.Message)
			}
		}
		h.Tick()
		out := h.Flush()
		h.sent = append(h.sent, out...)
		if !h.mute {
			n.inFlight = append(n.inFlight, out...)
		}
	}
}

// until runs until something is so, and returns how long that took.
func (n *network) until(done func() bool) time.Duration {
	n.Helper()
	began := n.now
	for !done() {
		if n.step(ms); n.now > began+5*time.Second {
			n.Fatal("it did not happen within 5s")
		}
	}
	return n.now - began
}

// heard lists the news of the given kinds, in order.
func (h *host) heard(kinds ...Kind) (got []Kind) {
	for _, n := range h.news {
		if slices.Contains(kinds, n.Kind) {
			got = append(got, n.Kind)
		}
	}
	return got
}

// wantOnceEach checks that h has heard each of these once, in this order.
func (h *host) wantOnceEach(t *testing.T, want ...Kind) {
	t.Helper()
	if got := h.heard(want...); !slices.Equal(got, want) {
		t.Errorf("the kinds of news are %v, want %v", got, want)
	}
}

func (h *host) recordsSent() (times []time.Duration) {
	for _, e := range h.sent {
		if e.Message.Record != nil {
			times = append(times, e.Message.Stamp)
		}
	}
	return times
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
