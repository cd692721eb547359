package session

import (
	"fmt"
	"strings"
	"time"

	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"

	"vipd/internal/bgp"
)

// fault is why a session is down.
type fault struct {
	kind   bgp.Fault
	detail string
}

func faultf(kind bgp.Fault, format string, args ...any) *fault {
	return &fault{kind, fmt.Sprintf(format, args...)}
}

func noRoute(err error) *fault { return &fault{bgp.NoRoute, err.Error()} }

// explains says whether a later fault is only what follows from this one. After an error BIRD
// refuses a peer for a while: one minute at first, and five at most.
func (f fault) explains(later fault, age time.Duration) bool {
	switch f.kind {
	case bgp.WrongAS:
		return later.kind == bgp.Refused && age < 310*time.Second
	case bgp.HoldExpired, bgp.BFDFailed:
		return (later.kind == bgp.Refused || later.kind == bgp.NoAnswer) && age < 70*time.Second
	case bgp.Closed:
		return later.kind == bgp.Refused && age < 70*time.Second
	}
	return false
}

// ceaseBFDDown is from RFC 9384.
const ceaseBFDDown = 10

// faultOf says why a connection ended.
func faultOf(s Settings, h heard) *fault {
	switch {
	case h.open != nil && h.open.asn != s.ASN:
		return faultf(bgp.WrongAS, "the router is AS %d, and the file says %d", h.open.asn, s.ASN)
	case h.received != nil:
		return faultOfReceived(s, h.received, h.established)
	case h.sent != nil && h.sent.ErrorCode == packet.BGP_ERROR_HOLD_TIMER_EXPIRED:
		return faultf(bgp.HoldExpired, "nothing came from the router for the hold time")
	case h.sent != nil && isOpenError(h.sent, packet.BGP_ERROR_SUB_BAD_BGP_IDENTIFIER):
		return faultf(bgp.Closed, "the router has this host's router ID, %s, or none; set bgp.router_id", s.RouterID)
	case h.sent != nil:
		return faultf(bgp.Closed, "this host ended it: %s", words(h.sent))
	case !h.established:
		return faultf(bgp.Refused, "the router hangs up: it does not know this host, or waits after an error")
	}
	return faultf(bgp.Closed, "the router closed the connection")
}

func faultOfReceived(s Settings, n *packet.BGPNotification, established bool) *fault {
	cease := n.ErrorCode == packet.BGP_ERROR_CEASE
	switch {
	case isOpenError(n, packet.BGP_ERROR_SUB_BAD_PEER_AS):
		return faultf(bgp.WrongAS, "the router, AS %d, does not expect this host to be AS %d", s.ASN, s.LocalASN)
	case isOpenError(n, packet.BGP_ERROR_SUB_BAD_BGP_IDENTIFIER):
		return faultf(bgp.Closed, "the router refuses the router ID %s; set bgp.router_id", s.RouterID)
	case isOpenError(n, packet.BGP_ERROR_SUB_UNACCEPTABLE_HOLD_TIME):
		return faultf(bgp.Closed, "the router refuses a hold time of %s; raise bgp.hold_time", s.HoldTime)
	case n.ErrorCode == packet.BGP_ERROR_HOLD_TIMER_EXPIRED:
		return faultf(bgp.HoldExpired, "the router heard nothing from this host for the hold time")
	case cease && n.ErrorSubcode == ceaseBFDDown:
		return faultf(bgp.BFDFailed, "the router lost this host's BFD packets")
	case cease && !established:
		return faultf(bgp.Refused, "the router says: %s", words(n))
	}
	return faultf(bgp.Closed, "the router ended it: %s", words(n))
}

func isOpenError(n *packet.BGPNotification, subcode uint8) bool {
	return n.ErrorCode == packet.BGP_ERROR_OPEN_MESSAGE_ERROR && n.ErrorSubcode == subcode
}

// words names a notification, and quotes an operator's message (RFC 9003).
func words(n *packet.BGPNotification) string {
	text := packet.NewNotificationErrorCode(n.ErrorCode, n.ErrorSubcode).String() // code 6(cease) subcode 2(administrative shutdown)
	if _, name, ok := strings.Cut(text, fmt.Sprintf("subcode %d(", n.ErrorSubcode)); ok && n.ErrorCode == packet.BGP_ERROR_CEASE {
		text = strings.TrimSuffix(name, ")")
	}
	byOperator := n.ErrorSubcode == packet.BGP_ERROR_SUB_ADMINISTRATIVE_SHUTDOWN || n.ErrorSubcode == packet.BGP_ERROR_SUB_ADMINISTRATIVE_RESET
	if n.ErrorCode != packet.BGP_ERROR_CEASE || !byOperator || len(n.Data) < 2 || int(n.Data[0]) >= len(n.Data) {
		return text
	}
	return fmt.Sprintf("%s, %q", text, string(n.Data[1:1+int(n.Data[0])]))
}
