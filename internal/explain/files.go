package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// fileProblems names each way in which other hosts' files differ from this one's.
func fileProblems(snap *snapshot.Snapshot) []problem.Problem {
	hosts := map[string][]string{}
	for i, m := range snap.Members {
		if i > 0 && m.State == election.Alive {
			for _, d := range differences(snap, i) {
				hosts[d] = append(hosts[d], snap.Name(i))
			}
		}
	}
	var out []problem.Problem
	for _, d := range slices.Sorted(maps.Keys(hosts)) {
		slices.Sort(hosts[d])
		out = append(out, problem.New(problem.FilesDiffer, problem.OfNames(hosts[d]),
			"The file on %s differs from the one on %s: %s.", prose.List(hosts[d]), snap.Self().Name, d))
	}
	for _, g := range snap.Config.Groups {
		out = append(out, differingChecks(snap, g.Name)...)
	}
	return append(out, unmatchedPriorities(snap)...)
}

// differingChecks compares the group's hosts with each other, so that a host which the
// group does not select says the same.
func differingChecks(snap *snapshot.Snapshot, group string) []problem.Problem {
	hosts := map[string][]string{}
	for i, m := range snap.Members {
		if m.State != election.Alive {
			continue
		}
		if kinds, known := settings.Checks(m.Record, group); known {
			hosts[kinds] = append(hosts[kinds], snap.Name(i))
		}
	}
	if len(hosts) < 2 {
		return nil
	}
	var parts []string
	for _, kinds := range slices.Sorted(maps.Keys(hosts)) {
		slices.Sort(hosts[kinds])
		parts = append(parts, kinds+" on "+prose.List(hosts[kinds]))
	}
	return []problem.Problem{problem.New(problem.ChecksDiffer, group, "The checks of group %s differ: %s.", group, strings.Join(parts, "; "))}
}

// heardEveryone reports whether this host knows the name of every peer.
func heardEveryone(snap *snapshot.Snapshot) bool {
	unheard := func(m election.MemberView) bool { return m.Record == nil }
	return !snap.Starting() && snap.Unresolved == 0 && !slices.ContainsFunc(snap.Members, unheard)
}

// unmatchedPriorities says nothing while a name may be that of a peer not heard yet.
func unmatchedPriorities(snap *snapshot.Snapshot) []problem.Problem {
	if !heardEveryone(snap) {
		return nil
	}
	isMember := func(name string) bool {
		return slices.ContainsFunc(snap.Members, func(m election.MemberView) bool { return strings.EqualFold(m.Record.Name, name) })
	}
	var out []problem.Problem
	for _, g := range snap.Config.Groups {
		if names := slices.DeleteFunc(slices.Clone(g.PriorityHosts), isMember); len(names) > 0 {
			out = append(out, problem.New(problem.PriorityUnmatched, g.Name,
				"The priority of group %s names %s, and no member is called that.", g.Name, prose.List(names)))
		}
	}
	return out
}

func differences(snap *snapshot.Snapshot, member int) []string {
	here, there := snap.Self(), snap.Members[member].Record
	var out []string
	say := func(format string, args ...any) { out = append(out, fmt.Sprintf(format, args...)) }
	if here.Failover != there.Failover {
		say("cluster.failover is %v there and %v here", there.Failover, here.Failover)
	}
	for i := range there.Groups {
		if g := &there.Groups[i]; here.Group(g.Name) == nil && !mayLack(snap, 0, g) {
			say("group %s is only there", g.Name)
		}
	}
	for i := range here.Groups {
		ours := &here.Groups[i]
		theirs := there.Group(ours.Name)
		var theirAddrs election.Set
		if theirs != nil {
			theirAddrs = theirs.Addresses()
		} else if !mayLack(snap, member, ours) {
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
					say("%s is in group %s there and in group %s here", prose.Addresses(election.NewSet(addrs...)), name, ours.Name)
				} else if theirs != nil {
					say("group %s lacks %s there", ours.Name, prose.Addresses(election.NewSet(addrs...)))
				}
			}
			if extra := slices.DeleteFunc(except(theirAddrs, ourAddrs), func(a netip.Addr) bool { return here.Lists(a) != nil }); len(extra) > 0 {
				say("group %s also has %s there", ours.Name, prose.Addresses(election.NewSet(extra...)))
			}
		}
		if theirs == nil {
			continue
		}
		if ours.Mode != theirs.Mode {
			say("group %s has mode %s there and %s here", ours.Name, theirs.Mode, ours.Mode)
		}
		if ours.Quorum != theirs.Quorum && !isUnfenced(snap, member) && fencedElsewhere(snap, ours) == nil {
			say("group %s has quorum %t there and %t here", ours.Name, theirs.Quorum, ours.Quorum)
		}
		if how := settings.PrimaryDiffers(here, there, ours.Name); how != "" {
			say("group %s has %s", ours.Name, how)
		}
		for _, key := range settings.TermKeys {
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
