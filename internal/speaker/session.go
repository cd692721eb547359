package speaker

import (
	"net/netip"
	"strings"

	"vipd/internal/bgp"
)

var phrases = map[bgp.Fault]string{
	"":              "no cause given",
	bgp.WrongAS:     "wrong AS",
	bgp.HoldExpired: "hold time expired",
	bgp.BFDFailed:   "BFD failed",
}

// phrase puts a fault into words, even that of a later vipd-bgp.
func phrase(f bgp.Fault) string {
	if words, ok := phrases[f]; ok {
		return words
	}
	return strings.ReplaceAll(string(f), "-", " ")
}

// WhyDown gives a session's fault, with all that vipd-bgp says of it.
func WhyDown(s bgp.Session) string {
	if s.Detail == "" {
		return phrase(s.Fault)
	}
	return phrase(s.Fault) + " (" + s.Detail + ")"
}

// Advertised writes out the addresses that a router has been sent.
func Advertised(s bgp.Session) (addrs []netip.Addr) {
	const most = 1 << 16 // far more than a file can have, and few enough that a wrong range does no harm
	for _, r := range s.Advertised {
		for a := r.First; a.IsValid() && !r.Last.Less(a) && len(addrs) < most; a = a.Next() {
			addrs = append(addrs, a)
		}
	}
	return addrs
}
