package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"vipd/internal/control"
	"vipd/internal/explain"
	"vipd/internal/journal"
	"vipd/internal/metrics"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// handle passes a request from the control socket to the part that answers it.
func (d *daemon) handle(ctx context.Context, req control.Request, update func(control.Update)) (any, error) {
	s := d.session.Load()
	switch req.Command {
	case control.GetStatus:
		facts, err := d.facts(ctx, s)
		if err != nil {
			return nil, err
		}
		if req.Target != "" {
			return explain.StatusOf(facts, req.Target)
		}
		return explain.Status(facts), nil
	case control.Kubernetes:
		return d.answerCompanion(ctx, s, req.Report)
	case control.BGP:
		return d.speaker.answer(req.BGP)
	case control.Reload:
		return d.reload(ctx, req.DryRun)
	case control.NotifyTest:
		return d.notify.Test(ctx), nil
	case control.Events:
		events, err := d.history.Answer(ctx, req, update)
		if err != nil {
			return nil, errEnding
		}
		return events, nil
	}
	if s = d.startedSession(ctx); s == nil {
		return nil, fmt.Errorf("this host is not in the cluster now: %w", d.whyNoSession())
	}
	switch req.Command {
	case control.Explain:
		snap, err := s.Current(ctx)
		if err != nil {
			return nil, err
		}
		return explain.Why(snap, req.Target)
	case control.Forget:
		return noted(d.journal, req, func() (control.Forgotten, error) { return d.forget(ctx, s, req, update) })
	case control.Drain, control.Resume, control.MoveTo, control.Rebalance:
		return noted(d.journal, req, func() (control.Moved, error) {
			return d.operator.Run(ctx, s, req, func(p control.Progress) { update(control.Update{Progress: &p}) })
		})
	}
	return nil, fmt.Errorf("the running daemon (%s) has no command %q; restart it after an upgrade", d.opts.Release, req.Command)
}

// noted runs a command that changes the cluster, and puts it in the history.
func noted[T any](j *journal.Journal, req control.Request, run func() (T, error)) (T, error) {
	j.Command(req)
	result, err := run()
	if err != nil {
		j.CommandFailed(req, err)
	}
	return result, err
}

// startedSession waits for a session that is about to begin, since the socket opens before
// that. It returns nil if something keeps the host out of the cluster.
func (d *daemon) startedSession(ctx context.Context) *session {
	const longest, step = 5 * time.Second, 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	for {
		comingSoon := errors.Is(d.whyNoSession(), errStarting) && d.inputs.wanted() == keepRunning
		if s := d.session.Load(); s != nil || !comingSoon || ctx.Err() != nil {
			return s
		}
		time.Sleep(step)
	}
}

func (d *daemon) whyNoSession() error {
	return cmp.Or(d.problems.Err(problem.NoGossipAddress), d.problems.Err(problem.LinksNotListed), errStarting)
}

// facts asks each part for its state. s may be nil.
func (d *daemon) facts(ctx context.Context, s *session) (explain.Facts, error) {
	var f explain.Facts
	if s == nil {
		f.Snapshot = snapshot.OfFile(d.inputs.cfg.Load(), d.opts.Release)
	} else {
		snap, err := s.Current(ctx)
		if err != nil {
			return f, err
		}
		f.Snapshot, f.Gossiping, f.GossipTroubles = snap, true, s.gossip.Troubles()
		f.Connections = s.connections.Status()
	}
	f.Host = explain.HostProblems(f.Snapshot.Config, d.problems, d.hooks.Failures())
	f.Balancer, f.DNS = d.ports.balancer.Status(), d.ports.dns.Problems()
	f.Companion = d.companion.state()
	f.Speaker = d.speaker.state()
	f.Notify = d.notify.Status()
	return f, nil
}

// measure answers a scrape of the metrics.
func (d *daemon) measure(ctx context.Context) (metrics.State, error) {
	s := d.session.Load()
	facts, err := d.facts(ctx, s)
	if err != nil {
		return metrics.State{}, err
	}
	readings := explain.Readings{Verdicts: d.inputs.verdicts.All()}
	if s != nil {
		readings.GossipDropped, readings.FramesDropped = s.gossip.Dropped(), s.wire.Dropped()
	}
	return explain.Measure(facts, readings), nil
}

// alive returns nil once the loop has turned, unless the keeper is stuck.
func (d *daemon) alive(ctx context.Context) error {
	s := d.session.Load()
	if s == nil {
		return d.whyNoSession()
	}
	if err := s.call(ctx, func() {}); err != nil {
		return err
	}
	return d.problems.Err(problem.KernelStuck)
}
