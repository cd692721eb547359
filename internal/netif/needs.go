package netif

import (
	"maps"
	"slices"

	"github.com/vishvananda/netlink"

	"vipd/election"
	"vipd/internal/config"
)

// Needs are the links that are listed even if they look like guests.
type Needs struct {
	Names   []string
	Indexes []int
}

// NeedsOf finds the links that a file names, and the uplinks of the bridges in use.
func NeedsOf(cfg *config.Config, inUse []election.LinkView) Needs {
	names := map[string]bool{cfg.Cluster.Bind.Interface: true}
	for _, g := range cfg.Groups {
		for _, a := range g.Addresses {
			names[a.Interface] = true
		}
		for _, r := range g.Routes {
			names[r.Interface] = true
		}
	}
	delete(names, "")
	needs := Needs{Names: slices.Sorted(maps.Keys(names))}
	for _, l := range inUse {
		needs.Indexes = append(needs.Indexes, l.Uplinks...)
	}
	return needs
}

// Include has the named links listed soon. It returns the indexes of those that were left out.
func (m *Monitor) Include(names []string) (indexes []int) {
	m.mu.Lock()
	last := m.last
	m.mu.Unlock()
	if !last.crowded {
		return nil
	}
	listed := map[string]bool{}
	for _, l := range last.links {
		listed[l.Attrs().Name] = true
	}
	for _, name := range names {
		if listed[name] {
			continue
		}
		if l, err := netlink.LinkByName(name); err == nil {
			indexes = append(indexes, l.Attrs().Index)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, index := range indexes {
		m.follow(index)
		notify(m.Links)
	}
	return indexes
}
