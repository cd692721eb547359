package main

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/cmd/vipd-kube/internal/api"
	"vipd/cmd/vipd-kube/internal/assign"
	"vipd/internal/kube"
)

// No two Services may get one address, but a leader can be paused for any time between its
// plan and its write. The Lease cannot prevent that. These rules make such a write harmless:
//
//  1. A write names the version of the Service that was read.
//  2. A leader sees that it still has the Lease after it has read, and before it writes.
//     So all its writes name versions from before the next leader's time.
//  3. A new leader first changes each Service that is open to a new address, and then
//     reads again. So an old write has either been seen, or will fail.
//
// A write of its own that ends in doubt is just like an old leader's, so it starts over.

const (
	writers      = 8 // at once
	retryPause   = time.Second
	longestPause = 8 * time.Second // taking over lists all Services
	// watchLag is how long the watch may take to show what has been written.
	watchLag = 10 * time.Second
)

var errWatchBehind = errors.New("its watch of the Services is behind the API server")

// leader gives out addresses.
type leader struct {
	*session
	term api.Term
	// floor is the version that a plan must have seen.
	floor api.Version
}

// write is one change to one Service.
type write func(context.Context) (api.Version, error)

func (l *leader) run(ctx context.Context) {
	for pause := retryPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		err := l.takeOver(ctx)
		for err == nil {
			pause, err = retryPause, l.serve(ctx)
		}
		if ctx.Err() == nil && !errors.Is(err, api.ErrDeposed) {
			l.leaderTrouble.Store(new(err.Error()))
		}
		await(ctx, nil, pause)
	}
}

// takeOver is rule 3.
func (l *leader) takeOver(ctx context.Context) (err error) {
	if l.term, err = l.api.Term(ctx); err != nil {
		return err
	}
	if l.floor, err = l.api.Latest(ctx); err != nil {
		return err
	}
	view, err := l.view(ctx)
	if err != nil {
		return err
	}
	var writes []write
	for _, s := range view.Services {
		if s.Ours && s.Open() {
			writes = append(writes, func(ctx context.Context) (api.Version, error) { return l.api.Touch(ctx, s) })
		}
	}
	if writes == nil {
		return nil
	}
	if refusal, err := l.write(ctx, writes); err != nil || refusal != nil {
		return cmp.Or(err, refusal)
	}
	l.floor, err = l.api.Latest(ctx) // a Service that had changed may show the old leader's write
	return err
}

// serve makes the writes that are due, and waits until more may be.
func (l *leader) serve(ctx context.Context) error {
	changed := l.changes.next()
	view, err := l.view(ctx)
	if err != nil {
		return err
	}
	cluster := l.cluster.Load()
	if cluster == nil {
		return api.ErrDeposed // it is about to resign
	}
	refusal, err := l.write(ctx, l.plan(cluster, view))
	if err != nil {
		return err
	}
	if refusal != nil {
		l.leaderTrouble.Store(new(refusal.Error()))
		await(ctx, nil, retryPause)
	} else {
		l.leaderTrouble.Store(nil)
		await(ctx, changed, time.Hour)
	}
	return ctx.Err()
}

// view waits until the watch has reached the floor.
func (l *leader) view(ctx context.Context) (*api.View, error) {
	view := l.api.View()
	// Not by l.changes, which is silent about the Services that do not concern us.
	for deadline := time.Now().Add(watchLag); view.Version.Before(l.floor); view = l.api.View() {
		if await(ctx, nil, gatherTime); ctx.Err() != nil || time.Now().After(deadline) {
			return nil, errWatchBehind
		}
	}
	return view, nil
}

func (l *leader) plan(cluster *kube.Cluster, view *api.View) (writes []write) {
	sources := make(map[*assign.Service]*api.Service, len(view.Services))
	services := make([]*assign.Service, len(view.Services))
	for i, s := range view.Services {
		if services[i], sources[&s.Service] = &s.Service, s; s.Untidy {
			writes = append(writes, func(ctx context.Context) (api.Version, error) { return l.api.Tidy(ctx, s) })
		}
	}
	for _, d := range assign.Plan(cluster, services, view.HasEndpoint) {
		if !d.Status.Equal(d.Service.Status) {
			writes = append(writes, func(ctx context.Context) (api.Version, error) { return l.setStatus(ctx, sources[d.Service], d.Status) })
		}
	}
	return writes
}

// write is rule 2. It returns one of the refusals, if there were any. With err, some write
// is in doubt.
func (l *leader) write(ctx context.Context, writes []write) (refusal, err error) {
	if writes == nil {
		return nil, nil
	}
	if term, err := l.api.Term(ctx); err != nil {
		return nil, err
	} else if term != l.term {
		return nil, api.ErrDeposed
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for _, w := range writes {
		group.Go(func() error {
			version, err := w(ctx)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, api.ErrRefused):
				refusal = err
			case errors.Is(err, api.ErrOutdated): // the watch will bring the change
			case err != nil:
				return err
			case l.floor.Before(version):
				l.floor = version
			}
			return nil
		})
	}
	err = group.Wait()
	return refusal, err
}

func (l *leader) setStatus(ctx context.Context, s *api.Service, status assign.Status) (api.Version, error) {
	version, err := l.api.SetStatus(ctx, s, status)
	switch {
	case err != nil:
	case status.Reason.Troubled():
		l.log.Warn("cannot serve", "service", s.Name, "reason", status.Reason, "cause", status.Message)
	case status.Reason.Served():
		l.log.Info("assigned", "service", s.Name, "addresses", status.Addresses)
	}
	return version, err
}
