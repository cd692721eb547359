package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// Every rule keeps to a form that nft can list and read back, because
// operators save their firewall with `nft list ruleset`. It also keeps to what
// Linux 4.18 has: see TestTableKeepsToLinux418.

// A clause is a match or an action, and a rule is several joined.
type clause = []expr.Any

func join(clauses ...clause) clause { return slices.Concat(clauses...) }

// family holds what differs between IPv4 and IPv6.
type family struct {
	suffix       string
	proto        byte
	addr         nftables.SetDatatype
	source, dest uint32 // offsets in the header
	originalDest expr.CtKey
	// icmp is the number of its ICMP protocol, and redirect the type of that message.
	icmp, redirect byte
	// The type and code of "port unreachable".
	unreachable, noPort byte
}

var (
	ipv4     = family{"4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16, unix.NFT_CT_DST_IP, unix.IPPROTO_ICMP, 5, 3, 3}
	ipv6     = family{"6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24, unix.NFT_CT_DST_IP6, unix.IPPROTO_ICMPV6, 137, 1, 4}
	families = []family{ipv4, ipv6}
)

func familyOf(is6 bool) family {
	if is6 {
		return ipv6
	}
	return ipv4
}

func equal(load expr.Any, data ...byte) clause {
	return clause{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data}}
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func verdict(kind expr.VerdictKind) clause { return clause{&expr.Verdict{Kind: kind}} }

func jump(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func (f family) match() clause { return equal(meta(expr.MetaKeyNFPROTO), f.proto) }

func protocolIs(p config.Protocol) clause { return equal(meta(expr.MetaKeyL4PROTO), rules.Number(p)) }

// tcpSYN matches a TCP packet that opens a connection, or with CmpOpNeq any other.
func tcpSYN(op expr.CmpOp) clause {
	const flags, syn, ack = 13, 0x02, 0x10
	return join(protocolIs(config.TCP), clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flags, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		&expr.Cmp{Op: op, Register: 1, Data: []byte{syn}},
	})
}

func (f family) load(offset uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addr.Bytes}
}

// loadPort loads the destination address, protocol and port as one key.
func (f family) loadPort() clause {
	next := unix.NFT_REG32_00 + f.addr.Bytes/4
	return clause{
		f.load(f.dest),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next},
		&expr.Payload{DestRegister: next + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	}
}

// loadOriginalPort is loadPort for the destination as the client wrote it. nft can
// read it back only after a match on one protocol, in a rule that loads no other port.
func (f family) loadOriginalPort() clause {
	next := unix.NFT_REG32_00 + f.addr.Bytes/4
	return clause{
		&expr.Ct{Register: 1, Key: f.originalDest},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: next},
		&expr.Ct{Register: next + 1, Key: expr.CtKeyPROTODST},
	}
}

// inSubnet matches if the address at an offset lies in a subnet.
func (f family) inSubnet(offset uint32, subnet netip.Prefix) clause {
	size := f.addr.Bytes
	return clause{
		f.load(offset),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(subnet.Bits(), 8*int(size)), Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: subnet.Addr().AsSlice()},
	}
}

func (f family) portType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.addr, nftables.TypeInetProto, nftables.TypeInetService)
}

// portKey is the element that loadPort finds. Each part is padded to four bytes.
func portKey(addr netip.Addr, p config.Protocol, port uint16) string {
	return string(append(addr.AsSlice(), rules.Number(p), 0, 0, 0, byte(port>>8), byte(port), 0, 0))
}

// parsePortKey undoes portKey.
func parsePortKey(key []byte) (rules.Front, bool) {
	end := max(0, len(key)-8)
	addr, ok := netip.AddrFromSlice(key[:end])
	if !ok {
		return rules.Front{}, false
	}
	front := rules.Front{Addr: netip.AddrPortFrom(addr, binary.BigEndian.Uint16(key[end+4:])), Protocol: config.TCP}
	if key[end] == unix.IPPROTO_UDP {
		front.Protocol = config.UDP
	}
	return front, true
}

func in(set string) clause { return clause{&expr.Lookup{SourceRegister: 1, SetName: set}} }

func (f family) sourceIn(set string) clause { return join(clause{f.load(f.source)}, in(set)) }

func (f family) destIn(set string) clause { return join(clause{f.load(f.dest)}, in(set)) }

func (f family) portIn(set string) clause { return join(f.loadPort(), in(set)) }

// wasForFront matches if the client wrote to an address in setFronts, whatever NAT has done since.
func (f family) wasForFront() clause {
	return join(clause{&expr.Ct{Register: 1, Key: f.originalDest}}, in(setFronts+f.suffix))
}

// isICMP matches a type of message, and a code if one follows.
func (f family) isICMP(typeAndCode ...byte) clause {
	match := equal(meta(expr.MetaKeyL4PROTO), f.icmp)
	for offset, value := range typeAndCode {
		field := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: uint32(offset), Len: 1}
		match = join(match, equal(field, value))
	}
	return match
}

// mapPort looks the destination up in a map, and leaves the value in a register.
func (f family) mapPort(set string, register uint32) clause {
	return append(f.loadPort(), &expr.Lookup{SourceRegister: 1, SetName: set, DestRegister: register, IsDestRegSet: true})
}

// destIsLocal compares the type of the route to the destination with "local".
func destIsLocal(op expr.CmpOp) clause {
	return clause{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: op, Register: 1, Data: native(unix.RTN_LOCAL)},
	}
}

func sourceIsLocal() clause {
	return equal(&expr.Fib{Register: 1, FlagSADDR: true, ResultADDRTYPE: true}, native(unix.RTN_LOCAL)...)
}

func setMark() clause {
	return clause{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
}

// within matches if the number that pick makes lies in a closed range. The
// number is in the host's byte order, and the kernel compares byte by byte.
func within(pick expr.Any, low, high int) clause {
	bound := func(op expr.CmpOp, n int) expr.Any {
		return &expr.Cmp{Op: op, Register: 1, Data: binary.BigEndian.AppendUint32(nil, uint32(n))}
	}
	match := clause{pick, &expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 4, Size: 4}}
	if low > 0 {
		match = append(match, bound(expr.CmpOpGte, low))
	}
	return append(match, bound(expr.CmpOpLte, high))
}

func (f family) dnat(to netip.AddrPort) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.proto), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	}
}
