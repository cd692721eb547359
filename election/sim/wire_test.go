package sim

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// segment is one Ethernet, with subnets of its own. Every node has a link to it.
type segment struct {
	index int
	// blocked[a][b] says that nothing gets from node a to node b.
	blocked   [][]bool
	noCarrier []bool
	loss      float64
	jitter    time.Duration
	slow      []*fault
	healedAt  time.Duration
}

func newSegment(index, nodes int) *segment {
	seg := &segment{index: index, noCarrier: make([]bool, nodes)}
	for range nodes {
		seg.blocked = append(seg.blocked, make([]bool, nodes))
	}
	return seg
}

// firstLink is the kernel's index of the link to the first segment.
const firstLink = 2

func (seg *segment) link() int { return firstLink + seg.index }

// whole reports whether the segment is connected. A sudden delay is like a split, until
// the hosts have measured it.
func (seg *segment) whole() bool {
	return seg.slow == nil && !slices.ContainsFunc(seg.blocked, func(row []bool) bool { return slices.Contains(row, true) })
}

// mac is n's MAC on the segment. The nodes' MACs have another order on each.
func (seg *segment) mac(n *node) election.MAC {
	mac := n.mac
	mac[1], mac[2] = mac[1]+byte(128*seg.index), byte(seg.index)
	return mac
}

func (seg *segment) addr(n *node) netip.Addr { return onSegment(seg.index, n.addr) }

var secondSubnet4, secondSubnet6 = netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:1::/64")

// onSegment moves an address of the first segment to the same place in another's subnet.
func onSegment(index int, a netip.Addr) netip.Addr {
	if index == 0 {
		return a
	}
	if a.Is4() {
		b := secondSubnet4.Addr().As4()
		b[3] = a.As4()[3]
		return netip.AddrFrom4(b)
	}
	b, subnet := a.As16(), secondSubnet6.Addr().As16()
	copy(b[:8], subnet[:8])
	return netip.AddrFrom16(b)
}

func (w *world) segmentOf(a netip.Addr) *segment {
	if secondSubnet4.Contains(a) || secondSubnet6.Contains(a) {
		return w.segments[1]
	}
	return w.segments[0]
}

// joined reports whether the wire lets two hosts gossip.
func (w *world) joined(a, b *node) bool {
	blocked := w.segments[0].blocked
	return !blocked[a.index][b.index] && !blocked[b.index][a.index]
}

func (w *world) links(h *node) (links []election.Link) {
	addr6 := netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 15: byte(1 + h.index)})
	for i, seg := range w.segments {
		l := election.Link{
			Index: seg.link(), Name: []string{"eth0", "eth1"}[i], MACs: []election.MAC{seg.mac(h)}, Up: !seg.noCarrier[h.index],
			Addrs: []netip.Prefix{netip.PrefixFrom(seg.addr(h), 24), netip.PrefixFrom(onSegment(i, addr6), 64)},
		}
		if w.routed && i == 0 {
			l.Addrs = []netip.Prefix{netip.PrefixFrom(h.addr, 32)}
		}
		if w.gateway {
			l.Gateways = []netip.Addr{seg.addr(w.nodes[w.hosts+2])}
		}
		links = append(links, l)
	}
	return w.rewire(h, links)
}

func (w *world) listNeighbours(h *node, links []int) {
	for _, seg := range w.segments {
		if !slices.Contains(links, seg.link()) {
			continue
		}
		e := election.NeighboursListed{Link: seg.link()}
		for _, c := range w.clients() {
			if len(h.acquired) > 0 { // only a host that has served knows a client
				e.Neighbours = append(e.Neighbours, election.Neighbour{Addr: seg.addr(c), MAC: seg.mac(c)})
			}
		}
		if w.wiring == bridged {
			e.Neighbours = append(e.Neighbours, guestOf(seg, h))
		}
		if e.Neighbours != nil {
			w.later(h, time.Millisecond, e, nil)
		}
	}
}

// carry has do run when a packet arrives, if it does.
func (w *world) carry(seg *segment, from, to *node, do func()) {
	lossy := seg.loss > 0 && to.index < w.hosts
	if seg.blocked[from.index][to.index] || lossy && w.rand.Float64() < seg.loss {
		return
	}
	delay, arrives := w.transit(seg, from, to)
	if !arrives {
		return
	}
	w.after(delay+50*time.Microsecond+w.upTo(100*time.Microsecond+seg.jitter), func() {
		if !to.off {
			do()
		}
	})
}

func announces(f election.Frame) bool {
	return f.Kind == election.Announcement || f.Kind == election.AnnouncementReply
}

func (w *world) sabotaged(from *node, f election.Frame) bool {
	switch w.broken {
	case noProbe:
		return f.Kind == election.Probe
	case noAnnouncementAfterHeal:
		return announces(f) && w.now-from.acquired[f.Addr] > 150*time.Millisecond
	}
	return false
}

func (w *world) transmit(from *node, f election.Frame) {
	if w.sabotaged(from, f) {
		return
	}
	if announces(f) {
		f.Kind = election.Announcement
	}
	if f.Link == twinLink {
		w.violate("h%d uses its spare link, though its replies leave by the other", from.index)
		return
	}
	seg := w.segments[f.Link-firstLink]
	w.guestAnswers(seg, from, f)
	for _, to := range w.nodes {
		if f.Kind == election.Reminder && w.suffers(to, "hiccup") {
			continue // the announcements in its backlog teach its switch the same
		}
		if to != from && (f.Peer.IsZero() || f.Peer == seg.mac(to) || w.switchedTo(from, to, f)) {
			w.carry(seg, from, to, func() { w.hear(seg, from, to, f) })
		}
	}
}

func (w *world) hear(seg *segment, from, to *node, f election.Frame) {
	if acrossRouter := w.routed && seg.index == 0 && from.index < w.hosts && to.index < w.hosts; acrossRouter || slices.Contains(w.routedHosts, to) {
		return
	}
	if w.macs {
		if goesOn := w.hearVirtual(seg, from, to, f); !goesOn {
			return
		}
	}
	has := w.serves(to, f.Addr) && w.virtualMAC(f.Addr).IsZero()
	asks := f.Kind == election.Probe || f.Kind == election.Query
	if asks && (has || f.Addr == w.ownAddress(seg, to)) {
		w.transmit(to, election.Frame{Kind: election.Answer, Link: f.Link, Addr: f.Addr, Peer: seg.mac(from)})
	}
	switch {
	case to.index >= w.hosts:
		if f.Kind == election.Announcement || f.Kind == election.Answer {
			to.cache[f.Addr] = from
		}
	case f.Kind == election.Answer || slices.Contains(w.vips, f.Addr):
		f.Peer, f.Asker, f.Port = seg.mac(from), w.ownAddress(seg, from), w.port(seg, from, to)
		if f.Kind == election.Answer && !f.Virtual.IsZero() { // a kernel signs nothing
			f.Peer, f.Virtual = f.Virtual, election.MAC{}
		}
		w.deliver(to, election.Heard{Frame: f})
	}
}
