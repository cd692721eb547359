package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/sys/unix"

	"vipd/internal/qos"
	"vipd/internal/quiet"
)

const (
	// Packets to a dead host wait in the one send buffer while ARP fails.
	bufferSize = 4 << 20
	// memberlist reads a whole stream before it can tell that the sender has no
	// key. These bound what it holds. Members' addresses and strangers' have a
	// budget each, so that a flood cannot hold up a large record.
	maxStreams       = 48
	maxMemberBytes   = 4 << 20
	maxStrangerBytes = 512 << 10
	// alwaysAllowed is enough for a join to a cluster of a hundred.
	alwaysAllowed = 16 << 10
	// streamTimeout is for a whole exchange of memberlist's, and for the start of a private stream.
	streamTimeout = 3 * time.Second
)

// These bytes are memberlist's protocol, which it promises never to renumber.
const (
	typePing      = 0
	typeUser      = 8
	typeEncrypted = 10
	typeError     = 13
	typeLabel     = 244
	// sealVersion starts each ciphertext, and is not authenticated. memberlist also
	// accepts 0, then strips padding that is not there, and can panic. So anyone could
	// end the daemon with a recorded packet, if the transport let another version by.
	sealVersion = 1
	// streamHead lies between a stream's label and its ciphertext: a type and a length.
	streamHead = 5
)

// datagramName, as the name of the host to dial, asks for an exchange by datagrams.
const datagramName = "datagrams"

// transport replaces memberlist's own, whose sends can block for seconds, whose
// dials ignore the bind address, and whose streams are unbounded.
type transport struct {
	addr    netip.AddrPort
	header  []byte // the cluster's label, with which its packets start
	reject  func(netip.Addr, Drop)
	member  func(netip.Addr) bool
	udp     *net.UDPConn
	raw     syscall.RawConn
	tcp     net.Listener
	packets chan *memberlist.Packet
	streams chan net.Conn

	// intercept sees each datagram after its label and version, and reports whether that is the end of it.
	intercept     func(from netip.Addr, sealed []byte) bool
	dialDatagrams func(netip.AddrPort) net.Conn
	connected     func(netip.AddrPort) // after each TCP handshake that this host began
	acceptPrivate func(*stream)

	ctx     context.Context
	cancel  context.CancelFunc
	readers sync.WaitGroup

	mu      sync.Mutex
	inbound []*stream
	// The bytes read from the streams that are open.
	fromMembers, fromStrangers atomic.Int64
}

// prepare lets a socket bind to an IPv6 address that is still tentative. It marks
// datagrams, so that queues which heed the mark let them pass other traffic.
func prepare(network, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1)
		if network == "udp4" || network == "udp6" {
			qos.MarkIP(int(fd), network == "udp6")
		}
	})
}

func newTransport(addr netip.AddrPort, label string, reject func(netip.Addr, Drop), member func(netip.Addr) bool) (*transport, error) {
	header, err := memberlist.AddLabelHeaderToPacket(nil, label)
	if err != nil {
		return nil, err
	}
	t := &transport{header: header, reject: reject, member: member, packets: make(chan *memberlist.Packet, 16), streams: make(chan net.Conn)}
	lc := net.ListenConfig{Control: prepare}
	if t.tcp, err = lc.Listen(context.Background(), "tcp", addr.String()); err != nil {
		return nil, listenError("TCP", addr, err)
	}
	t.addr = netip.AddrPortFrom(addr.Addr(), t.tcp.Addr().(*net.TCPAddr).AddrPort().Port())
	conn, err := lc.ListenPacket(context.Background(), "udp", t.addr.String())
	if err != nil {
		return nil, errors.Join(listenError("UDP", addr, err), t.tcp.Close())
	}
	t.udp = conn.(*net.UDPConn)
	if t.raw, err = t.udp.SyscallConn(); err != nil {
		return nil, errors.Join(err, t.tcp.Close(), t.udp.Close())
	}
	_, _ = t.udp.SetReadBuffer(bufferSize), t.udp.SetWriteBuffer(bufferSize) // as far as the sysctls allow
	_ = t.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, bufferSize)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bufferSize/2)
	})
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t, nil
}

// start is for when the node is whole, since what arrives may need an answer.
func (t *transport) start() {
	t.readers.Go(t.readPackets)
	t.readers.Go(t.acceptStreams)
}

func listenError(protocol string, addr netip.AddrPort, err error) error {
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("the gossip port is in use: another program, or another vipd, has %s %s; stop it or set cluster.port", protocol, addr)
	}
	return fmt.Errorf("listen for gossip: %w", err)
}

func (t *transport) readPackets() {
	packets := quiet.NewReceiver(t.raw, 1<<16) // the first release sends many transfers as IP fragments
	for t.ctx.Err() == nil {
		buf, sender, err := packets.Next()
		if err != nil {
			continue
		}
		from := sender.AddrPort()
		if len(buf) <= len(t.header) || !bytes.HasPrefix(buf, t.header[:2]) || buf[len(t.header)] != sealVersion {
			t.reject(from.Addr().Unmap(), Garbage)
			continue
		}
		if !bytes.HasPrefix(buf, t.header) {
			t.reject(from.Addr().Unmap(), OtherCluster)
			continue
		}
		if t.intercept(from.Addr().Unmap(), buf[len(t.header)+1:]) {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: slices.Clone(buf), From: net.UDPAddrFromAddrPort(from), Timestamp: time.Now()}:
		case <-t.ctx.Done():
		}
	}
}

func (t *transport) acceptStreams() {
	for t.ctx.Err() == nil {
		conn, err := t.tcp.Accept()
		if err != nil {
			select { // out of descriptors, or closed
			case <-time.After(100 * time.Millisecond):
			case <-t.ctx.Done():
			}
			continue
		}
		remote, _ := conn.RemoteAddr().(*net.TCPAddr)
		s := &stream{Conn: conn, t: t, from: remote.AddrPort().Addr().Unmap(), shared: &t.fromStrangers, budget: maxStrangerBytes}
		if t.member(s.from) {
			s.shared, s.budget = &t.fromMembers, maxMemberBytes
		}
		t.mu.Lock()
		if t.inbound = append(t.inbound, s); len(t.inbound) > maxStreams {
			t.evict()
		}
		t.mu.Unlock()
		t.readers.Go(func() { t.route(s) })
	}
}

// route gives a connection to memberlist, unless its first byte shows a private stream.
func (t *transport) route(s *stream) {
	defer context.AfterFunc(t.ctx, func() { s.Conn.Close() })()
	_ = s.SetDeadline(time.Now().Add(streamTimeout))
	switch first, err := firstByte(s.Conn); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.Close()
	case first == typeTLSHandshake:
		t.acceptPrivate(s)
	default:
		t.accept(s)
	}
}

// accept hands a connection to memberlist, which starts a goroutine for it at once.
func (t *transport) accept(conn net.Conn) {
	select {
	case t.streams <- conn:
	case <-t.ctx.Done():
		conn.Close()
	}
}

// evict closes the oldest stream of the host that has the most, so that a flood
// does not crowd out the members.
func (t *transport) evict() {
	open := map[netip.Addr]int{}
	most := 0
	for _, s := range t.inbound {
		open[s.from]++
		most = max(most, open[s.from])
	}
	i := slices.IndexFunc(t.inbound, func(s *stream) bool { return open[s.from] == most })
	t.inbound[i].Conn.Close()
	t.inbound = slices.Delete(t.inbound, i, i+1)
}

// stream is an inbound connection, whose reads count against the shared bound.
type stream struct {
	net.Conn
	t      *transport
	from   netip.Addr
	read   atomic.Int64
	shared *atomic.Int64
	budget int64
}

var (
	errTooLong = errors.New("the stream is too long")
	errVersion = errors.New("the stream has another kind of encryption")
)

func (s *stream) Read(b []byte) (int, error) {
	if read := s.read.Load(); read > maxMessage+alwaysAllowed || read > alwaysAllowed && s.shared.Load() > s.budget {
		return 0, errTooLong
	}
	n, err := s.Conn.Read(b)
	before := s.read.Add(int64(n)) - int64(n)
	s.shared.Add(int64(n))
	if i := int64(len(s.t.header)+streamHead) - before; i >= 0 && i < int64(n) && b[i] != sealVersion {
		return 0, errVersion
	}
	return n, err
}

func (s *stream) Close() error {
	s.unbind()
	return s.Conn.Close()
}

// unbind takes a connection out of the bounds that strangers' connections share.
func (s *stream) unbind() {
	s.shared.Add(-s.read.Swap(0))
	s.t.mu.Lock()
	defer s.t.mu.Unlock()
	s.t.inbound = slices.DeleteFunc(s.t.inbound, func(o *stream) bool { return o == s })
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.addr.Addr().AsSlice(), int(t.addr.Port()), nil
}

// WriteTo never waits: with the buffer full, the packet is lost.
func (t *transport) WriteTo(b []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return time.Time{}, err
	}
	err = t.send(b, to)
	return time.Now(), err
}

func (t *transport) send(b []byte, to netip.AddrPort) error {
	return quiet.Send(t.raw, b, quiet.IP(to))
}

func (t *transport) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: timeout, Control: prepare, LocalAddr: &net.TCPAddr{IP: t.addr.Addr().AsSlice()}}
	conn, err := dialer.DialContext(t.ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if to, err := netip.ParseAddrPort(addr); err == nil {
		t.connected(to)
	}
	// memberlist sets no deadline on a user message, and a stop must not wait for one.
	_ = conn.SetDeadline(time.Now().Add(timeout))
	return outbound{conn, context.AfterFunc(t.ctx, func() { conn.Close() })}, nil
}

type outbound struct {
	net.Conn
	unhook func() bool
}

func (o outbound) Close() error {
	o.unhook()
	return o.Conn.Close()
}

func (t *transport) WriteToAddress(b []byte, a memberlist.Address) (time.Time, error) {
	return t.WriteTo(b, a.Addr)
}

func (t *transport) DialAddressTimeout(a memberlist.Address, timeout time.Duration) (net.Conn, error) {
	if a.Name != datagramName {
		return t.DialTimeout(a.Addr, timeout)
	}
	to, err := netip.ParseAddrPort(a.Addr)
	if err != nil {
		return nil, err
	}
	return t.dialDatagrams(to), nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *transport) Shutdown() error {
	t.cancel()
	err := errors.Join(t.tcp.Close(), t.udp.Close())
	t.readers.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.inbound {
		s.Conn.Close()
	}
	return err
}
