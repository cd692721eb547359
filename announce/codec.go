package announce

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/qos"
)

const (
	ipv6HeaderLen = 40
	neighbourLen  = 24 // of a solicitation or an advertisement, without options
	nonceOption   = 14
)

var (
	broadcast = election.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	// probeNonce (RFC 3971, 5.3.2) tells our probes from clients' solicitations.
	// ARP needs no such mark: a probe's sender is 0.0.0.0 (RFC 5227, 2.1.1).
	probeNonce = []byte("vipd\x00\x01")
	// bidMark is a bid's target hardware address in ARP, which means nothing in a
	// request (RFC 826). In NDP it is one more nonce, before probeNonce: the first
	// release looks only at the last.
	bidMark = election.MAC{'v', 'i', 'p', 'd', 0, 2}
	errKind = errors.New("no such frame in this family")
)

// station is what a frame needs to know about the link that it leaves by.
type station struct {
	mac      election.MAC
	addrs    []netip.Prefix
	onLink   []election.OnLinkRoute
	gateways []netip.Addr
	router   bool
}

// source is the address from which to ask for a, if we have one: ours in its subnet.
// A host with only a /32 has that subnet from a route, or has just a gateway.
func (s station) source(a netip.Addr) (netip.Addr, bool) {
	routedWith := func(own netip.Prefix) bool {
		return slices.ContainsFunc(s.onLink, func(r election.OnLinkRoute) bool { return r.Subnet.Contains(a) && r.Subnet.Contains(own.Addr()) })
	}
	for _, fits := range []func(netip.Prefix) bool{
		func(own netip.Prefix) bool { return own.Contains(a) },
		routedWith,
		func(own netip.Prefix) bool {
			return own.Addr().Is4() && own.IsSingleIP() && slices.Contains(s.gateways, a)
		},
	} {
		if i := slices.IndexFunc(s.addrs, fits); i >= 0 {
			return s.addrs[i].Addr(), true
		}
	}
	return netip.Addr{}, false
}

// linkLocal is the source of solicitations. One from :: would delete a tentative
// address at the receiver. Replies come to our MAC, so they are heard even if
// the kernel does not have the address.
func (s station) linkLocal() netip.Addr {
	for _, p := range s.addrs {
		if p.Addr().Is6() && p.Addr().IsLinkLocalUnicast() {
			return p.Addr()
		}
	}
	m := s.mac
	return netip.AddrFrom16([16]byte{0: 0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// encodeARP returns a packet and the MAC to send it to.
func encodeARP(f election.Frame, from station) ([]byte, election.MAC, error) {
	op, sender, target := arp.OperationRequest, f.Addr, election.MAC{}
	mac := cmp.Or(f.Virtual, from.mac)
	switch f.Kind {
	case election.Probe:
		sender = netip.IPv4Unspecified()
		if f.Bid {
			target = bidMark
		}
	case election.Query:
		var ok bool
		if sender, ok = from.source(f.Addr); !ok {
			sender = netip.IPv4Unspecified()
		}
	case election.Announcement, election.Defence:
		// A defence is an announcement sent to one host, which no kernel does.
	case election.AnnouncementReply:
		op, target = arp.OperationReply, mac // Linux ignores it with any other target
	default:
		return nil, target, errKind
	}
	p, err := arp.NewPacket(op, mac[:], sender, target[:], f.Addr)
	if err != nil {
		return nil, target, err
	}
	b, err := p.MarshalBinary()
	if !f.Virtual.IsZero() {
		b = signARP(b, from.mac)
	}
	if f.Peer.IsZero() {
		return b, broadcast, err
	}
	return b, f.Peer, err
}

// decodeARP reads a packet. unicast says that it was sent to our MAC.
func decodeARP(b []byte, unicast bool) (election.Frame, bool) {
	var p arp.Packet
	ethernetAndIPv4 := len(b) >= arpLen && b[4] == 6 && b[5] == 4 // by the lengths of their addresses
	if !ethernetAndIPv4 || p.UnmarshalBinary(b) != nil || p.ProtocolType != unix.ETH_P_IP {
		return election.Frame{}, false
	}
	f := election.Frame{Addr: p.SenderIP, Peer: election.MAC(p.SenderHardwareAddr)}
	request := p.Operation == arp.OperationRequest
	switch {
	case request && p.SenderIP.IsUnspecified():
		f.Kind, f.Addr, f.Bid = election.Probe, p.TargetIP, election.MAC(p.TargetHardwareAddr) == bidMark
	case request && p.SenderIP != p.TargetIP:
		f.Kind, f.Addr, f.Asker = election.Query, p.TargetIP, p.SenderIP
	case request && unicast:
		f.Kind = election.Defence
	case !request && p.Operation != arp.OperationReply:
		return f, false
	case unicast && p.SenderIP != p.TargetIP:
		f.Kind = election.Answer
	default:
		f.Kind = election.Announcement
	}
	f = withSigner(f, signerOfARP(b))
	return f, usable(f)
}

// encodeNDP returns an IPv6 packet and the MAC to send it to.
func encodeNDP(f election.Frame, from station) ([]byte, election.MAC, error) {
	if f.Kind == election.Announcement && f.Virtual.IsZero() && f.Peer.IsZero() {
		return plainAdvertisement(f.Addr, from), allNodesMAC, nil
	}
	return encodeAnyNDP(f, from)
}

func encodeAnyNDP(f election.Frame, from station) ([]byte, election.MAC, error) {
	var msg ndp.Message
	var src, dst netip.Addr
	served := cmp.Or(f.Virtual, from.mac)
	mac := net.HardwareAddr(served[:])
	switch f.Kind {
	case election.Probe, election.Query:
		options := []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac}}
		if f.Kind == election.Probe {
			if f.Bid {
				options = append(options, nonce(bidMark[:]))
			}
			options = append(options, nonce(probeNonce))
		}
		msg, src, dst = &ndp.NeighborSolicitation{TargetAddress: f.Addr, Options: options}, from.linkLocal(), f.Addr
		if f.Peer.IsZero() {
			var err error
			if dst, err = ndp.SolicitedNodeMulticast(f.Addr); err != nil {
				return nil, f.Peer, err
			}
		}
	case election.Announcement, election.Defence:
		// RFC 4861, 7.2.6. A wrong Router flag would delete clients' default routes.
		// A defence is the same packet in a unicast frame (RFC 6085).
		options := []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac}}
		if !f.Virtual.IsZero() {
			options = append(options, nonce(from.mac[:]), nonce(signatureMark))
		}
		msg = &ndp.NeighborAdvertisement{Router: from.router, Override: true, TargetAddress: f.Addr, Options: options}
		src, dst = f.Addr, netip.IPv6LinkLocalAllNodes()
	default:
		return nil, f.Peer, errKind
	}
	body, err := ndp.MarshalMessageChecksum(msg, src, dst)
	if err != nil {
		return nil, f.Peer, err
	}
	b := make([]byte, 8, ipv6HeaderLen+len(body))
	binary.BigEndian.PutUint16(b, 6<<12|qos.NetworkControl<<4)
	b[6], b[7] = unix.IPPROTO_ICMPV6, 255
	binary.BigEndian.PutUint16(b[4:], uint16(len(body)))
	b = append(append(append(b, src.AsSlice()...), dst.AsSlice()...), body...)
	if d := dst.As16(); f.Peer.IsZero() {
		return b, election.MAC{0x33, 0x33, d[12], d[13], d[14], d[15]}, nil
	}
	return b, f.Peer, nil
}

func nonce(value []byte) ndp.Option {
	return &ndp.RawOption{Type: nonceOption, Length: 1, Value: value}
}

// decodeNDP reads an IPv6 packet that came in a frame from the given MAC.
func decodeNDP(b []byte, from election.MAC, unicast bool) (election.Frame, bool) {
	f := election.Frame{Peer: from}
	// A hop limit of 255 shows that no router has passed it on (RFC 4861, 7.1).
	if len(b) < ipv6HeaderLen || b[6] != unix.IPPROTO_ICMPV6 || b[7] != 255 {
		return f, false
	}
	end := ipv6HeaderLen + int(binary.BigEndian.Uint16(b[4:]))
	whole := ipv6HeaderLen+neighbourLen <= end && end <= len(b)
	if !whole || !isNeighbourType(b[ipv6HeaderLen]) || b[ipv6HeaderLen+1] != 0 {
		return f, false
	}
	body, ok := withKnownOptions(b[ipv6HeaderLen:end])
	if !ok {
		return f, false
	}
	// ndp.ParseMessage would bring the tables of international host names into the binary.
	if f.Addr = netip.AddrFrom16([16]byte(body[8:neighbourLen])); f.Addr.Is4In6() {
		return f, false
	}
	switch body[0] {
	case icmpSolicitation:
		f.Kind, f.Asker = election.Query, netip.AddrFrom16([16]byte(b[8:24]))
		if bytes.HasSuffix(body[neighbourLen:], probeNonce) {
			f.Kind, f.Asker = election.Probe, netip.Addr{}
			f.Bid = bytes.HasSuffix(body[neighbourLen:len(body)-8], bidMark[:])
		}
	case icmpAdvertisement:
		solicited, override := body[4]&0x40 != 0, body[4]&0x20 != 0 // RFC 4861, 4.4
		hasMAC := false
		for option := range slices.Chunk(body[neighbourLen:], 8) {
			hasMAC = hasMAC || option[0] == byte(ndp.Target)
		}
		switch {
		case hasMAC && !override:
			return f, false // a proxy, which the owner overrides (RFC 4861, 7.2.8)
		case solicited && unicast:
			f.Kind = election.Answer
		case unicast:
			f.Kind = election.Defence
		default:
			f.Kind = election.Announcement
		}
		f = withSigner(f, signerOfNDP(body[neighbourLen:]))
	}
	return f, usable(f)
}

func isNeighbourType(t byte) bool { return t == icmpSolicitation || t == icmpAdvertisement }

// withKnownOptions leaves out the options that we have no use for, which must be
// ignored (RFC 4861, 4.6). Those that are left have 8 bytes each.
func withKnownOptions(message []byte) ([]byte, bool) {
	known := slices.Clone(message[:neighbourLen])
	for b := message[neighbourLen:]; len(b) > 0; b = b[8*int(b[1]):] {
		if len(b) < 8 || b[1] == 0 || 8*int(b[1]) > len(b) {
			return nil, false
		}
		knownType := b[0] == byte(ndp.Source) || b[0] == byte(ndp.Target) || b[0] == nonceOption
		if knownType && b[1] == 1 {
			known = append(known, b[:8]...)
		}
	}
	return known, true
}

func usable(f election.Frame) bool {
	unicastAddr := f.Addr.IsValid() && !f.Addr.IsUnspecified() && !f.Addr.IsMulticast()
	unicastMAC := !f.Peer.IsZero() && f.Peer[0]&1 == 0
	return unicastAddr && unicastMAC
}
