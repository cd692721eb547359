package daemon

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hook"
	"vipd/internal/state"
)

func (s *session) runHook(group string, acquired bool, addrs []netip.Addr, reason string) {
	e := hook.Event{Group: group, Acquired: acquired, Addresses: addrs, Node: s.applied.Node.Name, Reason: reason}
	if g, ok := s.hookSources[group]; ok {
		if e.Commands = g.OnRelease; acquired {
			e.Commands = g.OnAcquire
		}
	}
	s.hooks.Enqueue(e)
}

// noteHooks keeps the hooks of groups that have left the file until their
// addresses have left the kernel, so that on_release still runs.
func (s *session) noteHooks(old, next *config.Config) {
	if s.machine == nil || !s.machine.HasOrphans() {
		s.hookSources = map[string]*config.Group{}
	}
	for _, cfg := range []*config.Config{old, next} {
		for i, g := range cfg.Groups {
			s.hookSources[g.Name] = &cfg.Groups[i]
		}
	}
}

// leaveHooks passes the hooks that a restart cuts short to the next process.
func (d *daemon) leaveHooks() {
	var owed []state.Hook
	for _, e := range d.hooks.Unfinished() {
		owed = append(owed, state.Hook{Group: e.Group, Addresses: e.Addresses, Reason: e.Reason})
	}
	d.store.leaveHooks(owed)
}

// resumeHooks runs what the last process left. Its addresses may have expired
// since, so the kernel says which hook is due.
func (s *session) resumeHooks(leases []election.Lease) {
	held := map[netip.Addr]bool{}
	for _, l := range leases {
		held[l.Prefix.Addr()] = true
	}
	for _, h := range s.store.takeHooks() {
		for _, acquired := range []bool{false, true} {
			addrs := slices.DeleteFunc(slices.Clone(h.Addresses), func(a netip.Addr) bool { return held[a] != acquired })
			if len(addrs) > 0 {
				s.runHook(h.Group, acquired, addrs, h.Reason)
			}
		}
	}
}
