package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/order"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// memberLink is one link of a member.
type memberLink struct {
	host *election.Record
	election.LinkRecord
}

// sameMACs names the members that have one MAC on one segment. That includes ipvlans on
// one parent: a MAC is all that tells hosts apart in ARP and NDP.
func sameMACs(snap *snapshot.Snapshot) []problem.Problem {
	users := map[election.MAC][]memberLink{}
	for _, m := range snap.Members {
		// Clones take each other's packets, so each is silent now and then.
		heardLately := m.State == election.Alive || m.State == election.Silent && m.Quiet < unheardFor
		if m.Record == nil || !heardLately {
			continue
		}
		for _, l := range m.Record.Links {
			if len(l.MACs) > 0 && !l.MACs[0].IsZero() {
				users[l.MACs[0]] = append(users[l.MACs[0]], memberLink{m.Record, l})
			}
		}
	}
	var out []problem.Problem
	for mac, links := range users {
		var names, places []string
		for _, l := range links {
			if slices.ContainsFunc(links, l.clashesWith) {
				names, places = append(names, l.host.Name), append(places, fmt.Sprintf("%s (%s)", l.host.Name, l.Name))
			}
		}
		if names != nil {
			slices.Sort(names)
			slices.Sort(places)
			out = append(out, problem.New(problem.SameMAC, problem.OfNames(slices.Compact(names)),
				"Hosts %s have the same MAC %s on one network, so neither a switch nor vipd can tell them apart.", prose.List(places), mac))
		}
	}
	order.Sort(out, func(a, b problem.Problem) int { return cmp.Compare(a.Text, b.Text) })
	return out
}

// clashesWith reports whether two hosts' links are on one segment: they share a subnet,
// or would carry the same address. On different VLANs one MAC does no harm.
func (l memberLink) clashesWith(other memberLink) bool {
	if l.host == other.host {
		return false
	}
	sharesSubnet := func(p netip.Prefix) bool {
		return !p.Addr().IsLinkLocalUnicast() && slices.ContainsFunc(other.Addrs, p.Overlaps)
	}
	if slices.ContainsFunc(l.Addrs, sharesSubnet) {
		return true
	}
	for _, g := range l.host.Groups {
		theirs := other.host.Group(g.Name)
		if theirs != nil && slices.ContainsFunc(g.Offers, func(o election.Offer) bool { return o.Link == l.Name && other.offers(theirs, o.Addrs) }) {
			return true
		}
	}
	return false
}

func (l memberLink) offers(g *election.GroupRecord, addrs election.Set) bool {
	return slices.ContainsFunc(g.Offers, func(o election.Offer) bool { return o.Link == l.Name && o.Addrs.Overlaps(addrs) })
}
