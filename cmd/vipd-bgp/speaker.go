package main

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/cmd/vipd-bgp/internal/session"
	"vipd/internal/bgp"
	"vipd/internal/config"
	"vipd/systemd"
)

const (
	// handoverWait is how long a speaker that stops gives the daemon to move its addresses.
	handoverWait = 5 * time.Second
	// passwordRetry is how often a password file is read while that fails.
	passwordRetry = 2 * time.Second
)

// speaker is the loop's state.
type speaker struct {
	path     string
	log      *slog.Logger
	level    *slog.LevelVar
	notifier *systemd.Notifier
	reporter *reporter

	file     *file
	badFile  error
	ownID    netip.Addr // for a file with no router_id
	gateways gateways
	// offer is nil until the kernel's routes have been read. A session must not begin
	// before: it would tell the router that there are none.
	offer    *session.Offer
	sessions sessions
	// stopping fires when the daemon's time to hand over is up. It is nil until a stop.
	stopping  <-chan time.Time
	stoppedAt time.Time

	tasks                       sync.WaitGroup
	routes                      chan kernel.Routes
	unfollow                    func()
	waysChanged, sessionChanged chan struct{}
	failed                      chan error
}

func newSpeaker(path, socket string, log *slog.Logger, level *slog.LevelVar, notifier *systemd.Notifier) *speaker {
	s := &speaker{
		path: path, log: log, level: level, notifier: notifier, reporter: newReporter(socket, log, notifier),
		file: &file{}, unfollow: func() {},
		waysChanged: make(chan struct{}, 1), sessionChanged: make(chan struct{}, 1), failed: make(chan error, 1),
	}
	s.sessions.shared = &session.Shared{Log: log, Chatter: slog.New(debugOnly{log.Handler()}), Changed: func() { poke(s.sessionChanged) }}
	return s
}

// run leaves the routes with the routers if it fails, since systemd starts it again.
func (s *speaker) run(cfg *config.Config, signals <-chan os.Signal) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer s.tasks.Wait()
	defer cancel()
	s.spawn(func() error { return kernel.WatchWays(ctx, func() { poke(s.waysChanged) }) })
	s.tasks.Go(func() { s.reporter.run(ctx) })
	s.use(ctx, cfg)
	s.log.Info("started", "node", cfg.Node.Name, "peers", len(cfg.BGP.Peers), "version", version)
	s.notifier.Ready()
	defer s.sessions.endAll(context.Canceled)

	var retry <-chan time.Time
	for s.stopping == nil || len(s.offer.Routes) > 0 {
		if retry == nil && s.file.lacksPassword() {
			retry = time.After(passwordRetry)
		}
		select {
		case routes := <-s.routes:
			if s.daemonHasNewerFile(routes) {
				s.reload(ctx)
			}
			s.announce(routes)
			continue
		case <-s.waysChanged:
			s.sessions.each((*session.Session).WaysChanged)
			if s.file.usesGateway() {
				s.arrange()
			}
		case <-s.sessionChanged:
		case <-s.reporter.loaded:
			s.reload(ctx)
		case <-retry:
			retry = nil
			s.use(ctx, s.file.Config)
		case <-s.stopping:
			return s.sayGoodbye()
		case err := <-s.failed:
			return err
		case signal := <-signals:
			switch {
			case signal == syscall.SIGHUP:
				s.notifier.Reloading()
				s.reload(ctx)
				s.notifier.Ready()
			case signal == syscall.SIGUSR2:
				s.notifier.Stopping()
				s.log.Info("stopped for a restart; routers with graceful restart keep the routes")
				return nil
			case !s.awaitHandover():
				return s.sayGoodbye()
			}
		}
		s.report()
	}
	return s.sayGoodbye()
}

func (s *speaker) spawn(task func() error) {
	s.tasks.Go(func() {
		if err := task(); err != nil {
			select {
			case s.failed <- err:
			default:
			}
		}
	})
}

func (s *speaker) reload(ctx context.Context) {
	cfg, err := config.LoadSecure(s.path)
	if err == nil {
		err = config.CheckCutOff(s.file.Config, cfg)
	}
	if s.badFile = err; err == nil {
		s.log.Debug("read the file", "peers", len(cfg.BGP.Peers))
		s.use(ctx, cfg)
	}
}

func (s *speaker) use(ctx context.Context, cfg *config.Config) {
	old := s.file
	s.file = readFile(cfg, old)
	s.level.Set(cfg.LogLevel)
	if !reflect.DeepEqual(old.source, s.file.source) {
		s.follow(ctx)
	}
	if s.offer != nil {
		s.announce(s.offer.Routes)
		s.arrange()
	}
}

// follow has the newest routes wait in s.routes.
func (s *speaker) follow(ctx context.Context) {
	s.unfollow()
	ctx, s.unfollow = context.WithCancel(ctx)
	source, newest := s.file.source, make(chan kernel.Routes, 1)
	s.routes = newest
	s.spawn(func() error {
		return kernel.Follow(ctx, source, func(routes kernel.Routes) {
			select {
			case <-newest:
			default:
			}
			newest <- routes
		})
	})
}

// daemonHasNewerFile reports whether a route has come for an address that the file lacks. The daemon
// tells of its reload only at the next call, and until then the route would lack its communities.
func (s *speaker) daemonHasNewerFile(routes kernel.Routes) bool {
	if s.offer == nil {
		return false
	}
	for addr := range routes {
		if _, offered := s.offer.Routes[addr]; !offered && s.file.attributes[addr] == nil {
			return true
		}
	}
	return false
}

// attributesFor lets an address that has left the file keep its attributes until its route goes.
func (s *speaker) attributesFor(routes kernel.Routes) map[netip.Addr]*config.RouteAttributes {
	if s.offer == nil {
		return s.file.attributes
	}
	kept := map[netip.Addr]*config.RouteAttributes{}
	for addr := range routes {
		if old := s.offer.Attributes[addr]; old != nil && s.file.attributes[addr] == nil {
			kept[addr] = old
		}
	}
	if len(kept) == 0 {
		return s.file.attributes
	}
	maps.Copy(kept, s.file.attributes)
	return kept
}

func (s *speaker) announce(routes kernel.Routes) {
	first := s.offer == nil
	s.offer = &session.Offer{Routes: routes, Attributes: s.attributesFor(routes)}
	s.sessions.each(func(each *session.Session) { each.Announce(s.offer) })
	if first {
		s.arrange()
		s.report()
	}
}

// arrange starts and ends sessions.
func (s *speaker) arrange() {
	if s.offer == nil || s.stopping != nil {
		return
	}
	if s.file.usesGateway() {
		var err error
		if s.gateways, err = findGateways(s.gateways); err != nil {
			s.log.Warn("keeping the gateways that were found before", "error", err)
		}
	}
	s.sessions.match(plan(s.file, s.routerID(), s.gateways), s.offer)
}

// routerID keeps to its choice, since another would end every session.
func (s *speaker) routerID() netip.Addr {
	if s.file.BGP.RouterID.IsValid() || len(s.file.BGP.Peers) == 0 {
		return s.file.BGP.RouterID
	}
	if !s.ownID.IsValid() {
		s.ownID = chooseRouterID(s.file)
		s.log.Info("chose a router ID", "id", s.ownID)
	}
	return s.ownID
}

func (s *speaker) report() {
	if s.offer == nil {
		return
	}
	states, troubles := s.sessions.states()
	if troubles = append(troubles, s.file.troubles()...); s.badFile != nil {
		first, _, _ := strings.Cut(s.badFile.Error(), "\n")
		troubles = append(troubles, "its earlier settings are in use: "+first)
	}
	if s.stopping != nil {
		for i := range states {
			state := &states[i]
			state.Up, state.Since, state.GracefulRestart = false, s.stoppedAt, false
			state.Fault, state.Detail = bgp.Closed, "vipd-bgp is stopping"
		}
	}
	s.reporter.tell(bgp.Report{Sessions: states, Troubles: troubles})
}

// awaitHandover begins a stop, and says whether a wait can save packets. The daemon hears that the
// sessions are closed, and moves its addresses while they are still announced. A second signal ends the wait.
func (s *speaker) awaitHandover() bool {
	s.notifier.Stopping()
	states, _ := s.sessions.states()
	announces := slices.ContainsFunc(states, func(state bgp.Session) bool { return len(state.Advertised) > 0 })
	if s.stopping != nil || !announces || !s.reporter.heard.Load() {
		return false
	}
	s.log.Info("stopping; waiting for vipd to hand over")
	s.stopping, s.stoppedAt = time.After(handoverWait), time.Now()
	return true
}

func (s *speaker) sayGoodbye() error {
	if s.stopping == nil {
		s.stopping, s.stoppedAt = time.After(0), time.Now()
	}
	s.report()
	s.sessions.endAll(session.Goodbye("vipd-bgp has stopped"))
	s.log.Info("stopped; routers have dropped the routes")
	return nil
}

func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
