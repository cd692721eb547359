package standing

import (
	"cmp"
	"net/netip"

	"vipd/election/internal/medium"
	"vipd/election/internal/record"
)

// addOffer files an address under its site and trouble. Addresses come in order.
func addOffer(r *record.GroupRecord, a netip.Addr, at medium.Location) {
	var site string
	if at.Site != nil {
		site = at.Site.Name()
	}
	for i := range r.Offers {
		if o := &r.Offers[i]; o.Link == site && sameTrouble(o.Reason, at.Trouble) {
			o.Addrs = record.Append(o.Addrs, a)
			return
		}
	}
	r.Offers = append(r.Offers, record.Offer{Addrs: record.NewSet(a), Link: site, Reason: at.Trouble})
}

// sameTrouble ignores the detail of NoLinkOnSubnet, so an offer names only the first such address.
func sameTrouble(a, b record.Reason) bool {
	return a == b || a.Code == record.NoLinkOnSubnet && b.Code == record.NoLinkOnSubnet
}

// reach sums up the troubles of a group's offers.
type reach struct {
	// cutOff keeps the host out of the whole group: trouble at all its sites or, in a
	// together group, a site that has yet to show whether it works.
	cutOff record.Reason
	// crippled is a fault at one site of a together group. The host serves the rest, but
	// only while no other host can serve it all.
	crippled record.Reason
	// partial leaves it only part of a together group. That makes it a last resort, so
	// that one mistyped address does not take the others down on every host.
	partial record.Reason
}

func reachOf(r *record.GroupRecord) reach {
	var usable bool
	var fault, noSite, partial record.Reason
	for _, o := range r.Offers {
		switch code := o.Reason.Code; {
		case code == record.NoLinkOnSubnet || code == record.NoSuchLink:
			partial, noSite = o.Reason, cmp.Or(noSite, o.Reason)
		case code == record.Connecting || record.OutOfReach(code):
			if fault.IsZero() || fault.Code == record.Connecting {
				fault = o.Reason
			}
		case code == record.CannotAdd:
			partial, usable = o.Reason, true
		case !record.BarsEveryone(code):
			usable = true
		}
	}
	switch {
	case !usable:
		return reach{cutOff: cmp.Or(fault, noSite)}
	case r.Mode != record.Together:
		return reach{}
	case fault.Code == record.Connecting:
		return reach{cutOff: fault}
	}
	return reach{crippled: fault, partial: partial}
}

// broken reports whether something that once worked has failed.
func (r reach) broken() bool {
	switch r.cutOff.Code {
	case record.LinkDown, record.Disconnected, record.NoSession:
		return true
	}
	return !r.crippled.IsZero()
}
