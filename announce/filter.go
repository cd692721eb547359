package announce

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/mdlayher/arp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/order"
)

const (
	// maxSpans keeps a jump over all of them within BPF's 255 instructions, and a filter
	// within the 20 KiB that older kernels allow a socket for the old one and the new.
	maxSpans = 100

	// Where the last four bytes of each address are in a packet.
	arpSender, arpTarget = 14, 24
	ndpSource, ndpTarget = 20, ipv6HeaderLen + 20

	arpOperation = 6
)

var (
	accept = bpf.RetConstant{Val: 256}
	drop   = bpf.RetConstant{}
)

// span is a range of addresses, by their last four bytes. Those tell enough, since a filter
// only spares the daemon a wake-up. It must pass every frame that hearing wants.
type span struct{ first, last uint32 }

var everyAddress = []span{{0, 1<<32 - 1}}

// spansOf covers the addresses of one family with at most maxSpans, in order.
func spansOf(addrs election.Set, ipv6 bool) []span {
	var ends []uint32
	for a := range addrs.All() {
		if b := a.As16(); a.Is6() == ipv6 {
			ends = append(ends, binary.BigEndian.Uint32(b[12:]))
		}
	}
	if len(ends) == 0 {
		return nil
	}
	slices.Sort(ends)
	// Only the widest gaps are left out. Each is known by the index of the address after it.
	var gaps []int
	width := func(gap int) uint32 { return ends[gap] - ends[gap-1] }
	for i := 1; i < len(ends); i++ {
		if width(i) > 1 {
			gaps = append(gaps, i)
		}
	}
	order.Stable(gaps, func(a, b int) int { return cmp.Compare(width(b), width(a)) })
	gaps = gaps[:min(len(gaps), maxSpans-1)]
	slices.Sort(gaps)

	var spans []span
	from := 0
	for _, gap := range append(gaps, len(ends)) {
		spans, from = append(spans, span{ends[from], ends[gap-1]}), gap
	}
	return spans
}

// refilter makes p's sockets pass the frames about addrs, also those that are sent to the virtual MACs.
func (p *port) refilter(virtual []election.MAC, addrs election.Set) error {
	if p.filtered && slices.Equal(p.virtual, virtual) && slices.Equal(p.about, addrs) {
		return nil
	}
	p.filtered = false
	spans := map[uint16][]span{unix.ETH_P_ARP: spansOf(addrs, false), unix.ETH_P_IPV6: spansOf(addrs, true)}
	for i, s := range p.sockets {
		macs := virtual
		if ownUnicast := i < 2; !ownUnicast {
			macs = nil
		}
		if s.setFilter(macs, spans[s.protocol]) == nil {
			continue
		}
		// The kernel may have room for a smaller one.
		if err := s.setFilter(macs, everyAddress); err != nil {
			return err
		}
	}
	p.filtered, p.virtual, p.about = true, virtual, addrs
	return nil
}

func (s *socket) setFilter(virtual []election.MAC, about []span) error {
	filter, err := bpf.Assemble(s.filter(virtual, about))
	if err != nil {
		return err
	}
	return s.conn.SetBPF(filter)
}

func (s *socket) filter(virtual []election.MAC, about []span) []bpf.Instruction {
	var prog []bpf.Instruction
	if s.protocol == unix.ETH_P_IPV6 {
		prog = append(prog, require(bpf.LoadAbsolute{Off: 6, Size: 1}, unix.IPPROTO_ICMPV6, unix.IPPROTO_ICMPV6)...)
		prog = append(prog, require(bpf.LoadAbsolute{Off: ipv6HeaderLen, Size: 1}, icmpSolicitation, icmpAdvertisement)...)
	}
	if kind := (bpf.LoadExtension{Num: bpf.ExtType}); s.unicast {
		prog = append(prog, require(kind, unix.PACKET_HOST, unix.PACKET_HOST)...)
	} else {
		prog = append(prog, require(kind, unix.PACKET_BROADCAST, unix.PACKET_MULTICAST)...)
	}
	prog = append(prog, acceptSentTo(virtual)...)
	// The kernel also offers a link's socket what arrives for its VLANs and macvlans.
	prog = append(prog, require(bpf.LoadExtension{Num: bpf.ExtInterfaceIndex}, uint32(s.link), uint32(s.link))...)

	sender, target := uint32(arpSender), uint32(arpTarget)
	operation, reply := bpf.LoadAbsolute{Off: arpOperation, Size: 2}, uint32(arp.OperationReply)
	if s.protocol == unix.ETH_P_IPV6 {
		sender, target = ndpSource, ndpTarget
		operation, reply = bpf.LoadAbsolute{Off: ipv6HeaderLen, Size: 1}, icmpAdvertisement
	}
	if s.unicast { // any machine that answers this host is a witness
		prog = append(prog, operation, bpf.JumpIf{Cond: bpf.JumpEqual, Val: reply, SkipFalse: 1}, accept)
	}
	prog = append(prog, acceptWithin(sender, about)...)
	prog = append(prog, acceptWithin(target, about)...)
	return append(prog, drop)
}

// require drops a frame unless what is loaded lies from low to high.
func require(load bpf.Instruction, low, high uint32) []bpf.Instruction {
	return []bpf.Instruction{load,
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: low, SkipTrue: 1},
		bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: high, SkipTrue: 1},
		drop}
}

// acceptWithin accepts a frame if the four bytes at an offset lie in a span.
func acceptWithin(offset uint32, spans []span) []bpf.Instruction {
	if len(spans) == 0 {
		return nil
	}
	prog := []bpf.Instruction{bpf.LoadAbsolute{Off: offset, Size: 4}}
	for i, s := range spans {
		toAccept := uint8(2*(len(spans)-1-i) + 1)
		prog = append(prog,
			bpf.JumpIf{Cond: bpf.JumpLessThan, Val: s.first, SkipTrue: toAccept + 2},
			bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: s.last, SkipTrue: toAccept})
	}
	return append(prog, bpf.Jump{Skip: 1}, accept)
}
