package control

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"strings"

	"vipd/internal/problem"
)

// After an upgrade, the command may talk to a daemon of the first release, which
// sends warnings and no problems. Its words can no longer change, so they are safe
// to read. Nothing else reads a warning's text, and a new kind needs no line here.

// UnmarshalJSON reads a status, and fills in Problems if the daemon sent none.
func (s *Status) UnmarshalJSON(data []byte) error {
	type fields Status // without this method
	*s = Status{}
	if err := json.Unmarshal(data, (*fields)(s)); err != nil {
		return err
	}
	if s.Problems == nil {
		s.Problems = legacyProblems(s.Warnings)
	}
	return nil
}

// legacyForm is how one of the first release's warnings starts. A warning may go on
// to quote a script or a file, so only its start counts.
type legacyForm struct {
	kind  problem.Kind
	start string // a regular expression; its groups are the parts of the subject
}

const (
	legacyPeer      = `(?:Peer |Member \S+ \()([^ )]+)\)? `
	legacyNotTaken  = `(?P<list>\S+(?: and \d+ more)?) is not taken: `
	legacyGroupOn   = `Group (\S+) on (\S+): `
	legacyGroupPort = `Port (?P<port>\S+) of group (\S+) `
)

// The first match wins.
var legacyForms = []legacyForm{
	{problem.NoGossipAddress, `cluster\.bind is |This host has no link or route `},
	{problem.LinksNotListed, `List `},
	{problem.LinkNotHeard, `Listen for ARP and NDP `},
	{problem.ReloadFailed, `The last reload failed`},
	{problem.RestartNeeded, `A restart is needed `},
	{problem.StateTooNew, `The state file .+? has format \d+, from a later release`},
	{problem.StateWasCorrupt, `The state file .+? was corrupt `},
	{problem.StateNotRead, `Cannot read the state file|The state file `},
	{problem.StateNotWritten, `Cannot write the state file`},
	{problem.EgressFailed, `Cannot set up egress`},
	{problem.MetricsNotServed, `This host does not serve metrics`},
	{problem.DNSNotServed, `This host does not answer DNS`},
	{problem.PeersUnresolved, `\d+ of the names in cluster\.peers `},

	{problem.PeerWrongKey, legacyPeer + `has the wrong key`},
	{problem.PeerOtherCluster, legacyPeer + `is in another cluster`},
	{problem.PeerRefuses, legacyPeer + `refuses gossip`},
	{problem.PeerSilent, legacyPeer + `is on the network but`},
	{problem.PeerUnreachable, legacyPeer + `does not answer gossip`},
	{problem.GossipWrongKey, `Gossip from (?P<list>.+?) is dropped: it has the wrong key`},
	{problem.GossipOtherCluster, `Gossip from (?P<list>.+?) is dropped: it is from another cluster`},
	{problem.SameName, `Several hosts have the same name (\S+): `},
	{problem.FilesDiffer, `The file on (?P<list>.+?) differs from the one on `},

	{problem.OwnAddress, legacyNotTaken + `it is \S+ own address`},
	{problem.OtherProgram, legacyNotTaken + `another program`},
	{problem.ReservedAddress, legacyNotTaken + `it is the network or broadcast address`},
	{problem.OtherVipdHolds, legacyNotTaken + `a vipd that`},
	{problem.MemberAnswers, legacyNotTaken + `the kernel of`},
	{problem.StrangerAnswers, legacyNotTaken + `another machine`},
	{problem.StrangerAnnounces, `Another machine, with MAC \S+ announces (\S+),`},

	{problem.NoHostSelected, `Group (\S+) matches no host`},
	{problem.NoHostEligible, `Group (\S+) has no eligible host`},
	{problem.NoHostHealthy, `Group (\S+) has no healthy host`},
	{problem.TooFewAddresses, `Group (\S+) has too few addresses`},
	{problem.HookFailed, `Group (\S+): on_`},
	{problem.NoLinkOnSubnet, legacyGroupOn + `no link on the subnet`},
	{problem.NoSuchLink, legacyGroupOn + `no Ethernet link`},
	{problem.LinkDown, legacyGroupOn + `link `},
	{problem.Disconnected, legacyGroupOn + `disconnected`},
	{problem.Unhealthy, legacyGroupOn + `unhealthy`},
	{problem.HeldBack, legacyGroupOn + `held back`},
	{problem.CannotAdd, legacyGroupOn + `cannot add`},

	{problem.NoLiveBackend, legacyGroupPort + `has no live backend`},
	{problem.NoLiveBackend, `\d+ more ports have no live backend`},
	{problem.IPVSServiceTaken, legacyGroupPort + `is not balanced by vipd`},
	{problem.PersistenceUnsupported, legacyGroupPort + `is also a backend`},
	{problem.ForwardingFailed, `Ports are not forwarded as configured`},
	{problem.SysctlNotSet, `Backends on other hosts may be out of reach`},
	{problem.ModulesUnused, `balancer\.modules has no effect`},
	{problem.CountersIncomplete, `The ports' counters are incomplete`},

	{problem.FileWarning, `\S+: `}, // a path, and perhaps a line
}

func legacyProblems(warnings []string) []problem.Problem {
	// Compiled here, so that the daemon, which never reads a status, does not keep them.
	patterns := make([]*regexp.Regexp, len(legacyForms))
	for i, form := range legacyForms {
		patterns[i] = regexp.MustCompile(`^(?:` + form.start + `)`)
	}
	problems := []problem.Problem{}
	for _, text := range warnings {
		p := problem.Problem{Kind: problem.Unknown, Text: text}
		for i, pattern := range patterns {
			if match := pattern.FindStringSubmatch(text); match != nil {
				p.Kind, p.Subject = legacyForms[i].kind, legacySubject(pattern, match[1:])
				break
			}
		}
		problems = append(problems, p)
	}
	return problems
}

func legacySubject(pattern *regexp.Regexp, parts []string) string {
	switch {
	case pattern.SubexpIndex("list") >= 0:
		return problem.OfNames(legacyList(parts[0]))
	case pattern.SubexpIndex("port") >= 0:
		return parts[1] + "/" + parts[0]
	}
	return strings.Join(parts, "/")
}

// legacyList reads "a, b and c", or ranges of addresses. What a long list leaves
// out, as in "and 3 more", is lost.
func legacyList(text string) []string {
	if strings.HasSuffix(text, " more") {
		text = text[:max(0, strings.LastIndex(text, " and "))]
	}
	var items []string
	for item := range strings.SplitSeq(strings.NewReplacer(", ", ",", " and ", ",").Replace(text), ",") {
		items = append(items, expandRange(item)...)
	}
	return items
}

// maxRange is far more addresses than a file can have.
const maxRange = 1 << 20

// expandRange writes out FIRST-LAST, and leaves anything else as it is.
func expandRange(item string) []string {
	from, to, _ := strings.Cut(item, "-")
	first, firstErr := netip.ParseAddr(from)
	last, lastErr := netip.ParseAddr(to)
	if firstErr != nil || lastErr != nil {
		return []string{item}
	}
	var all []string
	for a := first; a.IsValid() && !last.Less(a) && len(all) < maxRange; a = a.Next() {
		all = append(all, a.String())
	}
	return all
}
