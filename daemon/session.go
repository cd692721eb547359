package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/announce"
	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/connections"
	"vipd/internal/echo"
	"vipd/internal/fence"
	"vipd/internal/gossip"
	"vipd/internal/health"
	"vipd/internal/history"
	"vipd/internal/hold"
	"vipd/internal/hook"
	"vipd/internal/journal"
	"vipd/internal/kube"
	"vipd/internal/netif"
	"vipd/internal/notify"
	"vipd/internal/problem"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
	"vipd/internal/state"
	"vipd/systemd"
)

// session is the daemon's life on one gossip address. If the host gets another,
// a new session adopts the addresses, just as a new process would.
type session struct {
	// The daemon lends these.
	release  string
	log      *slog.Logger
	notifier *systemd.Notifier
	inputs   *inputs
	problems *problem.Board
	store    *state.Store
	ports    *ports
	journal  *journal.Journal
	notify   *notify.Notifier
	runner   *hook.Runner
	checks   *health.Groups
	unjudged *health.Unjudged

	gossip *gossip.Node
	wire   *announce.Wire
	echoes *echo.Sockets
	keeper *hold.Keeper
	fence  *fence.Worker
	feed   *snapshot.Feed

	connections *connections.Tracker
	sharer      *history.Sharer
	monitor     *netif.Monitor
	carriers    *netif.Carriers

	events      chan election.Event // from tasks that can wait
	calls       chan func()
	done        chan struct{} // closed when the loop has ended
	neighbours  chan int      // the links whose neighbours are to be listed
	hostChanged chan struct{} // the file or the links have changed
	links       atomic.Pointer[[]election.Link]
	rebind      atomic.Bool // the session is to end, for a better gossip address

	// Only the loop uses the rest.
	machine *election.Machine
	applied *config.Config
	told    *kube.Facts
	began   time.Time
	hooks   *hook.Groups
	trials  map[string]health.Trial
	stuck   bool // the keeper, as last reported

	outboxes *[]election.Outbox
}

// origin is the host as a session finds it.
type origin struct {
	election.Start
	cfg     *config.Config
	told    *kube.Facts
	choice  gossip.Choice
	mark    netif.Mark
	monitor *netif.Monitor
	fence   *fence.Worker
}

func (d *daemon) runSessions(ctx context.Context) error {
	d.ledger = takeLedger(d.opts.Socket + ledgerSuffix)
	defer d.leaveLedger() // if it ends while it waits for an address
	for ctx.Err() == nil {
		if err := d.runSession(ctx); err != nil || d.inputs.wanted() != keepRunning {
			return err
		}
	}
	return nil
}

func (d *daemon) runSession(ctx context.Context) error {
	mark := netif.MarkFor(d.inputs.cfg.Load().Cluster.Port)
	monitor, err := netif.Subscribe(mark)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return monitor.Run(ctx) })
	endTasks := func() error {
		cancel()
		return tasks.Wait()
	}

	from, ok := d.waitForAddress(ctx, mark, monitor)
	if !ok {
		return endTasks()
	}
	defer from.fence.Close()
	timer, err := newAlarm()
	if err != nil {
		return errors.Join(err, endTasks())
	}
	defer timer.close()
	node, err := gossip.Listen(from.Self, from.cfg.Cluster)
	if err != nil {
		return errors.Join(err, endTasks())
	}
	defer node.Close()
	wire := announce.New()
	defer wire.Close()

	s := d.newSession(from, node, wire)
	defer s.echoes.Close()
	from.Ledger, d.ledger = d.ledger, nil
	s.begin(ctx, tasks, from)
	d.session.Store(s)
	// A reload before this point has found no session to give its keys to.
	tasks.Go(func() error {
		d.reloadMu.Lock()
		defer d.reloadMu.Unlock()
		return node.SetKeys(d.inputs.cfg.Load().Cluster.Keys)
	})
	d.inputs.wakeLoop()
	d.notifier.Ready()

	s.loop(ctx, timer)
	if d.ledger = new(s.machine.Ledger()); d.inputs.wanted() != keepRunning {
		d.leaveLedger() // first of all, since what follows can wait for the disk
	}
	d.session.Store(nil)
	d.introduced = s.machine.Introduced()
	d.last = s.feed.Take()
	s.remember(d.last)
	if d.inputs.wanted() == stopping {
		s.sharer.Finish(ctx)
	}
	return endTasks()
}

// waitForAddress returns once this host has an address to gossip from. It
// reports false if the daemon is to end first.
func (d *daemon) waitForAddress(ctx context.Context, mark netif.Mark, monitor *netif.Monitor) (origin, bool) {
	defer d.problems.Set(problem.NoGossipAddress, nil)
	defer d.problems.Set(problem.LinksNotListed, nil)
	defer d.problems.Set(problem.FenceFailed, nil)
	var said string
	for d.inputs.wanted() == keepRunning {
		cfg := d.inputs.cfg.Load()
		peers := gossip.Resolve(ctx, cfg.Cluster.Peers)
		var choice gossip.Choice
		var noAddress error
		monitor.Need(netif.NeedsOf(cfg, nil))
		links, leases, notListed := listHost(mark, monitor.List)
		if notListed == nil { // a listing can fail while a booting host's links keep changing
			choice, noAddress = gossip.ChooseAddress(cfg, links, peers, netif.RouteTo)
		}
		d.problems.Set(problem.LinksNotListed, notListed)
		d.problems.Set(problem.NoGossipAddress, noAddress)
		err := cmp.Or(notListed, noAddress)
		var worker *fence.Worker
		var gates []election.Gate
		if err == nil { // before the election's clock starts, so that no ticket outlasts what it is told
			worker, gates, err = fence.Adopt(fence.Options{
				Port: cfg.Cluster.Port, Log: d.log, Problems: d.problems, Services: balance.FrontsInIPVS, Optional: !cfg.HasQuorum(),
			})
			d.problems.Set(problem.FenceFailed, err)
		}
		if err == nil {
			self := netip.AddrPortFrom(choice.Addr, cfg.Cluster.Port)
			told := d.inputs.kube.Load()
			return origin{cfg: cfg, told: told, choice: choice, mark: mark, monitor: monitor, fence: worker, Start: election.Start{
				Self: self, Instance: rand.Uint64()>>32 | 1<<31, Settings: settings.From(cfg, d.opts.Release, told.Node),
				Memory: d.store.Memory(), Links: links, Leases: leases, Introduced: d.introduced, Gates: gates,
				Peers: gossip.OtherPeers(self, links, cfg.Cluster.Peers, peers),
			}}, true
		}
		if err.Error() != said {
			said = err.Error()
			d.log.Warn("waiting for the network", "cause", said)
			d.notifier.Status("Waiting for the network: " + said)
			d.notifier.Ready()
		}
		d.notifier.Progress()
		select {
		case <-ctx.Done():
			return origin{}, false
		case <-monitor.Links:
		case <-d.inputs.changed:
		case <-time.After(500 * time.Millisecond):
		}
	}
	return origin{}, false
}

func (d *daemon) newSession(from origin, node *gossip.Node, wire *announce.Wire) *session {
	s := &session{
		release: d.opts.Release, log: d.log, notifier: d.notifier, inputs: d.inputs,
		problems: d.problems, store: d.store, ports: d.ports, journal: d.journal, runner: d.hooks, unjudged: d.unjudged,
		checks: d.checks, notify: d.notify, gossip: node, wire: wire, fence: from.fence, echoes: echo.Open(),
		events: make(chan election.Event, 256), calls: make(chan func()), done: make(chan struct{}),
		neighbours: make(chan int, 16), hostChanged: make(chan struct{}, 1),
		applied: from.cfg, told: from.told, hooks: hook.NewGroups(d.hooks, from.cfg),
	}
	s.links.Store(&from.Links)
	s.monitor, s.carriers = from.monitor, netif.NewCarriers(from.monitor, from.Self.Addr())
	s.connections = connections.New(d.log, connections.Streams{Dial: node.DialPrivate, Accepted: node.Private})
	s.sharer = history.NewSharer(d.history, history.Streams{Dial: node.DialHistory, Accepted: node.History})
	s.feed = snapshot.NewFeed(func() *snapshot.Snapshot { return snapshot.Of(s.machine, s.applied, *s.told) }, s.call)
	return s
}

// begin makes the election, takes its first step, and starts the tasks around it.
func (s *session) begin(ctx context.Context, tasks *errgroup.Group, from origin) {
	owed := takeHooks(s.store)
	s.hooks.Resume(owed, from.Leases)
	s.warnOfLostGates(from)
	s.began, s.machine = time.Now(), election.New(0, from.Start)
	stages := s.newKeeper(ctx, from)
	s.log.Info("started", "node", from.Settings.Name, "gossip", from.Self, "version", s.release, "adopted", len(from.Leases))

	// The first step finds the links, which the wire needs before its frames.
	plan := s.machine.Step(0, election.ChecksBegun{UnjudgedRuns: s.unjudged.Runs()}, from.told.Endpoints())
	first := s.feed.Take()
	s.tuneWire(first)
	s.connections.Update(first)
	s.resumeTrials(plan.Trials, owed)
	s.carryOut(&plan)
	s.gossip.SetPeers(from.Peers.Peers, s.store.Peers())

	tasks.Go(func() error { return s.gossip.Run(ctx) })
	tasks.Go(func() error { return s.fence.Run(ctx, s.Emit) })
	tasks.Go(func() error { return s.keep(ctx, from, stages) })
	tasks.Go(s.feed.Follow(ctx, 250*time.Millisecond, stages.bulk.Follow))
	tasks.Go(s.feed.Follow(ctx, 10*time.Millisecond, verifyAfterReload(from)))
	tasks.Go(func() error { return s.followLinks(ctx, from) })
	tasks.Go(func() error { return s.carriers.Run(ctx) })
	tasks.Go(s.feed.Follow(ctx, 10*time.Millisecond, func(snap *snapshot.Snapshot) {
		from.monitor.Need(netif.NeedsOf(snap.Config, snap.Links))
		s.carriers.Update(snap)
	}))
	tasks.Go(func() error { return s.followPeers(ctx, from) })
	tasks.Go(func() error { return s.listNeighbours(ctx) })
	tasks.Go(s.defender(ctx, from.Self.Port()))

	tasks.Go(func() error { return s.connections.Run(ctx) })
	tasks.Go(s.feed.Follow(ctx, 10*time.Millisecond, s.connections.Update))

	tasks.Go(func() error { return s.sharer.Run(ctx) })
	tasks.Go(s.feed.Follow(ctx, 250*time.Millisecond, s.sharer.Update))
	tasks.Go(s.feed.Follow(ctx, 250*time.Millisecond, s.journal.FollowMembers()))

	egress := netif.NewEgress(from.monitor, s.log, s.problems)
	tasks.Go(func() error { return s.keepEgress(ctx, egress) })
	tasks.Go(s.feed.Follow(ctx, 10*time.Millisecond, egress.Update))
	tasks.Go(s.feed.Follow(ctx, 10*time.Millisecond, s.tuneWire))
	tasks.Go(s.feed.Follow(ctx, 20*time.Millisecond, s.ports.update))
	tasks.Go(s.feed.Follow(ctx, 100*time.Millisecond, s.rememberer()))
	tasks.Go(s.feed.Follow(ctx, 250*time.Millisecond, s.reporter()))
}
