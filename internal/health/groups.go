package health

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"vipd/internal/config"
)

// Verdict is what is known of a group's health.
type Verdict uint8

// The verdicts.
const (
	Pending Verdict = iota
	Passing
	Failing
)

func (v Verdict) String() string {
	return [...]string{Pending: "pending", Passing: "passing", Failing: "failing"}[v]
}

// State is the joint verdict of a group's checks.
type State struct {
	Verdict Verdict
	Detail  string // for Failing: the first failed check, and its cause
	// FailedAt is the earliest failed run that is behind Failing, here or in Service.
	FailedAt time.Time

	// The checks with a weight, and those with when: holding, never make Verdict Failing.
	Penalty Penalty
	Service Service
}

// Penalty sums up the failing checks that have a weight.
type Penalty struct {
	Weight int
	Detail string // the first of them, and its cause
}

// Service is the joint verdict of the checks with when: holding, in one trial.
type Service struct {
	Trial   uint64
	Verdict Verdict
	Detail  string
}

// Trial is a time for which this host holds a group, so that its checks with when: holding
// run. Their grace counts from Began. The zero value is none.
type Trial struct {
	Number uint64
	Began  time.Time
}

// Groups watches the checks of every group.
type Groups struct {
	report func(group string, state State)
	watch  func(context.Context, config.Check, func(Result))
	wake   chan struct{}

	mu     sync.Mutex
	want   map[string][]config.Check
	trials map[string]Trial // nil until it is known what this host holds

	// Run alone uses these.
	groups  map[string]*group
	begun   map[string][]*run // by this pass of reconcile, by target
	results chan outcome
	watches sync.WaitGroup
}

type group struct {
	name   string
	checks []*watched
	state  State
	trial  Trial
	// unsure says that it has checks for a holder, and that this host may be one.
	unsure bool
}

type watched struct {
	check config.Check
	group *group
	run   *run
	state State
	// excused marks a check that was added to a passing group. While it is
	// pending the group goes on passing, so that a reload moves no address. So it
	// does during a check's grace.
	excused bool
}

type outcome struct {
	run    *run
	result Result
}

// NewGroups returns a Groups that calls report from Run's goroutine: once for
// each new group, and then on each change.
func NewGroups(pool *Pool, report func(group string, state State)) *Groups {
	return &Groups{
		report:  report,
		watch:   pool.Watch,
		wake:    make(chan struct{}, 1),
		groups:  map[string]*group{},
		results: make(chan outcome),
	}
}

// Configure sets every group's checks. Unchanged checks keep running with their
// state. It never blocks, and may be called before Run.
func (g *Groups) Configure(checks map[string][]config.Check) {
	g.mu.Lock()
	g.want = maps.Clone(checks)
	g.mu.Unlock()
	g.signal()
}

// SetTrials says which groups this host holds. Until the first call, a group that has checks
// with when: holding is pending. It never blocks. trials must not be nil, or change later.
func (g *Groups) SetTrials(trials map[string]Trial) {
	g.mu.Lock()
	g.trials = trials
	g.mu.Unlock()
	g.signal()
}

func (g *Groups) signal() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Run watches until ctx ends, and returns nil once every check has stopped.
func (g *Groups) Run(ctx context.Context) error {
	defer g.watches.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-g.wake:
			g.reconcile(ctx)
		case o := <-g.results:
			g.take(o)
		}
	}
}

// take gives a result to each group that still has the check.
func (g *Groups) take(o outcome) {
	state := State{Verdict: Passing}
	if !o.result.Healthy {
		state = State{Verdict: Failing, Detail: Describe(o.run.check) + ": " + o.result.Detail, FailedAt: o.result.FailedAt}
	}
	for _, w := range o.run.users {
		w.state = state
	}
	for _, w := range o.run.users {
		g.publish(w.group, false)
	}
}

func (g *Groups) reconcile(ctx context.Context) {
	g.begun = map[string][]*run{}
	defer clear(g.begun)
	g.mu.Lock()
	want, trials := g.want, g.trials
	g.mu.Unlock()
	for name, gr := range g.groups {
		if _, ok := want[name]; !ok {
			g.setChecks(ctx, gr, nil)
			delete(g.groups, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		gr, known := g.groups[name]
		if !known {
			gr = &group{name: name}
			g.groups[name] = gr
		}
		always := slices.DeleteFunc(slices.Clone(want[name]), func(c config.Check) bool { return c.Holding })
		gr.unsure = trials == nil && len(always) < len(want[name])
		// The checks of one trial stop before those of the next begin.
		if trial := trials[name]; trial != gr.trial || trial.Number == 0 {
			gr.trial = trial
			g.setChecks(ctx, gr, always)
		}
		if gr.trial.Number != 0 {
			g.setChecks(ctx, gr, want[name])
		}
		g.publish(gr, !known)
	}
}

func (g *Groups) setChecks(ctx context.Context, gr *group, checks []config.Check) {
	old := gr.checks
	gr.checks = nil
	for _, check := range checks {
		i := slices.IndexFunc(old, func(w *watched) bool { return reflect.DeepEqual(w.check, check) })
		if i < 0 {
			gr.checks = append(gr.checks, g.start(ctx, gr, check))
			continue
		}
		gr.checks = append(gr.checks, old[i])
		old = slices.Delete(old, i, i+1)
	}
	for _, w := range old {
		w.run.leave(w)
	}
}

func (g *Groups) start(ctx context.Context, gr *group, check config.Check) *watched {
	var grace time.Duration // what is left of it
	if check.Holding {
		grace = check.Grace - time.Since(gr.trial.Began)
	}
	w := &watched{check: check, group: gr, run: g.runOf(ctx, check, grace), excused: gr.state.Verdict == Passing || grace > 0}
	w.run.users = append(w.run.users, w)
	return w
}

func (g *Groups) publish(gr *group, isNew bool) {
	if state := gr.combine(); isNew || state != gr.state {
		gr.state = state
		g.report(gr.name, state)
	}
}

func (gr *group) combine() State {
	all := State{Verdict: Passing}
	if gr.unsure {
		all.Verdict = Pending
	}
	if gr.trial.Number != 0 {
		all.Service = Service{Trial: gr.trial.Number, Verdict: Passing}
	}
	var weighing bool // a weighted check has no verdict yet
	// Backwards, so that the first failed check gives the detail.
	for _, w := range slices.Backward(gr.checks) {
		pending, detail := w.state.Verdict == Pending, w.state.Detail
		if pending && !w.excused && all.Verdict == Passing {
			all.Verdict = Pending
		}
		if pending && w.check.Holding && all.Service.Verdict == Passing {
			all.Service.Verdict = Pending
		}
		if disqualifies := w.state.Verdict == Failing && w.check.Weight == 0; disqualifies {
			all.FailedAt = earliest(all.FailedAt, w.state.FailedAt)
		}
		weighing = weighing || pending && w.check.Weight > 0
		switch {
		case w.state.Verdict != Failing:
		case w.check.Weight > 0:
			all.Penalty = Penalty{all.Penalty.Weight + w.check.Weight, detail}
		case w.check.Holding:
			all.Service.Verdict, all.Service.Detail = Failing, detail
		default:
			all.Verdict, all.Detail = Failing, detail
		}
	}
	// A reload that edits a failing check does not end its failure.
	if weighing && gr.state.Penalty.Weight > all.Penalty.Weight {
		all.Penalty = gr.state.Penalty
	}
	return all
}

// earliest takes a zero a for no time yet.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
