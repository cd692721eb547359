package session

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"

	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

// tap is a connection as gobgp sees it. It notes what the two sides say, throws away the
// router's UPDATEs, and sets the flags for graceful restart in this side's OPEN.
type tap struct {
	*net.TCPConn
	// restarted says that this process has had no session with the router yet.
	restarted bool
	// opened is called with the router's OPEN, before gobgp has it.
	opened func(*open) error
	// up is closed when gobgp has the session established, and closed when it is done with it.
	up, closed chan struct{}
	closeOnce  sync.Once

	// Only the reader uses these.
	in        *bufio.Reader
	pending   []byte
	keptAlive bool

	mu    sync.Mutex
	heard heard
}

// heard is what has passed on a connection.
type heard struct {
	open           *open // the router's
	established    bool
	sent, received *packet.BGPNotification
}

func newTap(conn *net.TCPConn, restarted bool) *tap {
	return &tap{TCPConn: conn, restarted: restarted, up: make(chan struct{}), closed: make(chan struct{}), in: bufio.NewReader(conn)}
}

func (t *tap) story() heard {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.heard
}

func (t *tap) note(change func(*heard)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.heard)
}

func (t *tap) Close() error {
	defer t.closeOnce.Do(func() { close(t.closed) })
	return t.TCPConn.Close()
}

// The addresses have no zone, which gobgp would look up by name.
func (t *tap) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(zoneless(t.TCPConn.LocalAddr())) }
func (t *tap) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(zoneless(t.TCPConn.RemoteAddr())) }

func zoneless(a net.Addr) netip.AddrPort {
	both := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap().WithZone(""), both.Port())
}

func (t *tap) Read(p []byte) (int, error) {
	if len(t.pending) == 0 {
		// gobgp reads on after the first KEEPALIVE only when it is ready to send routes. Its own
		// event comes a moment earlier, and a route that is added in that moment is never sent.
		if t.keptAlive && !t.story().established {
			t.note(func(h *heard) { h.established = true })
			close(t.up)
		}
		message, err := t.next()
		if err != nil {
			return 0, err
		}
		t.pending = message
	}
	n := copy(p, t.pending)
	t.pending = t.pending[n:]
	return n, nil
}

// Where a message's header has its length and its type.
const lengthAt, typeAt = 16, 18

// next reads one message. Whatever is malformed goes to gobgp as it is, to be refused there.
func (t *tap) next() ([]byte, error) {
	header := make([]byte, packet.BGP_HEADER_LENGTH)
	if _, err := io.ReadFull(t.in, header); err != nil {
		return nil, err
	}
	var h packet.BGPHeader
	if h.DecodeFromBytes(header) != nil || h.Len < packet.BGP_HEADER_LENGTH {
		return header, nil
	}
	size := int(h.Len) - len(header)
	if h.Type == packet.BGP_MSG_UPDATE && t.keptAlive {
		// A KEEPALIVE takes its place, since an UPDATE also restarts the hold timer.
		binary.BigEndian.PutUint16(header[lengthAt:], packet.BGP_HEADER_LENGTH)
		header[typeAt] = packet.BGP_MSG_KEEPALIVE
		_, err := t.in.Discard(size)
		return header, err
	}
	whole := append(header, make([]byte, size)...)
	if _, err := io.ReadFull(t.in, whole[packet.BGP_HEADER_LENGTH:]); err != nil {
		return nil, err
	}
	if m, err := packet.ParseBGPMessage(whole); err == nil {
		switch body := m.Body.(type) {
		case *packet.BGPOpen:
			if t.story().open == nil {
				o := readOpen(body)
				t.note(func(h *heard) { h.open = o })
				return whole, t.opened(o)
			}
		case *packet.BGPNotification:
			t.note(func(h *heard) { h.received = body })
		case *packet.BGPKeepAlive:
			t.keptAlive = t.story().open != nil
		}
	}
	return whole, nil
}

// Write is given one whole message at a time.
func (t *tap) Write(p []byte) (int, error) {
	if len(p) <= typeAt || p[typeAt] != packet.BGP_MSG_OPEN && p[typeAt] != packet.BGP_MSG_NOTIFICATION {
		return t.TCPConn.Write(p)
	}
	m, err := packet.ParseBGPMessage(p)
	if err != nil {
		return 0, err
	}
	switch body := m.Body.(type) {
	case *packet.BGPNotification:
		t.note(func(h *heard) { h.sent = body })
	case *packet.BGPOpen:
		claimForwarding(body, t.restarted)
		if p, err = m.Serialize(); err != nil {
			return 0, err
		}
	}
	return t.TCPConn.Write(p)
}
