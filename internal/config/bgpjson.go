package config

import (
	"cmp"
	"net/netip"
	"strconv"
)

// These types are part of `vipd check --json`, like those in json.go.
type (
	// bgpJSON has this host's values, and its peers.
	bgpJSON struct {
		ASN      uint32       `json:"asn,omitempty"`
		RouterID netip.Addr   `json:"router_id,omitzero"`
		HoldTime string       `json:"hold_time"`
		Peers    []routerJSON `json:"peers"`
	}
	routerJSON struct {
		Address      string `json:"address,omitempty"`
		Interface    string `json:"interface,omitempty"`
		ASN          uint32 `json:"asn"`
		Port         uint16 `json:"port"`
		PasswordFile string `json:"password_file,omitempty"`
		Multihop     uint8  `json:"multihop,omitempty"`
		BFD          bool   `json:"bfd"`
	}
	attributesJSON struct {
		Communities []string `json:"communities,omitempty"`
		LocalPref   *uint32  `json:"local_pref,omitempty"`
		Prepend     int      `json:"prepend,omitempty"`
	}
)

func (b BGP) view() *bgpJSON {
	if !b.InUse {
		return nil
	}
	return &bgpJSON{ASN: b.ASN, RouterID: b.RouterID, HoldTime: formatDuration(b.HoldTime), Peers: convert(b.Peers, BGPPeer.view)}
}

func (p BGPPeer) view() routerJSON {
	v := routerJSON{Interface: p.Interface, ASN: p.ASN, Port: p.Port, PasswordFile: p.PasswordFile, Multihop: p.Multihop, BFD: p.BFD}
	if p.Interface == "" {
		v.Address = p.Name()
	}
	return v
}

func (a RouteAttributes) view() attributesJSON {
	return attributesJSON{Communities: a.CommunityNames(), LocalPref: a.LocalPref, Prepend: a.Prepend}
}

func (d *changes) bgp(old, next BGP) {
	asn := func(b BGP) string {
		if b.ASN == 0 {
			return "none"
		}
		return strconv.FormatUint(uint64(b.ASN), 10)
	}
	routerID := func(b BGP) string {
		text, _ := b.RouterID.MarshalText()
		return cmp.Or(string(text), "automatic")
	}
	d.value("bgp.asn", asn(old), asn(next))
	d.value("bgp.router_id", routerID(old), routerID(next))
	d.value("bgp.hold_time", formatDuration(old.HoldTime), formatDuration(next.HoldTime))
	d.set("bgp.peers", convert(old.Peers, BGPPeer.Name), convert(next.Peers, BGPPeer.Name))
	before := index(old.Peers, BGPPeer.Name)
	for _, p := range next.Peers {
		if was, existed := before[p.Name()]; existed && was != p {
			d.add("bgp.peers", p.Name()+" changes its "+joinWords(routerChanges(was, p), "and"))
		}
	}
	switch {
	case old.InUse == next.InUse || len(old.Peers)+len(next.Peers) > 0:
	case next.InUse:
		d.add("bgp.peers", "is added, with none for this host")
	default:
		d.add("bgp.peers", "is removed")
	}
}

func routerChanges(old, next BGPPeer) []string {
	var parts []string
	for name, same := range map[string]bool{
		"asn":           old.ASN == next.ASN,
		"bfd":           old.BFD == next.BFD,
		"interface":     old.Interface == next.Interface,
		"multihop":      old.Multihop == next.Multihop,
		"password_file": old.PasswordFile == next.PasswordFile,
		"port":          old.Port == next.Port,
	} {
		if !same {
			parts = append(parts, name)
		}
	}
	return sortedSet(parts)
}

func (d *changes) attributes(key string, old, next attributesJSON) {
	localPref := func(a attributesJSON) any {
		if a.LocalPref == nil {
			return "none"
		}
		return *a.LocalPref
	}
	d.set(key+".communities", old.Communities, next.Communities)
	d.value(key+".local_pref", localPref(old), localPref(next))
	d.value(key+".prepend", old.Prepend, next.Prepend)
}
