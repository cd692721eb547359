package daemon

import (
	"context"
	"errors"
	"runtime"
	"time"

	"vipd/election"
	"vipd/internal/health"
)

// batchLimit bounds what one step takes from one source, so that a flood from it
// cannot starve the others, or the timers.
const batchLimit = 256

// loop is the heartbeat path. Nothing in it may block.
func (s *session) loop(ctx context.Context) {
	defer close(s.done)
	timer := time.NewTimer(0)
	defer timer.Stop()
	sources := []chan election.Event{s.wire.Unicast, s.gossip.Events, s.events, s.wire.Broadcast}
	var batch []election.Event
	for {
		var first election.Event
		var call func()
		batch = batch[:0]
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-s.news:
			batch = s.readNews(batch)
		case call = <-s.calls:
		case first = <-sources[0]:
		case first = <-sources[1]:
		case first = <-sources[2]:
		case first = <-sources[3]:
		}
		if first != nil {
			batch = append(batch, first)
		}
		for _, source := range sources {
			for range min(len(source), batchLimit) {
				batch = append(batch, <-source)
			}
		}
		now := time.Since(s.began)
		plan := s.machine.Step(now, batch...)
		clear(batch)
		s.carryOut(&plan)
		if call != nil {
			call()
		}
		if plan.Done {
			return
		}
		s.notifier.Progress()
		timer.Reset(now + plan.Sleep - time.Since(s.began))
		if plan.Sleep == 0 {
			runtime.Gosched() // bulk frames are going out; let the other tasks in
		}
	}
}

// readNews turns what the rest of the daemon has changed into events.
func (s *session) readNews(batch []election.Event) []election.Event {
	if cfg := s.cfg.Load(); cfg != s.applied {
		s.noteHooks(s.applied, cfg)
		s.applied = cfg
		batch = append(batch, election.Configured{Settings: settings(cfg, s.Release)})
		signal(s.relist)
	}
	s.verdictMu.Lock()
	for group, state := range s.verdicts {
		verdict := election.Pending
		switch state.Verdict {
		case health.Passing:
			verdict = election.Passing
		case health.Failing:
			verdict = election.Failing
		}
		batch = append(batch, election.Checked{Group: group, Verdict: verdict, Detail: state.Detail})
	}
	s.verdictMu.Unlock()
	switch {
	case s.wanted() == stopping:
		batch = append(batch, election.Stop{})
	case s.wanted() == restarting || s.rebind.Load():
		batch = append(batch, election.Restart{})
	}
	return batch
}

func (s *session) carryOut(plan *election.Plan) {
	s.keeper.Submit(plan)
	for _, f := range plan.Frames {
		s.wire.Send(f)
	}
	for _, e := range plan.Send {
		s.gossip.Send(e)
	}
	for _, link := range plan.ListNeighbours {
		select {
		case s.neighbours <- link:
		default: // it is asked for again
		}
	}
	for _, m := range plan.Moves {
		s.moved(m)
	}
	if plan.Changed {
		s.generation.Add(1)
		for _, f := range s.followers {
			signal(f)
		}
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
