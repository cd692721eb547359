package announce

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/qos"
	"vipd/internal/quiet"
	"vipd/internal/sockbuf"
)

const (
	icmpSolicitation  = 135
	icmpAdvertisement = 136
	// bufferSize holds a burst about 4,096 addresses. It is a ceiling, not an allocation.
	bufferSize = 4 << 20
)

// socket hears one protocol on one link: either what is sent to our MAC, or what
// is sent to everyone. With a queue for each, a flood of broadcasts cannot crowd
// out the answer to a probe.
type socket struct {
	conn     *packet.Conn
	raw      syscall.RawConn
	link     int
	protocol uint16
	unicast  bool

	closed  atomic.Bool
	failure atomic.Pointer[error] // that ended its reading
}

func listen(link int, protocol uint16, unicast bool) (*socket, error) {
	s := &socket{link: link, protocol: protocol, unicast: unicast}
	filter, err := bpf.Assemble(s.filter(nil, everyAddress))
	if err != nil {
		return nil, err
	}
	return s.open(packet.Datagram, filter)
}

// openFramer returns a socket that sends whole frames, and hears nothing.
func openFramer(link int) (*socket, error) { return (&socket{link: link}).open(packet.Raw, nil) }

func (s *socket) open(kind packet.Type, filter []bpf.RawInstruction) (*socket, error) {
	conn, err := packet.Listen(&net.Interface{Index: s.link}, kind, int(s.protocol), &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	s.conn = conn
	if s.raw, err = conn.SyscallConn(); err == nil {
		err = s.raw.Control(func(fd uintptr) {
			sockbuf.GrowBoth(int(fd), bufferSize)
			qos.Prioritise(int(fd))
		})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

func (s *socket) close() {
	s.closed.Store(true)
	_ = s.conn.Close()
}

func (s *socket) broken() bool { return s.failure.Load() != nil || !s.bound() }

// bound is false once the link has left the kernel, even if another has its index
// now, as when a card returns from another namespace.
func (s *socket) bound() (ok bool) {
	_ = s.raw.Control(func(fd uintptr) {
		name, _ := unix.Getsockname(int(fd))
		addr, isLink := name.(*unix.SockaddrLinklayer)
		ok = isLink && addr.Ifindex == s.link
	})
	return ok
}

// hearAllMulticast lets in solicitations for addresses that this host does not
// have: those of rivals, and of clients that are looking for a holder.
func (s *socket) hearAllMulticast() error {
	var err error
	control := s.raw.Control(func(fd uintptr) {
		err = unix.SetsockoptPacketMreq(int(fd), unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP,
			&unix.PacketMreq{Ifindex: int32(s.link), Type: unix.PACKET_MR_ALLMULTI})
	})
	return errors.Join(control, err)
}

// send never waits: with the buffer full, the frame is lost.
func (s *socket) send(b []byte, to election.MAC, protocol uint16) error {
	return quiet.Send(s.raw, b, quiet.Ethernet(s.link, protocol, to))
}

// read passes on frames, each with the MAC that it came from, until the socket
// fails or is closed. In ARP, that MAC may differ from the frame's Peer.
func (s *socket) read(deliver func(election.Frame, election.MAC)) error {
	frames := quiet.NewReceiver(s.raw, 256)
	for {
		b, from, err := frames.Next()
		if errors.Is(err, unix.ENETDOWN) {
			continue // reported once; the socket works again when the link does
		}
		if err != nil {
			return err
		}
		source, ok := from.MAC()
		if !ok {
			continue
		}
		var f election.Frame
		if s.protocol == unix.ETH_P_ARP {
			f, ok = decodeARP(b, s.unicast)
		} else {
			f, ok = decodeNDP(b, source, s.unicast)
		}
		if ok {
			deliver(f, source)
		}
	}
}
