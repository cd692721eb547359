package lab

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxFrames bounds a capture.
const maxFrames = 200_000

// Sniffer records the frames that pass a link, in both directions.
type Sniffer struct {
	link   *Link
	socket *rawSocket

	mu     sync.Mutex
	frames []Frame
	full   bool
}

// Frame is one Ethernet frame.
type Frame struct {
	At       time.Time // by the kernel's stamp
	Outgoing bool
	Src, Dst net.HardwareAddr
	Kind     FrameKind
	// From and To are the sender and target of ARP, or the ends of an IP packet.
	From, To netip.Addr
	// Target is the address that an NDP message is about.
	Target netip.Addr
	// SrcPort and DstPort are set for TCP and UDP.
	SrcPort, DstPort uint16
	Data             []byte // the whole frame
}

// FrameKind says what a frame carries.
type FrameKind string

// The kinds of frame.
const (
	ARPRequest    FrameKind = "ARP request"
	ARPReply      FrameKind = "ARP reply"
	Solicitation  FrameKind = "neighbour solicitation"
	Advertisement FrameKind = "neighbour advertisement"
	EchoRequest   FrameKind = "ICMP echo request"
	TCPSegment    FrameKind = "TCP"
	UDPDatagram   FrameKind = "UDP"
	OtherFrame    FrameKind = "other"
)

// Announces reports whether the frame tells the whole segment where addr is.
func (f Frame) Announces(addr netip.Addr) bool {
	if f.Dst[0]&1 == 0 {
		return false
	}
	arp := f.Kind == ARPRequest || f.Kind == ARPReply
	return arp && f.From == addr && f.To == addr || f.Kind == Advertisement && f.Target == addr
}

// Asks reports whether the frame asks who has addr.
func (f Frame) Asks(addr netip.Addr) bool {
	return f.Kind == ARPRequest && f.To == addr && f.From != addr || f.Kind == Solicitation && f.Target == addr
}

// Sniff starts to record on eth0.
func (h *Host) Sniff() *Sniffer {
	h.lab.t.Helper()
	return h.links[0].Sniff()
}

// Sniff starts to record on the link.
func (k *Link) Sniff() *Sniffer {
	l := k.Host.lab
	l.t.Helper()
	socket, err := openRaw(k.Host.ns, unix.AF_PACKET, 0,
		&unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL), Ifindex: k.Index},
		socketOption{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS})
	l.must(err, "sniff on %s", k)
	l.t.Cleanup(socket.close)
	s := &Sniffer{link: k, socket: socket}
	socket.watch(s.catchUp)
	return s
}

// Inject sends a whole Ethernet frame from the link.
func (k *Link) Inject(frames ...[]byte) {
	l := k.Host.lab
	l.t.Helper()
	socket, err := openRaw(k.Host.ns, unix.AF_PACKET, 0, &unix.SockaddrLinklayer{Ifindex: k.Index})
	l.must(err, "open a packet socket on %s", k)
	defer socket.close()
	for _, frame := range frames {
		_, err = socket.file.Write(frame)
		l.must(err, "send a frame from %s", k)
	}
}

func networkOrder(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}

// Frames returns the frames so far that match, or all if match is nil.
func (s *Sniffer) Frames(match func(Frame) bool) []Frame {
	t := s.link.Host.lab.t
	t.Helper()
	s.catchUp()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full {
		t.Fatalf("lab: more than %d frames passed %s", maxFrames, s.link)
	}
	return slices.DeleteFunc(slices.Clone(s.frames), func(f Frame) bool { return match != nil && !match(f) })
}

// Stop ends the recording. Frames still works.
func (s *Sniffer) Stop() {
	s.catchUp()
	s.socket.close()
}

func (s *Sniffer) catchUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.socket.drain(func(data []byte, control []unix.SocketControlMessage, from unix.Sockaddr) {
		if s.full = len(s.frames) == maxFrames; s.full {
			return
		}
		f := decode(slices.Clone(data))
		f.At = arrival(control)
		f.Outgoing = from.(*unix.SockaddrLinklayer).Pkttype == unix.PACKET_OUTGOING
		s.frames = append(s.frames, f)
	})
}

// decode is the lab's own, so that it cannot share a mistake with the daemon.
func decode(data []byte) Frame {
	f := Frame{Dst: data[0:6], Src: data[6:12], Kind: OtherFrame, Data: data}
	var (
		protocol byte
		payload  []byte
	)
	switch kind, body := binary.BigEndian.Uint16(data[12:]), data[14:]; {
	case kind == unix.ETH_P_ARP && len(body) >= 28:
		f.From, f.To = toAddr(body[14:18]), toAddr(body[24:28])
		if f.Kind = ARPRequest; body[7] == 2 {
			f.Kind = ARPReply
		}
	case kind == unix.ETH_P_IP && len(body) >= 20:
		f.From, f.To = toAddr(body[12:16]), toAddr(body[16:20])
		protocol, payload = body[9], body[min(len(body), 4*int(body[0]&15)):]
	case kind == unix.ETH_P_IPV6 && len(body) >= 40:
		f.From, f.To = toAddr(body[8:24]), toAddr(body[24:40])
		protocol, payload = body[6], body[40:]
	}
	switch {
	case protocol == unix.IPPROTO_ICMPV6 && len(payload) >= 24 && payload[0] == 135:
		f.Kind, f.Target = Solicitation, toAddr(payload[8:24])
	case protocol == unix.IPPROTO_ICMPV6 && len(payload) >= 24 && payload[0] == 136:
		f.Kind, f.Target = Advertisement, toAddr(payload[8:24])
	case protocol == unix.IPPROTO_ICMP && len(payload) > 0 && payload[0] == 8,
		protocol == unix.IPPROTO_ICMPV6 && len(payload) > 0 && payload[0] == 128:
		f.Kind = EchoRequest
	case (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP) && len(payload) >= 4:
		f.SrcPort, f.DstPort = binary.BigEndian.Uint16(payload), binary.BigEndian.Uint16(payload[2:])
		if f.Kind = TCPSegment; protocol == unix.IPPROTO_UDP {
			f.Kind = UDPDatagram
		}
	}
	return f
}
