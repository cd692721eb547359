// Package explain tells people and monitoring what the daemon knows: status, why,
// problems, the values of metrics, and the log's lines about changes. It works
// from snapshots and from what other parts report, and asks nothing of the kernel.
package explain

import (
	"fmt"
	"net/netip"
	"slices"

	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/connections"
	"vipd/internal/control"
	"vipd/internal/gossip"
	"vipd/internal/hook"
	"vipd/internal/notify"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
	"vipd/internal/speaker"
)

// Facts are what the daemon's parts report at one moment.
type Facts struct {
	Snapshot *snapshot.Snapshot
	// Gossiping is false while the host has no gossip address. It then knows nothing
	// of members or holders.
	Gossiping      bool
	GossipTroubles map[netip.Addr]gossip.Drop
	// Host are the problems that HostProblems returns.
	Host      []problem.Problem
	Balancer  balance.Status
	DNS       []problem.Problem
	Companion Companion
	Speaker   speaker.State

	Connections connections.Status
	Notify      notify.Status
}

// HostProblems are those of the daemon's own tasks, its file and its hooks.
func HostProblems(cfg *config.Config, tasks *problem.Board, hooks map[string]hook.Failure) []problem.Problem {
	out := tasks.List()
	for _, w := range cfg.Warnings {
		out = append(out, problem.Problem{Kind: problem.FileWarning, Text: prose.Sentence(w)})
	}
	for _, g := range cfg.Groups {
		// With its group or its hooks gone from the file, no later run could clear a failure.
		if failure, failed := hooks[g.Name]; failed && len(g.OnAcquire)+len(g.OnRelease)+len(g.OnStandby) > 0 {
			out = append(out, problem.Problem{Kind: problem.HookFailed, Subject: g.Name, Text: prose.Sentence(fmt.Sprintf("Group %s: %v", g.Name, failure))})
		}
	}
	return out
}

// problems lists all that is wrong. It never returns nil.
func (f Facts) problems(groups []control.Group) []problem.Problem {
	out := append([]problem.Problem{}, f.Host...)
	if snap := f.Snapshot; f.Gossiping {
		out = append(out, slices.Concat(quorumProblems(snap), memberProblems(snap, f.GossipTroubles), fileProblems(snap), addressProblems(snap))...)
		out = append(out, slices.Concat(unservedProblems(snap), primaryProblems(snap), failoverProblems(snap))...)
		if !snap.Starting() {
			for i, g := range groups {
				out = append(out, groupProblems(snap, i, g)...)
			}
			out = append(out, serviceProblems(snap)...)
		}
	}
	return append(out, slices.Concat(f.Balancer.Problems, f.Connections.Problems, f.DNS, f.Companion.problems(f.Snapshot.Config), f.speakerProblems(), f.Notify.Problems)...)
}
