package metrics

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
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
	maxHeaderBytes = 8 << 10
	acceptEvery    = time.Millisecond
	readTimeout    = 5 * time.Second
	writeTimeout   = 15 * time.Second
)

// listener is an HTTP server on one address.
type listener struct {
	address string
	server  *http.Server
	tasks   sync.WaitGroup

	mu      sync.Mutex
	clients []client // oldest first
}

type client struct {
	conn  net.Conn
	asked bool // its request has been read
}

func listen(ctx context.Context, address string, handler http.Handler) (*listener, error) {
	socket, err := (&net.ListenConfig{Control: freeBind}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &listener{address: address}
	l.server = &http.Server{
		Handler: handler, ConnState: l.track, ErrorLog: log.New(io.Discard, "", 0),
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
	l.server.SetKeepAlivesEnabled(false)
	l.tasks.Go(func() { _ = l.server.Serve(paced{socket}) }) // it ends only when it is closed
	return l, nil
}

// freeBind allows an address that the host does not have yet.
func freeBind(_, _ string, c syscall.RawConn) error {
	var set error
	err := c.Control(func(fd uintptr) { set = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(err, set)
}

func (l *listener) stop() {
	if l != nil {
		_ = l.server.Close()
		l.tasks.Wait()
	}
}

func (l *listener) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == http.StateNew {
		// The oldest that has asked nothing makes room, so that idle connections
		// cannot shut Prometheus out.
		if len(l.clients) == maxConnections {
			i := max(0, slices.IndexFunc(l.clients, func(c client) bool { return !c.asked }))
			_ = l.clients[i].conn.Close()
			l.clients = slices.Delete(l.clients, i, i+1)
		}
		l.clients = append(l.clients, client{conn: conn})
		return
	}
	switch i := slices.IndexFunc(l.clients, func(c client) bool { return c.conn == conn }); {
	case i < 0:
	case state == http.StateClosed:
		l.clients = slices.Delete(l.clients, i, i+1)
	default:
		l.clients[i].asked = true
	}
}

// paced accepts slowly, and outlasts errors such as having no descriptor left.
type paced struct{ net.Listener }

func (p paced) Accept() (net.Conn, error) {
	for wait := acceptEvery; ; wait = 100 * acceptEvery {
		time.Sleep(wait)
		if conn, err := p.Listener.Accept(); err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
	}
}
