package medium

import (
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
)

// Media are all of a host's media.
type Media struct {
	All []Medium
	// For picks the medium of a group or, given nil, that of an orphan.
	//
	// It reads this host's file only: a record does not name its medium. So all hosts must
	// pick the same medium for an address. An address that changes medium, on a reload or a
	// restart, is released and placed anew.
	For func(*catalog.Group) Medium
}

// Find returns the medium and the site of a binding that an earlier process left, or nil for both.
// The medium that g has now is asked first.
func (ms *Media) Find(b lease.Binding, g *catalog.Group) (Medium, Site) {
	for _, m := range append([]Medium{ms.For(g)}, ms.All...) {
		if site := m.SiteOf(b); site != nil {
			return m, site
		}
	}
	return nil, nil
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
			var part []Claimed // no copy of the whole, since most files use only one medium
			for _, c := range all {
				if !foreign(c) {
					part = append(part, c)
				}
			}
			return part
		}
		m.Watch(Watchlist{own(w.Claimed), own(w.InTheWay)})
	}
}
