package knock

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// A question is an echo request, so a firewall that allows ping lets it in, and its answers out.
// The kernel answers with a copy of it. The daemon sends a second reply, a defence, which differs
// only in its magic. The data of both passes between releases. More may be added at its end.
//
//	4 bytes   the magic
//	2 bytes   the gossip port of the daemon that is asked
//	8 bytes   a random number, which a forger cannot know
//	16 bytes  the address, mapped if it is IPv4
const (
	headerLen = 8
	dataLen   = 30
	// maxPacket has room for the longest IPv4 header, and for data of later releases.
	maxPacket = 256
)

// kind is a packet's magic.
type kind uint32

const (
	question kind = 0x7669703f // "vip?"
	defence  kind = 0x76697021 // "vip!"
)

// packet is a question or a defence.
type packet struct {
	id, seq uint16
	port    uint16
	nonce   uint64
	addr    netip.Addr
}

// family is what differs between ICMP and ICMPv6.
type family bool

const (
	icmp4 family = false
	icmp6 family = true
)

func (f family) network() string {
	if f == icmp6 {
		return "ip6:58"
	}
	return "ip4:1"
}

func (f family) typeOf(k kind) (icmp.Type, byte) {
	if f == icmp6 {
		t := ipv6.ICMPTypeEchoRequest
		if k == defence {
			t = ipv6.ICMPTypeEchoReply
		}
		return t, byte(t)
	}
	t := ipv4.ICMPTypeEcho
	if k == defence {
		t = ipv4.ICMPTypeEchoReply
	}
	return t, byte(t)
}

// encode leaves the checksum of ICMPv6 to the kernel.
func (f family) encode(k kind, p packet) ([]byte, error) {
	data := binary.BigEndian.AppendUint32(make([]byte, 0, dataLen), uint32(k))
	data = binary.BigEndian.AppendUint16(data, p.port)
	data = binary.BigEndian.AppendUint64(data, p.nonce)
	addr := p.addr.As16()
	t, _ := f.typeOf(k)
	return (&icmp.Message{Type: t, Body: &icmp.Echo{ID: int(p.id), Seq: int(p.seq), Data: append(data, addr[:]...)}}).Marshal(nil)
}

// decode takes what a raw socket gives, which in IPv4 begins with the IP header.
func (f family) decode(k kind, b []byte) (packet, bool) {
	if f == icmp4 && len(b) > 0 {
		b = b[min(4*int(b[0]&0xf), len(b)):]
	}
	if _, want := f.typeOf(k); len(b) < headerLen+dataLen || b[0] != want || b[1] != 0 {
		return packet{}, false
	}
	data := b[headerLen:]
	return packet{
		id: binary.BigEndian.Uint16(b[4:]), seq: binary.BigEndian.Uint16(b[6:]),
		port: binary.BigEndian.Uint16(data[4:]), nonce: binary.BigEndian.Uint64(data[6:]),
		addr: netip.AddrFrom16([16]byte(data[14:])).Unmap(),
	}, kind(binary.BigEndian.Uint32(data)) == k
}

// filter keeps the host's other ICMP traffic, and that of other clusters, from waking the daemon.
func (f family) filter(conn *net.IPConn, k kind, port uint16) error {
	var findICMP bpf.Instruction = bpf.LoadConstant{Dst: bpf.RegX}
	if f == icmp4 {
		findICMP = bpf.LoadMemShift{}
	}
	_, icmpType := f.typeOf(k)
	program, err := bpf.Assemble([]bpf.Instruction{
		findICMP,
		bpf.LoadIndirect{Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(icmpType), SkipTrue: 5},
		bpf.LoadIndirect{Off: headerLen, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(k), SkipTrue: 3},
		bpf.LoadIndirect{Off: headerLen + 4, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(port), SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{},
	})
	if err != nil {
		return err
	}
	return ipv4.NewPacketConn(conn).SetBPF(program) // the option is the same in both families
}
