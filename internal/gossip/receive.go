package gossip

import (
	"errors"
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/gossip/parts"
)

const (
	// A record above quickRecord bytes is decoded aside, where no ping waits for it.
	// At most maxJoined of those wait.
	quickRecord = 16 << 10
	maxJoined   = 32
)

// intercept leaves to memberlist only the datagrams that are its own.
func (n *Node) intercept(from netip.Addr, sealed []byte) bool {
	plain, ok := n.opener.open(sealed)
	switch {
	case !ok:
		n.reject(from, WrongKey)
	case len(plain) > 0 && plain[0] == typeUser:
		n.receive(plain[1:])
	default:
		return false
	}
	return true
}

// receive takes a datagram or a stream. All other datagrams wait for it.
func (n *Node) receive(b []byte) {
	if err := n.dispatch(b); errors.Is(err, parts.ErrFull) {
		n.reject(netip.Addr{}, Overflow)
	} else if err != nil {
		n.reject(netip.Addr{}, Malformed)
	}
}

func (n *Node) dispatch(b []byte) error {
	now := time.Since(n.began)
	in, err := n.codec.Decode(now, b)
	switch {
	case err != nil:
		return err
	case in.Message != nil:
		n.emit(*in.Message)
	case in.exchange != nil:
		return n.exchanges.receive(now, in.From, in.exchange)
	case in.Reply != nil:
		n.sendDatagram(in.From, in.Reply)
	case in.Burst:
		signal(n.bursts)
	case in.Joined == nil:
	case len(in.Joined.record) <= quickRecord && !isDeflated(in.Joined.record):
		n.emitJoined(in.Joined)
	default:
		select {
		case n.joined <- in.Joined:
		default:
			return parts.ErrFull
		}
	}
	return nil
}

func (n *Node) emitJoined(j *Joined) {
	if msg, err := j.Decode(); err != nil {
		n.reject(netip.Addr{}, Malformed)
	} else {
		n.emit(msg)
	}
}

func (n *Node) emit(msg election.Message) {
	select {
	case n.Events <- election.Received{Message: msg}:
	default:
		n.reject(netip.Addr{}, Overflow)
	}
}
