package metrics

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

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
	source   Source
	registry *prometheus.Registry
	moves    *prometheus.CounterVec
	failover prometheus.Histogram

	movesMu    sync.Mutex
	groupMoves map[string]uint64

	// pageMu is held while a page is made, and guards the rest.
	pageMu       sync.Mutex
	series       series
	page         []byte
	err          error
	began, ready time.Time
}

func newExporter(source Source) *exporter {
	e := &exporter{
		source: source, registry: prometheus.NewRegistry(), groupMoves: map[string]uint64{},
		moves: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "vipd_moves_total", Help: "Times that addresses moved to this host.",
		}, []string{"cause"}),
		failover: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "vipd_failover_duration_seconds", Help: "Time from a lost holder's last answer until this host had its addresses.",
			Buckets: []float64{.01, .025, .05, .1, .2, .3, .5, 1, 2.5, 5, 15},
		}),
	}
	for _, cause := range causes {
		e.moves.WithLabelValues(string(cause))
	}
	e.registry.MustRegister(&e.series, e.moves, e.failover,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return e
}

// observe counts a move only on the host that gains by it, so that a sum over
// the hosts counts it once.
func (e *exporter) observe(m election.Move) {
	if m.Kind != election.Acquired || m.Cause == election.Adopted {
		return
	}
	if counter, err := e.moves.GetMetricWithLabelValues(string(m.Cause)); err == nil { // a cause may come from a peer
		counter.Inc()
	}
	if m.Cause == election.HolderLost {
		e.failover.Observe(m.Took.Seconds())
	}
	e.movesMu.Lock()
	defer e.movesMu.Unlock()
	e.groupMoves[m.Group]++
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
	for _, g := range state.Groups {
		e.startCauses(g)
	}
	e.series = series{state, e.movesOf(state.Groups)}
	families, err := e.registry.Gather()
	e.series = series{}
	// Gather leaves out what it cannot use, such as a repeated backend, and gives the rest.
	if len(families) == 0 {
		return nil, err
	}
	page := bytes.NewBuffer(make([]byte, 0, len(e.page)))
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(page, family); err != nil {
			return nil, err
		}
	}
	return page.Bytes(), nil
}

// startCauses starts at 0 the causes that only some groups have.
func (e *exporter) startCauses(g Group) {
	if g.Pool {
		e.moves.WithLabelValues(string(election.NoEndpoint))
	}
	if g.Weighted {
		e.moves.WithLabelValues(string(election.Outranked))
	}
	if g.OnTrial {
		e.moves.WithLabelValues(string(election.BackingOff))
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
