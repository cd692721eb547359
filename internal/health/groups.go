package health

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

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
}

// Groups watches the checks of every group.
type Groups struct {
	report func(group string, state State)
	watch  func(context.Context, config.Check, func(Result))
	wake   chan struct{}

	mu   sync.Mutex
	want map[string][]config.Check

	// Run alone uses these.
	groups  map[string]*group
	results chan outcome
	watches sync.WaitGroup
}

type group struct {
	name   string
	checks []*watched
	state  State
}

type watched struct {
	check config.Check
	stop  context.CancelFunc
	state State
	// excused marks a check that was added to a passing group. While it is
	// pending the group goes on passing, so that a reload moves no address.
	excused bool
}

type outcome struct {
	group  *group
	check  *watched
	result Result
}

// NewGroups returns a Groups that calls report from Run's goroutine: once for
// each new group, and then on each change.
func NewGroups(report func(group string, state State)) *Groups {
	return &Groups{
		report:  report,
		watch:   Watch,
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
			if !slices.Contains(o.group.checks, o.check) {
				continue // from a check that a reload has removed
			}
			o.check.state = State{Verdict: Passing}
			if !o.result.Healthy {
				o.check.state = State{Failing, Describe(o.check.check) + ": " + o.result.Detail}
			}
			g.publish(o.group, false)
		}
	}
}

func (g *Groups) reconcile(ctx context.Context) {
	g.mu.Lock()
	want := g.want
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
		g.setChecks(ctx, gr, want[name])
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
		w.stop()
	}
}

func (g *Groups) start(ctx context.Context, gr *group, check config.Check) *watched {
	ctx, stop := context.WithCancel(ctx)
	w := &watched{check: check, stop: stop, excused: gr.state.Verdict == Passing}
	g.watches.Go(func() {
		g.watch(ctx, check, func(r Result) {
			select {
			case g.results <- outcome{gr, w, r}:
			case <-ctx.Done():
			}
		})
	})
	return w
}

func (g *Groups) publish(gr *group, isNew bool) {
	if state := gr.combine(); isNew || state != gr.state {
		gr.state = state
		g.report(gr.name, state)
	}
}

func (gr *group) combine() State {
	state := State{Verdict: Passing}
	for _, w := range gr.checks {
		switch {
		case w.state.Verdict == Failing:
			return w.state
		case w.state.Verdict == Pending && !w.excused:
			state = w.state
		}
	}
	return state
}
