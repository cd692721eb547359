package daemon

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hook"
	"vipd/internal/state"
)

// groupHooks gives the hook runner the commands for each move. Only the loop uses it.
type groupHooks struct {
	runner *hook.Runner
	cfg    *config.Config
	groups map[string]*config.Group
}

// configure keeps the hooks of groups that have left the file until their
// addresses have left the kernel, so that on_release still runs. orphans says that
// the host still has addresses from a file before the last one.
func (h *groupHooks) configure(next *config.Config, orphans bool) {
	if !orphans {
		h.groups = map[string]*config.Group{}
	}
	for _, cfg := range []*config.Config{h.cfg, next} {
		for i, g := range cfg.Groups {
			h.groups[g.Name] = &cfg.Groups[i]
		}
	}
	h.cfg = next
}

func newGroupHooks(runner *hook.Runner, cfg *config.Config) *groupHooks {
	h := &groupHooks{runner: runner, cfg: cfg}
	h.configure(cfg, false)
	return h
}

// moved runs the hooks of a move to or from this host.
func (h *groupHooks) moved(m election.Move) {
	if m.Kind != election.Observed {
		h.run(m.Group, m.Kind != election.Released, slices.Collect(m.Addrs.All()), string(m.Cause))
	}
}

func (h *groupHooks) run(group string, acquired bool, addrs []netip.Addr, reason string) {
	e := hook.Event{Group: group, Acquired: acquired, Addresses: addrs, Node: h.cfg.Node.Name, Reason: reason}
	if g, ok := h.groups[group]; ok {
		if e.Commands = g.OnRelease; acquired {
			e.Commands = g.OnAcquire
		}
	}
	h.runner.Enqueue(e)
}

// resume runs the hooks that the last process left. Their addresses may have
// expired since, so the kernel's leases say which hook is due.
func (h *groupHooks) resume(left []state.Hook, leases []election.Lease) {
	held := map[netip.Addr]bool{}
	for _, l := range leases {
		held[l.Prefix.Addr()] = true
	}
	for _, owed := range left {
		for _, acquired := range []bool{false, true} {
			addrs := slices.DeleteFunc(slices.Clone(owed.Addresses), func(a netip.Addr) bool { return held[a] != acquired })
			if len(addrs) > 0 {
				h.run(owed.Group, acquired, addrs, owed.Reason)
			}
		}
	}
}

// leaveHooks passes the hooks that a restart cuts short to the next process.
func leaveHooks(runner *hook.Runner, store *state.Store) {
	var owed []state.Hook
	for _, e := range runner.Unfinished() {
		owed = append(owed, state.Hook{Group: e.Group, Addresses: e.Addresses, Reason: e.Reason})
	}
	store.LeaveHooks(owed)
}
