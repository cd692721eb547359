package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/gossip"
)

// Each warning is a sentence that holds no clock, so that it reads the same for
// as long as its cause lasts.

func (d *daemon) ownWarnings(p *picture) []string {
	out := d.notes.sentences()
	for _, w := range p.cfg.Warnings {
		out = append(out, sentence(w))
	}
	failures := d.hooks.Failures()
	for _, g := range p.cfg.Groups {
		// With its group or its hooks gone from the file, no later run could clear a failure.
		if failure, failed := failures[g.Name]; failed && len(g.OnAcquire)+len(g.OnRelease) > 0 {
			out = append(out, sentence(fmt.Sprintf("Group %s: %v", g.Name, failure)))
		}
	}
	return out
}

func memberWarnings(p *picture, troubles map[netip.Addr]gossip.Drop) []string {
	var out []string
	named := map[string][]string{}
	for i, m := range p.Members {
		trouble := troubles[m.ID.Addr()]
		delete(troubles, m.ID.Addr())
		switch {
		case m.State == election.Alive:
			named[p.name(i)] = append(named[p.name(i)], m.ID.Addr().String())
		case m.State == election.Departed && trouble != gossip.WrongKey && trouble != gossip.OtherCluster:
		case m.Record != nil || m.Listed && p.self().Phase != election.Starting || trouble == "" && m.Quiet > 3*time.Second:
			out = append(out, absence(m, trouble))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if len(named[name]) > 1 {
			slices.Sort(named[name])
			out = append(out, fmt.Sprintf("Several hosts have the same name %s: %s. Give each its own node.name.", name, list(named[name])))
		}
	}
	strangers := map[gossip.Drop][]string{}
	for _, a := range slices.SortedFunc(maps.Keys(troubles), netip.Addr.Compare) {
		if a.IsValid() {
			strangers[troubles[a]] = append(strangers[troubles[a]], a.String())
		}
	}
	if hosts := strangers[gossip.WrongKey]; hosts != nil {
		out = append(out, fmt.Sprintf("Gossip from %s is dropped: it has the wrong key.", list(hosts)))
	}
	if hosts := strangers[gossip.OtherCluster]; hosts != nil {
		out = append(out, fmt.Sprintf("Gossip from %s is dropped: it is from another cluster.", list(hosts)))
	}
	if p.Unresolved > 0 {
		out = append(out, fmt.Sprintf("%d of the names in cluster.peers do not resolve.", p.Unresolved))
	}
	return out
}

func absence(m election.MemberView, trouble gossip.Drop) string {
	who := "Peer " + m.ID.Addr().String()
	if m.Record != nil {
		who = fmt.Sprintf("Member %s (%s)", m.Record.Name, m.ID.Addr())
	}
	switch {
	case trouble == gossip.WrongKey:
		return who + " has the wrong key: its cluster.key differs from this host's."
	case trouble == gossip.OtherCluster:
		return who + " is in another cluster: its cluster.name differs from this host's."
	case trouble == gossip.Refused:
		return fmt.Sprintf("%s refuses gossip on port %d: vipd is not running there, or a firewall rejects it.", who, m.ID.Port())
	case m.OnWire:
		return fmt.Sprintf("%s is on the network but does not answer gossip: its daemon is stalled, or a firewall blocks port %d (TCP and UDP).", who, m.ID.Port())
	}
	return fmt.Sprintf("%s does not answer gossip: it is down or unreachable, or a firewall blocks port %d (TCP and UDP).", who, m.ID.Port())
}

// differences names each way in which other hosts' files differ from this one's.
func differences(p *picture) []string {
	hosts := map[string][]string{}
	for i, m := range p.Members {
		if i > 0 && m.State == election.Alive {
			for _, d := range differ(p.self(), m.Record) {
				hosts[d] = append(hosts[d], p.name(i))
			}
		}
	}
	var out []string
	for _, d := range slices.Sorted(maps.Keys(hosts)) {
		slices.Sort(hosts[d])
		out = append(out, fmt.Sprintf("The file on %s differs from the one on %s: %s.", list(hosts[d]), p.self().Name, d))
	}
	return out
}

func differ(here, there *election.Record) []string {
	var out []string
	say := func(format string, args ...any) { out = append(out, fmt.Sprintf(format, args...)) }
	if here.Failover != there.Failover {
		say("cluster.failover is %v there and %v here", there.Failover, here.Failover)
	}
	for i := range there.Groups {
		if g := &there.Groups[i]; here.Group(g.Name) == nil {
			say("group %s is only there", g.Name)
		}
	}
	for i := range here.Groups {
		ours := &here.Groups[i]
		theirs := there.Group(ours.Name)
		var theirAddrs election.Set
		if theirs != nil {
			theirAddrs = theirs.Addresses()
		} else {
			say("group %s is missing there", ours.Name)
		}
		if ourAddrs := ours.Addresses(); !slices.Equal(ourAddrs, theirAddrs) {
			elsewhere := map[string][]netip.Addr{}
			for _, a := range except(ourAddrs, theirAddrs) {
				var name string
				if g := there.Lists(a); g != nil {
					name = g.Name
				}
				elsewhere[name] = append(elsewhere[name], a)
			}
			for name, addrs := range elsewhere {
				if name != "" {
					say("%s is in group %s there and in group %s here", brief(election.NewSet(addrs...)), name, ours.Name)
				} else if theirs != nil {
					say("group %s lacks %s there", ours.Name, brief(election.NewSet(addrs...)))
				}
			}
			if extra := slices.DeleteFunc(except(theirAddrs, ourAddrs), func(a netip.Addr) bool { return here.Lists(a) != nil }); len(extra) > 0 {
				say("group %s also has %s there", ours.Name, brief(election.NewSet(extra...)))
			}
		}
		if theirs == nil {
			continue
		}
		if ours.Mode != theirs.Mode {
			say("group %s has mode %s there and %s here", ours.Name, theirs.Mode, ours.Mode)
		}
		for _, key := range termKeys {
			if a, b := ours.Terms[key], theirs.Terms[key]; a != b {
				say("group %s has %s %s there and %s here", ours.Name, key, cmp.Or(b, "unset"), cmp.Or(a, "unset"))
			}
		}
	}
	return out
}

func except(a, b election.Set) []netip.Addr {
	return slices.DeleteFunc(slices.Collect(a.All()), b.Contains)
}

// addressWarnings are about addresses that something keeps vipd from holding alone.
func addressWarnings(p *picture) []string {
	byCause := map[string][]netip.Addr{}
	for i := range p.Groups {
		for _, a := range p.addresses(i) {
			if cause := obstacle(p, a); cause != "" {
				byCause[cause] = append(byCause[cause], a.Addr)
			}
		}
	}
	var out []string
	for cause, addrs := range byCause {
		out = append(out, fmt.Sprintf("%s is not taken: %s.", brief(election.NewSet(addrs...)), cause))
	}
	for _, in := range p.Intruders {
		out = append(out, fmt.Sprintf("Another machine, with MAC %s, announces %s, which this host holds.", in.MAC, in.Addr))
	}
	slices.Sort(out)
	return out
}

func obstacle(p *picture, a election.AddressView) string {
	switch who := p.name(a.BarredBy); {
	case a.Barred.Code == election.OwnAddress:
		return fmt.Sprintf("it is %s's own address, on %s", who, a.Barred.Detail)
	case a.Barred.Code == election.OtherProgram:
		return fmt.Sprintf("another program, such as keepalived, has put it on %s of %s. vipd leaves it alone, and takes over when it is gone", a.Barred.Detail, who)
	case !a.Barred.IsZero():
		return "it is " + a.Barred.String()
	case a.Blocker.IsZero() || a.Holder >= 0:
		return ""
	case a.Defended:
		return fmt.Sprintf("a vipd that this cluster cannot gossip with holds it, on the machine with MAC %s", a.Blocker)
	}
	for i, m := range p.Members {
		if m.Record != nil && m.Record.HasMAC(a.Blocker) {
			return fmt.Sprintf("the kernel of %s, with MAC %s, still answers for it", p.name(i), a.Blocker)
		}
	}
	return fmt.Sprintf("another machine, with MAC %s, answers for it", a.Blocker)
}

func groupWarnings(p *picture, groups []control.Group) []string {
	if p.self().Phase == election.Starting {
		return nil
	}
	var out []string
	for index, g := range groups {
		selected, healthy := false, false
		for i, m := range p.Members {
			if m.Record == nil {
				continue
			}
			r := m.Record.Group(g.Name)
			if r == nil || r.Reason.Code == election.NotSelected {
				continue
			}
			selected = true
			if m.State != election.Alive {
				continue
			}
			healthy = healthy || r.Tier < election.Unfit
			if why := hindrance(r); !why.IsZero() {
				out = append(out, sentence(fmt.Sprintf("Group %s on %s: %v", g.Name, p.name(i), why)))
			}
		}
		switch {
		case !selected:
			out = append(out, fmt.Sprintf("Group %s matches no host (it wants %v). See vipd why %[1]s.", g.Name, p.cfg.Groups[index].Hosts))
		case len(g.Candidates) == 0:
			out = append(out, fmt.Sprintf("Group %s has no eligible host. See vipd why %[1]s.", g.Name))
		case !healthy:
			out = append(out, fmt.Sprintf("Group %s has no healthy host, so an unhealthy one holds it (if_all_fail: hold).", g.Name))
		case len(g.Waiting) > 0 && !slices.ContainsFunc(p.addresses(index), func(a election.AddressView) bool {
			return a.Holder < 0 && obstacle(p, a) == ""
		}):
			out = append(out, fmt.Sprintf("Group %s has too few addresses. Waiting for one: %s.", g.Name, list(g.Waiting)))
		}
	}
	return out
}

// hindrance is what keeps a selected host from serving a group, unless an
// operator asked for it or it passes by itself in a moment.
func hindrance(r *election.GroupRecord) election.Reason {
	reasons := []election.Reason{r.Reason}
	for _, o := range r.Offers {
		reasons = append(reasons, o.Reason)
	}
	for _, why := range reasons {
		switch why.Code {
		case election.NoLinkOnSubnet, election.NoSuchLink, election.LinkDown, election.Disconnected,
			election.Unhealthy, election.HeldBack, election.CannotAdd:
			return why
		}
	}
	return election.Reason{}
}
