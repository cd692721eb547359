package config

import (
	"net/netip"
	"slices"
	"time"
)

// BGP is for vipd-bgp. The daemon opens no session.
type BGP struct {
	ASN      uint32
	RouterID netip.Addr // zero leaves the choice to vipd-bgp
	HoldTime time.Duration
	// Peers are those that this host uses.
	Peers []BGPPeer
	// InUse says that the file lists peers, even if none is for this host. Then vipd-bgp must
	// have a session here. Otherwise some other program exports the routes.
	InUse bool
}

// BGPPeer is a router. Exactly one of Address, Gateway and Interface is set.
type BGPPeer struct {
	Address   netip.Addr
	Gateway   bool   // this host's default gateway, in each family that has one
	Interface string // unnumbered
	ASN       uint32
	Port      uint16
	// PasswordFile has the password for TCP MD5. Only vipd-bgp reads it.
	PasswordFile string
	Multihop     uint8 // the TTL, or 0 for a router on this host's link
	BFD          bool
}

// RouteAttributes are what vipd-bgp sends with a group's routes.
type RouteAttributes struct {
	Communities      []uint32    // RFC 1997
	LargeCommunities [][3]uint32 // RFC 8092
	LocalPref        *uint32     // nil is the usual one
	Prepend          int         // further copies of this host's AS number
}

// HasRouted reports whether some group is routed.
func (c *Config) HasRouted() bool {
	return slices.ContainsFunc(c.Groups, func(g Group) bool { return g.Routed })
}
