package session

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"vipd/internal/bgp"
)

// Goodbye is a cause with which to end a session's context: the router is told this text, and
// drops the routes. With any other cause, a router that knows graceful restart keeps them.
type Goodbye string

func (g Goodbye) Error() string { return string(g) }

// Shared is what all sessions have in common.
type Shared struct {
	Log *slog.Logger
	// Chatter is for gobgp's own lines.
	Chatter *slog.Logger
	// Changed is called when a session's State has changed. It must not block.
	Changed func()
	BFD     BFD
}

// Session dials one router again and again, and announces its offer there.
type Session struct {
	settings Settings
	shared   *Shared
	log      *slog.Logger

	offer                atomic.Pointer[Offer]
	offered, waysChanged chan struct{}

	// Only Run uses these.
	neighbours  neighbours
	bfd         *bfdWatch
	established bool // ever
	fault       fault
	faultAt     time.Time
	upUntil     time.Time // see Succeed

	mu       sync.Mutex
	state    bgp.Session
	troubles []string
}

// New returns a session that has yet to be run.
func New(settings Settings, offer *Offer, shared *Shared) *Session {
	s := &Session{
		settings: settings, shared: shared, log: shared.Log.With("peer", settings.Name()),
		offered: make(chan struct{}, 1), waysChanged: make(chan struct{}, 1),
	}
	s.offer.Store(offer)
	s.state = Down(settings, bgp.Connecting, "")
	return s
}

// Succeed is for a session that takes over from one that ended with no goodbye. While the router
// keeps the routes, it counts as up for a little longer. Call it before Run.
func (s *Session) Succeed(old *Session) {
	if state, _ := old.State(); state.Up && state.GracefulRestart {
		s.state, s.upUntil = state, time.Now().Add(successorGrace)
	}
}

// Down is the state of a session that has just gone down, or cannot be tried.
func Down(s Settings, kind bgp.Fault, detail string) bgp.Session {
	state := bgp.Session{Peer: s.Name(), ASN: s.ASN, Since: time.Now(), IPv4: s.IPv4, IPv6: s.IPv6, Fault: kind, Detail: detail, Advertised: []bgp.Range{}}
	if s.BFD {
		state.BFD = bgp.BFDDown
	}
	return state
}

// Announce replaces the offer. It does not block.
func (s *Session) Announce(o *Offer) {
	s.offer.Store(o)
	poke(s.offered)
}

// WaysChanged says that a link or a route may have changed. It does not block.
func (s *Session) WaysChanged() { poke(s.waysChanged) }

// State also returns what is wrong with a session that is up, as sentences.
func (s *Session) State() (state bgp.Session, troubles []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.troubles
}

func (s *Session) show(change func(*bgp.Session)) {
	s.mu.Lock()
	change(&s.state)
	s.mu.Unlock()
	s.shared.Changed()
}

// Run returns soon after ctx ends. See Goodbye.
func (s *Session) Run(ctx context.Context) {
	defer s.stopBFD()
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		began := time.Now()
		f := s.try(ctx)
		if ctx.Err() != nil {
			return
		}
		if state, _ := s.State(); state.Up && time.Since(began) > lastRetry {
			wait = firstRetry
		}
		s.fail(*f)
		// A way that returns is worth a try at once.
		var wayBack <-chan struct{}
		if f.kind == bgp.NoRoute {
			wayBack = s.waysChanged
		}
		select {
		case <-ctx.Done():
			return
		case <-wayBack:
			wait = firstRetry / 2
		case <-time.After(max(firstRetry, wait-time.Since(began))):
		}
	}
}

// try makes one connection, and returns when that has ended.
func (s *Session) try(ctx context.Context) *fault {
	t, f := s.locate(ctx)
	if f != nil {
		return f
	}
	conn, f := dial(ctx, s.settings, t)
	if f != nil && s.neighbours.guessing() {
		return new(s.fault) // that of the likeliest neighbour says more
	} else if f != nil {
		return f
	}
	c := &connection{Session: s, target: t, tap: newTap(conn, !s.established)}
	f, err := c.run(ctx)
	if err != nil {
		return faultf(bgp.Closed, "gobgp failed: %v", err)
	}
	return f
}

func (s *Session) fail(f fault) {
	if time.Now().Before(s.upUntil) || s.fault.explains(f, time.Since(s.faultAt)) {
		return
	}
	isNew := f != s.fault
	if s.fault, s.faultAt = f, time.Now(); !isNew {
		return
	}
	s.log.Warn("session is down", "fault", f.kind, "detail", f.detail)
	s.show(func(state *bgp.Session) {
		down := Down(s.settings, f.kind, f.detail)
		if !state.Up {
			down.Since = state.Since
		}
		*state, s.troubles = down, nil
	})
}

// startBFD keeps a BFD session that it has with this router: the router would take a new one for a failure.
func (s *Session) startBFD(t target) (err error) {
	if s.bfd != nil && s.bfd.router != t.zoned() {
		s.stopBFD()
	}
	if s.bfd == nil {
		s.bfd, err = s.shared.BFD.watch(t.zoned(), s.settings.Multihop > 0 && !t.Direct, s.shared.Chatter)
		return err
	}
	select {
	case <-s.bfd.failed: // that was for the last connection
	default:
	}
	return nil
}

func (s *Session) stopBFD() {
	if s.bfd != nil {
		s.shared.BFD.unwatch(s.bfd)
		s.bfd = nil
	}
}

func goodbyeOf(ctx context.Context) (Goodbye, bool) {
	return errors.AsType[Goodbye](context.Cause(ctx))
}
