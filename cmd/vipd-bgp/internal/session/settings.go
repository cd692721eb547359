// Package session keeps one BGP session with one router.
//
// gobgp speaks the protocol (engine.go), on a connection that this package dials (dial.go) and
// taps (tap.go). Left to dial by itself, gobgp waits two seconds before its first try and five
// after a loss, does not say why an OPEN was refused, and stores every route that it rejects.
//
// Each connection has an engine of its own, so nothing can pass from one router to another.
package session

import (
	"net/netip"
	"time"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/internal/config"
)

const (
	// restartTime is how long a router keeps the routes of a speaker that went without a goodbye.
	restartTime = 30 * time.Second

	// The wait between tries doubles from firstRetry to lastRetry.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second

	// dialTimeout leaves time for the kernel's second SYN, which goes after 1 s.
	dialTimeout = 2 * time.Second
	// A dial that has taken knockAfter gets company from knocks. They end before that second SYN,
	// so a router that answers them has had its chance to answer the dial.
	knockAfter = 300 * time.Millisecond
	knockWait  = 650 * time.Millisecond

	// successorGrace is for a router that refuses a connection until it has seen the last one end.
	successorGrace = 3 * time.Second

	openTimeout    = 10 * time.Second
	goodbyeTimeout = time.Second

	bfdInterval   = 100 * time.Millisecond
	bfdMultiplier = 3
	// bfdPatience covers a router that sends only one packet a second until BFD is up.
	bfdPatience = 5 * time.Second
)

// Settings are all that a session depends on. If one changes, the session starts again.
type Settings struct {
	// Addr is the router's. It is zero for an unnumbered one.
	Addr netip.Addr
	// Interface names the link of an unnumbered router, or of one with a link-local address.
	Interface  string
	Port       uint16
	ASN        uint32 // the router's
	Password   string
	Multihop   uint8
	BFD        bool
	IPv4, IPv6 bool

	LocalASN uint32
	RouterID netip.Addr
	HoldTime time.Duration
}

// Name is what reports call the router.
func (s Settings) Name() string {
	if !s.Addr.IsValid() {
		return s.Interface
	}
	return s.Addr.WithZone(s.Interface).String()
}

func (s Settings) internal() bool { return s.ASN == s.LocalASN }

// restartsGracefully is false with BFD, which tells the router of a restart as it would of a
// failure. A router that kept the routes then would keep those of a dead host too.
func (s Settings) restartsGracefully() bool { return !s.BFD }

// Offer is what a session announces. Nobody changes one.
type Offer struct {
	Routes kernel.Routes
	// Attributes has every virtual address of the file, and those of Routes that an earlier file had.
	Attributes map[netip.Addr]*config.RouteAttributes
}
