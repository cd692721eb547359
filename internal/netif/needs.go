package netif

import (
	"maps"
	"slices"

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
