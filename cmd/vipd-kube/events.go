package main

import (
	"context"
	"time"

	"vipd/cmd/vipd-kube/internal/api"
)

const (
	// repeatAfter is half the time for which an API server keeps an Event by default.
	repeatAfter = 30 * time.Minute
	eventRetry  = 5 * time.Second
)

// told is what the Events last said of a Service.
type told struct {
	message string
	at      time.Time
}

// announce makes an Event when a Service gets addresses, and when it needs help. It runs
// beside the leader, so that no address waits for an Event.
func (s *session) announce(ctx context.Context) {
	history := map[string]told{}
	for _, service := range s.api.View().Services {
		if service.Status.Reason.Served() {
			history[service.ID()] = told{message: service.Status.Message}
		}
	}
	for ctx.Err() == nil {
		changed, limit := s.changes.next(), time.Minute
		var failed bool
		if history, failed = s.announceOnce(ctx, s.api.View(), history); failed {
			changed, limit = nil, eventRetry
		}
		await(ctx, changed, limit)
	}
}

func (s *session) announceOnce(ctx context.Context, view *api.View, before map[string]told) (after map[string]told, failed bool) {
	after = map[string]told{}
	for _, service := range view.Services {
		status, last := service.Status, before[service.ID()]
		decided := service.Ours && (status.Reason.Served() || status.Reason.Troubled())
		expiring := status.Reason.Troubled() && time.Since(last.at) > repeatAfter
		if decided && (status.Message != last.message || expiring) {
			if err := s.api.Announce(ctx, service); err != nil {
				s.log.Debug("cannot make an Event", "service", service.Name, "error", err)
				failed = true
			} else {
				last = told{status.Message, time.Now()}
			}
		}
		after[service.ID()] = last
	}
	return after, failed
}
