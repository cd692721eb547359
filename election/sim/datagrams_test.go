package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/gossip"
)

// In a scenario with one of transportKinds, every message passes through the daemon's
// own codec. The other scenarios hand messages over as they are, which is quicker.

const (
	// headers is what IPv6, UDP, the label and encryption add to a datagram.
	headers = 40 + 8 + 8 + 30
	// datagramGap is a full datagram's time at 100 Mbit/s. It keeps a burst in order.
	datagramGap = 110 * time.Microsecond
)

// withTransportFaults gives some scenarios large records, and a path that is bad for them.
func withTransportFaults(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 7))
	if r.IntN(40) != 0 || s.hosts > 5 {
		return s
	}
	for h := range s.hosts {
		s.faults = append(s.faults, fault{kind: "bulky", lasts: forever, a: h, b: []int{0, 1, 1, 2, 20}[r.IntN(5)]})
	}
	at := time.Duration(r.IntN(2)*r.IntN(4000)) * time.Millisecond
	s.faults = append(s.faults, fault{kind: []string{"no-tcp", "mtu"}[r.IntN(2)], at: at, lasts: forever, a: r.IntN(s.hosts)})
	return s
}

func (w *world) encodes() bool {
	for i := range w.faults {
		if slices.Contains(transportKinds, w.faults[i].kind) {
			return true
		}
	}
	return false
}

// pad returns r with the labels that a bulky host has.
func (w *world) pad(h *node, r *election.Record) *election.Record {
	t := &h.transport
	if r == t.record {
		return t.padded
	}
	padded := *r
	padded.Labels = map[string]string{}
	maps.Copy(padded.Labels, r.Labels)
	for _, f := range w.active {
		if f.kind == "bulky" && f.a == h.index {
			// Random text shrinks by only a fifth when it is compressed.
			noise, text := rand.New(rand.NewPCG(1, 1)), make([]byte, 500)
			for i := range 5 * f.b / 2 {
				for j := range text {
					text[j] = byte('!' + noise.IntN('~'-'!'))
				}
				padded.Labels[fmt.Sprint("padding", i)] = string(text)
			}
		}
	}
	t.record, t.padded = r, &padded
	return t.padded
}

func (w *world) sendEncoded(from *node, e election.Envelope) {
	if r := e.Message.Record; r != nil {
		e.Message.Record = w.pad(from, r)
	}
	out := from.transport.codec.Encode(e)
	w.sendDatagrams(from, e.To, out.Datagrams...)
	if out.Stream != nil {
		w.sendStream(from, w.hostAt(e.To), out.Stream)
	}
	if out.Burst {
		w.sendBursts(from)
	}
}

func (w *world) sendBursts(from *node) {
	w.later(from, datagramGap, nil, func() {
		for to, burst := from.transport.codec.NextBurst(); burst != nil; to, burst = from.transport.codec.NextBurst() {
			w.sendDatagrams(from, to, burst...)
		}
	})
}

func (w *world) sendDatagrams(from *node, id election.HostID, datagrams ...[]byte) {
	to := w.hostAt(id)
	for i, b := range datagrams {
		if w.fits(from, to, b) {
			w.after(time.Duration(i)*datagramGap, func() { w.sendPacket(from, to, func() { w.receive(to, b) }) })
		}
	}
}

// sendStream needs a handshake first. A stream that loses a packet is lost whole.
func (w *world) sendStream(from, to *node, b []byte) {
	if w.suffers(from, "no-tcp") || w.suffers(to, "no-tcp") || !w.fits(from, to, b) {
		return
	}
	w.sendPacket(from, to, func() {
		w.sendPacket(to, from, func() { w.sendPacket(from, to, func() { w.receive(to, b) }) })
	})
}

func (w *world) fits(from, to *node, b []byte) bool {
	return headers+len(b) <= gossip.NeededMTU || !w.suffers(from, "mtu") && !w.suffers(to, "mtu")
}

func (w *world) receive(h *node, b []byte) {
	if h.daemon == nil {
		return
	}
	in, err := h.transport.codec.Decode(w.now, b)
	if in.Joined != nil {
		in.Message = new(election.Message)
		*in.Message, err = in.Joined.Decode()
	}
	switch {
	case err != nil:
		w.violate("h%d cannot read a message: %v", h.index, err)
	case in.Message != nil:
		w.deliver(h, election.Received{Message: *in.Message})
	case h.paused:
	case in.Reply != nil:
		w.sendDatagrams(h, in.From, in.Reply)
	case in.Burst:
		w.sendBursts(h)
	}
}

// bulkyCluster has records of about 50 parts, and the given fault on every host.
func bulkyCluster(t *testing.T, seed uint64, kind, more string) *world {
	t.Helper()
	text := fmt.Sprintf("seed %d hosts 3 addresses 6 mode spread%s%s\n", seed, usual, more)
	for h := range 3 {
		text += fmt.Sprintf("0s bulky 1h %d 50\n0s %s 1h %[1]d 0\n", h, kind)
	}
	s, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return newWorld(s, intact, nil)
}

func TestLargeRecordsNeedOnlySmallDatagrams(t *testing.T) {
	for _, kind := range []string{"no-tcp", "mtu"} {
		t.Run(kind, func(t *testing.T) {
			for _, next := range []string{"drain", "unhealthy", "stop", "restart", "power"} {
				w := bulkyCluster(t, 1, kind, "4s "+next+" 2s 0 0")
				var allowed time.Duration
				if next == "power" {
					allowed = w.failover
				}
				w.wait(3900 * time.Millisecond)
				if wrong := w.wrong(); wrong != "" || len(w.nodes[0].kernel) == 0 {
					t.Fatalf("after the start h0 has %d addresses; %s", len(w.nodes[0].kernel), wrong)
				}
				outage := w.worstOutage(w.faults[0])
				if kept := len(w.nodes[0].kernel) > 0; kept != (next == "restart") && next != "unhealthy" {
					t.Errorf("%s: h0 has %d addresses", next, len(w.nodes[0].kernel))
				}
				if violation := w.run(); outage > allowed || violation != "" {
					t.Errorf("%s: an outage of %v; %s", next, outage, violation)
				}
			}
		})
	}
}

func TestLargeRecordsArriveWithAFifthLost(t *testing.T) {
	const drainAt, within = 4 * time.Second, 3 * time.Second
	var worst time.Duration
	for seed := range uint64(20) {
		w := bulkyCluster(t, seed, "no-tcp", "3s loss 5s 0 0\n4s drain 4s 0 0")
		w.wait(drainAt - 100*time.Millisecond)
		if len(w.nodes[0].kernel) == 0 {
			t.Fatalf("seed %d: h0 has nothing to hand over", seed)
		}
		for len(w.nodes[0].kernel) > 0 && w.now < drainAt+within {
			w.advance()
		}
		worst = max(worst, w.now-drainAt)
		if violation := w.run(); worst >= within || violation != "" {
			t.Fatalf("seed %d: the handover took %v; %s", seed, worst, violation)
		}
	}
	t.Logf("the slowest handover took %v", worst)
}
