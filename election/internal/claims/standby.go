package claims

import (
	"maps"
	"slices"

	"vipd/election/internal/record"
)

// A group's hooks must learn once what this host is. A holder's learn it from its first
// move. This file tells those of a host that begins with nothing.

// Introduced lists the groups in which this host has been a holder or a standby.
func (c *Claims) Introduced() []string { return slices.Sorted(maps.Keys(c.introduced)) }

// Introduce takes that list over from an earlier election in this process.
func (c *Claims) Introduce(groups []string) {
	for _, name := range groups {
		c.introduced[name] = true
	}
}

// forgetIntroductions lets a group that selects this host again begin anew.
func (c *Claims) forgetIntroductions() {
	still := map[string]bool{}
	for _, g := range c.groups {
		if g.Selected() && c.introduced[g.Name] {
			still[g.Name] = true
		}
	}
	c.introduced = still
}

func (c *Claims) reportStandbys() {
	if c.Life.Ending() || c.Life.Restarting() {
		return
	}
	for _, g := range c.groups {
		switch {
		case c.introduced[g.Name] || !g.Selected() || len(g.slots) == 0:
		case slices.ContainsFunc(g.slots, func(s *slot) bool { return s.claimed() && s.claim.reported }):
			c.introduced[g.Name] = true
		case c.standsBy(g):
			c.introduced[g.Name] = true
			why := record.Standby
			if !g.own.Reason.IsZero() {
				why = record.Cause(g.own.Reason.Code)
			}
			c.moves = append(c.moves, Move{Kind: StoodBy, Group: g.Name, Addrs: g.Addrs, To: g.soleHolder(), Cause: why})
		}
	}
}

// standsBy reports whether this host knows how it stands in g, and that it gets nothing of it.
func (c *Claims) standsBy(g *group) bool {
	if !c.Standing.Judged(g.Group) || g.own.Reason.Code == record.Connecting {
		return false
	}
	// A per-node group leaves its spare addresses free, sooner than give one to a last resort.
	// And anycast does without it.
	passedOver := (g.Mode == record.PerNode || g.Mode == record.Anycast) && c.betterHostExists(g)
	return !slices.ContainsFunc(g.slots, func(s *slot) bool { return c.mayGet(s, passedOver) })
}

// mayGet reports whether s may yet come to this host, or is here in another program's hands.
// A hook must not stop the service on a host that keepalived still has as its master.
func (c *Claims) mayGet(s *slot, passedOver bool) bool {
	switch trouble := s.location.Trouble.Code; {
	case s.claimed():
		return s.state() != record.Blocked
	case trouble == record.OtherProgram || trouble == record.OwnAddress:
		return true
	case atRest(s.best.state()) || !s.barred.IsZero():
		return false
	case trouble == record.CannotAdd: // as while another program has its MAC
		return true
	case c.Life.Phase() == record.Starting: // a link that is down may be about to come up
		return true
	}
	return record.Accepts(s.group.own, s.addr) && !passedOver
}

// soleHolder names the member that serves g. It is empty if none does, or several.
func (g *group) soleHolder() (name string) {
	for _, s := range g.slots {
		switch {
		case !s.server.exists():
		case name == "":
			name = s.server.by.Name()
		case name != s.server.by.Name():
			return ""
		}
	}
	return name
}
