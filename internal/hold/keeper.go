package hold

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"time"

	"vipd/election"
)

// addAlone is how long an order to add has the kernel to itself. After that, the
// addresses that are held already are renewed between its batches.
const addAlone = time.Second

// Keeper carries out the election's orders, and reports the results as events.
type Keeper struct {
	stages []Stage
	log    *slog.Logger
	emit   func(election.Event)
	wake   chan struct{}

	mu     sync.Mutex
	orders []order // at most one a claim, since the election waits for each result
	lease  time.Duration
	renew  []election.Binding

	round time.Duration // spent on the round of renewals under way; only Run uses it
}

type order struct {
	add bool
	set []election.Binding
}

// NewKeeper returns a keeper that runs the stages in the order given. emit reports
// an event, and may block.
func NewKeeper(log *slog.Logger, emit func(election.Event), stages ...Stage) *Keeper {
	return &Keeper{stages: stages, log: log, emit: emit, wake: make(chan struct{}, 1)}
}

// Submit queues a plan's orders. It never waits for the kernel.
func (k *Keeper) Submit(p *election.Plan) {
	if len(p.Remove)+len(p.Add)+len(p.Renew) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(p.Remove) > 0 {
		k.orders = append(k.orders, order{add: false, set: p.Remove})
	}
	if len(p.Add) > 0 {
		k.orders = append(k.orders, order{add: true, set: p.Add})
	}
	k.lease, k.renew = p.Lease, append(k.renew, p.Renew...)
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends, and then leaves everything in place. adopted is what
// the election believes that the kernel has, and a signal on verify says that some
// of it may be gone. Orders go before renewals, and renewals before verifying.
func (k *Keeper) Run(ctx context.Context, adopted []election.Lease, verify <-chan struct{}) error {
	if err := k.adopt(adopted); err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch o, lease := k.nextOrder(); {
		case o.add:
			acquisition{keeper: k, ctx: ctx, lease: lease, began: new(time.Time)}.run(o.set)
		case o.set != nil:
			release(k.stages, o.set)
			k.emit(election.Removed{Addrs: Addrs(o.set)})
		case k.renewBatch():
		default:
			select {
			case <-ctx.Done():
			case <-k.wake:
			case <-verify:
				k.verify()
			}
		}
	}
	return nil
}

func (k *Keeper) nextOrder() (o order, lease time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.orders) > 0 {
		o, k.orders = k.orders[0], k.orders[1:]
	}
	return o, k.lease
}

func (k *Keeper) adopt(leases []election.Lease) error {
	set := make([]election.Binding, len(leases))
	for i, l := range leases {
		set[i] = l.Binding
	}
	for _, stage := range k.stages {
		if err := stage.Adopt(set); err != nil {
			return err
		}
	}
	return nil
}

// acquisition is an order to add, at one of its stages.
type acquisition struct {
	keeper *Keeper
	ctx    context.Context
	stage  int
	lease  time.Duration
	began  *time.Time // when the order got past its first stage
}

// run takes a batch through this stage and those after it.
func (a acquisition) run(batch []election.Binding) {
	k := a.keeper
	if len(batch) > 0 && a.stage < len(k.stages) {
		k.stages[a.stage].Acquire(a.ctx, batch, a.lease, a)
		return
	}
	if len(batch) > 0 {
		k.emit(election.Added{Addrs: Addrs(batch)})
	}
	// The addresses that we have already must not lapse behind a long order.
	if time.Since(*a.began) > addAlone {
		k.renewBatch()
	}
}

func (a acquisition) Ready(batch []election.Binding) {
	if a.began.IsZero() {
		*a.began = time.Now()
	}
	a.stage++
	a.run(batch)
}

func (a acquisition) Refuse(batch []election.Binding, cause error) {
	release(a.keeper.stages[:a.stage], batch)
	// The text goes to every member, in this host's record. The kernel's word will do.
	if errno, ok := errors.AsType[syscall.Errno](cause); ok {
		cause = errno
	}
	addrs := Addrs(batch)
	a.keeper.log.Warn("cannot add", "addresses", election.NewSet(addrs...).String(), "error", cause.Error())
	a.keeper.emit(election.Refused{Addrs: addrs, Error: cause.Error()})
}

func release(stages []Stage, set []election.Binding) {
	for _, stage := range slices.Backward(stages) {
		stage.Release(set)
	}
}

// renewBatch renews the next batch, and reports whether there was one.
func (k *Keeper) renewBatch() bool {
	k.mu.Lock()
	n := min(len(k.renew), BatchSize)
	renewal, last := Renewal{Set: k.renew[:n], Lease: k.lease, First: k.round == 0}, n == len(k.renew)
	k.renew = k.renew[n:]
	k.mu.Unlock()
	if n == 0 {
		return false
	}
	began := time.Now()
	for _, stage := range k.stages {
		stage.Renew(renewal)
	}
	k.round += max(time.Since(began), 1)
	if last {
		k.emit(election.Renewed{Took: k.round})
		k.round = 0
	}
	return true
}

func (k *Keeper) verify() {
	for _, stage := range k.stages {
		if v, ok := stage.(Verifier); ok {
			v.Verify()
		}
	}
}
