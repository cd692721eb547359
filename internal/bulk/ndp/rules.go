package ndp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The messages of RFC 4861, 4.3, 4.4 and 4.6.
const (
	solicitation, advertisement             = 135, 136
	routerFlag, solicitedFlag, overrideFlag = 0x80, 0x40, 0x20
	sourceMACOption, targetMACOption        = 1, 2
	bareLength                              = 24 // of either message, without options
	optionUnit                              = 8
	// maxOptionUnits is one more than vipd's longest probe has.
	maxOptionUnits = 4
	// headerLength is that of IPv6. checksumOffset counts from its end.
	headerLength, checksumOffset = 40, 2
)

// field is a part of a frame.
type field struct {
	base           expr.PayloadBase
	offset, length uint32
}

var (
	toMAC     = field{expr.PayloadBaseLLHeader, 0, 6}
	fromMAC   = field{expr.PayloadBaseLLHeader, 6, 6}
	etherType = field{expr.PayloadBaseLLHeader, 12, 2} // that of the VLAN tag, if there is one
	vlanTag   = field{expr.PayloadBaseLLHeader, 14, 2}

	payloadLength = field{expr.PayloadBaseNetworkHeader, 4, 2}
	nextHeader    = field{expr.PayloadBaseNetworkHeader, 6, 1}
	hopLimit      = field{expr.PayloadBaseNetworkHeader, 7, 1}
	source        = field{expr.PayloadBaseNetworkHeader, 8, 16}
	destination   = field{expr.PayloadBaseNetworkHeader, 24, 16}

	typeAndCode = message(0, 2)
	flagWord    = message(4, 4)
	targetAddr  = message(8, 16)
	firstOption = message(bareLength, optionUnit)
)

// message is a part of an ICMPv6 message that follows the IPv6 header directly.
func message(offset, length uint32) field {
	return field{expr.PayloadBaseNetworkHeader, headerLength + offset, length}
}

// The registers, of 4 bytes each. They keep their values to the end of a rule.
const (
	scratch          = unix.NFT_REG32_00 // four
	savedDestination = unix.NFT_REG32_04 // four
	savedToMAC       = unix.NFT_REG32_08 // two
	savedFromMAC     = unix.NFT_REG32_10 // two
	savedOption      = unix.NFT_REG32_12 // two
	savedFlags       = unix.NFT_REG32_14
)

var (
	unspecified   = make([]byte, 16)
	solicitedNode = netip.MustParseAddr("ff02::1:ff00:0").AsSlice()[:13]
	allNodes      = netip.IPv6LinkLocalAllNodes().AsSlice()
	allNodesMAC   = []byte{0x33, 0x33, 0, 0, 0, 1}
)

type rule []expr.Any

type chain struct {
	name   string
	device string // on whose ingress hook it is, if on any
	rules  []rule
}

// question is a kind of solicitation.
type question string

const (
	resolution question = "resolution" // of a MAC, or a test that it is still right
	duplicate  question = "duplicate"  // address detection, from ::
)

// chains returns the link's chains, each before those that refer to it.
// They check what RFC 4861, 7.1.1 lists, except for the checksum. That is only adjusted,
// so a wrong one stays wrong, and the receiver drops the answer.
func (l link) chains() []chain {
	held, sorter := setOf(l.index), l.chainName("solicitation")
	toGroup := destination.first(len(solicitedNode)).is(solicitedNode...)
	stop := rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	wanted := slices.Concat(
		nextHeader.is(unix.IPPROTO_ICMPV6), typeAndCode.is(solicitation, 0), hopLimit.is(255),
		meta(expr.MetaKeyPKTTYPE), compare(expr.CmpOpNeq, unix.PACKET_OTHERHOST),
		targetAddr.load(scratch), in(held),
		meta(expr.MetaKeyL4PROTO), in(leaseSet), // which also fails if the packet is cut short
		goTo(sorter))
	isIPv6 := slices.Concat(meta(expr.MetaKeyPROTOCOL), compare(expr.CmpOpEq, bigEndian(unix.ETH_P_IPV6)...))
	return slices.Concat(l.answering(resolution), l.answering(duplicate), []chain{
		{name: sorter, rules: []rule{
			// The hook also sees the frames of the link's VLANs. A tag of 0 gives only a priority.
			slices.Concat(etherType.is(bigEndian(unix.ETH_P_8021Q)...), vlanTag.hasAnyOf(0x0f, 0xff), stop),
			slices.Concat(etherType.is(bigEndian(unix.ETH_P_8021AD)...), stop),
			slices.Concat(fromMAC.hasAnyOf(1, 0, 0, 0, 0, 0), stop),
			slices.Concat(source.first(1).is(0xff), stop),
			slices.Concat(source.is(unspecified...), toGroup, goTo(l.chainName(string(duplicate)))),
			slices.Concat(source.is(unspecified...), stop),
			slices.Concat(toGroup, goTo(l.chainName(string(resolution)))),
			slices.Concat(destination.load(scratch), in(held), goTo(l.chainName(string(resolution)))),
		}},
		{name: l.chainName("ingress"), device: l.name, rules: []rule{slices.Concat(isIPv6, wanted)}},
	})
}

func (l link) chainName(job string) string { return fmt.Sprint(job, "_", l.index) }

// answering returns the chains that check a question's options, and answer it.
func (l link) answering(q question) []chain {
	withOption := chain{name: l.chainName(string(q) + "_with_option"), rules: []rule{l.answer(q, true)}}
	rules := []rule{slices.Concat(payloadLength.is(bigEndian(bareLength)...), l.answer(q, false))}
	// Rules have no loops, so each run of options gets its own. The first option
	// must have the size of the one that takes its place.
	var addRuns func(checks rule, used, next uint32)
	addRuns = func(checks rule, used, next uint32) {
		at := bareLength + used*optionUnit
		checks = slices.Concat(checks, message(at+1, 1).is(byte(next)))
		if q == duplicate {
			checks = slices.Concat(checks, message(at, 1).load(scratch), compare(expr.CmpOpNeq, sourceMACOption))
		}
		used += next
		rules = append(rules, slices.Concat(payloadLength.is(bigEndian(uint16(bareLength+used*optionUnit))...), checks, goTo(withOption.name)))
		for units := uint32(1); used+units <= maxOptionUnits; units++ {
			addRuns(checks, used, units)
		}
	}
	addRuns(nil, 0, 1)
	return []chain{withOption, {name: l.chainName(string(q)), rules: rules}}
}

// answer sends the advertisement of RFC 4861, 7.2.4, and leaves the packet as it was.
// A rule cannot lengthen a packet, so only a question with an option gets our MAC in one.
func (l link) answer(q question, hasOption bool) rule {
	save := slices.Concat(toMAC.load(savedToMAC), fromMAC.load(savedFromMAC), destination.load(savedDestination), flagWord.load(savedFlags))
	var rewrite, restore rule
	var flags byte
	if q == duplicate {
		rewrite = slices.Concat(toMAC.set(allNodesMAC...), destination.set(allNodes...))
		restore = source.set(unspecified...)
	} else {
		flags = solicitedFlag
		rewrite = slices.Concat(toMAC.store(savedFromMAC), destination.copy(source))
		restore = source.copy(destination)
	}
	if hasOption {
		flags |= overrideFlag
		save = slices.Concat(save, firstOption.load(savedOption))
		rewrite = slices.Concat(rewrite, firstOption.set(append([]byte{targetMACOption, 1}, l.mac[:]...)...))
		restore = slices.Concat(restore, firstOption.store(savedOption))
	}
	if l.router {
		flags |= routerFlag
	}
	return slices.Concat(save,
		rewrite, fromMAC.set(l.mac[:]...), source.copy(targetAddr), typeAndCode.set(advertisement, 0), flagWord.set(flags, 0, 0, 0),
		rule{
			&expr.Immediate{Register: scratch, Data: binary.NativeEndian.AppendUint32(nil, uint32(l.index))},
			&expr.Dup{RegDev: scratch, IsRegDevSet: true},
		},
		restore, toMAC.store(savedToMAC), fromMAC.store(savedFromMAC), destination.store(savedDestination),
		typeAndCode.set(solicitation, 0), flagWord.store(savedFlags))
}

func bigEndian(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

func meta(key expr.MetaKey) rule { return rule{&expr.Meta{Key: key, Register: scratch}} }

func compare(op expr.CmpOp, value ...byte) rule {
	return rule{&expr.Cmp{Op: op, Register: scratch, Data: value}}
}

func in(set string) rule { return rule{&expr.Lookup{SourceRegister: scratch, SetName: set}} }

func goTo(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func (f field) first(length int) field { return field{f.base, f.offset, uint32(length)} }

func (f field) load(register uint32) rule {
	return rule{&expr.Payload{DestRegister: register, Base: f.base, Offset: f.offset, Len: f.length}}
}

func (f field) is(value ...byte) rule {
	return slices.Concat(f.load(scratch), compare(expr.CmpOpEq, value...))
}

func (f field) hasAnyOf(bits ...byte) rule {
	none := make([]byte, len(bits))
	mask := &expr.Bitwise{SourceRegister: scratch, DestRegister: scratch, Len: f.length, Mask: bits, Xor: none}
	return slices.Concat(f.load(scratch), rule{mask}, compare(expr.CmpOpNeq, none...))
}

// store also adjusts the checksum, which covers all that is written above Ethernet. It asks for that
// as the nft program does. Linux 7.3 silently skips a checksum whose offset counts from the IPv6 header.
func (f field) store(register uint32) rule {
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: register, Base: f.base, Offset: f.offset, Len: f.length}
	switch {
	case f.base == expr.PayloadBaseLLHeader:
	case f.offset < headerLength:
		write.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	default:
		write.Base, write.Offset = expr.PayloadBaseTransportHeader, f.offset-headerLength
		write.CsumType, write.CsumOffset = expr.CsumTypeInet, checksumOffset
	}
	return rule{write}
}

func (f field) set(value ...byte) rule {
	return slices.Concat(rule{&expr.Immediate{Register: scratch, Data: value}}, f.store(scratch))
}

func (f field) copy(from field) rule { return slices.Concat(from.load(scratch), f.store(scratch)) }
