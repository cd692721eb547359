package segment

import (
	"bytes"
	"net/netip"

	"vipd/election/internal/record"
)

// FrameKind says what an ARP or NDP packet means.
type FrameKind uint8

// The kinds of frame.
const (
	// Probe asks who has an address, and changes no cache.
	Probe FrameKind = iota + 1
	// Query is an ordinary request, to a neighbour or from a client.
	Query
	// Answer is a kernel's reply to either.
	Answer
	// Defence is a daemon's reply to a probe. It shows that the holder lives.
	Defence
	// Announcement points every cache at its sender.
	Announcement
	// AnnouncementReply is the same in ARP's reply form. It is only sent.
	AnnouncementReply
	// Reminder shows the switches where a virtual MAC is. It is about no address, and is only sent.
	Reminder
)

// Frame is an ARP or NDP packet about Addr, to send or as heard.
type Frame struct {
	Kind FrameKind
	Link int
	Addr netip.Addr
	// Peer is the receiver (zero for everyone) or, as heard, the sender.
	Peer record.MAC
	// Virtual is the virtual MAC that an announcement points at, or that a Reminder is from.
	// Such an announcement is signed with its sender's own MAC, so Peer is that one.
	Virtual record.MAC
	// Asker is the sender's own address in a Query that was heard.
	Asker netip.Addr
	// Bid marks a Probe whose sender serves the rest of Addr's together group, and asks
	// for this part too. To a kernel, and to the first release, it is an ordinary probe.
	Bid bool
	// Port is, for a frame heard on a Bridged link, the index of the bridge's port behind
	// which the sender is, or UnknownPort. Otherwise it is 0.
	Port int
}

// UnknownPort is the Port of a frame whose sender the bridge has not placed.
const UnknownPort = -1

// Neighbour is another machine on a link.
type Neighbour = record.Neighbour

// everyone is the receiver of a broadcast.
var everyone record.MAC

// wins breaks a tie between two machines that cannot gossip: the lower MAC wins.
func wins(a, b record.MAC) bool { return bytes.Compare(a[:], b[:]) < 0 }

// family is 0 for IPv4, and 1 for IPv6.
func family(a netip.Addr) int {
	if a.Is4() {
		return 0
	}
	return 1
}
