// Package daemon wires vipd together. One loop owns the election; everything that
// can block runs beside it, and either sends it events or follows its snapshots.
//
// A daemon has the parts that last as long as the process. A session has those
// that depend on the gossip address: the election, its loop and its sockets.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/health"
	"vipd/internal/history"
	"vipd/internal/hook"
	"vipd/internal/journal"
	"vipd/internal/metrics"
	"vipd/internal/notify"
	"vipd/internal/operate"
	"vipd/internal/priority"
	"vipd/internal/problem"
	"vipd/internal/proc"
	"vipd/internal/snapshot"
	"vipd/internal/state"
	"vipd/systemd"
)

// Options are the paths and facts that the file does not give.
type Options struct {
	Config, Socket, StateDir string
	Release                  string
	// Signals delivers SIGTERM, SIGINT, SIGUSR2 and SIGHUP.
	Signals <-chan os.Signal
}

// SetupError is a failure that starting again will not fix.
type SetupError struct{ error }

func (e SetupError) Unwrap() error { return e.error }

// A stop or restart waits this long for hooks.
const (
	hooksAtStop    = 30 * time.Second
	hooksAtRestart = 2 * time.Second
)

// An idle daemon would keep the garbage of a large file for minutes. It is freed this long after the reading.
const tidyAfter = 3 * time.Second

// daemon is the parts that last as long as the process.
type daemon struct {
	opts     Options
	log      *slog.Logger
	level    *slog.LevelVar
	notifier *systemd.Notifier

	inputs   *inputs
	reloadMu sync.Mutex
	tidy     *time.Timer // frees the garbage of reading the file

	problems  *problem.Board
	checks    *health.Groups
	unjudged  *health.Unjudged
	hooks     *hook.Runner
	store     *state.Store
	ports     *ports
	access    *control.Access
	metrics   *metrics.Server
	history   *history.History
	journal   *journal.Journal
	notify    *notify.Notifier
	operator  *operate.Operator
	companion *companion
	speaker   *speakerCalls

	// introduced passes from one session to the next, so that on_standby runs once.
	introduced []string
	// ledger has this host's votes between two sessions. It is nil while one runs, or if they are not known.
	ledger *election.Ledger
	// last is the final snapshot of the latest session that has ended.
	last *snapshot.Snapshot

	// session is nil while this host has no address to gossip from.
	session atomic.Pointer[session]
}

// Run serves until a signal ends it.
func Run(opts Options) error {
	cfg, err := Admit(opts.Config)
	if err != nil {
		return SetupError{err}
	}
	// Idle CPU follows wake-ups, and with one processor a packet wakes one thread.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	niced, locked := priority.Raise()
	server, err := control.Listen(opts.Socket)
	if err != nil {
		return err
	}
	defer server.Close()

	d := &daemon{opts: opts, level: new(slog.LevelVar), notifier: systemd.NewNotifier(), problems: new(problem.Board)}
	log := systemd.NewLog(d.level)
	d.log = log.Logger()
	d.level.Set(cfg.LogLevel)
	d.log.Debug("protection from a busy host", "priority_raised", niced, "memory_locked", locked)
	// The log and the notifier outlive the rest, to carry its last words.
	last, endLast := context.WithCancel(context.Background())
	var lastTasks errgroup.Group
	lastTasks.Go(func() error { return log.Run(last) })
	lastTasks.Go(func() error { return d.notifier.Run(last) })
	err = d.run(cfg, server)
	endLast()
	return errors.Join(err, lastTasks.Wait())
}

func (d *daemon) run(cfg *config.Config, server *control.Server) error {
	d.inputs = newInputs(d.log)
	d.tidy = time.AfterFunc(tidyAfter, debug.FreeOSMemory)
	defer d.tidy.Stop()
	d.unjudged = health.CountRun(d.opts.Socket+".unjudged", len(health.ChecksOf(cfg)) > 0, d.log)
	d.checks = health.NewGroups(health.NewPool(health.ForGroups, d.checksHeldUp), func(group string, state health.State) {
		d.journal.Checked(group, state)
		d.inputs.verdicts.Set(group, state)
		d.unjudged.Update(d.inputs.verdicts)
	})
	d.hooks = hook.New(d.log)
	d.ports = newPorts(d.log)
	d.store = state.OpenStore(d.opts.StateDir, d.problems)
	d.companion = newCompanion(d.opts.StateDir, d.inputs, d.problems)
	d.speaker = newSpeakerCalls(d.inputs)
	d.metrics = metrics.New(metrics.Source{
		State: d.measure, Alive: d.alive,
		Trouble: func(err error) { d.problems.Set(problem.MetricsNotServed, err) },
	})
	d.history = history.New(d.opts.StateDir, d.log, func(err error) { d.problems.Set(problem.HistoryNotWritten, err) })
	d.journal = journal.New(d.log, d.history, d.metrics.Observe)
	d.notify = d.newNotify()
	d.operator = operate.New(d.log, d.store.Remember)
	d.access = &control.Access{
		Server: server, LookUp: proc.LookUpGroup,
		Trouble: func(err error) { d.problems.Set(problem.ControlNotShared, err) },
	}
	defer d.access.Close()
	d.use(cfg)
	d.journal.Started(d.opts.Release)

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return d.metrics.Run(ctx) })
	tasks.Go(func() error { return d.history.Run(ctx) })
	tasks.Go(func() error { return d.checks.Run(ctx) })
	tasks.Go(func() error { return d.hooks.Run(ctx) })
	tasks.Go(func() error { return d.notify.Run(ctx) })
	tasks.Go(func() error { return d.ports.balancer.Run(ctx) })
	tasks.Go(func() error { return d.ports.dns.Run(ctx) })
	tasks.Go(func() error { return d.companion.store(ctx) })
	tasks.Go(func() error { return d.speaker.keepTime(ctx) })
	tasks.Go(func() error { return server.Serve(ctx, d.handle) })
	tasks.Go(func() error { return d.sweepLastPort(ctx) })
	tasks.Go(func() error { return d.followSignals(ctx) })
	tasks.Go(func() error {
		defer cancel()
		if err := d.runSessions(ctx); err != nil {
			return err
		}
		return d.finish(ctx)
	})
	return tasks.Wait()
}

// use puts a configuration into effect.
func (d *daemon) use(cfg *config.Config) {
	d.level.Set(cfg.LogLevel)
	checks := health.ChecksOf(cfg)
	d.inputs.verdicts.Configure(cfg)
	d.journal.Configure(cfg, checks)
	d.speaker.configure(cfg.BGP)
	d.inputs.cfg.Store(cfg)
	d.checks.Configure(checks)
	d.metrics.Configure(cfg.Metrics.Listen)
	d.notify.Configure(cfg)
	d.inputs.wakeLoop()
	d.access.Configure(cfg.Control.Group)
}

// finish follows the last session. A restart leaves forwarding in place.
func (d *daemon) finish(ctx context.Context) error {
	var notifying sync.WaitGroup
	notifying.Go(func() { d.notify.Finish(d.last, d.inputs.wanted() == stopping) })
	wait, message := hooksAtRestart, "exiting for a restart; addresses stay in place"
	var err error
	if d.inputs.wanted() == stopping {
		wait, message = hooksAtStop, "stopped"
		err = d.ports.balancer.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if d.hooks.Wait(ctx); d.inputs.wanted() == restarting {
		leaveHooks(d.hooks, d.store)
	}
	notifying.Wait()
	d.log.Info(message)
	return err
}
