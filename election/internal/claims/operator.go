package claims

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"strings"

	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
)

// This file plans what an operator asks for. A plan is a list of transfers. It
// changes nothing until Request is given it.

// ErrBusy says that addresses are still moving. Ask again shortly.
var ErrBusy = errors.New("addresses are still moving")

func (c *Claims) group(name string) (*group, error) {
	for _, g := range c.groups {
		if g.Name == name {
			return g, nil
		}
	}
	return nil, fmt.Errorf("there is no group %s in this host's file", name)
}

// PlanRebalance lists the moves that even out one group or, with no name, all. It
// unpins what stays.
func (c *Claims) PlanRebalance(name string) ([]record.Transfer, error) {
	groups := c.groups
	if name != "" {
		g, err := c.group(name)
		if err != nil {
			return nil, err
		}
		groups = []*group{g}
	}
	if c.Life.Phase() == record.Starting {
		return nil, ErrBusy
	}
	all := c.weigh()
	var moves []plannedMove
	for _, g := range groups {
		if !g.atRest() {
			return nil, ErrBusy
		}
		var placed []place.Assignment
		if !g.Primary { // load is no reason to choose between two primaries
			placed = place.Rebalance(g.forPlacement(), c.movers(g, all))
		}
		for _, a := range placed {
			moves = append(moves, plannedMove{a.Addr, a.From.ID, a.To.ID})
		}
		moves = append(moves, c.unpins(g, placed)...)
	}
	return transfers(moves, record.Rebalanced), nil
}

// PlanMove lists the moves that put one address of a group, or with no address all
// of it, on the named host. A together group always moves whole. What is there already
// is pinned.
func (c *Claims) PlanMove(groupName string, only netip.Addr, host string) ([]record.Transfer, error) {
	g, err := c.group(groupName)
	if err != nil {
		return nil, err
	}
	if g.Mode == record.Anycast {
		return nil, fmt.Errorf("group %s has mode anycast, so every healthy host holds it; to take one out, drain it", g.Name)
	}
	if c.Life.Phase() == record.Starting || !g.atRest() {
		return nil, ErrBusy
	}
	to, err := c.target(g, host)
	if err != nil {
		return nil, err
	}
	receiver, wholeGroup := c.member(to.ID), !only.IsValid() || g.Mode == record.Together
	var moves, pins []plannedMove
	for _, s := range g.slots {
		from, named := c.claimant(s), s.addr == only
		if !named && !wholeGroup {
			continue
		}
		if from == receiver {
			if !s.blocked() && !c.pinned(s.addr) && c.keepsPins(receiver) {
				pins = append(pins, plannedMove{s.addr, to.ID, to.ID})
			}
			continue
		}
		if from == nil || s.blocked() {
			if named {
				return nil, fmt.Errorf("no host holds %s; see vipd why %[1]s", s.addr)
			}
			continue
		}
		if why := c.obstacle(g, to.Standing, s.addr); !why.IsZero() {
			return nil, fmt.Errorf("%s cannot take %s: %v", host, s.addr, why)
		}
		if from != c.Peers.Self() && !from.Present() {
			return nil, fmt.Errorf("%s holds %s, but its daemon does not answer", from.Name(), s.addr)
		}
		moves = append(moves, plannedMove{s.addr, from.ID(), to.ID})
	}
	if total := len(moves) + len(to.Addrs); g.Mode == record.PerNode && len(moves) > 0 && total > 1 {
		return nil, fmt.Errorf("group %s gives each host one address, and %s would have %d", g.Name, host, total)
	}
	if !c.keepsPins(receiver) && c.wouldGiveBack(g, receiver, moves) {
		return nil, fmt.Errorf("group %s has preempt set, and %s runs an older vipd that would give addresses straight back; upgrade it first", g.Name, host)
	}
	return transfers(append(moves, pins...), record.Moved), nil
}

// obstacle is what keeps a candidate from one address of its group.
func (c *Claims) obstacle(g *group, r *record.GroupRecord, a netip.Addr) record.Reason {
	switch o := r.Offer(a); {
	case o == nil:
		return record.Reason{Code: record.NotConfigured}
	case o.Reason.IsZero() && c.missesEndpoint(g, r, a):
		return record.Reason{Code: record.NoEndpoint}
	default:
		return o.Reason
	}
}

// target finds the named host, and checks that it would keep what it is given.
func (c *Claims) target(g *group, name string) (*place.Candidate, error) {
	p, err := c.memberNamed(name)
	if err != nil {
		return nil, err
	}
	r := g.standingOf(p)
	if r == nil {
		return nil, fmt.Errorf("%s cannot take group %s: %v", name, g.Name, record.Reason{Code: record.NotConfigured})
	}
	hosts := c.candidates(g, loads{})
	standby := g.Primary && !record.Passes(r)
	if !record.IsCandidate(r) || standby || wouldHandOn(r, hosts) {
		return nil, fmt.Errorf("%s cannot take group %s: %v", name, g.Name, r.Reason)
	}
	return c.candidate(hosts, p), nil
}

// memberNamed finds one present host. Letter case counts only to tell two apart.
func (c *Claims) memberNamed(name string) (*peers.Member, error) {
	var known bool
	var alike, exact []*peers.Member
	for _, p := range append([]*peers.Member{c.Peers.Self()}, c.Peers.Others()...) {
		if p.Record() == nil || !strings.EqualFold(p.Name(), name) {
			continue
		}
		if known = true; !p.Present() {
			continue
		}
		if alike = append(alike, p); p.Name() == name {
			exact = append(exact, p)
		}
	}
	if exact != nil {
		alike = exact
	}
	switch {
	case !known:
		return nil, fmt.Errorf("there is no member named %s", name)
	case len(alike) == 0:
		return nil, fmt.Errorf("%s is not running, or does not answer", name)
	case len(alike) > 1:
		return nil, fmt.Errorf("%d members are named %s; rename them first", len(alike), name)
	}
	return alike[0], nil
}

type plannedMove struct {
	addr     netip.Addr
	from, to record.HostID
}

// transfers gathers the moves between each pair of hosts.
func transfers(moves []plannedMove, why record.Cause) []record.Transfer {
	sort.Slice(moves, func(i, j int) bool { return moves[i].addr.Less(moves[j].addr) }) // slices.SortFunc would add 20 kB
	var out []record.Transfer
	for _, m := range moves {
		i := slices.IndexFunc(out, func(t record.Transfer) bool { return t.From == m.from && t.To == m.to })
		if i < 0 {
			i, out = len(out), append(out, record.Transfer{From: m.from, To: m.to, Cause: why})
		}
		out[i].Addrs = record.Append(out[i].Addrs, m.addr)
	}
	return out
}

// Stranded lists the groups that a drain of this host would leave with no host, or
// with only unhealthy ones.
func (c *Claims) Stranded() []string {
	var names []string
	for _, g := range c.groups {
		if g.Selected() && c.stranded(g) {
			names = append(names, g.Name)
		}
	}
	return names
}

func (c *Claims) stranded(g *group) bool {
	others := slices.DeleteFunc(c.successors(g, loads{}), func(h *place.Candidate) bool {
		worseThanUs := !h.Healthy() && c.Standing.Passing(g.Group)
		return h.ID == c.Peers.Self().ID() || worseThanUs
	})
	if len(others) == 0 && record.IsCandidate(g.own) {
		return true
	}
	return g.Mode != record.PerNode && slices.ContainsFunc(g.slots, func(s *slot) bool {
		return record.Firm(s.state()) && !slices.ContainsFunc(others, func(h *place.Candidate) bool { return h.Accepts(s.addr) })
	})
}
