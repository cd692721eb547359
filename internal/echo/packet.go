package echo

import (
	"encoding/binary"

	"golang.org/x/net/bpf"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// An echo's data is the mark, and then the serial.
const (
	headerLen = 8
	markLen   = 8
	serialLen = 4
)

// mark is a random number that tells this process's echoes from any other's.
type mark uint64

// id is the echoes' identifier. It stays the same, so connection tracking has one entry for each holder.
func (m mark) id() uint16 { return uint16(m) }

// family is what differs between ICMP and ICMPv6.
type family struct {
	network      string
	request      icmp.Type
	replyType    uint32
	withIPHeader bool // a raw socket gives it too
}

var (
	icmp4 = family{"ip4:1", ipv4.ICMPTypeEcho, uint32(ipv4.ICMPTypeEchoReply), true}
	icmp6 = family{"ip6:58", ipv6.ICMPTypeEchoRequest, uint32(ipv6.ICMPTypeEchoReply), false}
)

// encode returns a request. The kernel fills in the checksum of ICMPv6.
func (f family) encode(m mark, serial uint32) ([]byte, error) {
	data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, markLen+serialLen), uint64(m)), serial)
	return (&icmp.Message{Type: f.request, Body: &icmp.Echo{ID: int(m.id()), Seq: int(uint16(serial)), Data: data}}).Marshal(nil)
}

// decode returns the serial in an answer to one of our echoes.
func (f family) decode(m mark, packet []byte) (serial uint32, ok bool) {
	if f.withIPHeader && len(packet) > 0 {
		packet = packet[min(4*int(packet[0]&0xf), len(packet)):]
	}
	if len(packet) != headerLen+markLen+serialLen || uint32(packet[0]) != f.replyType {
		return 0, false
	}
	data := packet[headerLen:]
	return binary.BigEndian.Uint32(data[markLen:]), mark(binary.BigEndian.Uint64(data)) == m
}

// filter keeps the host's other ICMP traffic from waking the daemon.
func (f family) filter(m mark) []bpf.Instruction {
	var findICMP bpf.Instruction = bpf.LoadConstant{Dst: bpf.RegX}
	if f.withIPHeader {
		findICMP = bpf.LoadMemShift{}
	}
	return []bpf.Instruction{
		findICMP,
		bpf.LoadIndirect{Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: f.replyType, SkipTrue: 3},
		bpf.LoadIndirect{Off: headerLen, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(m >> 32), SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{},
	}
}
