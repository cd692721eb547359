package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/osrg/gobgp/v4/api"
	"github.com/osrg/gobgp/v4/pkg/config/oc"
	"github.com/osrg/gobgp/v4/pkg/packet/bfd"
	"github.com/osrg/gobgp/v4/pkg/server"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	bfdPort         = 3784 // RFC 5881
	bfdMultihopPort = 4784 // RFC 5883
)

// BFD has the sockets on which all sessions hear BFD. Each is open only while it is needed.
type BFD struct {
	mu      sync.Mutex
	sockets map[bfdSocket]net.PacketConn
	watches map[bfdSocket]map[netip.Addr]*bfdWatch
}

type bfdSocket struct {
	ipv6 bool
	port uint16
}

// bfdWatch is one BFD session. gobgp has its state machine.
type bfdWatch struct {
	router netip.Addr // with the link's number, if it is link-local
	socket bfdSocket
	peer   interface {
		Rx(*bfd.BFDHeader) bool
		Stop()
	}
	// gobgp does not show its state. It is up once the router has said Down or Init, and then Up.
	greeted, up atomic.Bool
	// changed gets a value when up changes, and failed when a session that was up goes down.
	changed, failed chan struct{}
	last            atomic.Pointer[bfd.BFDHeader] // from the router
}

// ResetPeer is how gobgp says that the session is down.
func (w *bfdWatch) ResetPeer(context.Context, *api.ResetPeerRequest) error {
	if w.greeted.Store(false); w.up.Swap(false) {
		poke(w.failed)
	}
	return nil
}

func (w *bfdWatch) hear(h *bfd.BFDHeader) {
	switch h.State {
	case bfd.StateDown, bfd.StateInit:
		w.greeted.Store(true)
	case bfd.StateUp:
		if w.greeted.Load() && !w.up.Swap(true) {
			poke(w.changed)
		}
	case bfd.StateAdminDown: // is no failure (RFC 5882, 3.2)
		if w.up.Swap(false) {
			poke(w.changed)
		}
	}
	w.last.Store(h)
	w.peer.Rx(h)
}

// sayGoodbye sends what gobgp does not (RFC 5880, 6.8.16). Left to time out, the router's side
// would end the next process's BGP session.
func (w *bfdWatch) sayGoodbye() error {
	last := w.last.Load()
	if last == nil {
		return nil
	}
	const firstPort, ports = 49152, 16384 // RFC 5881, 4
	to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(w.router, w.socket.port))
	conn, err := net.DialUDP("udp", &net.UDPAddr{Port: firstPort + rand.IntN(ports)}, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	setTTL := ipv4.NewConn(conn).SetTTL
	if w.socket.ipv6 {
		setTTL = ipv6.NewConn(conn).SetHopLimit
	}
	goodbye := *last
	goodbye.State, goodbye.Poll, goodbye.Final = bfd.StateAdminDown, false, false
	goodbye.MyDiscriminator, goodbye.YourDiscriminator = last.YourDiscriminator, last.MyDiscriminator
	packet, err := goodbye.MarshalBinary()
	if err := errors.Join(err, setTTL(255)); err != nil {
		return err
	}
	_, err = conn.Write(packet)
	return err
}

func (b *BFD) watch(router netip.Addr, multihop bool, log *slog.Logger) (*bfdWatch, error) {
	w := &bfdWatch{router: router, socket: bfdSocket{router.Is6(), bfdPort}, changed: make(chan struct{}, 1), failed: make(chan struct{}, 1)}
	if multihop {
		w.socket.port = bfdMultihopPort
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sockets == nil {
		b.sockets, b.watches = map[bfdSocket]net.PacketConn{}, map[bfdSocket]map[netip.Addr]*bfdWatch{}
	}
	if b.sockets[w.socket] == nil {
		conn, read, err := w.socket.listen()
		if err != nil {
			return nil, err
		}
		b.sockets[w.socket], b.watches[w.socket] = conn, map[netip.Addr]*bfdWatch{}
		go b.serve(w.socket, read)
	}
	if b.watches[w.socket][router] != nil {
		return nil, errors.New("another session has BFD with that router")
	}
	interval := uint32(bfdInterval.Microseconds())
	w.peer = server.NewBfdPeer(w, log, router, oc.BfdConfig{
		Enabled: true, Port: w.socket.port, DetectionMultiplier: bfdMultiplier, DesiredMinimumTxInterval: interval, RequiredMinimumReceive: interval,
	}, "")
	b.watches[w.socket][router] = w
	return w, nil
}

func (b *BFD) unwatch(w *bfdWatch) {
	w.peer.Stop()
	_ = w.sayGoodbye() // the link may be gone
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.watches[w.socket], w.router); len(b.watches[w.socket]) == 0 {
		b.sockets[w.socket].Close()
		delete(b.sockets, w.socket)
	}
}

func (b *BFD) serve(socket bfdSocket, read bfdReader) {
	for buffer := make([]byte, 256); ; {
		size, from, ttl, link, err := read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		header := new(bfd.BFDHeader)
		// Only a neighbour's packet can have the full TTL (RFC 5881, 5).
		if err != nil || socket.port == bfdPort && ttl != 255 || header.UnmarshalBinary(buffer[:size]) != nil {
			continue
		}
		router := from.(*net.UDPAddr).AddrPort().Addr().Unmap()
		if router.IsLinkLocalUnicast() {
			router = router.WithZone(strconv.Itoa(link))
		}
		b.mu.Lock()
		w := b.watches[socket][router]
		b.mu.Unlock()
		if w != nil {
			w.hear(header)
		}
	}
}

type bfdReader func(buffer []byte) (size int, from net.Addr, ttl, link int, err error)

func (s bfdSocket) listen() (net.PacketConn, bfdReader, error) {
	network, prepare := "udp4", readIPv4
	if s.ipv6 {
		network, prepare = "udp6", readIPv6
	}
	conn, err := net.ListenUDP(network, &net.UDPAddr{Port: int(s.port)})
	if err != nil {
		return nil, nil, fmt.Errorf("%w; does another program speak BFD here?", err)
	}
	read, err := prepare(conn)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, read, nil
}

func readIPv4(udp net.PacketConn) (bfdReader, error) {
	conn := ipv4.NewPacketConn(udp)
	return func(buffer []byte) (int, net.Addr, int, int, error) {
		size, about, from, err := conn.ReadFrom(buffer)
		if about == nil {
			return size, from, 0, 0, err
		}
		return size, from, about.TTL, 0, err
	}, conn.SetControlMessage(ipv4.FlagTTL, true)
}

func readIPv6(udp net.PacketConn) (bfdReader, error) {
	conn := ipv6.NewPacketConn(udp)
	return func(buffer []byte) (int, net.Addr, int, int, error) {
		size, about, from, err := conn.ReadFrom(buffer)
		if about == nil {
			return size, from, 0, 0, err
		}
		return size, from, about.HopLimit, about.IfIndex, err
	}, conn.SetControlMessage(ipv6.FlagHopLimit|ipv6.FlagInterface, true)
}
