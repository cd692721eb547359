package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// This file models what ordinary networks have, and a clean bridge lacks.

// wiring is how each host is joined to the segments.
type wiring string

const (
	plain wiring = ""
	// bridged hosts are hypervisors: each link is a bridge, with one guest on it.
	bridged wiring = "bridge"
	// twin hosts have a spare link on the first segment. Faults strike only the main one,
	// and the kernel sends by that one even when it has no carrier.
	twin wiring = "twin"
	// bare hosts have no address of their own on the second link.
	bare wiring = "bare"
	// routers are their own gateway: it is the first virtual address.
	routers wiring = "router"
)

var wirings = []wiring{bridged, twin, bare, routers}

var (
	// "queue" fills the queue of the port to host a, in a time that b picks. "distance" makes
	// every round trip 200 ms. "bursts" loses all of host a's packets, briefly and often.
	// "hiccup" keeps the packets to host a until it ends.
	slowKinds = []string{"queue", "distance", "bursts", "hiccup"}
	// "no-gateway" silences the gateway.
	ordinaryKinds = append(slices.Clone(slowKinds), "no-gateway")
)

const (
	fullQueue   = 300 * time.Millisecond
	farAway     = 100 * time.Millisecond
	burstsEvery = 700 * time.Millisecond

	twinLink                                       = 9
	uplinkPort, guestsPort, membersPort, sparePort = 20, 30, 40, 50
)

var fillTimes = []time.Duration{time.Second, 300 * time.Millisecond, time.Millisecond}

// withOrdinaryNetworks gives about a third of all scenarios such wiring, or such faults.
func withOrdinaryNetworks(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 7))
	if s.hosts > 12 {
		return s
	}
	s.talks = r.IntN(3) == 0
	if r.IntN(5) == 0 {
		s.wiring = wirings[r.IntN(len(wirings))]
	}
	if r.IntN(6) == 0 {
		s.faults = append(s.faults, fault{
			at: time.Duration(r.IntN(5000)) * time.Millisecond, lasts: time.Duration(1+r.IntN(6000)) * time.Millisecond,
			kind: ordinaryKinds[r.IntN(len(ordinaryKinds))], a: r.IntN(s.hosts), b: r.IntN(s.hosts),
		})
	}
	return s
}

// withinLimits keeps a stated limit out of the seeds. A new holder finds a split of a link
// that carries no gossip by asking four members. If none on the far side is among them, or
// can be asked, the clients there wait for a periodic announcement. Only the repeat after
// one second comes sooner.
func withinLimits(s scenario) scenario {
	for i, f := range s.faults {
		if unnoticed := s.hosts > 5 || s.wiring == bare; unnoticed && f.kind == "split" && f.link == 2 {
			s.faults[i].lasts = min(f.lasts, 900*time.Millisecond)
		}
	}
	return s
}

// transit is how long the slow faults delay a packet, and whether it survives them.
func (w *world) transit(seg *segment, from, to *node) (delay time.Duration, arrives bool) {
	for _, f := range seg.slow {
		switch age := w.now - f.at; {
		case f.kind == "distance":
			delay += farAway
		case f.kind == "queue" && to.index == f.a:
			// TCP keeps a queue between two thirds full and full, and the tail is dropped.
			depth := min(1, float64(age)/float64(fillTimes[f.b%len(fillTimes)])) * (2 + float64(age%time.Second)/float64(time.Second)) / 3
			delay += time.Duration(depth * float64(w.queueDepth))
			if w.rand.IntN(30) == 0 {
				return 0, false
			}
		case f.kind == "hiccup" && to.index == f.a:
			delay += f.lasts - age
		case f.kind == "bursts" && (from.index == f.a || to.index == f.a) && age%burstsEvery < w.failover*2/5:
			return 0, false
		}
	}
	return delay, true
}

// rewire makes a host's links as its wiring says.
func (w *world) rewire(h *node, links []election.Link) []election.Link {
	var uplinks []election.Link
	for i := range links {
		switch l := &links[i]; {
		case w.wiring == bridged:
			uplinks = append(uplinks, election.Link{Index: w.uplink(h, i), Name: l.Name + "-uplink", Up: l.Up})
			l.Bridged, l.Up = true, true // the guest's port keeps the carrier up
		case w.wiring == bare && i == 1:
			l.Addrs, l.Gateways = nil, nil
		case w.wiring == routers:
			l.Gateways = []netip.Addr{w.vips[0]}
		}
	}
	if w.wiring != twin {
		return append(links, uplinks...)
	}
	spare := election.Link{Index: twinLink, Name: "spare", MACs: []election.MAC{twinMAC(h)}, Up: true}
	for _, p := range links[0].Addrs {
		spare.Addrs = append(spare.Addrs, netip.PrefixFrom(beside(p.Addr(), 200), p.Bits()))
		spare.OnLink = append(spare.OnLink, election.OnLinkRoute{Subnet: p.Masked(), Rank: 1})
		links[0].OnLink = append(links[0].OnLink, election.OnLinkRoute{Subnet: p.Masked()})
	}
	return append(links, spare)
}

// nameBareLinks names the second link in a file, since no subnet leads to it.
func (w *world) nameBareLinks(s election.Settings) election.Settings {
	s.Groups = slices.Clone(s.Groups)
	for i := range s.Groups {
		addrs := slices.Clone(s.Groups[i].Addresses)
		for j, a := range addrs {
			if w.segmentOf(a.Addr).index == 1 {
				addrs[j].Interface = "eth1"
			}
		}
		s.Groups[i].Addresses = addrs
	}
	return s
}

// ownAddress is n's on a segment, if it has one.
func (w *world) ownAddress(seg *segment, n *node) netip.Addr {
	if w.wiring == bare && seg.index == 1 && n.index < w.hosts {
		return netip.Addr{}
	}
	return seg.addr(n)
}

func beside(a netip.Addr, by byte) netip.Addr {
	b := a.AsSlice()
	b[len(b)-1] += by
	a, _ = netip.AddrFromSlice(b)
	return a
}

func twinMAC(h *node) election.MAC { return election.MAC{2, 0, 9, 0, 0, byte(h.index)} }

func guestOf(seg *segment, h *node) election.Neighbour {
	return election.Neighbour{Addr: beside(seg.addr(h), 220), MAC: election.MAC{2, 0, 8, byte(seg.index), 0, byte(h.index)}}
}

// port is the one by which frames from a node on the segment reach a host.
func (w *world) port(seg *segment, from, to *node) int {
	switch {
	case w.wiring != bridged:
		return 0
	case slices.Contains(w.directLinks, to) && from.index < w.hosts:
		return membersPort + seg.index
	}
	return w.uplink(to, seg.index)
}

// uplink is the port that has the cable on one of h's bridges.
func (w *world) uplink(h *node, bridge int) int {
	if bridge == 1 && slices.Contains(w.recabled, h) {
		return sparePort
	}
	return uplinkPort + bridge
}

// recable moves the cable of h's second bridge to another port.
func (w *world) recable(h *node) {
	w.recabled = append(w.recabled, h)
	w.deliver(h, election.LinksChanged{Links: w.links(h)})
}

// guestAnswers lets h's own guest reply to it, whatever has become of the uplink.
func (w *world) guestAnswers(seg *segment, h *node, f election.Frame) {
	if guest := guestOf(seg, h); w.wiring == bridged && f.Kind == election.Query && f.Addr == guest.Addr {
		answer := election.Frame{Kind: election.Answer, Link: f.Link, Addr: f.Addr, Peer: guest.MAC, Port: guestsPort}
		w.later(h, 50*time.Microsecond, election.Heard{Frame: answer}, nil)
	}
}

// talk has the first client use every address. The holder's kernel asks for that client's
// MAC, and the standbys hear none of it.
func (w *world) talk() {
	client := w.clients()[0]
	for _, a := range w.vips {
		if seg, at := w.segmentOf(a), client.cache[a]; at != nil && slices.Contains(w.holders(a), at) {
			w.transmit(at, election.Frame{Kind: election.Query, Link: seg.link(), Addr: seg.addr(client), Peer: seg.mac(client)})
		}
	}
}
