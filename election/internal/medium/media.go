package medium

import (
	"slices"

	"vipd/election/internal/catalog"
)

// Media are all of a host's media.
type Media struct {
	All []Medium
	// For picks the medium of a group or, given nil, that of an orphan.
	//
	// It reads this host's file only: neither a record nor a binding names its medium. So
	// all hosts must pick the same medium for an address, and so must the next process. An
	// address that changes medium on a reload is released, and placed anew.
	For func(*catalog.Group) Medium
}

// Locate asks each medium about its own groups.
func (ms *Media) Locate(groups []*catalog.Group) Locations {
	n := 0
	for _, g := range groups {
		n += len(g.Entries)
	}
	locations := make(Locations, n)
	for _, m := range ms.All {
		var own []*catalog.Group
		for _, g := range groups {
			if ms.For(g) == m {
				own = append(own, g)
			}
		}
		m.Locate(own, locations)
	}
	return locations
}

// Watch gives each medium its own part of w.
func (ms *Media) Watch(w Watchlist) {
	for _, m := range ms.All {
		own := func(all []Claimed) []Claimed {
			foreign := func(c Claimed) bool { return ms.For(c.Entry.Group) != m }
			if !slices.ContainsFunc(all, foreign) {
				return all
			}
			return slices.DeleteFunc(slices.Clone(all), foreign)
		}
		m.Watch(Watchlist{own(w.Claimed), own(w.InTheWay)})
	}
}
