package flows

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
)

// No library can make an entry with NAT. These numbers are from nfnetlink_conntrack.h,
// nf_conntrack_common.h and nf_conntrack_tcp.h.
const (
	attrSourceNAT, attrDestNAT               = 6, 13
	attrNATAddr4, attrNATPorts, attrNATAddr6 = 1, 3, 4
	attrLowestPort, attrHighestPort          = 1, 2

	statusSeenReply, statusAssured, statusConfirmed = 1 << 1, 1 << 2, 1 << 3

	// A liberal entry takes any sequence number, as it must when it has not seen the handshake.
	tcpSACKAllowed, tcpLiberal = 0x02, 0x08
)

// The kernel finds an entry by the ends of either direction.

func question(f Flow) nlbatch.Request {
	return about(f.Protocol, f.Client, f.Front).request(nl.IPCTNL_MSG_CT_GET, 0)
}

func deletion(f Flow) nlbatch.Request {
	return about(f.Protocol, f.Client, f.Front).request(nl.IPCTNL_MSG_CT_DELETE, 0)
}

func deletionByReply(f Flow) nlbatch.Request {
	return about(f.Protocol, f.Server, f.ReplyTo).request(nl.IPCTNL_MSG_CT_DELETE, 0)
}

func extension(f Flow, life time.Duration) nlbatch.Request {
	m := about(f.Protocol, f.Client, f.Front)
	m.put32(nl.CTA_TIMEOUT, uint32(life/time.Second))
	return m.request(nl.IPCTNL_MSG_CT_NEW, 0)
}

func loosening(f Flow) nlbatch.Request {
	m := about(f.Protocol, f.Client, f.Front)
	m.aboutTCP(func() { m.setTCPFlags(tcpLiberal) })
	return m.request(nl.IPCTNL_MSG_CT_NEW, 0)
}

// creation gives the reply as if there were no NAT. The kernel then applies the NAT to it.
func creation(f Flow, life time.Duration) nlbatch.Request {
	m := about(f.Protocol, f.Client, f.Front)
	m.tuple(nl.CTA_TUPLE_REPLY, f.Protocol, f.Front, f.Client)
	m.put32(nl.CTA_TIMEOUT, uint32(life/time.Second))
	m.put32(nl.CTA_STATUS, statusSeenReply|statusAssured|statusConfirmed)
	m.put32(nl.CTA_MARK, f.Mark)
	if f.Server != f.Front {
		m.translation(attrDestNAT, f.Server)
	}
	if f.ReplyTo != f.Client {
		m.translation(attrSourceNAT, f.ReplyTo)
	}
	if f.Protocol == unix.IPPROTO_TCP {
		m.aboutTCP(func() {
			m.put(nl.CTA_PROTOINFO_TCP_STATE, nl.TCP_CONNTRACK_ESTABLISHED)
			m.setTCPFlags(tcpSACKAllowed | tcpLiberal)
		})
	}
	return m.request(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_EXCL)
}

// message is the body of a request. The libraries' encoders allocate for each attribute,
// which would take longer than the kernel's own work.
type message struct{ body []byte }

// about starts a message with the ends of a packet.
func about(protocol uint8, source, dest netip.AddrPort) *message {
	const usualSize = 256
	m := &message{append(make([]byte, 0, usualSize), unix.AF_INET6, nl.NFNETLINK_V0, 0, 0)}
	if source.Addr().Is4() {
		m.body[0] = unix.AF_INET
	}
	m.tuple(nl.CTA_TUPLE_ORIG, protocol, source, dest)
	return m
}

func (m *message) request(kind, flags uint16) nlbatch.Request {
	return nlbatch.Request{Type: unix.NFNL_SUBSYS_CTNETLINK<<8 | kind, Flags: flags, Body: m.body}
}

func (m *message) tuple(kind uint16, protocol uint8, source, dest netip.AddrPort) {
	m.nest(kind, func() {
		m.nest(nl.CTA_TUPLE_IP, func() {
			m.putAddr(nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, source.Addr())
			m.putAddr(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, dest.Addr())
		})
		m.nest(nl.CTA_TUPLE_PROTO, func() {
			m.put(nl.CTA_PROTO_NUM, protocol)
			m.put16(nl.CTA_PROTO_SRC_PORT, source.Port())
			m.put16(nl.CTA_PROTO_DST_PORT, dest.Port())
		})
	})
}

func (m *message) translation(kind uint16, to netip.AddrPort) {
	m.nest(kind, func() {
		m.putAddr(attrNATAddr4, attrNATAddr6, to.Addr())
		m.nest(attrNATPorts, func() {
			m.put16(attrLowestPort, to.Port())
			m.put16(attrHighestPort, to.Port())
		})
	})
}

func (m *message) aboutTCP(fill func()) {
	m.nest(nl.CTA_PROTOINFO, func() { m.nest(nl.CTA_PROTOINFO_TCP, fill) })
}

func (m *message) setTCPFlags(flags byte) {
	m.put(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, flags, flags) // the value, and its mask
	m.put(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, flags, flags)
}

func (m *message) nest(kind uint16, fill func()) {
	start := len(m.body)
	m.put(kind | unix.NLA_F_NESTED)
	fill()
	binary.NativeEndian.PutUint16(m.body[start:], uint16(len(m.body)-start))
}

func (m *message) put(kind uint16, value ...byte) {
	m.body = binary.NativeEndian.AppendUint16(m.body, uint16(unix.SizeofNlAttr+len(value)))
	m.body = append(binary.NativeEndian.AppendUint16(m.body, kind), value...)
	for len(m.body)%unix.NLA_ALIGNTO != 0 {
		m.body = append(m.body, 0)
	}
}

func (m *message) put16(kind, n uint16) { m.put(kind, byte(n>>8), byte(n)) }

func (m *message) put32(kind uint16, n uint32) {
	m.put(kind, byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}

func (m *message) putAddr(kind4, kind6 uint16, addr netip.Addr) {
	if addr.Is4() {
		m.put(kind4, addr.AsSlice()...)
	} else {
		m.put(kind6, addr.AsSlice()...)
	}
}
