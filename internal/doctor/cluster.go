package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
)

// checkCluster is about what only a member can know.
func (e *exam) checkCluster() {
	if e.status == nil {
		e.skip("Whether the hosts' files differ, and how many candidates each group has: that needs a running daemon.")
		if e.cfg != nil && len(e.cfg.Cluster.Peers) == 0 {
			e.checkAlone()
		}
		return
	}
	if e.cfg != nil {
		if what := e.unapplied(); what != "" {
			e.add(Warning, NotReloaded, fmt.Sprintf("The running daemon and %s differ in %s.", e.Config, what),
				"See the difference with vipd reload --dry-run, and apply it with vipd reload.")
		}
	}
	for _, g := range e.status.Groups {
		fix := fmt.Sprintf("Run vipd why %s to see what rules each host out. ", g.Name)
		switch len(g.Candidates) {
		case 0:
			e.add(Broken, NoCandidate, fmt.Sprintf("Group %s has no candidate, so no host serves it.", g.Name),
				fix+"Mend that, or change the group's role, nodes or selector.")
		case 1:
			e.add(Warning, OneCandidate, fmt.Sprintf("Group %s has only one candidate, %s, so it cannot fail over.", g.Name, g.Candidates[0]),
				fix+"Make a second host eligible.")
		}
	}
	for _, w := range e.status.Warnings {
		e.relay(w)
	}
}

// checkAlone only warns, because hosts that list this one may still join it.
func (e *exam) checkAlone() {
	for _, g := range e.cfg.Groups {
		if why := g.Hosts.Explain(e.cfg.Node); why != "" {
			e.add(Warning, NoCandidate, fmt.Sprintf("Group %s does not select this host (%s), and the file lists no peers.", g.Name, why),
				"Set node.role or node.labels to match, or list the group's hosts in cluster.peers.")
		}
	}
}

// unapplied names a difference between the file and what status shows. Asking the
// daemon for a dry run would be exact, but could make it load kernel modules.
func (e *exam) unapplied() string {
	st := e.status
	if st.Node != e.cfg.Node.Name {
		return "node.name"
	}
	if !slices.ContainsFunc(st.Members, func(m control.Member) bool { return m.Name == st.Node && slices.Equal(m.Roles, e.cfg.Node.Roles) }) {
		return "node.role"
	}
	if !slices.EqualFunc(st.Groups, e.cfg.Groups, func(a control.Group, b config.Group) bool { return a.Name == b.Name }) {
		return "their groups"
	}
	for i, g := range e.cfg.Groups {
		running := map[netip.Addr]bool{}
		for _, a := range st.Groups[i].Addresses {
			running[a.Address] = true
		}
		same := string(g.Mode) == string(st.Groups[i].Mode)
		for _, a := range g.Addresses {
			same = same && (running[a.Addr] || a.FromBlock) // a block loses its first and last
			delete(running, a.Addr)
		}
		if !same || len(running) > 0 {
			return "group " + g.Name
		}
	}
	return ""
}

// relayed sorts the daemon's warnings by a phrase in them. The first match wins.
// One with no kind says what doctor finds by itself.
var relayed = []struct {
	phrase   string
	severity Severity
	kind     Kind
	fix      string
}{
	{phrase: "matches no host"},
	{phrase: "has no eligible host"},
	{phrase: "in cluster.peers do not resolve"},
	{"differs from the one on", Broken, FilesDiffer, "Put the same file on all hosts, and run vipd reload on each. Only node, priorities, links, checks and hooks may differ."},
	{"have the same name", Broken, SameName, "Change the host name or node.name on all but one, and run vipd reload there."},
	{"a vipd that this cluster cannot gossip with", Broken, Stranger, "If that host belongs in this cluster, mend its gossip. If not, take the address out of one of the two clusters."},
	{"nother machine, with MAC", Broken, Stranger, strangerFix},
	{"is not taken", Broken, AddressInUse, inUseFix},
	{"has the wrong key", Warning, WrongKey, "Give that host this cluster's key, or take this host out of its cluster.peers."},
	{"another cluster", Warning, OtherCluster, "Give that host this cluster's name, or take this host out of its cluster.peers."},
	{"refuses gossip on port", Broken, PeerStopped, stoppedFix},
	{"is on the network but does not answer gossip", Broken, GossipBlocked, "Allow the gossip port, TCP and UDP, in the firewalls of both hosts, and run vipd doctor on that one."},
	{"does not answer gossip", Broken, Unreachable, "Check that it is up, and that the gossip port, TCP and UDP, is open between the hosts."},
	{"has no healthy host", Broken, UnfitHost, "Mend the service that the checks look at. vipd why shows what each check said."},
	{"has too few addresses", Warning, UnfitHost, "Add addresses to the group, or select fewer hosts."},
	{"no live backend", Broken, NoBackend, "Start the backends. vipd status shows why each one is out."},
	{"not forwarded as configured", Broken, Daemon, daemonFix},
	{"last reload failed", Broken, NotReloaded, "Mend what vipd check reports, then run vipd reload."},
	{"restart is needed", Warning, NotReloaded, "Run systemctl restart vipd. No address moves."},
}

const (
	inboundFix = "It does answer doctor, so the fault may be on the way in: allow the gossip port, TCP and UDP, in this host's firewall, and run vipd doctor on that host."
	daemonFix  = "Remove the cause that it names; journalctl -u vipd has more. The daemon tries again by itself."
)

func (e *exam) relay(warning string) {
	if e.reported(warning) {
		return
	}
	// These come first, because they quote a script's output, which may hold any phrase.
	for _, g := range e.status.Groups {
		switch {
		case strings.HasPrefix(warning, "Group "+g.Name+" on "):
			e.add(Warning, UnfitHost, warning, "Run vipd doctor on that host, and vipd why "+g.Name+" on any.")
			return
		case strings.HasPrefix(warning, "Group "+g.Name+": on_"):
			e.add(Warning, Hook, warning, "Mend the command, and run it by hand: vipd does not run it again until the next move.")
			return
		}
	}
	if strings.HasPrefix(warning, e.Config+":") {
		e.add(Warning, BadFile, warning, "That is about the file as the daemon last read it. Run vipd check, then vipd reload.")
		return
	}
	for _, r := range relayed {
		if !strings.Contains(warning, r.phrase) {
			continue
		}
		if strings.Contains(r.phrase, " gossip") && isAbout(warning, e.workingPeers) {
			e.add(Broken, GossipBlocked, warning, inboundFix)
		} else if r.kind != "" {
			e.add(r.severity, r.kind, warning, r.fix)
		}
		return
	}
	e.add(Warning, Daemon, warning, daemonFix)
}

// isAbout says whether a warning is about the absence of one of the hosts.
func isAbout(warning string, hosts []netip.Addr) bool {
	words := strings.FieldsFunc(warning, func(r rune) bool { return strings.ContainsRune(" ()", r) })
	return (strings.HasPrefix(warning, "Member ") || strings.HasPrefix(warning, "Peer ")) &&
		slices.ContainsFunc(hosts, func(a netip.Addr) bool { return slices.Contains(words, a.String()) })
}

// reported says whether a finding of doctor's own covers a warning.
func (e *exam) reported(warning string) bool {
	same := func(own string) bool { return strings.HasPrefix(warning, strings.Join(strings.Fields(own), " ")) }
	if isAbout(warning, e.failedPeers) || slices.ContainsFunc(e.fileWarnings, same) {
		return true
	}
	for _, g := range e.Groups {
		for _, o := range g.Offers {
			if linkFault(o.Reason.Code) && warning == fmt.Sprintf("Group %s on %s: %v.", g.Name, e.status.Node, o.Reason) {
				return true
			}
		}
	}
	return e.NoGossip != nil && strings.EqualFold(warning, e.NoGossip.Error()+".") ||
		slices.ContainsFunc(e.answerers, func(mac election.MAC) bool { return strings.Contains(warning, mac.String()) })
}
