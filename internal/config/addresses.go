package config

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const maxAddresses = 4096

var errTooMany = fmt.Errorf("goes past the limit of %d addresses", maxAddresses)

// A claim is the entry that first listed an address.
type claim struct {
	group string
	entry *value
}

func (r *reader) addresses(list *value, g Group, groupMAC macChoice) []Address {
	var all []Address
	for _, v := range list.entries() {
		link, mac := g.Interface, groupMAC
		if v.kind == mapKind {
			f := r.fields(v, addressShape)
			if f.lacks("address") {
				r.fail(v, "write it like {address: 192.0.2.10, interface: eth1}", "the entry has no address")
			}
			if f.get("interface") != nil {
				link = r.name(f.get("interface"), linkName)
			}
			mac, v = r.macChoice(f.get("mac"), groupMAC), f.get("address")
		}
		entry := r.addressEntry(v, g.Name)
		for i := range entry {
			entry[i].Interface, entry[i].MAC = link, mac.of(entry[i].Addr)
		}
		if len(entry) > 0 && link == "" && entry[0].Addr.IsLinkLocalUnicast() {
			r.fail(v, "name the link in interface", "%s is a link-local address, so any link could have it", entry[0].Addr)
		}
		r.claimMACs(entry, g, mac)
		all = append(all, entry...)
	}
	return all
}

var twoAddresses = regexp.MustCompile(`[0-9a-fA-F][,; ]+[0-9a-fA-F]+[.:]`)

func (r *reader) addressEntry(v *value, group string) []Address {
	text, ok := r.text(v)
	if !ok || r.addressCount > maxAddresses {
		return nil
	}
	entry, err := parseAddresses(text)
	if err != nil {
		hint := "write it like 192.0.2.10, 192.0.2.10/24, 192.0.2.96/28 or 192.0.2.100-116"
		switch {
		case errors.Is(err, errTooMany):
			hint = "use a smaller range or block, or for one address on a subnet set its host bits, as in 192.0.2.10/24"
		case strings.Contains(text, "%"):
			hint = "write it like {address: fe80::1, interface: eth1}"
		case strings.Contains(text, " dev "):
			hint = "write it like {address: 192.0.2.10/24, interface: eth1}"
		case twoAddresses.MatchString(text):
			hint = hintList
		}
		r.fail(v, hint, "%v", err)
		return nil
	}
	if r.addressCount += len(entry); r.addressCount > maxAddresses {
		r.fail(v, "the limit is for all groups together", "%s %v", quote(text), errTooMany)
		return nil
	}
	for _, a := range entry {
		first, taken := r.claimed[a.Addr]
		switch {
		case !taken:
			r.claimed[a.Addr] = claim{group, v}
			continue
		case first.group == group:
			r.fail(v, "list each address once", "%s is already in this group, at %s", a.Addr, first.entry.from(v.position))
		default:
			r.fail(v, "an address can be in one group only", "%s is also in group %s, at %s", a.Addr, quote(first.group), first.entry.from(v.position))
		}
		break
	}
	return entry
}

// parseAddresses expands an address, an address on a subnet, a block or a range.
func parseAddresses(text string) ([]Address, error) {
	span, length, hasLength := strings.Cut(text, "/")
	from, to, isRange := strings.Cut(strings.Map(plainDash, span), "-")
	first, err := parseAddr(strings.TrimSpace(from))
	if err != nil {
		return nil, err
	}
	last := first
	if isRange {
		if last, err = rangeEnd(first, strings.TrimSpace(to)); err != nil {
			return nil, err
		}
	}

	var like Address
	var subnet netip.Prefix
	if hasLength {
		bits, err := strconv.ParseUint(strings.TrimSpace(length), 10, 8)
		if err != nil || bits == 0 || int(bits) > first.BitLen() {
			return nil, fmt.Errorf("%s is not a prefix length from 1 to %d", quote(length), first.BitLen())
		}
		subnet = netip.PrefixFrom(first, int(bits)).Masked()
		switch {
		case !subnet.Contains(last):
			return nil, fmt.Errorf("the range leaves the subnet %s", subnet)
		case subnet.IsSingleIP():
		case !isRange && subnet.Addr() == first:
			like.FromBlock, last = true, lastAddr(subnet)
		default:
			like.Bits = subnet.Bits()
		}
	}

	var all []Address
	for a := first; ; a = a.Next() {
		if why := unusable(a); why != "" && !a.IsLinkLocalUnicast() {
			return nil, fmt.Errorf("%s is %s, so it cannot be a virtual address", a, why)
		}
		if a.Is4() && like.Bits > 0 && like.Bits < 31 && (a == subnet.Addr() || a == lastAddr(subnet)) {
			return nil, fmt.Errorf("%s is the network or broadcast address of %s", a, subnet)
		}
		if len(all) == maxAddresses {
			return nil, fmt.Errorf("%s %w", quote(text), errTooMany)
		}
		like.Addr = a
		if all = append(all, like); a == last {
			return all, nil
		}
	}
}

func plainDash(c rune) rune {
	if strings.ContainsRune(dashes, c) {
		return '-'
	}
	return c
}

// rangeEnd reads a whole address, or just its last byte (IPv4) or group (IPv6).
func rangeEnd(first netip.Addr, text string) (netip.Addr, error) {
	if text == "" {
		return first, errors.New("the range has no end")
	}
	if !strings.ContainsAny(text, ".:") {
		whole := first.StringExpanded()
		text = whole[:strings.LastIndexAny(whole, ".:")+1] + text
	}
	last, err := parseAddr(text)
	switch {
	case err != nil:
		return last, fmt.Errorf("the range's end: %w", err)
	case last.Is4() != first.Is4():
		return last, errors.New("the range mixes IPv4 and IPv6")
	case last.Less(first):
		return last, fmt.Errorf("the range runs backwards, from %s to %s", first, last)
	}
	return last, nil
}

func lastAddr(p netip.Prefix) netip.Addr {
	raw := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(raw)*8; bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

// warnOfOwnAddresses does not refuse the file: the daemon never takes a member's
// own address, and the group's other addresses still work.
func (r *reader) warnOfOwnAddresses() {
	if c, ok := r.claimed[r.cfg.Cluster.Bind.Addr]; ok {
		r.warn(c.entry, "%s is also cluster.bind, and vipd never takes a host's own address", r.cfg.Cluster.Bind.Addr)
	}
	for _, peer := range r.cfg.Cluster.Peers {
		if c, ok := r.claimed[peer.Addr]; ok {
			r.warn(c.entry, "%s is also in cluster.peers, and vipd never takes a host's own address", peer.Addr)
		}
	}
}

// FormatAddresses writes addresses for people, with runs as ranges. A long list
// ends in a count of the rest.
func FormatAddresses(all []Address) string {
	const most = 8
	var parts []string
	for i := 0; i < len(all); i++ {
		if len(parts) == most {
			return fmt.Sprintf("%s and %d more", strings.Join(parts, ", "), len(all)-i)
		}
		start := i
		for i+1 < len(all) && all[i+1].Addr == all[i].Addr.Next() {
			i++
		}
		part := all[start].Addr.String()
		if i > start {
			part += "-" + all[i].Addr.String()
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}
