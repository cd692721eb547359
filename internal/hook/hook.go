// Package hook runs the groups' on_acquire, on_release and on_standby commands, apart
// from failover and in the order of the events.
package hook

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"vipd/internal/config"
	"vipd/internal/proc"
)

const (
	timeLimit   = 60 * time.Second
	killGrace   = time.Second
	maxParallel = 16 // groups whose hooks run at once
)

// Kind is a hook's key in the file.
type Kind string

// The kinds.
const (
	OnAcquire Kind = "on_acquire"
	OnRelease Kind = "on_release"
	OnStandby Kind = "on_standby"
)

// Event is a change in what this host holds.
type Event struct {
	Group        string
	Kind         Kind
	Addresses    []netip.Addr
	Node, Reason string
	From, To     string // hosts; empty for nobody
	Commands     []config.Command
	User         config.User
	// Repeat marks an on_acquire for addresses that the host had already.
	Repeat bool
}

// Failure is a command that did not succeed.
type Failure struct {
	Hook    string // its Kind
	Command string
	Detail  string // the exit status and the last of the output, on one short line
	At      time.Time
}

func (f Failure) String() string {
	return fmt.Sprintf("%s command %q failed: %s", f.Hook, f.Command, f.Detail)
}

// Runner runs each group's hooks one at a time. Its methods may be called from
// any goroutine.
type Runner struct {
	log       *slog.Logger
	timeLimit time.Duration
	wake      chan struct{}

	mu       sync.Mutex
	queues   map[string][]Event // has a key for each group that waits or runs
	ready    []string           // the groups that wait for their turn
	running  map[string]Event
	idle     chan struct{} // closed while queues is empty
	stopped  bool
	failures map[string]Failure
}

// New returns a Runner that logs failures to log.
func New(log *slog.Logger) *Runner {
	r := &Runner{
		log:       log,
		timeLimit: timeLimit,
		wake:      make(chan struct{}, 1),
		queues:    map[string][]Event{},
		running:   map[string]Event{},
		idle:      make(chan struct{}),
		failures:  map[string]Failure{},
	}
	close(r.idle)
	return r
}

// Enqueue adds an event, and never blocks. Pass events that have no commands
// too: where events pile up, they cancel the earlier ones for their addresses.
func (r *Runner) Enqueue(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	queue, busy := r.queues[e.Group]
	if r.stopped || !busy && len(e.Commands) == 0 {
		return
	}
	if len(r.queues) == 0 {
		r.idle = make(chan struct{})
	}
	e.Addresses = slices.Clone(e.Addresses)
	r.queues[e.Group] = extend(queue, e)
	if !busy {
		r.ready = append(r.ready, e.Group)
		r.signal()
	}
}

// Wait returns when no hook waits or runs, or when ctx ends. At a stop, call it
// before ending Run's context.
func (r *Runner) Wait(ctx context.Context) {
	r.mu.Lock()
	idle := r.idle
	r.mu.Unlock()
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

// Unfinished sums up the moves whose hooks run or wait, with each address at most once
// in its group. It leaves on_standby out, since the next process runs that by itself.
func (r *Runner) Unfinished() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []Event
	for _, group := range slices.Sorted(maps.Keys(r.queues)) {
		queue := r.queues[group]
		if e, ok := r.running[group]; ok {
			queue = append([]Event{e}, queue...)
		}
		all = append(all, coalesce(queue)...)
	}
	return all
}

// Failures returns, by group, the last failure of the latest hook. A group
// leaves it when a later hook succeeds.
func (r *Runner) Failures() map[string]Failure {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.failures)
}

// Run runs hooks until ctx ends. It then ends those that still run, drops those
// that wait, and returns nil.
func (r *Runner) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		for e, ok := r.next(); ok; e, ok = r.next() {
			go func() { r.finish(e, r.run(ctx, e)) }()
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		}
	}
	r.stop()
	// Bounded, because not even SIGKILL ends a process that is stuck on a disk.
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*killGrace)
	defer cancel()
	r.Wait(patience)
	return nil
}

func (r *Runner) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// next takes the first event of the group that has waited longest.
func (r *Runner) next() (Event, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ready) == 0 || len(r.running) == maxParallel {
		return Event{}, false
	}
	group := r.ready[0]
	e := r.queues[group][0]
	r.ready, r.queues[group] = r.ready[1:], r.queues[group][1:]
	r.running[group] = e
	return e, true
}

func (r *Runner) finish(e Event, failure *Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if failure != nil {
		r.failures[e.Group] = *failure
	} else if len(e.Commands) > 0 {
		delete(r.failures, e.Group)
	}
	delete(r.running, e.Group)
	if len(r.queues[e.Group]) > 0 && !r.stopped {
		r.ready = append(r.ready, e.Group)
	} else {
		r.retire(e.Group)
	}
	r.signal()
}

func (r *Runner) stop() {
	r.mu.Lock()
	r.stopped = true
	dropped := 0
	for _, queue := range r.queues {
		dropped += len(queue)
	}
	for _, group := range r.ready {
		r.retire(group)
	}
	r.ready = nil
	r.mu.Unlock()
	if dropped > 0 {
		r.log.Warn("stopping before every hook has run", "dropped", dropped)
	}
}

// retire forgets a group's queue. The caller holds mu.
func (r *Runner) retire(group string) {
	delete(r.queues, group)
	if len(r.queues) == 0 {
		close(r.idle)
	}
}

// run runs an event's commands in order, and returns the last failure. A failed
// command does not stop the rest, which may be undoing something else.
func (r *Runner) run(ctx context.Context, e Event) (failure *Failure) {
	pieces := lists(e.Addresses)
	for _, argv := range e.Commands {
		for _, list := range pieces {
			if ctx.Err() != nil {
				return failure
			}
			if err := r.runCommand(ctx, e, argv, list); err != nil {
				failure = &Failure{Hook: string(e.Kind), Command: proc.Describe(argv), Detail: err.Error(), At: time.Now()}
				r.log.Warn("hook failed", "group", e.Group, "hook", failure.Hook, "command", failure.Command, "error", err)
			}
		}
	}
	return failure
}

func (r *Runner) runCommand(ctx context.Context, e Event, argv config.Command, addresses string) error {
	limited, cancel := context.WithTimeoutCause(ctx, r.timeLimit, fmt.Errorf("timed out after %gs", r.timeLimit.Seconds()))
	defer cancel()
	return proc.Command{
		Argv: argv,
		User: e.User,
		Env: []string{
			"VIPD_GROUP=" + e.Group,
			"VIPD_ADDRESSES=" + addresses,
			"VIPD_NODE=" + e.Node,
			// These may come from another host, and a NUL would keep the command from starting.
			"VIPD_FROM=" + proc.Line(e.From, 1024),
			"VIPD_TO=" + proc.Line(e.To, 1024),
			"VIPD_REASON=" + proc.Line(e.Reason, 1024),
		},
		Grace:  killGrace,
		Linger: ctx,
	}.Run(limited)
}
