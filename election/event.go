package election

import (
	"net/netip"
	"time"
)

// Settings is the part of the file that the election needs.
type Settings struct {
	Name     string
	Roles    []string
	Labels   map[string]string
	Release  string
	Failover time.Duration
	Lease    time.Duration
	Refresh  time.Duration // between periodic announcements; 0 is never
	Rate     int           // announcements and broadcast probes a second; 0 is unlimited
	Groups   []Group       // sorted by name
}

// Group is one group of the file, as it applies to this host.
type Group struct {
	Name      string
	Mode      Mode
	Addresses []Address
	Excluded  string // why the group does not select this host, if it does not
	Priority  int
	Preempts  bool
	Preempt   time.Duration
	Checked   bool // it has checks, so a Checked event will follow
	Release   bool // if_all_fail: release
	Terms     map[string]string
}

// Address is one address of a group.
type Address struct {
	Addr      netip.Addr
	Bits      int    // of the subnet that the file named, or 0
	Interface string // the link that the file named
}

// Link is one of this host's links.
type Link struct {
	Index    int
	Name     string
	MACs     []MAC          // its own first; none if it does not speak ARP and NDP
	Up       bool           // and has carrier
	Parent   int            // for a macvlan, the index of the link beneath it
	Addrs    []netip.Prefix // those that vipd did not add
	Gateways []netip.Addr
}

// Neighbour is another machine on a link.
type Neighbour struct {
	Addr netip.Addr
	MAC  MAC
}

// Binding is an address on a link.
type Binding struct {
	Prefix netip.Prefix
	Link   int
}

// Lease is a binding and the time that it has left.
type Lease struct {
	Binding
	Left time.Duration
}

// Memory is what must outlast a reboot.
type Memory struct {
	Drained bool
	Forced  bool         // the drain releases what nobody can take
	Last    []netip.Addr // the addresses last held in per-node groups
}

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
)

// Frame is an ARP or NDP packet about Addr, to send or as heard.
type Frame struct {
	Kind FrameKind
	Link int
	Addr netip.Addr
	// Peer is the receiver (zero for everyone) or, as heard, the sender.
	Peer MAC
	// Asker is the sender's own address in a Query that was heard.
	Asker netip.Addr
}

// Verdict is the state of a group's checks.
type Verdict uint8

// The verdicts.
const (
	Pending Verdict = iota
	Passing
	Failing
)

// Event is something that happened. The types below are all of them.
type Event interface{ apply(m *Machine) }

type (
	// Configured replaces the settings.
	Configured struct{ Settings Settings }
	// LinksChanged lists all links.
	LinksChanged struct{ Links []Link }
	// NeighboursListed answers Plan.ListNeighbours.
	NeighboursListed struct {
		Link       int
		Neighbours []Neighbour
	}
	// PeersListed gives the file's peers, and how many names do not resolve.
	PeersListed struct {
		Peers      []HostID
		Unresolved int
	}
	// Discovered says that a host may be a member.
	Discovered struct{ Host HostID }
	// Died is memberlist's death notice.
	Died struct{ Host HostID }
	// Received is a message from another host.
	Received struct{ Message Message }
	// Heard is a frame from another machine.
	Heard struct{ Frame Frame }
	// Checked is a new verdict on a group's checks.
	Checked struct {
		Group   string
		Verdict Verdict
		Detail  string
	}

	// Added says that the kernel has these addresses of Plan.Add.
	Added struct{ Addrs []netip.Addr }
	// Refused says that the kernel would not add or renew these addresses.
	Refused struct {
		Addrs []netip.Addr
		Error string
	}
	// Removed says that the kernel no longer has these addresses of Plan.Remove.
	Removed struct{ Addrs []netip.Addr }
	// Missing says that these addresses left the kernel without an order.
	Missing struct{ Addrs []netip.Addr }
	// Renewed says that Plan.Renew is done, and how long the kernel worked on it.
	Renewed struct{ Took time.Duration }

	// Drain drains or resumes this host.
	Drain struct{ On, Force bool }
	// Requested asks holders for planned moves. Repeat it until they are done.
	Requested struct{ Transfers []Transfer }
	// Stop hands everything over and leaves the cluster.
	Stop struct{}
	// Restart renews the leases for the next process.
	Restart struct{}
)

// Plan is what the host must do after a step. It is valid until the next step.
type Plan struct {
	Send   []Envelope
	Frames []Frame

	// Remove, Add and Renew are carried out in that order. Renew must not bring
	// back an address that the kernel has lost.
	Remove, Add, Renew []Binding
	Lease              time.Duration

	ListNeighbours []int // links
	Moves          []Move

	// Changed says that View or Memory may differ from before.
	Changed bool
	// Done says that a Stop or Restart is complete.
	Done bool
	// Sleep is the longest that the next step may wait.
	Sleep time.Duration
}

// Envelope is a message and its receiver.
type Envelope struct {
	To      HostID
	Message Message
}

// MoveKind says what a move means for this host.
type MoveKind uint8

// The kinds of move.
const (
	Acquired MoveKind = iota + 1
	Released
	// Reasserted follows a conflict that this host won.
	Reasserted
	// Observed is another host's acquisition.
	Observed
)

// Move is a change of holder.
type Move struct {
	Kind     MoveKind
	Group    string
	Addrs    Set
	From, To string // empty for nobody
	Cause    Cause
	// Took runs from the lost holder's last answer, or from the decision to move.
	Took time.Duration
}
