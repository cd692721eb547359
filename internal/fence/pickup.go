package fence

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Connection tracking takes any packet for the first of a connection that it does not know. If another
// program forwards a port of the address, as Docker does, an old write would so reach a server that
// still has its connection. The rules in this file reset such a connection instead.
//
// They go with the gate. So that program's rule must apply only while the address is local, as Docker's does.
//
// They would turn connection tracking on, so they are written only on a host that already has it on.

// setAddresses has the addresses with a gate. Older kernels cannot use the map of gates as a set.
const setAddresses = "addresses"

// Both come after the translation, and ahead of the host's firewall.
var pickupHooks = []hook{{"pickup-input", unix.NF_INET_LOCAL_IN, -1}, {"pickup-forward", unix.NF_INET_FORWARD, -1}}

func (b *batch) refusePickups() {
	b.turnTo(ipLayer)
	for _, h := range pickupHooks {
		b.addHook(h, []rule{ipv4.refusePickup(), ipv6.refusePickup()})
	}
}

func (f family) refusePickup() rule {
	const translated = 1 << 5 // IPS_DST_NAT
	const flags, syn, ack = 13, 0x02, 0x10
	return slices.Concat(
		connectionHas(expr.CtKeySTATE, expr.CtStateBitNEW), connectionHas(expr.CtKeySTATUS, translated), f.match(),
		rule{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_TCP}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flags, Len: 1},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{ack}},
			&expr.Ct{Register: 1, Key: f.originalDest},
			&expr.Lookup{SourceRegister: 1, SetName: setAddresses + f.suffix},
			&expr.Reject{Type: unix.NFT_REJECT_TCP_RST},
		})
}

func connectionHas(key expr.CtKey, bit uint32) rule {
	return rule{
		&expr.Ct{Register: 1, Key: key},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, bit), Xor: make([]byte, 4)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}
