// Package settings is the part of the file that the election needs.
package settings

import (
	"net/netip"
	"time"

	"vipd/election/internal/record"
)

// Settings is the file, as it applies to this host.
type Settings struct {
	Name     string
	Roles    []string
	Labels   map[string]string
	Release  string
	Failover time.Duration
	Lease    time.Duration
	Refresh  time.Duration // between periodic announcements; 0 is never
	Rate     int           // announcements and broadcast probes a second; 0 is unlimited
	Discover bool          // it looks for members that no file lists
	Speaker  bool          // its routes leave only by vipd-bgp, so SessionsChanged will follow
	Groups   []Group       // sorted by name

	// Voters are names of hosts in lower case, or gossip addresses without a port. They are sorted.
	Voters []string
	Fence  time.Duration // the life of a ticket, at most timing.LongestFence
}

// Group is one group of the file, as it applies to this host.
type Group struct {
	Name      string
	Mode      record.Mode
	Addresses []Address
	Excluded  string // why the group does not select this host, if it does not
	Priority  int
	Preempts  bool
	Preempt   time.Duration
	Checked   bool // it has checks, so a Checked event will follow
	Release   bool // if_all_fail: release
	Primary   bool // only a host that passes its checks holds, and it is normal that the others fail
	Pool      bool // its addresses follow the hosts' endpoints. Its mode is spread, or host.
	Routed    bool // its addresses are advertised by routes
	Quorum    bool // it is served only with the votes of a majority of Voters
	Terms     map[string]string

	// WeighEvery is the longest interval of its checks with a weight, or 0 if it has none.
	WeighEvery time.Duration
	// OnTrial says that it has checks with when: holding. Grace is the longest of theirs.
	OnTrial bool
	Grace   time.Duration

	Backends []Backends // of those of its ports that go to members
}

// Backends are the members to which a port's clients are sent.
type Backends struct {
	Include func(*record.Record) bool
	TCPPort uint16 // on those members, or 0 for a UDP port
	// Listed are the addresses that ports name, each with one of its TCP ports, or 0.
	Listed map[netip.Addr]uint16
}

// Address is one address of a group.
type Address struct {
	Addr      netip.Addr
	Bits      int        // of the subnet that the file named, or 0
	Interface string     // the link that the file named
	MAC       record.MAC // the virtual MAC that moves with it, or zero
	Bulk      bool       // the kernel holds it as a route, which is cheap to renew
}
