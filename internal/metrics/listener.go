package metrics

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A flood meets these. A connection carries one request, so the pace of accepting
// is the pace of all work.
const (
	maxConnections = 64
	acceptEvery    = time.Millisecond
)

// listener is an HTTP server on one address.
type listener struct {
	address   string
	socket    net.Listener
	routes    routes
	accepting sync.WaitGroup

	mu      sync.Mutex
	clients []*client // oldest first
}

type client struct {
	conn  net.Conn
	asked bool // its request has been read
}

func listen(ctx context.Context, address string, rs routes) (*listener, error) {
	socket, err := (&net.ListenConfig{Control: freeBind}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &listener{address: address, socket: socket, routes: rs}
	l.accepting.Go(l.accept)
	return l, nil
}

// freeBind allows an address that the host does not have yet.
func freeBind(_, _ string, c syscall.RawConn) error {
	var set error
	err := c.Control(func(fd uintptr) { set = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(err, set)
}

func (l *listener) stop() {
	if l == nil {
		return
	}
	_ = l.socket.Close()
	l.accepting.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.clients {
		_ = c.conn.Close()
	}
}

// accept goes slowly until the socket is closed, and outlasts errors such as having no descriptor left.
func (l *listener) accept() {
	for {
		time.Sleep(acceptEvery)
		switch conn, err := l.socket.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * acceptEvery)
		default:
			go l.serve(l.admit(conn))
		}
	}
}

// admit lets the oldest client that has asked nothing make room, so that idle connections
// cannot shut Prometheus out.
func (l *listener) admit(conn net.Conn) *client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.clients) == maxConnections {
		l.drop(l.clients[max(0, slices.IndexFunc(l.clients, func(c *client) bool { return !c.asked }))])
	}
	c := &client{conn: conn}
	l.clients = append(l.clients, c)
	return c
}

// drop needs l.mu.
func (l *listener) drop(c *client) {
	_ = c.conn.Close()
	l.clients = slices.DeleteFunc(l.clients, func(other *client) bool { return other == c })
}

func (l *listener) serve(c *client) {
	defer func() {
		_ = recover() // as in net/http: a fault in a page must not cost the host its addresses
		l.mu.Lock()
		defer l.mu.Unlock()
		l.drop(c)
	}()
	l.routes.answer(c.conn, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.asked = true
	})
}
