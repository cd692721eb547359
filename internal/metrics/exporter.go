package metrics

import (
	"context"
	"math"
	"sync"
	"time"

	"vipd/election"
)

// A counter that is born at 1 shows no increase, so each known cause starts at 0.
var causes = []election.Cause{
	election.Unheld, election.HolderLost, election.LeaseEnded, election.StrangerLeft, election.Conflict,
	election.Moved, election.Rebalanced, election.Preempted, election.Regrouped, election.Vanished,
	election.Cause(election.IsDrained), election.Cause(election.IsStopping), election.Cause(election.Unhealthy),
	election.Cause(election.LinkDown), election.Cause(election.Disconnected), election.Cause(election.CannotAdd),
	election.Cause(election.NotSelected), election.Cause(election.NotConfigured), election.Cause(election.HeldBack),
	election.Cause(election.NoLinkOnSubnet), election.Cause(election.NoSuchLink),
}

// Heartbeats may have only one processor. After making a page the exporter rests
// restFactor times as long as that took.
const (
	restFactor = 4
	maxRest    = time.Second
)

// exporter counts moves, and makes the page.
type exporter struct {
	source Source

	movesMu    sync.Mutex
	moves      map[election.Cause]uint64
	groupMoves map[string]uint64
	failovers  distribution

	// pageMu is held while a page is made, and guards the rest.
	pageMu       sync.Mutex
	page         []byte
	err          error
	began, ready time.Time
}

func newExporter(source Source) *exporter {
	bounds := []float64{.01, .025, .05, .1, .2, .3, .5, 1, 2.5, 5, 15, math.Inf(1)}
	e := &exporter{
		source: source, moves: map[election.Cause]uint64{}, groupMoves: map[string]uint64{},
		failovers: distribution{points: bounds, values: make([]float64, len(bounds))},
	}
	for _, cause := range causes {
		e.moves[cause] = 0
	}
	return e
}

// observe counts a move only on the host that gains by it, so that a sum over
// the hosts counts it once.
func (e *exporter) observe(m election.Move) {
	if m.Kind != election.Acquired || m.Cause == election.Adopted {
		return
	}
	e.movesMu.Lock()
	defer e.movesMu.Unlock()
	e.moves[m.Cause]++
	e.groupMoves[m.Group]++
	if m.Cause == election.HolderLost {
		e.failovers.observe(m.Took.Seconds())
	}
}

// scrape returns a page that was begun after the call. Scrapes that wait together
// share one.
func (e *exporter) scrape(ctx context.Context) ([]byte, error) {
	asked := time.Now()
	e.pageMu.Lock()
	defer e.pageMu.Unlock()
	if !e.began.After(asked) {
		time.Sleep(time.Until(e.ready))
		// Other scrapes share the result, so this client's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loopTimeout)
		defer cancel()
		e.began = time.Now()
		e.page, e.err = e.render(ctx)
		e.ready = time.Now().Add(min(restFactor*time.Since(e.began), maxRest))
	}
	return e.page, e.err
}

func (e *exporter) render(ctx context.Context) ([]byte, error) {
	state, err := e.source.State(ctx)
	if err != nil {
		return nil, err
	}
	out := page{}
	(&series{state, e.movesOf(state.Groups)}).addTo(out)
	e.moveSeries(out, state.Groups)
	runtimeSeries(out)
	processSeries(out)
	return out.appendTo(make([]byte, 0, len(e.page))), nil
}

func (e *exporter) moveSeries(out page, groups []Group) {
	e.movesMu.Lock()
	defer e.movesMu.Unlock()
	for _, g := range groups {
		e.startCauses(g)
	}
	moves := out.counter("vipd_moves_total", "Times that addresses moved to this host.", "cause")
	for cause, n := range e.moves {
		moves(float64(n), string(cause))
	}
	out.histogram("vipd_failover_duration_seconds", "Time from a lost holder's last answer until this host had its addresses.", e.failovers)
}

// startCauses starts at 0 the causes that only some groups have.
func (e *exporter) startCauses(g Group) {
	if g.Pool {
		e.moves[election.Cause(election.NoEndpoint)] += 0
	}
	if g.Routed {
		e.moves[election.Cause(election.NoSession)] += 0
	}
	if g.Quorum {
		e.moves[election.Cause(election.NoQuorum)] += 0
		e.moves[election.Cause(election.UnfencedHost)] += 0
	}
	if g.Anycast {
		e.moves[election.Shared] += 0
	}
	if g.Weighted {
		e.moves[election.Outranked] += 0
	}
	if g.OnTrial {
		e.moves[election.Cause(election.BackingOff)] += 0
	}
}

// movesOf returns the groups' counts, and forgets those of groups that are gone.
func (e *exporter) movesOf(groups []Group) map[string]uint64 {
	e.movesMu.Lock()
	defer e.movesMu.Unlock()
	counts, kept := map[string]uint64{}, map[string]uint64{}
	for _, g := range groups {
		if n := e.groupMoves[g.Name]; n > 0 {
			counts[g.Name], kept[g.Name] = n, n
		}
	}
	e.groupMoves = kept
	return counts
}
