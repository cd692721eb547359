package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// The library's own server starts a goroutine for each packet and each
// connection, with no limit. Here a flood meets these.
const (
	maxQuery       = 1232 // bytes
	maxConnections = 64
	idleTimeout    = 5 * time.Second
	// Answering may take busyShare of each busyPeriod, for UDP and again for TCP.
	// The rest is kept for heartbeats, which may have only one processor.
	busyShare, busyPeriod = 2 * time.Millisecond, 10 * time.Millisecond
)

// listener is one address's UDP and TCP sockets.
type listener struct {
	address string
	zone    *atomic.Pointer[zone]
	udp     *net.UDPConn
	tcp     net.Listener
	tasks   sync.WaitGroup
	streams budget

	mu    sync.Mutex
	conns []net.Conn // oldest first
}

func listen(ctx context.Context, address string, z *atomic.Pointer[zone]) (*listener, error) {
	sockets := net.ListenConfig{Control: prepareSocket}
	udp, err := sockets.ListenPacket(ctx, "udp", address)
	if err != nil {
		return nil, err
	}
	tcp, err := sockets.Listen(ctx, "tcp", address)
	if err != nil {
		udp.Close()
		return nil, err
	}
	l := &listener{address: address, zone: z, udp: udp.(*net.UDPConn), tcp: tcp}
	l.tasks.Go(l.serveDatagrams)
	l.tasks.Go(l.accept)
	return l, nil
}

func prepareSocket(network, _ string, c syscall.RawConn) error {
	var errs []error
	err := c.Control(func(fd uintptr) {
		on := func(level, option int) { errs = append(errs, unix.SetsockoptInt(int(fd), level, option, 1)) }
		// The address may be a group's, which is here only some of the time.
		on(unix.IPPROTO_IP, unix.IP_FREEBIND)
		// These tell which address was asked, so that the reply can come from it.
		if strings.HasPrefix(network, "udp") {
			on(unix.IPPROTO_IP, unix.IP_PKTINFO)
		}
		if network == "udp6" {
			on(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO)
		}
	})
	return errors.Join(append(errs, err)...)
}

func (l *listener) close() {
	if l != nil {
		l.udp.Close()
		l.tcp.Close()
		l.tasks.Wait()
	}
}

func (l *listener) serveDatagrams() {
	var work budget
	for {
		query, session, err := l.readDatagram()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(busyPeriod)
			continue
		}
		work.spend(func() {
			if reply := l.zone.Load().respond(query, false); reply != nil {
				// A full buffer, as behind a neighbour that does not answer, drops the reply.
				_ = l.udp.SetWriteDeadline(time.Now().Add(busyPeriod))
				_, _ = dns.WriteToSessionUDP(l.udp, reply, session)
			}
		})
	}
}

func (l *listener) readDatagram() ([]byte, *dns.SessionUDP, error) {
	buffer := make([]byte, maxQuery)
	n, session, err := dns.ReadFromSessionUDP(l.udp, buffer)
	return buffer[:max(n, 0)], session, err
}

func (l *listener) accept() {
	for {
		conn, err := l.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		} else if err != nil {
			time.Sleep(10 * busyPeriod) // such as no descriptor left
			continue
		}
		l.streams.spend(func() {
			// The oldest makes room, so that idle connections cannot shut others out.
			l.mu.Lock()
			defer l.mu.Unlock()
			if len(l.conns) == maxConnections {
				l.conns[0].Close()
				l.conns = slices.Delete(l.conns, 0, 1)
			}
			l.conns = append(l.conns, conn)
			l.tasks.Go(func() { l.serveStream(conn) })
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		conn.Close()
	}
}

func (l *listener) serveStream(conn net.Conn) {
	defer func() {
		conn.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.conns = slices.DeleteFunc(l.conns, func(c net.Conn) bool { return c == conn })
	}()
	buffer := make([]byte, maxQuery)
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return
		}
		if _, err := io.ReadFull(conn, buffer[:size]); err != nil {
			return
		}
		var reply []byte
		l.streams.spend(func() { reply = l.zone.Load().respond(buffer[:size], true) })
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// budget runs pieces of work one at a time, and rests when they have taken
// their share of a period.
type budget struct {
	mu    sync.Mutex
	since time.Time
	spent time.Duration
}

func (b *budget) spend(work func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	began := time.Now()
	if began.Sub(b.since) > busyPeriod {
		b.since, b.spent = began, 0
	}
	work()
	if b.spent += time.Since(began); b.spent > busyShare {
		time.Sleep(busyPeriod - busyShare)
	}
}
