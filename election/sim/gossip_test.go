package sim

import (
	"time"

	"vipd/election"
	"vipd/internal/gossip"
)

// transportKinds are the faults of the ways in which gossip travels.
var transportKinds = []string{
	"no-tcp", // no stream gets to or from host a
	"mtu",    // nor does a packet above IPv6's least MTU
	"bulky",  // host a's record has b KiB of labels
}

// transport is the state of one daemon's gossip sockets.
type transport struct {
	codec          gossip.Codec
	record, padded *election.Record // the last that was sent, without and with its bulk
	counted        int              // by judgeStorm
	countedFrom    time.Duration
}

// renumbering is what a story adds to a host's address.
const renumbering = 128

func (w *world) hostAt(id election.HostID) *node {
	return w.nodes[id.Addr().As4()[3]%renumbering-1]
}

// judgeStorm allows far more than any fault needs, and less than suspicions and vouches that feed on each other.
func (w *world) judgeStorm(h *node) {
	const window, perMember = 100 * time.Millisecond, 100
	if w.now-h.transport.countedFrom > window {
		h.transport.countedFrom, h.transport.counted = w.now, 0
	}
	if h.transport.counted++; h.transport.counted > perMember*w.hosts {
		w.violate("h%d sends a storm of messages", h.index)
	}
}

func (w *world) send(from *node, e election.Envelope) {
	if len(e.Message.Suspects)+len(e.Message.Vouches) > 0 {
		w.judgeStorm(from)
	}
	if w.encodes() {
		w.sendEncoded(from, e)
		return
	}
	to := w.hostAt(e.To)
	if to.id() != e.To {
		return
	}
	if e.Message.Ask {
		to.pings++
	}
	w.sendPacket(from, to, func() { w.deliver(to, election.Received{Message: e.Message}) })
}

func (w *world) sendPacket(from, to *node, arrive func()) {
	seg := w.segments[0]
	if from.firewalled || to.firewalled || to.daemon == nil || w.lacksMAC(from, to) {
		return
	}
	w.carry(seg, from, to, arrive)
	if seg.jitter > 0 && w.rand.IntN(20) == 0 { // repeated, much later
		w.after(w.upTo(time.Second), func() { w.carry(seg, from, to, arrive) })
	}
}

// gossipTick finds the hosts that h can reach, and gives up on those that it has
// not reached for a while.
func (w *world) gossipTick(h *node) {
	for _, p := range w.hostNodes() {
		if h.daemon == nil || h.paused || p == h {
			continue
		}
		switch last := h.seen[p.index]; {
		case p.daemon != nil && !p.paused && !p.firewalled && !h.firewalled && w.joined(h, p):
			h.seen[p.index] = w.now
			if last == 0 {
				w.deliver(h, election.Discovered{Host: p.id()})
			}
		case last != 0 && w.now-last > 4*time.Second:
			h.seen[p.index] = 0
			w.deliver(h, election.Died{Host: p.id()})
		}
	}
}
