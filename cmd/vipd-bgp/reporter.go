package main

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/prose"
	"vipd/systemd"
)

const (
	reportEvery   = 500 * time.Millisecond
	reportTimeout = 2 * time.Second
	// reportGap spares the daemon a call for each route of a thousand.
	reportGap = 10 * time.Millisecond
	// lastReportTimeout keeps a stalled daemon from delaying a restart.
	lastReportTimeout = 200 * time.Millisecond
)

// reporter tells the daemon, the log and systemd how the sessions fare.
type reporter struct {
	socket   string
	log      *slog.Logger
	notifier *systemd.Notifier
	started  time.Duration

	newest  atomic.Pointer[bgp.Report]
	changed chan struct{}
	// heard says that the daemon answered the last call.
	heard atomic.Bool
	// loaded gets a value when the daemon has read its file.
	loaded chan struct{}
}

func newReporter(socket string, log *slog.Logger, notifier *systemd.Notifier) *reporter {
	return &reporter{socket: socket, log: log, notifier: notifier, started: sinceBoot(), changed: make(chan struct{}, 1), loaded: make(chan struct{}, 1)}
}

// tell does not block.
func (r *reporter) tell(report bgp.Report) {
	old := r.newest.Load()
	if reflect.DeepEqual(old, &report) {
		return
	}
	r.newest.Store(&report)
	poke(r.changed)
	for _, text := range report.Troubles {
		if old == nil || !slices.Contains(old.Troubles, text) {
			r.log.Warn(prose.Sentence(text))
		}
	}
	r.notifier.Status(summary(report))
}

func summary(report bgp.Report) string {
	if len(report.Sessions) == 0 && report.Troubles == nil {
		return "The file has no BGP peer for this host"
	}
	up, notes := 0, slices.Clone(report.Troubles)
	for _, s := range report.Sessions {
		if s.Up {
			up++
		} else if s.Detail != "" {
			notes = append(notes, s.Peer+": "+s.Detail)
		}
	}
	return strings.Join(slices.Insert(notes, 0, fmt.Sprintf("Sessions up: %d of %d", up, len(report.Sessions))), "; ")
}

// run calls the daemon until ctx ends, and then once more if there is news.
func (r *reporter) run(ctx context.Context) {
	var told *bgp.Report
	var last bgp.Reply
	failing := false
	for {
		select {
		case <-r.changed:
		case <-time.After(reportEvery - reportGap):
		case <-ctx.Done():
		}
		report := r.newest.Load()
		if ctx.Err() != nil {
			if report != told {
				_, _ = r.call(context.Background(), *report, lastReportTimeout) // the daemon also notices silence
			}
			return
		}
		if report == nil {
			continue
		}
		reply, err := r.call(ctx, *report, reportTimeout)
		switch r.heard.Store(err == nil); {
		case err == nil:
			if told, failing = report, false; reply != last {
				last = reply
				poke(r.loaded)
			}
		case !failing && ctx.Err() == nil:
			failing = true
			r.log.Info("the daemon does not answer; announcing what the kernel has", "error", err)
		}
		time.Sleep(reportGap)
	}
}

func (r *reporter) call(ctx context.Context, report bgp.Report, timeout time.Duration) (bgp.Reply, error) {
	report.Sent = sinceBoot()
	report.Uptime = report.Sent - r.started
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return control.Call[bgp.Reply](ctx, r.socket, control.Request{Command: control.BGP, BGP: &report}, nil)
}

// sinceBoot is a clock that all processes of the host share, and that never goes back.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}
