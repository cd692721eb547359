// Package rules describes the forwarding that one host should have. It is the
// language between the planner and the engines, and does no I/O.
package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/config"
)

// Set is everything that the kernel should hold.
type Set struct {
	Services []Service
	Landings []Landing
	Retired  []Retired
	// Balancers are the addresses from which balancers forward and check.
	Balancers []netip.Addr
	// CheckPriority is the socket priority of this host's own checks.
	CheckPriority uint32
	// Taking is the addresses that this host is about to add, and has no rules for yet. No client reaches them.
	Taking map[netip.Addr]bool
	// Passage is zero once the IPVS services are written.
	Passage Passage
}

// Empty reports whether the set needs nothing in the kernel.
func (s Set) Empty() bool { return len(s.Services)+len(s.Landings)+len(s.Retired) == 0 }

// Passage is what the table needs besides, until the IPVS services have caught up with it.
// The table changes in one transaction, and they change in many steps.
type Passage struct {
	// Opening says that a service is made on an address that clients reach. IPVS
	// refuses them until the service has its first backend.
	Opening bool
	// Leftovers still get new connections, and so need a masquerade. It is
	// the plain one, also for a backend that saw its clients' addresses.
	Leftovers []Leftover
}

// Needed reports whether the passage adds anything to the table.
func (p Passage) Needed() bool { return p.Opening || len(p.Leftovers) > 0 }

// Leftover is a TCP backend that a port on Addr no longer has.
type Leftover struct {
	Addr    netip.Addr
	Backend netip.AddrPort
}

// ID names a service: one port of one group, in one address family.
type ID struct {
	Group    string
	Protocol config.Protocol
	Port     uint16
	IPv6     bool
}

func (id ID) String() string {
	family := "ipv4"
	if id.IPv6 {
		family = "ipv6"
	}
	return fmt.Sprintf("%s-%d-%s-%s", id.Protocol, id.Port, family, id.Group)
}

// Service spreads the connections to a port over backends.
type Service struct {
	ID
	// Name is that of its objects in the table. Like Mark, it outlasts a rename of the group.
	Name string
	// Addrs are the addresses that carry the port whenever this host holds them. Active
	// are those that it holds now, or is about to add. Nothing may act on the others.
	Addrs, Active []netip.Addr
	Backends      []Backend
	Scheduler     string
	Persistence   time.Duration
	Direct        bool
	// Undecided says that no backend is live yet, and that some wait for a first verdict.
	Undecided bool
	// Shared says that the port on these addresses is also a backend. What comes
	// from a balancer or a check must then reach the local server untouched.
	Shared bool
	// Mark is a packet mark that no other service has. IPVS translates what bears
	// it: all that a shared port balances, and those connections to a direct port
	// that come from the balancer or from a backend. Sent direct, they would come
	// back to a host with its own address as their source, and be dropped.
	Mark uint32
}

// Marks are MarkBase plus a number under MarkMask's lowest bit.
const (
	MarkBase = 0x76000000
	MarkMask = 0xff000000
)

// Live returns the backends that get new connections.
func (s Service) Live() []Backend {
	var live []Backend
	for _, b := range s.Backends {
		if b.Live {
			live = append(live, b)
		}
	}
	return live
}

// Front returns the service's port on one of its addresses.
func (s Service) Front(addr netip.Addr) Front {
	return Front{netip.AddrPortFrom(addr, s.Port), s.Protocol}
}

// SeesClients reports whether any of its backends does.
func (s Service) SeesClients() bool {
	return slices.ContainsFunc(s.Backends, func(b Backend) bool { return b.SeesClients })
}

// Front is what a client connects to.
type Front struct {
	Addr     netip.AddrPort
	Protocol config.Protocol
}

// Former is what the kernel has for a front that is balanced, or was. A field that the
// kernel does not show is zero.
type Former struct {
	Name                string
	Mark                uint32
	Direct, SeesClients bool
}

// Retired is a TCP front that is no longer balanced, or has lost its landing. New
// connections are left alone, and the open ones are still forwarded.
type Retired struct {
	Addr    netip.AddrPort
	Landing bool
	Former
}

// Past is what the rules in the kernel act on.
type Past struct {
	Fronts   map[Front]Former
	Landings map[Front]bool
	Retired  []Retired
}

// Backend is a server behind a service.
type Backend struct {
	Addr   netip.AddrPort
	Weight int
	Live   bool // it gets new connections; its weight is then at least 1
	Local  bool // it is on this host
	Backup bool // it is live only while no other is
	Lost   bool // its host is a member that is gone
	// SeesClients says that this backend, on another host, gets connections with no
	// masquerade. Clients in Subnet are the exception, since it would answer them
	// directly, and so is this host.
	SeesClients bool
	Subnet      netip.Prefix
	// Movable says that this backend's connections come from a virtual address, in place
	// of the masquerade, so that the next holder can carry them on. That address is
	// Source, or else the one that the client connected to.
	Movable bool
	Source  netip.Addr
}

// Sees reports whether the backend sees the address of a client on another host.
func (b Backend) Sees(client netip.Addr) bool {
	return b.Local || b.SeesClients && !b.Subnet.Contains(client)
}

// Landing lets this host, as a direct backend, accept packets for an address
// that another host has.
type Landing struct {
	Front    netip.AddrPort
	Protocol config.Protocol
	To       netip.Addr
}

// Target is one backend of one service.
type Target struct {
	Service ID
	Backend netip.AddrPort
}

// Legacy is what an earlier process knew, as far as the kernel still shows it.
type Legacy struct {
	Live      []Target
	Balancers []netip.Addr
}

// Count is what the kernel has counted for a target. A UDP flow counts as a
// connection.
type Count struct {
	Open, Total uint64
}

// Number returns a protocol's number in IP headers.
func Number(p config.Protocol) uint8 {
	if p == config.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}
