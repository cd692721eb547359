package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
)

func linkFault(c election.Code) bool {
	return c == election.NoSuchLink || c == election.NoLinkOnSubnet || c == election.LinkDown
}

// ownRecords are those of the groups that select this host.
func (e *exam) ownRecords() []election.GroupRecord {
	return slices.DeleteFunc(slices.Clone(e.Groups), func(g election.GroupRecord) bool { return g.Reason.Code == election.NotSelected })
}

func (e *exam) checkLinks() {
	var names []string
	for _, l := range e.Links {
		if len(l.MACs) > 0 {
			names = append(names, l.Name)
		}
	}
	for _, g := range e.ownRecords() {
		// A group that is shared out may span segments, with some hosts on each.
		severity := brokenIf(g.Mode == election.Together || !slices.ContainsFunc(g.Offers, func(o election.Offer) bool { return !linkFault(o.Reason.Code) }))
		for _, o := range g.Offers {
			cannot := fmt.Sprintf("This host cannot hold %s of group %s: ", some(o.Addrs.Ranges()), g.Name)
			switch o.Reason.Code {
			case election.NoSuchLink:
				e.add(severity, Link, cannot+fmt.Sprintf("it has no Ethernet link named %s.", o.Reason.Detail),
					fmt.Sprintf("Create the link, or correct the group's interface. The links here are: %s.", some(names)))
			case election.LinkDown:
				e.add(severity, Link, cannot+fmt.Sprintf("link %s is down.", o.Link),
					fmt.Sprintf("Run ip link set %s up, and check its cable and switch port.", o.Link))
			case election.NoLinkOnSubnet:
				e.add(severity, Subnet, cannot+"it has no link on that subnet.",
					"Correct the address, or give a link an address in the subnet, or name the link in the group's interface.")
			case election.OwnAddress, election.OtherProgram:
				if e.status == nil { // a daemon says this for every host
					fix := otherProgramFix
					if o.Reason.Code == election.OwnAddress {
						fix = ownAddressFix
					}
					e.add(Broken, AddressInUse, cannot+o.Reason.String()+".", fix)
				}
			}
		}
	}
}

// usedLink is a link, and the addresses that this host would put on it.
type usedLink struct {
	election.Link
	v4, v6 []netip.Addr
}

func (e *exam) usedLinks() []usedLink {
	var out []usedLink
	records := e.onLinks(e.ownRecords())
	for _, l := range e.Links {
		u := usedLink{Link: l}
		for _, g := range records {
			for _, o := range g.Offers {
				if o.Link != l.Name {
					continue
				}
				for a := range o.Addrs.All() {
					if a.Is4() {
						u.v4 = append(u.v4, a)
					} else {
						u.v6 = append(u.v6, a)
					}
				}
			}
		}
		if u.v4 != nil || u.v6 != nil {
			out = append(out, u)
		}
	}
	return out
}
