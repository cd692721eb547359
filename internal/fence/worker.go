package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/problem"
)

// retryEvery is the wait after a failure of what must not fail.
const retryEvery = 250 * time.Millisecond

// Options are what a Worker needs from the daemon.
type Options struct {
	Port     uint16 // cluster.port, which the tables are named after
	Log      *slog.Logger
	Problems *problem.Board
	// Services lists the addresses on which the balancer has services in IPVS. Their gates stay until those have gone.
	Services func() []netip.Addr
	// Optional says that the file has no quorum, so a host that forbids all use of nftables may start.
	Optional bool
}

// Worker carries out the election's orders for gates. It has a goroutine of its own, since a ticket cannot wait.
type Worker struct {
	Options
	wake chan struct{}
	// endConnections is a field for tests that need it to be slow.
	endConnections func(ctx context.Context, addrs []netip.Addr, services func() []netip.Addr) error

	mu        sync.Mutex
	submitted []*job

	// Only Run uses the rest.
	gates   *gates
	waiting []*job
	blind   bool  // the kernel has yet to say whether there are gates
	refusal error // of the last Start
}

// job is an order that is not yet done.
type job struct {
	election.GateOrder
	failure error     // of the last try
	retryAt time.Time // after a failure
	// For Drop, ending will have the outcome of ending the connections.
	ending chan error
	ended  bool
}

// Adopt returns a worker, and the gates that an earlier process or worker has left. The caller must Close the worker.
func Adopt(o Options) (*Worker, []election.Gate, error) {
	w := &Worker{Options: o, wake: make(chan struct{}, 1), endConnections: endConnections}
	w.gates = newGates(o.Port, w.poke)
	adopted, err := w.gates.adopt()
	if w.blind = o.Optional && errors.Is(err, errNotListed); err != nil && !w.blind {
		w.Close()
		return nil, nil, fmt.Errorf("take over the fence: %w", err)
	}
	return w, adopted, nil
}

// Close leaves the gates as they are, and returns once the next worker can adopt them. Run must have ended.
func (w *Worker) Close() { w.gates.tables.release()() }

// Submit never blocks. Orders that share an address are carried out in turn.
func (w *Worker) Submit(orders []election.GateOrder) {
	if len(orders) == 0 {
		return
	}
	w.mu.Lock()
	for _, order := range orders {
		order.Addrs = slices.Clone(order.Addrs)
		w.submitted = append(w.submitted, &job{GateOrder: order})
	}
	w.mu.Unlock()
	w.poke()
}

func (w *Worker) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends. It emits one GatesDone for each order, once the kernel has answered.
func (w *Worker) Run(ctx context.Context, emit func(election.Event)) error {
	defer w.Problems.Set(problem.FenceFailed, nil)
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.wake:
		case <-retry:
		}
		w.mu.Lock()
		w.waiting, w.submitted = append(w.waiting, w.submitted...), nil
		w.mu.Unlock()

		failure := w.repair()
		w.work(ctx, emit)
		for _, j := range w.waiting {
			failure = cmp.Or(failure, j.failure)
		}
		if w.report(cmp.Or(failure, w.refusal)); failure == nil {
			retry = nil
		} else {
			retry = time.After(retryEvery)
		}
	}
}

// repair does not wait for an order, since an address is served freely while its gate is missing.
func (w *Worker) repair() error {
	if w.gates.written && !w.gates.intact() {
		w.Log.Warn("another program changed or removed the fence; restoring it")
	}
	return w.gates.mend()
}

// work tries each job that need not wait for an earlier one.
func (w *Worker) work(ctx context.Context, emit func(election.Event)) {
	var left []*job
	busy := map[netip.Addr]bool{}
	for _, j := range w.waiting {
		if itsTurn := !slices.ContainsFunc(j.Addrs, func(addr netip.Addr) bool { return busy[addr] }); itsTurn && w.try(ctx, j) {
			done := election.GatesDone{Order: j.GateOrder}
			if j.failure != nil {
				done.Error = j.failure.Error()
			}
			emit(done)
			continue
		}
		left = append(left, j)
		for _, addr := range j.Addrs {
			busy[addr] = true
		}
	}
	w.waiting = left
}

// try reports whether a job is over.
func (w *Worker) try(ctx context.Context, j *job) bool {
	if time.Now().Before(j.retryAt) {
		return false
	}
	var done bool
	switch j.Step {
	case election.StartTickets:
		j.failure = w.start(j)
		w.refusal = j.failure
		return true
	case election.OpenGates:
		j.failure = w.gates.open(j.Addrs, j.Serial)
		return true
	case election.CloseGates:
		j.failure = w.gates.shut(j.Addrs)
		done = j.failure == nil
	case election.DropGates:
		done = w.drop(ctx, j)
	}
	if j.failure != nil && j.ending == nil {
		j.retryAt = time.Now().Add(retryEvery)
	}
	return done
}

func (w *Worker) start(j *job) error {
	if w.blind { // new tables would replace any that are there
		exist, err := tablesExist(w.gates.tables.name)
		if w.blind = err != nil || exist; w.blind {
			return cmp.Or(err, errors.New("an earlier process left gates that could not be read at the start; restart vipd"))
		}
	}
	return w.gates.start(j.Addrs, j.Serial, j.For)
}

// drop takes a Drop as far as it goes without waiting, and reports whether it is done.
func (w *Worker) drop(ctx context.Context, j *job) bool {
	if j.ending != nil {
		select {
		case j.failure = <-j.ending:
			if j.ending, j.ended = nil, j.failure == nil; !j.ended {
				return false
			}
		default:
			return false
		}
	}
	if err := w.gates.shut(j.Addrs); err != nil {
		j.failure = err
		return false
	}
	connected := j.Addrs
	if !j.Served {
		connected = w.gates.gated(j.Addrs)
	}
	if len(connected) > 0 && !j.ended {
		outcome := make(chan error, 1)
		j.ending = outcome
		go func() {
			outcome <- w.endConnections(ctx, connected, w.Services)
			w.poke()
		}()
		return false
	}
	j.failure = w.gates.remove(j.Addrs)
	return j.failure == nil
}

func (w *Worker) report(failure error) {
	if failure != nil {
		failure = fmt.Errorf("cannot change the fence: %w", failure)
	}
	w.Problems.Set(problem.FenceFailed, failure)
}
