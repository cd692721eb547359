package main

import (
	"context"
	"time"

	"vipd/cmd/vipd-kube/internal/api"
	"vipd/cmd/vipd-kube/internal/assign"
)

const (
	// repeatAfter is half the time for which an API server keeps an Event by default.
	repeatAfter = 30 * time.Minute
	eventRetry  = 5 * time.Second
)

// warning is the last Event of a Service that needs help.
type warning struct {
	message string
	at      time.Time
}

// announce makes an Event for each Service that needs help, and one more when that is over.
// It runs beside the leader, so that no address waits for an Event.
func (s *session) announce(ctx context.Context) {
	warned := map[string]warning{}
	for ctx.Err() == nil {
		changed, limit := s.changes.next(), time.Minute
		var failed bool
		if warned, failed = s.announceOnce(ctx, s.api.View(), warned); failed {
			changed, limit = nil, eventRetry
		}
		await(ctx, changed, limit)
	}
}

func (s *session) announceOnce(ctx context.Context, view *api.View, before map[string]warning) (warned map[string]warning, failed bool) {
	warned = map[string]warning{}
	for _, service := range view.Services {
		status := service.Status
		last, wasTroubled := before[service.ID()]
		if !service.Ours || !wasTroubled && !status.Reason.Troubled() {
			continue
		}
		due := status.Message != last.message || time.Since(last.at) > repeatAfter
		if !due || status.Reason == assign.Assigning {
			warned[service.ID()] = last
		} else if err := s.api.Announce(ctx, service); err != nil {
			s.log.Debug("cannot make an Event", "service", service.Name, "error", err)
			warned[service.ID()], failed = last, true
		} else if status.Reason.Troubled() {
			warned[service.ID()] = warning{status.Message, time.Now()}
		}
	}
	return warned, failed
}
