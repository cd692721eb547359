package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// checkVoters compares the voters with the rest of the file, so it follows the groups.
func (r *reader) checkVoters() {
	if r.voting.absent && r.voting.fence != nil {
		r.warn(r.voting.fence, "has no effect without cluster.voters")
	}
	if len(r.cfg.Cluster.Voters) == 0 {
		return
	}
	r.refuseVirtualVoters()
	r.checkOwnVote()
	r.warnOfVoterCount()
	r.warnOfShortFence()
}

func (r *reader) refuseVirtualVoters() {
	for _, voter := range r.cfg.Cluster.Voters {
		addr, _ := netip.ParseAddr(voter)
		if c, virtual := r.claimed[addr]; virtual {
			r.fail(r.voting.entries[voter], "give a host's own address, or its name", "%s is a virtual address of group %s", addr, c.group)
		}
	}
}

// checkOwnVote looks at how the list names this host. The file alone does not say what the
// other hosts are called, so each host checks its own entry.
func (r *reader) checkOwnVote() {
	voters, name, bind := r.cfg.Cluster.Voters, strings.ToLower(r.cfg.Node.Name), r.cfg.Cluster.Bind.Addr
	if r.voting.entries[name] != nil {
		if again := r.voting.entries[bind.String()]; again != nil && bind.String() != name {
			r.fail(again, "list each host once, since it has one vote", "%s is this host's cluster.bind, and the list has its name %s too", bind, name)
		}
		return
	}
	near := slices.IndexFunc(voters, func(voter string) bool { return !isAddress(voter) && differByDomain(voter, name) })
	switch {
	case near >= 0:
		r.warn(r.voting.entries[voters[near]], "%s is not this host, whose name is %s; if it should be, write that name here, or set node.name",
			voters[near], r.cfg.Node.Name)
	case !r.cfg.HasQuorum() && !slices.ContainsFunc(voters, isAddress):
		// A witness has no such group either, but it is in the list.
		r.warn(r.voting.list, "has no effect on this host, since %s is not a voter and no group has quorum: true; add one of the two, or delete the list",
			r.cfg.Node.Name)
	}
}

func isAddress(voter string) bool {
	_, err := netip.ParseAddr(voter)
	return err == nil
}

func (r *reader) warnOfVoterCount() {
	switch n := len(r.cfg.Cluster.Voters); {
	case n == 1:
		r.warn(r.voting.list, "has one voter, so no group with a quorum is served while that host is down; list three hosts")
	case n == 2:
		r.warn(r.voting.list, "has two voters, so no group with a quorum is served while either is down; add a third host as a witness, which needs no group")
	case n%2 == 0:
		r.warn(r.voting.list, "%d voters survive no more failures than %d, and an even split leaves no majority; add or remove one", n, n-1)
	}
}

// warnOfShortFence spares a witness, whose own fence is never used.
func (r *reader) warnOfShortFence() {
	c := r.cfg.Cluster
	if c.Fence >= c.Failover || !r.cfg.HasQuorum() {
		return
	}
	at, advice := r.voting.fence, "lower cluster.failover"
	if at == nil {
		at = r.voting.list
	}
	if c.Failover <= longestFence {
		advice = "set cluster.fence to " + formatDuration(c.Failover) + ", or " + advice
	}
	r.warn(at, "a fence of %s is shorter than cluster.failover (%s), so a holder gives up its addresses in an outage that is too short for a failover; %s",
		formatDuration(c.Fence), formatDuration(c.Failover), advice)
}

// ReloadWarnings are about the step from old to next, where each file is right by itself.
func ReloadWarnings(old, next *Config) (warnings []string) {
	before, after := old.Cluster.Voters, next.Cluster.Voters
	changed := len(without(before, after)) + len(without(after, before))
	if len(before) > 0 && len(after) > 0 && changed > 1 {
		warnings = append(warnings, fmt.Sprintf("cluster.voters: %d voters are added or removed at once, so groups with a quorum may have no holder until every host has the new list; "+
			"to avoid that, add or remove one voter at a time, and reload every host after each step", changed))
	}
	for _, g := range next.Groups {
		if !g.Quorum && slices.ContainsFunc(old.Groups, func(o Group) bool { return o.Name == g.Name && o.Quorum }) {
			warnings = append(warnings, fmt.Sprintf("groups.%s: quorum is no longer set, so this host may serve the group with no votes, and the hosts that still have it will not serve it", g.Name))
		}
	}
	return warnings
}
