package main

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/control"
	"vipd/internal/kube"
	"vipd/internal/prose"
)

const (
	// reportEvery is how often the daemon is called with no news. Its reply has the pools.
	reportEvery   = 500 * time.Millisecond
	reportTimeout = 2 * time.Second
)

// reporter tells the daemon what the API server says, and learns of the pools.
type reporter struct {
	*session
	// told is what the daemon's present run has had.
	told      kube.Report
	lastReply kube.Reply
	logged    []string // troubles
}

// run returns when ctx ends, or when the daemon has been given other settings.
func (r *reporter) run(ctx context.Context) {
	var known kube.Report
	var changed <-chan struct{}
	for ctx.Err() == nil {
		if next := r.changes.next(); next != changed {
			changed, known = next, r.facts()
		}
		troubles := r.troubles()
		reply, err := r.call(ctx, known, troubles)
		if err != nil && ctx.Err() == nil {
			troubles = append(troubles, "waiting for the daemon: "+err.Error())
		}
		r.show(troubles)
		if err == nil {
			if reply.Settings != *r.daemons {
				*r.daemons = reply.Settings
				return
			}
			if reply.Settings.Class != r.settings.Class || reply.Settings.Node != r.settings.Node {
				reply.Cluster, reply.Conflict = nil, "the daemon has another kubernetes.class or kubernetes.node. Run vipd reload"
			}
			r.lastReply = reply
		}
		if old := r.cluster.Swap(reply.Cluster); !reflect.DeepEqual(old, reply.Cluster) {
			r.changes.send()
		}
		await(ctx, changed, reportEvery)
	}
}

// call sends only what the daemon does not have.
func (r *reporter) call(ctx context.Context, known kube.Report, troubles []string) (kube.Reply, error) {
	report := kube.Report{Sent: sinceBoot(), Troubles: troubles}
	if !reflect.DeepEqual(known.Node, r.told.Node) {
		report.Node = known.Node
	}
	if !reflect.DeepEqual(known.Services, r.told.Services) {
		report.Services = known.Services
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	reply, err := control.Call[kube.Reply](ctx, r.socket, control.Request{Command: control.Kubernetes, Report: &report}, nil)
	if r.told = known; err != nil || reply.Run != r.lastReply.Run {
		r.told = kube.Report{}
	}
	return reply, err
}

// sinceBoot is a clock that all processes of the host share, and that never goes back.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// facts leaves out what the API server has not said yet, so that the daemon keeps what it has.
func (r *reporter) facts() (known kube.Report) {
	if r.api == nil {
		return known
	}
	known.Node = r.api.Node()
	view := r.api.View()
	if view == nil {
		return known
	}
	services := []kube.Service{}
	for _, s := range view.Services {
		if !s.Ours {
			continue
		}
		service := kube.Service{Name: s.Name, Addresses: append([]netip.Addr{}, s.Status.Addresses...), Local: s.Local}
		if service.Ready = s.Local && view.HasEndpoint(s.Name, r.settings.Node); s.Status.Reason.Troubled() {
			service.Trouble = s.Status.Message
		}
		services = append(services, service)
	}
	known.Services = &services
	return known
}

func (r *reporter) troubles() []string {
	if r.api == nil {
		return []string{r.unusable.Error()}
	}
	troubles := r.api.Troubles()
	if r.badFile != nil {
		first, _, _ := strings.Cut(r.badFile.Error(), "\n")
		troubles = append(troubles, "its earlier settings are in use: "+first)
	}
	if r.lastReply.Conflict != "" {
		troubles = append(troubles, r.lastReply.Conflict)
	}
	// Any other trouble is likely to be the cause of the leader's.
	if own := r.leaderTrouble.Load(); own != nil && troubles == nil {
		return []string{*own}
	}
	return troubles
}

// show tells the log and systemd of the troubles.
func (r *reporter) show(troubles []string) {
	for _, text := range troubles {
		if !slices.Contains(r.logged, text) {
			r.log.Warn(prose.Sentence(text))
		}
	}
	if r.logged != nil && troubles == nil {
		r.log.Info("working again")
	}
	switch r.logged = troubles; {
	case troubles != nil:
		r.notifier.Status(prose.Sentence(strings.Join(troubles, "; ")))
	case r.leading.Load():
		r.notifier.Status("Giving out addresses")
	default:
		r.notifier.Status("Following the Services")
	}
}
