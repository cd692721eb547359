package hold

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/problem"
)

const (
	// addAlone is how long an order to add has the kernel to itself. After that, the
	// addresses that are held already are renewed between its batches.
	addAlone = time.Second
	// progressEvery is how often the election hears of long work. Short work costs it no step.
	progressEvery = 250 * time.Millisecond
	// retryRemoval is how soon a removal that failed is tried again.
	retryRemoval = 250 * time.Millisecond
)

// Keeper carries out the election's orders, and reports the results as events.
type Keeper struct {
	stages []Stage
	log    *slog.Logger
	emit   func(election.Event)
	wake   chan struct{}

	mu       sync.Mutex
	orders   []order                  // few for each address, since the election waits for each result
	unwanted map[election.Binding]int // how many of the orders remove each
	lease    time.Duration
	renew    []election.Binding

	// Only Run uses the rest.
	failures     failures
	round        time.Duration // spent on the round of renewals under way
	roundFailure Failure
	progressAt   time.Time        // when work began, or progress was last reported
	retry        <-chan time.Time // nil unless a removal has failed
	finishAgain  <-chan time.Time // nil unless the last stage keeps bindings back
}

// order adds a set, removes one, or has routes.
type order struct {
	add    bool
	set    []election.Binding
	routes []election.Route
}

// NewKeeper returns a keeper that runs the stages in the order given. emit reports
// an event, and may block.
func NewKeeper(log *slog.Logger, problems *problem.Board, emit func(election.Event), stages ...Stage) *Keeper {
	return &Keeper{stages: stages, log: log, emit: emit, wake: make(chan struct{}, 1), failures: failures{log: log, problems: problems}}
}

// Progress says that the kernel has answered a request. Only stages call it.
func (k *Keeper) Progress() {
	if time.Since(k.progressAt) >= progressEvery {
		k.emit(election.Progressed{})
		k.progressAt = time.Now()
	}
}

// Submit queues a plan's orders. It never waits for the kernel.
func (k *Keeper) Submit(p *election.Plan) {
	if len(p.Remove)+len(p.Routes)+len(p.Add)+len(p.Renew) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(p.Remove) > 0 {
		k.orders = append(k.orders, order{add: false, set: p.Remove})
		if k.unwanted == nil {
			k.unwanted = map[election.Binding]int{}
		}
		for _, b := range p.Remove {
			k.unwanted[b]++
		}
	}
	if len(p.Routes) > 0 {
		k.orders = append(k.orders, order{routes: p.Routes})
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
	k.progressAt = time.Now()
	if err := k.adopt(adopted); err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch o, lease := k.nextOrder(); {
		case o.add:
			k.failures.forgetRemovals(o.set)
			acquisition{keeper: k, ctx: ctx, lease: lease, began: new(time.Time)}.run(o.set)
			k.finish()
		case o.set != nil:
			k.remove(o.set)
		case o.routes != nil:
			k.route(o.routes)
		case k.renewBatch():
		default:
			k.rest(ctx, verify)
		}
	}
	return nil
}

// rest waits for work, and does the work that is no order.
func (k *Keeper) rest(ctx context.Context, verify <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-k.wake:
		k.progressAt = time.Now()
	case <-k.retry:
		k.progressAt, k.retry = time.Now(), nil
		k.remove(slices.Clone(k.failures.removal.Set))
	case <-k.finishAgain:
		k.progressAt = time.Now()
		k.finish()
	case <-verify:
		k.progressAt = time.Now()
		k.verify()
	}
}

// finish reports what the last stage has kept back, and has ready now.
func (k *Keeper) finish() {
	last, keepsBack := k.stages[len(k.stages)-1].(Finisher)
	if !keepsBack {
		return
	}
	ready, again := last.Finish()
	if len(ready) > 0 {
		k.emit(election.Added{Addrs: Addrs(ready)})
	}
	if k.finishAgain = nil; again > 0 {
		k.finishAgain = time.After(again)
	}
}

// remove releases a set, and reports what has gone and what has not.
func (k *Keeper) remove(set []election.Binding) {
	gone, failed := release(k.stages, set)
	k.failures.removed(set, failed)
	k.roundFailure.Set = without(k.roundFailure.Set, set)
	if len(gone) > 0 {
		k.emit(election.Removed{Addrs: Addrs(gone)})
	}
	if len(failed.Set) > 0 {
		k.emit(election.NotRemoved{Addrs: Addrs(failed.Set)})
		if k.retry == nil {
			k.retry = time.After(retryRemoval)
		}
	}
}

func (k *Keeper) nextOrder() (o order, lease time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.orders) > 0 {
		o, k.orders = k.orders[0], k.orders[1:]
	}
	if !o.add {
		for _, b := range o.set {
			if k.unwanted[b]--; k.unwanted[b] == 0 {
				delete(k.unwanted, b)
			}
		}
	}
	if len(k.unwanted) == 0 {
		k.unwanted = nil // a map never shrinks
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
	began  *time.Time // when a stage first called Ready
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

func (a acquisition) Wanted(batch []election.Binding) []election.Binding {
	k := a.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.unwanted == nil {
		return batch
	}
	return slices.DeleteFunc(slices.Clone(batch), func(b election.Binding) bool { return k.unwanted[b] > 0 })
}

func (a acquisition) Ready(batch []election.Binding) {
	a.keeper.Progress()
	if a.began.IsZero() {
		*a.began = time.Now()
	}
	a.stage++
	a.run(batch)
}

func (a acquisition) Refuse(batch []election.Binding, cause error) {
	release(a.keeper.stages[:a.stage], batch)
	addrs, cause := Addrs(batch), brief(cause)
	a.keeper.log.Warn("cannot add", "addresses", election.NewSet(addrs...).String(), "error", cause.Error())
	a.keeper.emit(election.Refused{Addrs: addrs, Error: cause.Error()})
}

// release takes a set through the stages in reverse. What fails in one stays in those before it.
func release(stages []Stage, set []election.Binding) (gone []election.Binding, failed Failure) {
	for _, stage := range slices.Backward(stages) {
		if len(set) == 0 {
			break
		}
		f := stage.Release(set)
		failed.Join(f)
		set = without(set, f.Set)
	}
	return set, failed
}

// renewBatch renews the next batch, and reports whether there was one.
func (k *Keeper) renewBatch() bool {
	k.mu.Lock()
	n := min(len(k.renew), BatchSize)
	renewal := Renewal{Set: k.renew[:n], Lease: k.lease, First: k.round == 0, Last: n == len(k.renew)}
	k.renew = k.renew[n:]
	k.mu.Unlock()
	if n == 0 {
		return false
	}
	began := time.Now()
	for _, stage := range k.stages {
		k.roundFailure.Join(stage.Renew(renewal))
	}
	k.round += max(time.Since(began), 1)
	if renewal.Last {
		k.endRound()
	} else {
		k.Progress()
	}
	return true
}

// endRound reports a round of renewals. The election orders another for what failed.
func (k *Keeper) endRound() {
	failed := k.roundFailure
	k.failures.renewed(failed)
	if len(failed.Set) > 0 {
		k.emit(election.NotRenewed{Addrs: Addrs(failed.Set), Error: brief(failed.Cause).Error()})
	}
	k.emit(election.Renewed{Took: k.round})
	k.round, k.roundFailure = 0, Failure{}
}

func (k *Keeper) route(routes []election.Route) {
	for _, stage := range k.stages {
		if r, ok := stage.(Router); ok {
			r.Route(routes)
		}
	}
}

func (k *Keeper) verify() {
	for _, stage := range k.stages {
		if v, ok := stage.(Verifier); ok {
			v.Verify()
		}
	}
}
