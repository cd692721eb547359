package daemon

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/announce"
	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/gossip"
	"vipd/internal/netif"
)

// session is the daemon's life on one gossip address. If the host gets another,
// a new session adopts the addresses, just as a new process would.
type session struct {
	*daemon
	bind    binding
	mark    netif.Mark
	monitor *netif.Monitor
	gossip  *gossip.Node
	wire    *announce.Wire
	keeper  *netif.Keeper

	events     chan election.Event // from tasks that can wait
	calls      chan func()
	done       chan struct{} // closed when the loop has ended
	neighbours chan int
	relist     chan struct{} // the peers
	links      atomic.Pointer[[]election.Link]
	rebind     atomic.Bool

	followers  []chan struct{}
	generation atomic.Uint64
	latest     atomic.Pointer[picture]

	// Only the loop uses the rest.
	machine     *election.Machine
	applied     *config.Config
	began       time.Time
	hookSources map[string]*config.Group
}

func (d *daemon) runSessions(ctx context.Context) error {
	for ctx.Err() == nil {
		cfg := d.cfg.Load()
		s := &session{daemon: d, mark: netif.MarkFor(cfg.Cluster.Port)}
		var err error
		if s.monitor, err = netif.Subscribe(s.mark); err != nil {
			return err
		}
		if err := s.run(ctx); err != nil || d.wanted() != keepRunning {
			return err
		}
	}
	return nil
}

func (s *session) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return s.monitor.Run(ctx) })
	start, ok, err := s.waitForAddress(ctx)
	if ok {
		if s.gossip, err = gossip.Listen(start.Self, s.applied.Cluster); err == nil {
			defer s.gossip.Close()
			s.wire = announce.New()
			defer s.wire.Close()
			s.begin(ctx, tasks, start)
			s.loop(ctx)
			s.session.Store(nil)
			s.store.remember(s.snapshot())
		}
	}
	cancel()
	return errors.Join(err, tasks.Wait())
}

// waitForAddress returns once this host has an address to gossip from. It
// reports false if the daemon is to end first.
func (s *session) waitForAddress(ctx context.Context) (election.Start, bool, error) {
	defer s.notes.set(noteBind, nil)
	var said string
	for s.wanted() == keepRunning {
		s.applied = s.cfg.Load()
		peers := gossip.Resolve(ctx, s.applied.Cluster.Peers)
		links, leases, err := netif.List(s.mark)
		if err == nil { // a listing can fail while a booting host's links keep changing
			s.bind, err = chooseBind(s.applied, links, peers)
		}
		if err == nil {
			self := netip.AddrPortFrom(s.bind.addr, s.applied.Cluster.Port)
			return election.Start{
				Self: self, Instance: rand.Uint64()>>32 | 1<<31, Settings: settings(s.applied, s.Release),
				Memory: s.store.memory(), Links: links, Leases: leases,
				Peers: otherPeers(self, links, s.applied.Cluster.Peers, peers),
			}, true, nil
		}
		if s.notes.set(noteBind, err); err.Error() != said {
			said = err.Error()
			s.log.Warn("waiting for the network", "cause", said)
			s.notifier.Status("Waiting for the network: " + said)
			s.notifier.Ready()
		}
		s.notifier.Progress()
		select {
		case <-ctx.Done():
			return election.Start{}, false, nil
		case <-s.monitor.Links:
		case <-s.news:
		case <-time.After(500 * time.Millisecond):
		}
	}
	return election.Start{}, false, nil
}

// begin makes the election, and starts the tasks around it.
func (s *session) begin(ctx context.Context, tasks *errgroup.Group, start election.Start) {
	s.events, s.calls, s.done = make(chan election.Event, 256), make(chan func()), make(chan struct{})
	s.neighbours, s.relist = make(chan int, 16), make(chan struct{}, 1)
	s.links.Store(&start.Links)
	s.noteHooks(s.applied, s.applied)
	s.resumeHooks(start.Leases)
	s.began, s.machine = time.Now(), election.New(0, start)
	s.keeper = &netif.Keeper{Mark: s.mark, Log: s.log, Emit: s.emit, Prepare: s.prepare}
	s.log.Info("started", "node", start.Settings.Name, "gossip", start.Self, "version", s.Release, "adopted", len(start.Leases))

	// The first step finds the links, which the wire needs before its frames.
	plan := s.machine.Step(0)
	s.tuneWire(s.snapshot())
	s.carryOut(&plan)
	s.gossip.SetPeers(start.Peers.Peers, s.store.peers())

	tasks.Go(func() error { return s.gossip.Run(ctx) })
	tasks.Go(func() error { return s.keeper.Run(ctx, start.Leases, s.monitor.Ours) })
	tasks.Go(func() error { return s.followLinks(ctx) })
	tasks.Go(func() error { return s.followPeers(ctx, start.Peers) })
	tasks.Go(func() error { return s.listNeighbours(ctx) })
	tasks.Go(s.follow(ctx, 10*time.Millisecond, s.tuneWire))
	tasks.Go(s.follow(ctx, 20*time.Millisecond, s.ports.update))
	tasks.Go(s.follow(ctx, 100*time.Millisecond, s.store.remember))
	tasks.Go(s.follow(ctx, 250*time.Millisecond, newReporter(s).report))
	s.startEgress(ctx, tasks)

	s.session.Store(s)
	// A reload until now has found no session to give its keys to.
	tasks.Go(func() error {
		s.reloadMu.Lock()
		defer s.reloadMu.Unlock()
		return s.gossip.SetKeys(s.cfg.Load().Cluster.Keys)
	})
	signal(s.news)
	s.notifier.Ready()
}

// emit hands the loop an event, and waits for room if it must.
func (s *session) emit(e election.Event) {
	select {
	case s.events <- e:
	case <-s.done:
	}
}

func (s *session) tuneWire(p *picture) {
	s.notes.set(noteWire, s.wire.Update(p.links, configuredAddresses(p.cfg)))
}

// prepare runs just before addresses are added, and returns those that cannot be
// served. One group's trouble does not cost another its addresses.
func (s *session) prepare(ctx context.Context, all []election.Binding) (election.Set, error) {
	var addrs, refused []netip.Addr
	var cause error
	for _, b := range all {
		if s.wire.Listens(b.Link) {
			addrs = append(addrs, b.Prefix.Addr())
		} else { // this host could neither have probed, nor announce
			refused, cause = append(refused, b.Prefix.Addr()), cmp.Or(s.notes.get(noteWire), errNoWire)
		}
	}
	defer s.wire.Refresh() // the balancer may turn forwarding on, and the first announcement must say so
	if err := s.ports.prepare(ctx, s, addrs); err != nil {
		asked := election.NewSet(addrs...)
		for _, g := range s.cfg.Load().Groups {
			for _, a := range g.Addresses {
				if len(g.Ports) > 0 && asked.Contains(a.Addr) {
					refused, cause = append(refused, a.Addr), err
				}
			}
		}
	}
	return election.NewSet(refused...), cause
}

var errNoWire = errors.New("there is no socket for ARP and NDP on its link yet")
