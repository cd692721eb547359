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

var kinds = map[election.MoveKind]Kind{
	election.Acquired: OnAcquire, election.Reasserted: OnAcquire, election.Repeated: OnAcquire,
	election.Released: OnRelease, election.StoodBy: OnStandby,
}

// Moved runs the hooks of a move that concerns this host.
func (h *Groups) Moved(m election.Move) {
	kind, ours := kinds[m.Kind]
	if !ours {
		return
	}
	if m.Cause == election.StrangerLeft {
		m.From = "" // it is a MAC, and no host's name
	}
	h.run(Event{
		Group: m.Group, Kind: kind, Addresses: slices.Collect(m.Addrs.All()),
		Reason: string(m.Cause), From: m.From, To: m.To, Repeat: m.Kind == election.Repeated,
	})
}

// run fills in what the file says.
func (h *Groups) run(e Event) {
	e.Node = h.cfg.Node.Name
	if g, ok := h.groups[e.Group]; ok {
		e.User = g.User
		e.Commands = map[Kind][]config.Command{OnAcquire: g.OnAcquire, OnRelease: g.OnRelease, OnStandby: g.OnStandby}[e.Kind]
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
		for _, kind := range []Kind{OnRelease, OnAcquire} {
			e := owed.as(kind, h.cfg.Node.Name)
			e.Addresses = slices.DeleteFunc(slices.Clone(owed.Addresses), func(a netip.Addr) bool { return held[a] != (kind == OnAcquire) })
			if len(e.Addresses) > 0 {
				h.run(e)
			}
		}
	}
}

// as makes e a move to or from this host. If it went the other way, the other host is not known.
func (e Event) as(kind Kind, self string) Event {
	e.Kind = kind
	switch {
	case kind == OnAcquire && e.To != self:
		e.From, e.To = "", self
	case kind == OnRelease && e.From != self:
		e.From, e.To = self, ""
	}
	return e
}
