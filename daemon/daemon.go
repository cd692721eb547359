// Package daemon wires vipd together. One loop owns the election; everything that
// can block runs beside it, and either sends it events or follows its snapshots.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/health"
	"vipd/internal/hook"
	"vipd/internal/metrics"
	"vipd/systemd"
)

// Options are the paths and facts that the file does not give.
type Options struct {
	Config, Socket, StateDir string
	Release                  string
	// Signals delivers SIGTERM, SIGINT, SIGUSR2 and SIGHUP.
	Signals <-chan os.Signal
}

// SetupError is a failure that starting again will not mend.
type SetupError struct{ error }

func (e SetupError) Unwrap() error { return e.error }

// ending is how the daemon has been asked to end.
type ending int32

const (
	keepRunning ending = iota
	restarting
	stopping
)

// A stop or restart waits this long for hooks.
const (
	hooksAtStop    = 30 * time.Second
	hooksAtRestart = 2 * time.Second
)

type daemon struct {
	Options
	log      *slog.Logger
	level    *slog.LevelVar
	notifier *systemd.Notifier

	cfg      atomic.Pointer[config.Config]
	reloadMu sync.Mutex
	ending   atomic.Int32
	// news wakes the loop after a change to cfg, verdicts or ending.
	news chan struct{}

	checks    *health.Groups
	verdictMu sync.Mutex
	verdicts  map[string]health.State

	hooks   *hook.Runner
	store   *store
	ports   *ports
	metrics *metrics.Server
	journal journal
	notes   notes
	opMu    sync.Mutex // one drain, move or rebalance at a time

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
	server, err := control.Listen(opts.Socket)
	if err != nil {
		return err
	}
	defer server.Close()

	d := &daemon{Options: opts, level: new(slog.LevelVar), notifier: systemd.NewNotifier(),
		news: make(chan struct{}, 1), verdicts: map[string]health.State{}}
	log := systemd.NewLog(d.level)
	d.log = log.Logger()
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
	d.checks = health.NewGroups(d.checked)
	d.hooks = hook.New(d.log)
	d.ports = newPorts(d)
	d.store = openStore(d.StateDir, &d.notes)
	d.use(cfg)

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	tasks, ctx := errgroup.WithContext(ctx)
	d.startMetrics(ctx, tasks)
	tasks.Go(func() error { return d.checks.Run(ctx) })
	tasks.Go(func() error { return d.hooks.Run(ctx) })
	tasks.Go(func() error { return d.ports.run(ctx) })
	tasks.Go(func() error { return server.Serve(ctx, d.handle) })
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

// finish follows the last session. A restart leaves forwarding in place.
func (d *daemon) finish(ctx context.Context) error {
	wait, message := hooksAtRestart, "exiting for a restart; addresses stay in place"
	var err error
	if d.wanted() == stopping {
		wait, message = hooksAtStop, "stopped"
		err = d.ports.close()
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if d.hooks.Wait(ctx); d.wanted() == restarting {
		d.leaveHooks()
	}
	d.log.Info(message)
	return err
}

func (d *daemon) wanted() ending { return ending(d.ending.Load()) }

func (d *daemon) followSignals(ctx context.Context) error {
	// A reload reads the disk, and must not hold up a stop.
	reloads := make(chan struct{}, 1)
	var reloader sync.WaitGroup
	defer reloader.Wait()
	reloader.Go(func() {
		for await(ctx, reloads) {
			_, _ = d.reload(ctx, false) // it logs its failure
		}
	})
	for {
		select {
		case <-ctx.Done():
			return nil
		case sig := <-d.Signals:
			switch sig {
			case syscall.SIGHUP:
				signal(reloads)
				continue
			case syscall.SIGUSR2:
				d.ending.CompareAndSwap(int32(keepRunning), int32(restarting))
			default:
				d.ending.Store(int32(stopping))
			}
			d.notifier.Stopping()
			signal(d.news)
		}
	}
}

// use puts a configuration into effect.
func (d *daemon) use(cfg *config.Config) {
	d.level.Set(cfg.LogLevel)
	checks := map[string][]config.Check{}
	for _, g := range cfg.Groups {
		if g.Hosts.Match(cfg.Node) && len(g.Checks) > 0 {
			checks[g.Name] = g.Checks
		}
	}
	d.verdictMu.Lock()
	for group := range d.verdicts {
		if checks[group] == nil {
			delete(d.verdicts, group)
		}
	}
	d.verdictMu.Unlock()
	d.cfg.Store(cfg)
	d.checks.Configure(checks)
	d.configureMetrics()
	signal(d.news)
}

func (d *daemon) checked(group string, state health.State) {
	d.verdictMu.Lock()
	before := d.verdicts[group]
	d.verdicts[group] = state
	d.verdictMu.Unlock()
	signal(d.news)
	switch {
	case state.Verdict == health.Failing && before.Verdict != health.Failing:
		d.log.Warn("checks fail", "group", group, "cause", state.Detail)
	case state.Verdict == health.Passing:
		d.log.Info("checks pass", "group", group)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await waits for a signal, and reports false if ctx ended instead.
func await(ctx context.Context, c <-chan struct{}) bool {
	select {
	case <-c:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// pause waits for d, and reports false if ctx ended instead.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
