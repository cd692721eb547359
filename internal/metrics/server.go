// Package metrics serves /metrics for Prometheus, and /healthz.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"vipd/election"
)

const (
	// retryListen is the wait before a port that was in use is tried again.
	retryListen = time.Second
	// loopTimeout is how long the daemon's loop may take to answer.
	loopTimeout = 2 * time.Second
)

// Source is the daemon. Its functions are called from several goroutines.
type Source struct {
	// State reads what a scrape shows.
	State func(context.Context) (State, error)
	// Alive returns nil once the daemon's loop has turned.
	Alive func(context.Context) error
	// Trouble is told why the port is not open, and nil when that is over.
	Trouble func(error)
}

// Server is the endpoint. Its methods are safe for concurrent use.
type Server struct {
	source  Source
	wake    chan struct{}
	address atomic.Pointer[string]
	// exporter is nil until metrics are first turned on.
	exporter atomic.Pointer[exporter]
}

// New returns a server that does not listen yet.
func New(source Source) *Server {
	return &Server{source: source, wake: make(chan struct{}, 1)}
}

// Configure sets the HOST:PORT to listen on, or none. It never blocks.
func (s *Server) Configure(address string) {
	if address != "" && s.exporter.Load() == nil {
		s.exporter.CompareAndSwap(nil, newExporter(s.source))
	}
	s.address.Store(&address)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Observe counts a move. It never blocks.
func (s *Server) Observe(m election.Move) {
	if e := s.exporter.Load(); e != nil {
		e.observe(m)
	}
}

// Run serves until ctx ends. A port that cannot be opened is a warning and not
// an error: it must not cost the host its addresses.
func (s *Server) Run(ctx context.Context) error {
	var open *listener
	var retry <-chan time.Time
	defer func() { open.stop() }()
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", s.serveMetrics)
	routes.HandleFunc("GET /healthz", s.serveHealth)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		case <-retry:
		}
		address := *s.address.Load()
		if open != nil && open.address != address {
			open.stop()
			open = nil
		}
		var err error
		if open == nil && address != "" {
			if open, err = listen(ctx, address, routes); err != nil {
				err = fmt.Errorf("this host does not serve metrics: %w", err)
				retry = time.After(retryListen)
			}
		}
		s.source.Trouble(err)
	}
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	page, err := s.exporter.Load().scrape(r.Context())
	if err != nil {
		unavailable(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = w.Write(page) // only the client can make it fail
}

func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), loopTimeout)
	defer cancel()
	if err := s.source.Alive(ctx); err != nil {
		unavailable(w, err)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func unavailable(w http.ResponseWriter, err error) {
	text := err.Error()
	if errors.Is(err, context.DeadlineExceeded) {
		text = fmt.Sprintf("the daemon's loop has not turned for %v", loopTimeout)
	}
	http.Error(w, text, http.StatusServiceUnavailable)
}
