package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// With virtual MACs, a node's cache says behind which port its switch last saw an address's
// MAC. Each node has a switch of its own, which learns only from the frames that reach that
// node. A kernel answers for the address only at that MAC, and from it.

// withMACs gives the addresses virtual MACs in a sixth of the smaller scenarios.
func withMACs(s scenario) scenario {
	s.macs = s.hosts <= 12 && rand.New(rand.NewPCG(s.seed, 17)).IntN(6) == 0
	return s
}

// virtualMAC is zero for an address that has none.
func (w *world) virtualMAC(a netip.Addr) election.MAC {
	if i := slices.Index(w.vips, a); w.macs && i >= 0 {
		return election.MAC{0, 0, 0x5e, 0, 1, byte(i)}
	}
	return election.MAC{}
}

func (w *world) giveMACs(s election.Settings) election.Settings {
	s.Groups = slices.Clone(s.Groups)
	for i := range s.Groups {
		g := &s.Groups[i]
		g.Addresses = slices.Clone(g.Addresses)
		for j, a := range g.Addresses {
			g.Addresses[j].MAC = w.virtualMAC(a.Addr)
		}
	}
	return s
}

// switchedTo reports whether f goes to a virtual MAC, and from's switch passes it to a node.
// A MAC that it does not know is flooded.
func (w *world) switchedTo(from, to *node, f election.Frame) bool {
	port := from.cache[f.Addr]
	return w.macs && f.Peer == w.virtualMAC(f.Addr) && (port == nil || port == from || port == to)
}

// hearVirtual does what the switch and the macvlan do, and reports whether f goes on to the link beneath.
func (w *world) hearVirtual(seg *segment, from, to *node, f election.Frame) (goesOn bool) {
	if !f.Virtual.IsZero() {
		to.cache[w.vips[f.Virtual[5]]] = from
		return f.Kind != election.Reminder
	}
	mac := w.virtualMAC(f.Addr)
	if mac.IsZero() || f.Peer == seg.mac(to) {
		return true
	}
	has := w.serves(to, f.Addr)
	if has && (f.Kind == election.Probe || f.Kind == election.Query) {
		w.transmit(to, election.Frame{Kind: election.Answer, Link: f.Link, Addr: f.Addr, Peer: seg.mac(from), Virtual: mac})
	}
	return has || f.Peer.IsZero()
}

// strayFrame is one that h's macvlan sends by itself, as when a lease ends.
func (w *world) strayFrame(h *node, a netip.Addr) {
	if w.macs && !h.off {
		w.transmit(h, election.Frame{Kind: election.Reminder, Link: w.segmentOf(a).link(), Virtual: w.virtualMAC(a)})
	}
}

const withVirtualMACs = " failover 300ms lease 10s gateway true preempt false macs true\n"

// On a link with no address of its own, only a probe shows that a holder lives.
func TestAHolderOnAVirtualMACIsNotLostWithItsDaemon(t *testing.T) {
	w := story(t, "hosts 3 addresses 1 mode together failover 300ms lease 10s gateway true preempt false macs true second main wiring bare", nil)
	w.wait(5 * time.Second)
	holder := w.holder(t, w.vips[0])
	w.schedule(&fault{lasts: 5 * time.Second, kind: "pause", a: holder.index})
	for end := w.now + 6*time.Second; w.now < end; w.advance() {
		if w.holder(t, w.vips[0]) != holder {
			t.Fatal("the address has moved")
		}
	}
}

func TestAStrayFrameMisleadsTheSwitchOnlyBriefly(t *testing.T) {
	for after, within := range map[time.Duration]time.Duration{20 * time.Millisecond: 4 * time.Millisecond, time.Minute: 1100 * time.Millisecond} {
		w := story(t, "hosts 2 addresses 1 mode together"+withVirtualMACs, nil)
		w.wait(5 * time.Second)
		old, client := w.holder(t, vip(0)), w.clients()[0]
		w.deliver(old, election.Drain{On: true})
		w.wait(after)
		next := w.holder(t, vip(0))
		client.cache[vip(0)] = old
		if w.wait(within); client.cache[vip(0)] != next || next == old {
			t.Errorf("%v after the move, the switch is wrong for over %v", after, within)
		}
	}
}

// Two hosts that both sent them at the quickest would pull the MAC back and forth.
func TestRemindersSlowDownBesideADeafRival(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway false preempt false macs true", nil)
	w.wait(5 * time.Second)
	w.schedule(&fault{lasts: forever, kind: "deaf", a: 1 - w.holder(t, vip(0)).index})
	before := w.broadcasts
	if w.wait(2 * time.Second); w.broadcasts-before > 500 {
		t.Errorf("%d broadcasts in two seconds", w.broadcasts-before)
	}
}

// The quicker successor answers on a MAC that the slower one is still probing.
func TestSuccessorsDoNotMistakeEachOtherForTheLostHolder(t *testing.T) {
	const delay = 40 * time.Millisecond
	for _, slower := range []int{1, 2} {
		for at := 100 * time.Millisecond; at < 250*time.Millisecond; at += 10 * time.Millisecond {
			w := story(t, "hosts 3 addresses 12 mode spread"+withVirtualMACs, nil)
			w.wait(5 * time.Second)
			w.schedule(&fault{lasts: forever, kind: "power", a: 0})
			w.schedule(&fault{at: at, lasts: delay, kind: "pause", a: slower})
			w.wait(w.failover + delay)
			for _, a := range w.vips[:w.addresses] {
				w.holder(t, a)
			}
		}
	}
}

func TestADrainLetsAnotherHostTakeOverAProgramsMAC(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together"+withVirtualMACs, nil)
	master, other := w.nodes[0], w.nodes[1]
	w.tellAtStart(func(h *node) []election.Event {
		links := w.links(h)
		if h == master {
			h.kernel[vip(0)] = forever
			links = append(links, election.Link{
				Index: 99, Name: "vrrp.51", Up: true, Parent: firstLink,
				MACs: []election.MAC{w.virtualMAC(vip(0))}, Addrs: []netip.Prefix{netip.PrefixFrom(vip(0), 24)},
			})
		}
		return []election.Event{election.LinksChanged{Links: links}}
	})
	has := func() bool { return slices.Contains(w.holders(vip(0)), other) }
	if w.wait(15 * time.Second); has() {
		t.Fatal("it was taken with no drain")
	}
	w.deliver(master, election.Drain{On: true})
	for end := w.now + 2*time.Second; w.now < end && !has(); w.advance() {
		wantTold(t, master, election.StoodBy) // its hook would stop the service
	}
	if w.wait(2 * time.Second); !has() {
		t.Fatal("it was not taken")
	}
	wantTold(t, master, election.StoodBy, election.Cause(election.IsDrained))
	client := w.clients()[0]
	for range 10 {
		client.cache[vip(0)] = master // by one of the program's advertisements
		began := w.now
		for client.cache[vip(0)] != other && w.now < began+time.Second {
			w.advance()
		}
		if wrong := w.now - began; wrong > 4*time.Millisecond {
			t.Fatalf("the switch is wrong for %v", wrong)
		}
	}
	w.deliver(master, election.Drain{})
	if w.wait(time.Second); has() {
		t.Error("a resume did not give it back")
	}
}
