package hook

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
)

// Groups gives a Runner the commands for each move. It is for one goroutine.
type Groups struct {
	runner *Runner
	cfg    *config.Config
	groups map[string]*config.Group
}

// Configure keeps the hooks of groups that have left the file until their
// addresses have left the kernel, so that on_release still runs. orphans says that
// the host still has addresses from a file before the last one.
func (h *Groups) Configure(next *config.Config, orphans bool) {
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

// NewGroups starts with the groups of cfg.
func NewGroups(runner *Runner, cfg *config.Config) *Groups {
	h := &Groups{runner: runner, cfg: cfg}
	h.Configure(cfg, false)
	return h
}

// Moved runs the hooks of a move to or from this host.
func (h *Groups) Moved(m election.Move) {
	if m.Kind != election.Observed {
		h.run(m.Group, m.Kind != election.Released, slices.Collect(m.Addrs.All()), string(m.Cause))
	}
}

func (h *Groups) run(group string, acquired bool, addrs []netip.Addr, reason string) {
	e := Event{Group: group, Acquired: acquired, Addresses: addrs, Node: h.cfg.Node.Name, Reason: reason}
	if g, ok := h.groups[group]; ok {
		if e.Commands = g.OnRelease; acquired {
			e.Commands = g.OnAcquire
		}
	}
	h.runner.Enqueue(e)
}

// Resume runs the hooks that the last process left. Their addresses may have
// expired since, so the kernel's leases say which hook is due.
func (h *Groups) Resume(left []Event, leases []election.Lease) {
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
