package daemon

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/control"
)

// resolve finds the group that a command's argument means, and the address if it is one.
func resolve(p *picture, target string) (group int, addr netip.Addr, err error) {
	if i, ok := p.group(target); ok {
		return i, addr, nil
	}
	text, _, _ := strings.Cut(strings.Trim(target, "[]"), "/")
	addr, err = netip.ParseAddr(text)
	var names []string
	for i, g := range p.Groups {
		if strings.EqualFold(g.Name, target) || slices.ContainsFunc(g.Addresses, func(a election.AddressView) bool { return a.Addr == addr }) {
			return i, addr, nil
		}
		names = append(names, g.Name)
	}
	if err == nil {
		return 0, addr, fmt.Errorf("%s is in no group of this host's file", addr)
	}
	return 0, addr, fmt.Errorf("%q is neither an address nor a group; the groups are %s", target, cmp.Or(list(names), "none"))
}

func explain(p *picture, target string) (control.Why, error) {
	index, only, err := resolve(p, target)
	if err != nil {
		return control.Why{}, err
	}
	g := p.Groups[index]
	why := control.Why{Group: g.Name, Mode: g.Mode}
	addrs := p.addresses(index)
	if only.IsValid() {
		addrs = slices.DeleteFunc(slices.Clone(g.Addresses), func(a election.AddressView) bool { return a.Addr != only })
	}
	holds := make([]int, len(p.Members))
	for _, a := range addrs {
		if a.Holder >= 0 {
			holds[a.Holder]++
		}
	}
	why.Holdings = holdings(p, g, addrs)
	for i := range p.Members {
		st := stand(p, i, index, only)
		st.Holds = holds[i]
		switch {
		case holds[i] > 0 && st.Reason == "":
			st.Text = "holder"
		case holds[i] > 0:
			st.Text = "holder, though " + st.Text
		case st.Reason == "":
			st.Text = runnerUp(p, index, addrs, st.Priority, load(g, i))
		}
		why.Hosts = append(why.Hosts, st)
	}
	slices.SortStableFunc(why.Hosts, func(a, b control.Standing) int { return cmp.Compare(a.Name, b.Name) })
	return why, nil
}

// holdings gathers addresses that share a story. Many addresses move in batches,
// so those that were decided on together count as one move, as long as its slowest.
func holdings(p *picture, g election.GroupView, addrs []election.AddressView) []control.Holding {
	out := []control.Holding{}
	var slowest []election.AddressView // of each holding
	for _, a := range addrs {
		h := control.Holding{Text: vacancy(p, g, a)}
		if a.Holder >= 0 {
			h = control.Holding{Holder: nullable(p.name(a.Holder)), Since: p.since(a), Cause: a.Cause, From: a.From, Text: story(a)}
		}
		i := 0
		for ; i < len(out); i++ {
			o := slowest[i]
			if o.Holder == a.Holder && (a.Holder < 0 && out[i].Text == h.Text ||
				a.Holder >= 0 && o.Cause == a.Cause && o.From == a.From && (o.Age+o.Took-a.Age-a.Took).Abs() < time.Second) {
				break
			}
		}
		if i == len(out) {
			out, slowest = append(out, h), append(slowest, a)
		} else if a.Took > slowest[i].Took {
			out[i].Since, out[i].Text, slowest[i] = h.Since, h.Text, a
		}
		out[i].Addresses = append(out[i].Addresses, a.Addr)
	}
	return out
}

// stand says what, if anything, is against member i.
func stand(p *picture, i, group int, only netip.Addr) control.Standing {
	m := p.Members[i]
	st := control.Standing{Name: p.name(i)}
	if m.State != election.Alive {
		st.Reason = election.Code(m.State)
		st.Text = map[election.MemberState]string{
			election.Silent: "its daemon does not answer", election.Dead: "lost: it does not answer", election.Departed: "stopped",
		}[m.State]
		return st
	}
	r := m.Record.Group(p.Groups[group].Name)
	if only.IsValid() {
		r = m.Record.Lists(only)
	}
	why := election.Reason{Code: election.NotConfigured}
	if r != nil {
		why, st.Eligible, st.Priority = r.Reason, r.Tier < election.Barred, r.Priority
		if o := r.Offer(only); st.Eligible && o != nil && !o.Reason.IsZero() {
			why, st.Eligible = o.Reason, false
		} else if why.IsZero() && !only.IsValid() {
			why = hindrance(r)
		}
	}
	st.Reason, st.Text = why.Code, why.String()
	return st
}

// runnerUp says why a host with nothing against it does not hold the addresses.
func runnerUp(p *picture, group int, addrs []election.AddressView, priority, has int) string {
	g := p.cfg.Groups[group]
	held := slices.IndexFunc(addrs, func(a election.AddressView) bool { return a.Holder >= 0 })
	switch mode := p.Groups[group].Mode; {
	case mode == election.OwnHost:
		return "serves on its own address"
	case mode == election.PerNode && has > 0:
		return "eligible, but it has its one address"
	case mode == election.PerNode:
		return "eligible, and waiting for a free address"
	case held < 0:
		return "eligible"
	}
	holder := p.standing(addrs[held].Holder, g.Name)
	switch {
	case holder != nil && priority < holder.Priority:
		return fmt.Sprintf("eligible, with a lower priority (%d against %d)", priority, holder.Priority)
	case holder != nil && priority > holder.Priority && g.Preempts:
		return fmt.Sprintf("eligible and preferred; it takes over once eligible for %v", g.Preempt)
	case holder != nil && priority > holder.Priority:
		return "eligible and preferred, but the group does not pre-empt"
	case p.Groups[group].Mode == election.Spread && holder != nil && priority == holder.Priority && has+1 < load(p.Groups[group], addrs[held].Holder):
		return "eligible and under-loaded; vipd rebalance would give it its share"
	}
	return "eligible, but a working holder keeps its addresses"
}

// load counts a member's addresses in a group.
func load(g election.GroupView, member int) (n int) {
	for _, a := range g.Addresses {
		if a.Holder == member {
			n++
		}
	}
	return n
}

// story says how a holder came by an address.
func story(a election.AddressView) string {
	from := cmp.Or(a.From, "its last holder")
	var text string
	switch a.Cause {
	case "":
		return "it is being handed over"
	case election.Adopted:
		return "kept across a restart of the daemon"
	case election.Unheld:
		text = "it had no holder, and went to the first candidate in rank"
	case election.HolderLost:
		text = from + " was lost"
	case election.LeaseEnded:
		text = fmt.Sprintf("the daemon on %s stopped answering, and then so did its kernel", from)
	case election.StrangerLeft:
		text = fmt.Sprintf("the machine with MAC %s stopped answering for it", from)
	case election.Moved, election.Rebalanced:
		text = fmt.Sprintf("vipd %s took it from %s", a.Cause, from)
	case election.Preempted:
		text = "pre-empted from " + from
	case election.Regrouped:
		text = fmt.Sprintf("%s handed it over, as the group's mode requires", from)
	default:
		text = fmt.Sprintf("%s handed it over (%s)", from, a.Cause)
	}
	return fmt.Sprintf("%s; took %v", text, rounded(a.Took))
}

func vacancy(p *picture, g election.GroupView, a election.AddressView) string {
	if text := obstacle(p, a); text != "" {
		return text
	}
	if a.Moving || p.self().Phase == election.Starting {
		return "it is being placed"
	}
	for i := range p.Members {
		if r := p.standing(i, g.Name); r != nil && r.Tier < election.Barred && g.Mode == election.PerNode {
			return "spare"
		}
	}
	return "no host is eligible"
}
