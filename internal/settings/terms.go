package settings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/config"
)

// These terms are not in TermKeys, because a host of the first release sends none of them.
const (
	// primaryTerm marks a group with primary: true.
	primaryTerm = "primary"
	// checksTerm has the kinds of a group's checks, on a host that the group selects.
	checksTerm = "checks"
	// dnsTerm is about the host, so only its first group has it. It is there even with
	// no name server, and so tells a host with no checks from one that does not say.
	dnsTerm = "dns"
	noDNS   = "off"
	// nodeTerm is the host's Node, in a pool.
	nodeTerm = "node"
)

// checkKinds leaves out targets and timings, which may rightly differ between hosts.
func checkKinds(checks []config.Check) string {
	var kinds []string
	for _, c := range checks {
		kind := string(c.Kind)
		if c.Weight > 0 {
			kind += fmt.Sprintf(" (weight %d)", c.Weight)
		} else if c.Holding {
			kind += " (holding)"
		}
		kinds = append(kinds, kind)
	}
	slices.Sort(kinds)
	return shorten(strings.Join(kinds, "+"))
}

func describeDNS(d config.DNS) string {
	if d.Listen == "" {
		return noDNS
	}
	return d.Listen + " " + zoneTerm(d.Zone)
}

func zoneTerm(zone string) string { return shorten(strings.ToLower(strings.TrimSuffix(zone, "."))) }

func ofFirstRelease(r *election.Record) bool {
	return len(r.Groups) > 0 && r.Groups[0].Terms[dnsTerm] == ""
}

// TakesConnections reports whether a member wants the lists of connections of one of its groups.
func TakesConnections(r *election.Record, group string) bool {
	return !ofFirstRelease(r) && r.Group(group).Terms[connectionsTerm] != string(config.Leave)
}

// KeepsConnections reports whether a member's file has a group, with connections: keep.
func KeepsConnections(r *election.Record, group string) bool {
	g := r.Group(group)
	return g != nil && g.Terms[connectionsTerm] == string(config.Keep)
}

// Checks describes a member's checks in a group, such as "exec+tcp" or "none". known
// is false if the group does not select the member, or its release does not say.
func Checks(r *election.Record, group string) (kinds string, known bool) {
	g := r.Group(group)
	if g == nil || g.Reason.Code == election.NotSelected || ofFirstRelease(r) {
		return "", false
	}
	return cmp.Or(g.Terms[checksTerm], "none"), true
}

// PrimaryDiffers says how two hosts' files differ on a group's primary key, or is empty. A host of the
// first release has no such key, and comes closest with if_all_fail: release, which is in TermKeys.
func PrimaryDiffers(here, there *election.Record, group string) string {
	ours, theirs := here.Group(group).Terms, there.Group(group).Terms
	if ours[primaryTerm] == theirs[primaryTerm] {
		return ""
	}
	holdsWhileFailing := ours["if_all_fail"] != theirs["if_all_fail"]
	switch {
	case ofFirstRelease(there) && holdsWhileFailing:
		return "primary true here, and the vipd there is too old for that key, so a standby there may hold it"
	case ofFirstRelease(there):
		return ""
	case ours[primaryTerm] == "" && holdsWhileFailing:
		return "primary true there and unset here, so a standby here may hold it"
	case ours[primaryTerm] == "":
		return "primary true there and unset here"
	case holdsWhileFailing:
		return "primary unset there and true here, so a standby there may hold it"
	}
	return "primary unset there and true here"
}

// NodeName is the name of a member's Node. The member's file must have the pool.
func NodeName(r *election.Record, pool string) string {
	return cmp.Or(r.Group(pool).Terms[nodeTerm], strings.ToLower(r.Name))
}

// Class is a member's kubernetes.class, in a form for comparing, if its file has a pool.
func Class(r *election.Record) (class string, hasPool bool) {
	if i := slices.IndexFunc(r.Groups, func(g election.GroupRecord) bool { return g.Pool }); i >= 0 {
		return r.Groups[i].Terms[classTerm], true
	}
	return "", false
}

// DNSListen is a member's dns.listen, or empty if it does not answer for the groups of
// our zone. One whose release does not say is taken to have our settings.
func DNSListen(r *election.Record, ours config.DNS) string {
	if ofFirstRelease(r) {
		return ours.Listen
	}
	if len(r.Groups) == 0 {
		return ""
	}
	listen, zone, on := strings.Cut(r.Groups[0].Terms[dnsTerm], " ")
	if !on || zone != zoneTerm(ours.Zone) {
		return ""
	}
	return listen
}
