package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/kube"
	"vipd/internal/order"
	"vipd/internal/prose"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// Why says where the addresses of a group or a Service are, or one address, and for each
// host why it holds them or does not.
func Why(snap *snapshot.Snapshot, target string) (control.Why, error) {
	t, err := snap.Resolve(target)
	if err != nil {
		return control.Why{}, askElsewhere(snap, target, err)
	}
	if t.Group == snapshot.NoGroup {
		return control.Why{Services: servicesOf(snap, t), Holdings: []control.Holding{}, Hosts: []control.Standing{}}, nil
	}
	g := snap.Groups[t.Group]
	spec := snap.Config.Groups[t.Group]
	why := control.Why{Group: g.Name, Mode: g.Mode, Routed: spec.Routed, Failover: groupFailover(snap, g.Name), Services: servicesOf(snap, t)}
	why.Quorum = quorumOf(snap, t.Group)
	addrs := snap.Addresses(t.Group)
	var only netip.Addr // of a Service's two, the first speaks for both
	if t.Addrs != nil {
		only, addrs = t.Addrs[0], slices.DeleteFunc(slices.Clone(g.Addresses), func(a election.AddressView) bool { return !t.Covers(a.Addr) })
	}
	holds := make([]int, len(snap.Members))
	for _, a := range addrs {
		for _, member := range snapshot.Holders(a) {
			holds[member]++
		}
	}
	why.Holdings, why.Extras = holdings(snap, g, addrs), extrasOf(snap, t.Group, t.Covers)
	rules := settings.Group(spec, snap.Config, snap.Kube.Node)
	needsEndpoint := only.IsValid() && slices.ContainsFunc(why.Services, func(s kube.Service) bool { return s.Local })
	for i, m := range snap.Members {
		st := standing(snap, i, t.Group, only)
		if st.Holds = holds[i]; needsEndpoint && st.Reason == "" && !hasEndpoint(m, g.Name, only) {
			st.Reason, st.Text = election.NoEndpoint, election.Reason{Code: election.NoEndpoint}.String()
		}
		switch {
		case st.Reason == "" && slices.Contains(g.Primaries, i):
			st.Text = describePrimary(g, holds[i] > 0)
		case holds[i] == 0 && slices.Contains(g.Primaries, i):
			st.Text = "passes the checks, but " + st.Text
		case holds[i] > 0 && st.Reason == "":
			st.Text = "holder"
		case holds[i] > 0:
			st.Text = "holder, though " + st.Text
		case st.Reason == "":
			st.Text = snap.ExplainPlacement(rules, i, only)
		case spec.Quorum && onlyWitnesses(snap, i, st.Reason):
			st.Text = "only votes; " + st.Text
		case st.Reason == election.NoEndpoint, st.Eligible && isDeadLink(st.Reason) && g.Mode == election.Together:
			st.Text += ", so it is a last resort"
		}
		if r := snap.Standing(i, g.Name); r != nil && r.Lowered > 0 {
			st.Lowered, st.Text = r.Lowered, st.Text+"; "+describeLowering(r)
		}
		why.Hosts = append(why.Hosts, st)
	}
	order.Stable(why.Hosts, func(a, b control.Standing) int { return cmp.Compare(a.Name, b.Name) })
	return why, nil
}

// holdings gathers addresses that share an explanation. Many addresses move in batches,
// so those that were decided on together count as one move, as long as its slowest.
func holdings(snap *snapshot.Snapshot, g election.GroupView, addrs []election.AddressView) []control.Holding {
	if g.Mode == election.Anycast {
		return sharedHoldings(snap, g, addrs)
	}
	routed := isRouted(snap, g.Name)
	out := []control.Holding{}
	var slowest []election.AddressView // of each holding
	free, limit := vacanciesOf(snap, g), vacancyLimit(snap, g.Name, placingTime(snap))
	for _, a := range addrs {
		var h control.Holding
		if a.Holder < 0 {
			h.Text = describeVacancy(snap, g, a, free, limit)
		} else {
			h = control.Holding{Holder: control.NameOrNull(snap.Name(a.Holder)), Since: snap.HeldSince(a), Cause: a.Cause, From: a.From}
			h.Metric, h.Text = a.Metric, describeArrival(a, routed)
			if h.Pinned = a.Pinned; a.Pinned {
				h.Text += ". An operator put it there, so pre-emption leaves it until vipd rebalance"
			}
		}
		i := 0
		for ; i < len(out); i++ {
			sameVacancy := a.Holder < 0 && slowest[i].Holder < 0 && out[i].Text == h.Text
			if sameVacancy || a.Holder >= 0 && sameMove(slowest[i], a) {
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

// sameMove reports whether two held addresses came to their holder together.
func sameMove(a, b election.AddressView) bool {
	sameWay := a.Holder == b.Holder && a.Cause == b.Cause && a.From == b.From && a.Pinned == b.Pinned && a.Metric == b.Metric
	decidedApart := (a.Age + a.Took - b.Age - b.Took).Abs()
	return sameWay && decidedApart < time.Second
}

// standing says what, if anything, is against member i.
func standing(snap *snapshot.Snapshot, i, group int, only netip.Addr) control.Standing {
	m := snap.Members[i]
	st := control.Standing{Name: snap.Name(i)}
	if m.State != election.Alive {
		st.Reason = election.Code(m.State)
		st.Text = map[election.MemberState]string{
			election.Silent: "its daemon does not answer", election.Dead: "lost: it does not answer", election.Departed: "stopped",
		}[m.State]
		return st
	}
	r := m.Record.Group(snap.Groups[group].Name)
	if only.IsValid() {
		r = m.Record.Lists(only)
	}
	why := election.Reason{Code: election.NotConfigured}
	if r != nil {
		why, st.Eligible, st.Priority = r.Reason, r.Tier < election.Barred, r.Priority
		if o := r.Offer(only); st.Eligible && o != nil && !o.Reason.IsZero() {
			why, st.Eligible = o.Reason, false
		} else if why.IsZero() && !only.IsValid() {
			why = groupFault(r)
		}
	}
	st.Reason, st.Text = why.Code, why.String()
	return st
}

func isRouted(snap *snapshot.Snapshot, group string) bool {
	i, found := snap.GroupIndex(group)
	return found && snap.Config.Groups[i].Routed
}

func hasQuorum(snap *snapshot.Snapshot, group string) bool {
	i, found := snap.GroupIndex(group)
	return found && snap.Config.Groups[i].Quorum
}

// describeArrival says how a holder came by an address.
func describeArrival(a election.AddressView, routed bool) string {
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
		if routed {
			text = fmt.Sprintf("the daemon on %s stopped answering for most of its lease", from)
		}
	case election.StrangerLeft:
		text = fmt.Sprintf("the machine with MAC %s stopped answering for it", from)
	case election.Moved, election.Rebalanced:
		text = fmt.Sprintf("vipd %s took it from %s", a.Cause, from)
	case election.Preempted:
		text = "pre-empted from " + from
	case election.Outranked:
		text = fmt.Sprintf("%s gave way, as a weighted check had lowered its priority", from)
	case election.Cause(election.BackingOff):
		text = fmt.Sprintf("%s handed it over, as its service had failed", from)
	case election.Cause(election.NoSession):
		text = fmt.Sprintf("%s handed it over, as it had no BGP session", from)
	case election.Cause(election.NoQuorum):
		text = from + " lost its votes"
	case election.Cause(election.UnfencedHost):
		text = from + " gave it up, as another host could not be fenced"
	case election.Regrouped:
		text = fmt.Sprintf("%s handed it over, as the group's mode requires", from)
	default:
		text = fmt.Sprintf("%s handed it over (%s)", from, a.Cause)
	}
	return fmt.Sprintf("%s; took %v", text, prose.Rounded(a.Took))
}

// describeVacancy says why an address has no holder. limit is the vacancyLimit.
func describeVacancy(snap *snapshot.Snapshot, g election.GroupView, a election.AddressView, free vacancies, limit time.Duration) string {
	if o, found := obstacleTo(snap, a); found {
		return o.text
	}
	if hasQuorum(snap, g.Name) {
		if text := describeRefusal(snap, g.Name); text != "" {
			return text
		}
	}
	awaited := a.Vacant > 0 && free.hasTaker(a.Addr)
	overdue := awaited && a.Vacant > limit && !snap.Starting()
	switch {
	case overdue && a.Moving:
		return "a host is taking it, and is long overdue"
	case overdue:
		return "a host is eligible, but none has taken it"
	case awaited || a.Moving || snap.Starting():
		return "it is being placed"
	case g.Mode != election.PerNode && free.stranded(a.Addr):
		if isRouted(snap, g.Name) {
			return "no candidate has a BGP session in its family"
		}
		return "no candidate has a working link for it"
	}
	for i := range snap.Members {
		if r := snap.Standing(i, g.Name); r != nil && r.Tier < election.Barred && g.Mode == election.PerNode {
			return "spare"
		}
	}
	if index, _ := snap.GroupIndex(g.Name); snap.Config.Groups[index].Primary && len(g.Primaries) == 0 {
		return "no host is the primary"
	}
	return "no host is eligible"
}
