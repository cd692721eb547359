// Package beacon finds the hosts of a cluster on one segment.
//
// A beacon is a small encrypted datagram to all hosts on the link, at the gossip
// port. It says only that its sender is there. A host that can read it, and does not
// know the sender, joins the sender by gossip.
//
// A new host sends a few beacons quickly. After that, a member's beacon stands for
// all members, so a cluster of any size sends about one a second. Each side of a split
// does so too, which is how the sides meet again.
package beacon

import (
	"crypto/cipher"
	"encoding/binary"
	"net/netip"
)

// A beacon is one byte of format, then a sealed body. Later releases may add to the
// end of the body.
const (
	format  = 1
	maxSize = 256
)

// maxSenders bounds the senders whose newest beacon is remembered.
const maxSenders = 4096

// body is sent in network byte order.
type body struct {
	Sender uint64 // random, and new each time that a host begins to send
	Serial uint64 // rises with each beacon
	// Alone says that the sender knows no member. After a quick restart, the members
	// would otherwise take it for one that has joined.
	Alone bool
}

// scope is authenticated with a beacon, and is not sent. So a beacon is unreadable in
// another cluster, from another address, and as gossip.
func scope(cluster string, from netip.AddrPort) []byte {
	return []byte("vipd beacon " + from.String() + " " + cluster)
}

func seal(key cipher.AEAD, cluster string, from netip.AddrPort, b body) []byte {
	plain, _ := binary.Append(nil, binary.BigEndian, b) // its size is fixed
	return key.Seal([]byte{format}, nil, plain, scope(cluster, from))
}

func open(keys []cipher.AEAD, cluster string, from netip.AddrPort, packet []byte) (b body, ok bool) {
	if len(packet) == 0 || packet[0] != format {
		return b, false
	}
	for _, key := range keys {
		if plain, err := key.Open(nil, nil, packet[1:], scope(cluster, from)); err == nil {
			_, err = binary.Decode(plain, binary.BigEndian, &b)
			return b, err == nil
		}
	}
	return b, false
}

// serials has each sender's newest.
type serials map[uint64]uint64

// advance takes a beacon, and reports whether it is new. A replayed one is not.
func (s serials) advance(b body) bool {
	newest, known := s[b.Sender]
	if b.Serial <= newest {
		return false
	}
	if !known && len(s) >= maxSenders {
		clear(s)
	}
	s[b.Sender] = b.Serial
	return true
}
