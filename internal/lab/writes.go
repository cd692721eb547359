package lab

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	writeEvery = 50 * time.Millisecond
	// After stuckAfter with no answer, a writer opens another connection.
	stuckAfter = 200 * time.Millisecond
	// A write is the number of its connection.
	writeSize = 4
)

// Store is a TCP server on some hosts, which notes when their kernels deliver its clients' writes.
//
// Its clients are as dangerous as those of a database can be. Each writes again and again. If it gets
// no answer it opens another connection, but its kernel goes on repeating the write on the old one.
type Store struct {
	ctx     context.Context
	running sync.WaitGroup

	mu          sync.Mutex
	connections []Connection
}

// Connection is one from a client to a Store.
type Connection struct {
	Client *Host
	Addr   netip.Addr
	Opened time.Time
	// Server is nil until a write arrives. Delivered is when the latest did, by its kernel's stamp.
	Server    *Host
	Delivered time.Time
	// Stuck says that the client gave up waiting for an answer, and none has come since.
	// Ended says that the connection has failed, as by a reset.
	Stuck, Ended bool
}

func (c Connection) String() string {
	return fmt.Sprintf("%s connected to %s at %s, and %v got its last write at %s",
		c.Client, c.Addr, c.Opened.Format(clock), c.Server, c.Delivered.Format(clock))
}

// Store starts one on a port of all the hosts' addresses. It ends with the test.
func (hs Hosts) Store(port uint16) *Store {
	t := hs[0].lab.t
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	s := &Store{ctx: ctx}
	for _, h := range hs {
		listener := h.Listen("tcp", fmt.Sprint(":", port)).(*net.TCPListener)
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		h.lab.must(tune(listener, socketOption{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS}), "set up a store on %s", h)
		s.running.Go(func() { s.accept(h, listener) })
	}
	t.Cleanup(func() { cancel(); s.running.Wait() })
	return s
}

func (s *Store) accept(h *Host, listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		s.running.Go(func() { s.serve(h, conn) })
	}
}

func (s *Store) serve(h *Host, conn *net.TCPConn) {
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	for write := make([]byte, writeSize); ; {
		at, ok := readStamped(conn, write)
		if !ok {
			return
		}
		s.update(binary.BigEndian.Uint32(write), func(c *Connection) { c.Server, c.Delivered = h, at })
		_, _ = conn.Write(write) // the next read fails too
	}
}

// readStamped fills buf from one segment, and returns when that reached the kernel.
func readStamped(conn *net.TCPConn, buf []byte) (at time.Time, ok bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return at, false
	}
	control := make([]byte, 64)
	_ = raw.Read(func(fd uintptr) bool {
		n, controlLen, _, _, err := unix.Recvmsg(int(fd), buf, control, 0)
		if ok = err == nil && n == len(buf); ok {
			messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
			at = arrival(messages)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return at, ok
}

// AddClient has a machine write to the store through target, until the test ends.
func (s *Store) AddClient(client *Host, target netip.AddrPort) {
	s.running.Go(func() {
		var flowing atomic.Int32 // connections that are neither stuck nor ended
		for s.ctx.Err() == nil {
			ctx, cancel := context.WithTimeout(s.ctx, stuckAfter)
			if flowing.Load() == 0 {
				s.connect(ctx, client, target, &flowing)
			}
			<-ctx.Done()
			cancel()
		}
	})
}

func (s *Store) connect(ctx context.Context, client *Host, target netip.AddrPort, flowing *atomic.Int32) {
	conn, err := client.DialContext(ctx, "tcp", target.String())
	if err != nil {
		return
	}
	repeatOften(conn.(*net.TCPConn))
	number := s.add(Connection{Client: client, Addr: target.Addr(), Opened: time.Now().Round(0)})
	flowing.Add(1)
	s.running.Go(func() {
		defer conn.Close()
		defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
		s.write(conn, number, flowing)
		s.update(number, func(c *Connection) { c.Ended = true })
	})
}

// repeatOften keeps the kernel from waiting ever longer before it repeats a write.
// Linux before 6.15 lacks the second option, and a test then only takes longer.
func repeatOften(conn *net.TCPConn) {
	const longestWait = 44 // TCP_RTO_MAX_MS
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_THIN_LINEAR_TIMEOUTS, 1)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_TCP, longestWait, 1000)
		})
	}
}

// write returns once the connection has ended.
func (s *Store) write(conn net.Conn, number uint32, flowing *atomic.Int32) {
	write, answers := binary.BigEndian.AppendUint32(nil, number), make([]byte, 2*writeSize)
	exchange := func(deadline time.Time, expected int) error {
		if _, err := conn.Write(write); err != nil {
			return err
		}
		_ = conn.SetReadDeadline(deadline)
		_, err := io.ReadFull(conn, answers[:expected*writeSize])
		return err
	}
	for ; ; time.Sleep(writeEvery) {
		err := exchange(time.Now().Add(stuckAfter), 1)
		if err == nil {
			continue
		}
		flowing.Add(-1)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		s.update(number, func(c *Connection) { c.Stuck = true })
		// If only the answer was lost, the kernel has nothing to repeat. One more write gives it something.
		if exchange(time.Time{}, 2) != nil {
			return
		}
		s.update(number, func(c *Connection) { c.Stuck = false })
		flowing.Add(1)
	}
}

func (s *Store) add(c Connection) (number uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections = append(s.connections, c)
	return uint32(len(s.connections) - 1)
}

func (s *Store) update(number uint32, edit func(*Connection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.connections[number])
}

// Connections returns all that a client has opened so far, in order.
func (s *Store) Connections(client *Host) []Connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.connections), func(c Connection) bool { return c.Client != client })
}

// WaitWritten waits until a write of the client to addr is delivered, from now on.
func (s *Store) WaitWritten(client *Host, addr netip.Addr) {
	client.lab.t.Helper()
	since := time.Now()
	Eventually(client.lab.t, fmt.Sprintf("a write of %s to %s", client, addr), func() bool {
		return slices.ContainsFunc(s.Connections(client), func(c Connection) bool { return c.Addr == addr && c.Delivered.After(since) })
	})
}
