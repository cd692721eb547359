package echo

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"vipd/election"
	"vipd/internal/qos"
	"vipd/internal/quiet"
)

// maxPacket is enough for an answer behind the longest IPv4 header.
const maxPacket = 128

type socket struct {
	family
	mark mark
	conn *net.IPConn
	raw  syscall.RawConn

	link   int    // of the last echo
	onLink []byte // the control message that names it
}

func openSocket(f family, m mark) (*socket, error) {
	filter, err := bpf.Assemble(f.filter(m))
	if err != nil {
		return nil, err
	}
	conn, err := net.ListenIP(f.network, nil)
	if err != nil {
		return nil, err
	}
	s := &socket{family: f, mark: m, conn: conn}
	if s.raw, err = conn.SyscallConn(); err == nil {
		err = errors.Join(
			ipv4.NewPacketConn(conn).SetBPF(filter), // the option is the same in both families
			s.raw.Control(func(fd uintptr) { qos.MarkIP(int(fd), f == icmp6) }))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

// send names the link, since the routes may prefer another.
func (s *socket) send(e election.Echo) {
	packet, err := s.encode(s.mark, e.Serial)
	if err != nil {
		return
	}
	if e.Link != s.link {
		s.link, s.onLink = e.Link, (&ipv4.ControlMessage{IfIndex: e.Link}).Marshal()
		if e.To.Is6() {
			s.onLink = (&ipv6.ControlMessage{IfIndex: e.Link}).Marshal()
		}
	}
	_ = quiet.SendWith(s.raw, packet, s.onLink, quiet.IPOnLink(netip.AddrPortFrom(e.To, 0), e.Link))
}

// read passes on answers until the socket fails or is closed. It is not connected, so the
// kernel reports no ICMP error to it.
func (s *socket) read(deliver func(election.EchoAnswered)) {
	receiver := quiet.NewReceiver(s.raw, maxPacket)
	for {
		packet, from, err := receiver.Next()
		if err != nil {
			return
		}
		if serial, ok := s.decode(s.mark, packet); ok {
			deliver(election.EchoAnswered{From: from.AddrPort().Addr(), Serial: serial})
		}
	}
}
