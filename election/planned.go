package election

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

func (e Requested) apply(m *Machine) {
	for _, t := range e.Transfers {
		if t.From == m.self.id {
			m.wish(t)
		} else if p := m.byID[t.From]; p != nil {
			p.transfers = append(p.transfers, t)
		}
	}
}

func (m *Machine) wish(t Transfer) {
	to := m.byID[t.To]
	if to == nil || t.From != m.self.id {
		return
	}
	for a := range t.Addrs.All() {
		if s := m.byAddr[a]; s != nil && s.claim != nil && s.claim.state == Held && s.claim.wish == nil {
			s.claim.wish, s.claim.wishWhy, m.dirty = to, t.Cause, true
		}
	}
}

// atRest reports whether none of g's addresses is on its way anywhere.
func (m *Machine) atRest(g *group) bool {
	return !slices.ContainsFunc(g.slots, func(s *slot) bool {
		c, t := s.claim, s.top.Claim
		switch {
		case c != nil:
			return t != nil || c.state != Held && c.state != Blocked || c.wish != nil
		case t != nil:
			return t.State != Held && t.State != Blocked
		}
		return s.vacancy.assignee != nil
	})
}

// holders is candidates, less the addresses that a stranger keeps from them, and
// less hosts whose files differ: they might move an address straight back.
func (m *Machine) holders(g *group) []*candidate {
	hosts := slices.DeleteFunc(m.candidates(g), func(c *candidate) bool { return !g.agrees(c.GroupRecord) })
	for _, c := range hosts {
		c.addrs = slices.DeleteFunc(c.addrs, func(a netip.Addr) bool { return m.byAddr[a].blocked() })
	}
	return hosts
}

// preempt starts the planned moves that need no operator: to a preferred or
// under-loaded host, and to bring a together group back onto one host. Every
// holder works out all of them, and makes its own.
func (m *Machine) preempt() {
	if m.phase != Running || m.count == [2]int{} || !m.passed(m.preemptAt) {
		return
	}
	for _, g := range m.groups {
		if !g.Preempts && !m.scattered(g) || !m.atRest(g) {
			continue
		}
		hosts := m.holders(g)
		moves, why := gather(g, hosts), Regrouped
		if len(moves) == 0 && g.Preempts {
			moves, why = rebalance(g.Mode, g.hash, hosts, func(c *candidate) bool { return c.Ripe }), Preempted
		}
		for _, a := range moves {
			if c := m.byAddr[a.addr].claim; a.from.member == m.self && c != nil {
				c.wish, c.wishWhy = a.to.member, why
			}
		}
	}
}

func (m *Machine) scattered(g *group) bool {
	return g.Mode == Together && slices.ContainsFunc(g.slots, func(s *slot) bool { return s.claim != nil }) &&
		slices.ContainsFunc(g.slots, func(s *slot) bool { return s.top.Claim != nil })
}

// gather moves the parts of a together group to the best host that has one.
func gather(g *group, hosts []*candidate) []assignment {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(c *candidate) bool { return len(c.addrs) == 0 })
	if g.Mode != Together || len(hosts) < 2 {
		return nil
	}
	slices.SortFunc(hosts, func(a, b *candidate) int {
		if a.Tier != b.Tier {
			return int(a.Tier) - int(b.Tier)
		}
		if len(a.addrs) != len(b.addrs) {
			return len(b.addrs) - len(a.addrs)
		}
		return compareDraw(g.hash, a, b)
	})
	var out []assignment
	for _, from := range hosts[1:] {
		for _, a := range from.addrs {
			if hosts[0].accepts(a) {
				out = append(out, assignment{a, from, hosts[0]})
			}
		}
	}
	return out
}

// ErrBusy says that addresses are still moving. Ask again shortly.
var ErrBusy = errors.New("addresses are still moving")

// PlanRebalance lists the moves that even out one group, or with no name, all.
func (m *Machine) PlanRebalance(name string) ([]Transfer, error) {
	if name != "" && m.group(name) == nil {
		return nil, fmt.Errorf("there is no group %s in this host's file", name)
	}
	if m.phase == Starting {
		return nil, ErrBusy
	}
	m.weigh()
	var all []assignment
	for _, g := range m.groups {
		if name != "" && g.Name != name {
			continue
		}
		if !m.atRest(g) {
			return nil, ErrBusy
		}
		all = append(all, rebalance(g.Mode, g.hash, m.holders(g), func(*candidate) bool { return true })...)
	}
	return transfers(all, Rebalanced), nil
}

// PlanMove lists the moves that put one address of a group, or with no address
// all of it, on the named host. A together group always moves whole.
func (m *Machine) PlanMove(groupName string, only netip.Addr, host string) ([]Transfer, error) {
	g := m.group(groupName)
	if g == nil {
		return nil, fmt.Errorf("there is no group %s in this host's file", groupName)
	}
	if m.phase == Starting || !m.atRest(g) {
		return nil, ErrBusy
	}
	to, err := m.target(g, host)
	if err != nil {
		return nil, err
	}
	var all []assignment
	for _, s := range g.slots {
		from, named := m.claimant(s), s.Addr == only
		if only.IsValid() && !named && g.Mode != Together || from == to.member {
			continue
		}
		blocked := s.blocked()
		switch o := to.Offer(s.Addr); {
		case (from == nil || blocked) && named:
			return nil, fmt.Errorf("no host holds %s; see vipd why %[1]s", s.Addr)
		case from == nil || blocked:
			continue
		case o == nil:
			return nil, fmt.Errorf("%s cannot take %s: %v", host, s.Addr, Reason{Code: NotConfigured})
		case !o.Reason.IsZero():
			return nil, fmt.Errorf("%s cannot take %s: %v", host, s.Addr, o.Reason)
		case from != m.self && !from.present():
			return nil, fmt.Errorf("%s holds %s, but its daemon does not answer", from.name(), s.Addr)
		}
		all = append(all, assignment{s.Addr, &candidate{member: from}, to})
	}
	if g.Mode == PerNode && len(all) > 0 && len(all)+len(to.addrs) > 1 {
		return nil, fmt.Errorf("group %s gives each host one address, and %s would have %d", g.Name, host, len(all)+len(to.addrs))
	}
	return transfers(all, Moved), nil
}

// target finds the named host, and checks that it would keep what it is given.
func (m *Machine) target(g *group, name string) (*candidate, error) {
	named := slices.DeleteFunc(append([]*member{m.self}, m.members...), func(p *member) bool {
		return p.rec == nil || !strings.EqualFold(p.rec.Name, name)
	})
	if slices.ContainsFunc(named, func(p *member) bool { return p.rec.Name == name && p.present() }) {
		named = slices.DeleteFunc(named, func(p *member) bool { return p.rec.Name != name })
	}
	if len(named) == 0 {
		return nil, fmt.Errorf("there is no member named %s", name)
	}
	named = slices.DeleteFunc(named, func(p *member) bool { return !p.present() })
	switch {
	case len(named) == 0:
		return nil, fmt.Errorf("%s is not running, or does not answer", name)
	case len(named) > 1:
		return nil, fmt.Errorf("%d members are named %s; rename them first", len(named), name)
	}
	r := named[0].standing(g)
	if r == nil {
		return nil, fmt.Errorf("%s cannot take group %s: %v", name, g.Name, Reason{Code: NotConfigured})
	}
	hosts := m.candidates(g)
	if r.Tier >= Barred || r.Tier >= Unfit && slices.ContainsFunc(hosts, func(c *candidate) bool { return c.Tier <= Flapped }) {
		return nil, fmt.Errorf("%s cannot take group %s: %v", name, g.Name, r.Reason)
	}
	return hosts[slices.IndexFunc(hosts, func(c *candidate) bool { return c.member == named[0] })], nil
}

func transfers(all []assignment, why Cause) []Transfer {
	slices.SortFunc(all, func(a, b assignment) int { return a.addr.Compare(b.addr) })
	var out []Transfer
	for _, a := range all {
		i := slices.IndexFunc(out, func(t Transfer) bool { return t.From == a.from.id && t.To == a.to.id })
		if i < 0 {
			i, out = len(out), append(out, Transfer{From: a.from.id, To: a.to.id, Cause: why})
		}
		out[i].Addrs = out[i].Addrs.with(a.addr)
	}
	return out
}

// Stranded lists the groups that a drain of this host would leave with no host,
// or with only unhealthy ones.
func (m *Machine) Stranded() []string {
	var names []string
	for _, g := range m.groups {
		if g.Excluded != "" {
			continue
		}
		others := slices.DeleteFunc(m.candidates(g), func(c *candidate) bool {
			return c.member == m.self || c.Tier > Flapped && g.verdict == Passing
		})
		stuck := slices.ContainsFunc(g.slots, func(s *slot) bool {
			return g.Mode != PerNode && s.claim != nil && s.claim.state.solid() &&
				!slices.ContainsFunc(others, func(c *candidate) bool { return c.accepts(s.Addr) })
		})
		if stuck || len(others) == 0 && g.record.Tier < Barred {
			names = append(names, g.Name)
		}
	}
	return names
}
