package daemon

import (
	"context"
	"errors"
	"runtime"
	"time"

	"vipd/election"
	"vipd/internal/health"
	"vipd/internal/operate"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// batchLimit bounds what one step takes from one source, so that a flood from it
// cannot starve the others, or the timers.
const batchLimit = 256

// callLimit is the same for calls. It covers the tasks that follow the election, and a command.
const callLimit = 8

// loop is the heartbeat path. Nothing in it may block.
func (s *session) loop(ctx context.Context, timer *alarm) {
	defer close(s.done)
	sources := []chan election.Event{s.wire.Unicast, s.gossip.Events, s.events, s.wire.Broadcast, s.echoes.Answers}
	var batch []election.Event
	for {
		var first election.Event
		var calls []func()
		batch = batch[:0]
		select {
		case <-ctx.Done():
			return
		case <-timer.idle.C:
		case <-timer.busy.C:
		case <-s.inputs.changed:
			batch = s.readInputs(batch)
		case call := <-s.calls:
			calls = append(calls, call)
		case first = <-sources[0]:
		case first = <-sources[1]:
		case first = <-sources[2]:
		case first = <-sources[3]:
		case first = <-sources[4]:
		}
		if first != nil {
			batch = append(batch, first)
		}
		calls = s.addWaitingCalls(calls)
		for _, source := range sources {
			for range min(len(source), batchLimit) {
				batch = append(batch, <-source)
			}
		}
		now := time.Since(s.began)
		plan := s.machine.Step(now, batch...)
		clear(batch)
		s.carryOut(&plan)
		for _, call := range calls {
			call()
		}
		if plan.Done {
			return
		}
		s.feedWatchdog()
		if plan.Changed || len(calls) > 0 || plan.Sleep == 0 {
			timer.expectWork()
		}
		timer.set(s.began.Add(now + plan.Sleep))
		if plan.Sleep == 0 {
			runtime.Gosched() // bulk frames are going out; let the other tasks in
		}
	}
}

// addWaitingCalls keeps a flood of events from starving the calls, such as that for status.
func (s *session) addWaitingCalls(calls []func()) []func() {
	for len(calls) < callLimit {
		select {
		case call := <-s.calls:
			calls = append(calls, call)
		default:
			return calls
		}
	}
	return calls
}

var verdicts = map[health.Verdict]election.Verdict{
	health.Pending: election.Pending, health.Passing: election.Passing, health.Failing: election.Failing,
}

// readInputs turns what the rest of the daemon has changed into events.
func (s *session) readInputs(batch []election.Event) []election.Event {
	cfg, told := s.inputs.cfg.Load(), s.inputs.kube.Load()
	if cfg != s.applied {
		s.hooks.Configure(cfg, s.machine.HasOrphans())
		signal(s.hostChanged)
	}
	if cfg != s.applied || cfg.HasPools() && !told.Node.Equal(s.told.Node) {
		batch = append(batch, election.Configured{Settings: settings.From(cfg, s.release, told.Node)})
	}
	if told != s.told {
		batch = append(batch, told.Endpoints())
	}
	s.applied, s.told = cfg, told
	if cfg.BGP.InUse {
		batch = append(batch, *s.inputs.sessions.Load())
	}
	if outboxes := s.inputs.outboxes.Load(); outboxes != s.outboxes {
		s.outboxes, batch = outboxes, append(batch, election.OutboxesChanged{Outboxes: *outboxes})
	}
	for group, state := range s.inputs.verdicts.All() {
		var failingFor time.Duration
		if !state.FailedAt.IsZero() {
			failingFor = time.Since(state.FailedAt)
		}
		service := election.Service{
			Trial: state.Service.Trial, Verdict: verdicts[state.Service.Verdict], Detail: state.Service.Detail, FailingFor: failingFor,
		}
		batch = append(batch,
			election.Checked{Group: group, Verdict: verdicts[state.Verdict], Detail: state.Detail, FailingFor: failingFor},
			election.Weighed{Group: group, Penalty: election.Penalty(state.Penalty)},
			election.Tried{Group: group, Service: service})
	}
	switch wanted := s.inputs.wanted(); {
	case wanted == stopping:
		batch = append(batch, election.Stop{})
	case wanted == restarting || s.rebind.Load():
		batch = append(batch, election.Restart{})
	}
	return batch
}

func (s *session) carryOut(plan *election.Plan) {
	s.keeper.Submit(plan)
	s.fence.Submit(plan.Gates) // last, since Go runs the goroutine that was woken last first
	for _, f := range plan.Frames {
		s.wire.Send(f)
	}
	for _, e := range plan.Echoes {
		s.echoes.Send(e)
	}
	for _, e := range plan.Send {
		s.gossip.Send(e)
	}
	for _, k := range plan.Knocks {
		go s.knock(k)
	}
	for _, q := range plan.Questions {
		go s.question(q)
	}
	if plan.CheckCarriers {
		s.carriers.Check()
	}
	for _, link := range plan.ListNeighbours {
		select {
		case s.neighbours <- link:
		default: // it is asked for again
		}
	}
	for _, m := range plan.Moves {
		s.journal.Record(m)
		s.hooks.Moved(m)
		s.notify.Moved(m)
	}
	if plan.Trials != nil {
		s.setTrials(plan.Trials, nil)
	}
	if plan.Changed {
		s.feed.Changed()
		s.notify.Changed()
	}
}

var (
	errStarting = errors.New("the daemon is starting")
	errEnding   = errors.New("the daemon is stopping")
)

// call runs f in the loop, after the events that were emitted before.
func (s *session) call(ctx context.Context, f func()) error {
	ran := make(chan struct{})
	select {
	case s.calls <- func() { f(); close(ran) }:
		<-ran
		return nil
	case <-s.done:
		return errEnding
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Emit hands the loop an event, and waits for room if it must.
func (s *session) Emit(e election.Event) {
	select {
	case s.events <- e:
	case <-s.done:
	}
}

// Current returns the election's present state.
func (s *session) Current(ctx context.Context) (*snapshot.Snapshot, error) {
	return s.feed.Current(ctx)
}

// newSnapshot is for a stage of holding, whose order may be newer than the feed knows.
func (s *session) newSnapshot(ctx context.Context) (snap *snapshot.Snapshot, err error) {
	err = s.call(ctx, func() { snap = s.feed.Take() })
	return snap, err
}

// Consult runs f in the loop, with the election and a new snapshot of it.
func (s *session) Consult(ctx context.Context, f func(operate.Planner, *snapshot.Snapshot)) error {
	return s.call(ctx, func() { f(s.machine, s.feed.Take()) })
}
