// Package bgp is what the daemon and vipd-bgp tell each other. It speaks no BGP.
//
// These types pass between releases. Fields may be added, and never renamed or removed.
package bgp

import (
	"net/netip"
	"time"
)

// Report is one call from vipd-bgp. It calls twice a second, and at once when a session changes.
type Report struct {
	// Sent is by the host's monotonic clock. Calls that a stalled daemon has left waiting come in any order.
	Sent time.Duration `json:"sent"`
	// Uptime is how long this vipd-bgp has run.
	Uptime   time.Duration `json:"uptime"`
	Sessions []Session     `json:"sessions"`
	// Troubles are vipd-bgp's own, as sentences.
	Troubles []string `json:"troubles,omitempty"`
}

// Reply answers a Report.
type Reply struct {
	// Loaded changes whenever the daemon has read its file. vipd-bgp then reads it too.
	Loaded uint64 `json:"loaded"`
}

// Session is the state of one session with a router.
type Session struct {
	// Peer is the router's address or, for an unnumbered one, the link's name.
	Peer string `json:"peer"`
	ASN  uint32 `json:"asn"`
	Up   bool   `json:"up"`
	// Since is when Up last changed, or when the session was first tried.
	Since time.Time `json:"since"`
	// IPv4 and IPv6 say which routes it carries or, while it is down, would carry.
	IPv4 bool `json:"ipv4"`
	IPv6 bool `json:"ipv6"`
	// Fault is why it is down, and Detail says more, as a phrase.
	Fault  Fault  `json:"fault,omitempty"`
	Detail string `json:"detail,omitempty"`
	// GracefulRestart says that the router keeps the routes while vipd-bgp restarts.
	GracefulRestart bool `json:"graceful_restart"`
	// BFD is empty where the file does not ask for it.
	BFD BFDState `json:"bfd,omitempty"`
	// Advertised are the addresses that the router has been sent.
	Advertised []Range `json:"advertised"`
}

// Range is a run of addresses, with both ends in it.
type Range struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

// BFDState is the state of a session's BFD.
type BFDState string

// The states.
const (
	BFDUp   BFDState = "up"
	BFDDown BFDState = "down"
)

// Fault is why a session is down. The values appear in JSON and metrics, and never change.
type Fault string

// The faults.
const (
	Connecting    Fault = "connecting"     // it is too early to tell
	NoAnswer      Fault = "no-answer"      // nothing comes from the router
	Refused       Fault = "refused"        // the router does not listen, or does not know this host
	WrongAS       Fault = "wrong-as"       // one side expects another number
	WrongPassword Fault = "wrong-password" // the router lives, and ignores what is signed or unsigned
	NoRoute       Fault = "no-route"       // the link is down, or there is no such gateway or neighbour
	HoldExpired   Fault = "hold-expired"
	BFDFailed     Fault = "bfd-failed"
	Closed        Fault = "closed" // by either side, for another reason
)
