package config

import (
	"crypto/sha256"
	"net"
	"net/netip"
)

// maxMACs bounds the links that a host makes: it needs one for each virtual MAC.
const maxMACs = 256

// MAC is a virtual MAC. The zero value is none.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// IsZero reports whether m is no MAC.
func (m MAC) IsZero() bool { return m == MAC{} }

// autoMAC depends on the address alone, so it outlasts every other change to the file.
// Clients keep it in static entries, so it must be the same in every release.
// Both forms are locally administered (IEEE 802c).
func autoMAC(addr netip.Addr) MAC {
	raw := addr.AsSlice()
	if addr.Is4() {
		return MAC(append([]byte{0x02, 0x76}, raw...))
	}
	sum := sha256.Sum256(raw)
	return MAC(append([]byte{0x12}, sum[:5]...))
}

// macChoice is a value of the key mac. The zero value is the link's own MAC.
type macChoice struct {
	auto  bool
	fixed MAC
	from  *value
}

func (c macChoice) of(addr netip.Addr) MAC {
	if c.auto {
		return autoMAC(addr)
	}
	return c.fixed
}

func (c macChoice) String() string {
	switch {
	case c.auto:
		return "auto"
	case c.fixed.IsZero():
		return ""
	}
	return c.fixed.String()
}

func (r *report) macChoice(v *value, fallback macChoice) macChoice {
	const hint = "write auto, or a MAC like 00:00:5e:00:01:33"
	text, ok := r.text(v)
	switch {
	case !ok:
		return fallback
	case isOff(v):
		return macChoice{}
	case isWord(v, "auto"):
		return macChoice{auto: true, from: v}
	}
	switch raw, err := net.ParseMAC(text); {
	case err != nil || len(raw) != len(MAC{}):
		r.fail(v, hint, "%s is not a MAC", quote(text))
	case raw[0]&1 != 0:
		r.fail(v, "make its first byte even", "%s is a multicast MAC", raw)
	case MAC(raw).IsZero():
		r.fail(v, hint, "a MAC cannot be all zeros")
	default:
		return macChoice{fixed: MAC(raw), from: v}
	}
	return macChoice{}
}

// macUse is where the file first puts a MAC on one link.
type macUse struct {
	group, link string
	from        *value
}

// claimMACs refuses a MAC that two hosts could have on one link at once.
func (r *reader) claimMACs(entry []Address, g Group, choice macChoice) {
	for _, a := range entry {
		if !a.MAC.IsZero() && !r.claimMAC(a, g, choice.from) {
			return
		}
	}
}

func (r *reader) claimMAC(a Address, g Group, v *value) bool {
	for _, use := range r.macs[a.MAC] {
		otherLink := use.link != "" && a.Interface != "" && use.link != a.Interface
		switch {
		case otherLink:
			continue
		case use.group != g.Name:
			r.fail(v, "give each group its own MAC", "%s is also in group %s, at %s", a.MAC, quote(use.group), use.from.from(v.position))
			return false
		case g.Mode != Together:
			r.fail(v, "use mac: auto, or give each address its own", "in mode %s the addresses go to different hosts, so they cannot share %s", g.Mode, a.MAC)
			return false
		}
		return true
	}
	r.macs[a.MAC] = append(r.macs[a.MAC], macUse{g.Name, a.Interface, v})
	if r.macCount++; r.macCount == maxMACs+1 {
		r.fail(v, "auto gives each address its own; in mode together, one written MAC serves them all", "goes past the limit of %d virtual MACs", maxMACs)
	}
	return r.macCount <= maxMACs
}
