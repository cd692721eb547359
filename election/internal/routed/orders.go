package routed

import (
	"net/netip"
	"time"

	"vipd/election/internal/record"
)

// Route says which metric the routes of some addresses are to have from now on. It comes no
// later than the order to add an address, and holds until the order to remove it. An adopted
// address keeps the route that it has, until a Route names it.
type Route struct {
	Addrs record.Set
	// Metric is below 2^24, or 0 for no route: the address stays, for packets that are on their way.
	Metric uint32
}

// Question asks a daemon, without gossip, whether it holds an address. Only a daemon that
// runs, and that has the address, answers.
type Question struct {
	Host record.HostID
	Addr netip.Addr
	// Wait is how long an answer is of use.
	Wait time.Duration
}

// Sessions says whether vipd-bgp can tell a router of the addresses of one family.
type Sessions struct {
	State SessionState
	// Detail says why it cannot, as a phrase.
	Detail string
}

// SessionState sums up the sessions that carry one family.
type SessionState uint8

// The states.
const (
	// SessionsUnknown lets a host keep what it holds, and take nothing.
	SessionsUnknown SessionState = iota
	// SessionsUp says that at least one is up, or that routers still keep its routes.
	SessionsUp
	// SessionsDown makes a host give its addresses up.
	SessionsDown
)
