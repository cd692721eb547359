package keepalived

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

type address struct {
	addr netip.Addr
	bits int // 0 for no subnet
	link string
}

func (a address) String() string {
	if a.bits == 0 {
		return a.addr.String()
	}
	return netip.PrefixFrom(a.addr, a.bits).String()
}

func (g *group) usesLink(link string) bool {
	return slices.ContainsFunc(g.addresses, func(a address) bool { return a.link == link })
}

func (c *converter) addresses(g *group, inst *node) {
	link := c.link(c.defaultLink, inst.at)
	if n := inst.last("interface"); n != nil {
		link = c.link(n.arg(1), n.at)
	}
	for _, line := range inst.items("virtual_ipaddress", "virtual_ipaddress_excluded") {
		for _, e := range entries(line, addressOptions) {
			if !c.ok(line.at, trialCost) {
				return
			}
			a, ok := c.address(e.name, line.at)
			if !ok {
				continue
			}
			a.link = link
			if dev := e.options["dev"]; dev != "" {
				a.link = c.link(dev, line.at)
			}
			c.noteAddressOptions(e, line.at)
			if other := c.owner[a.addr]; other != nil {
				c.notes.add(LeftOut, line.at, a.addr.String(), "It is listed again. vipd takes an address once, so it stays where it came first, in %s.", clip(other.name, 63))
				continue
			}
			if len(c.owner) == maxAddresses {
				c.err = fmt.Errorf("%s: vipd takes at most %d addresses", line.at, maxAddresses)
				return
			}
			c.owner[a.addr] = g
			g.addresses = append(g.addresses, a)
		}
	}
}

func (c *converter) address(text string, at Place) (address, bool) {
	host, mask, hasMask := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(host)
	bits := addr.BitLen()
	if err == nil && hasMask {
		bits, err = prefixLength(mask)
	}
	if err != nil || bits > addr.BitLen() || addr.Zone() != "" {
		c.notes.add(ToDo, at, text, "Not an address, so it is left out. If it stands for one, add that to the group's addresses.")
		return address{}, false
	}
	if why := refusal("addresses: [" + scalar(addr.String()) + "]"); why != "" {
		c.notes.add(LeftOut, at, text, "%s. Give its clients another address.", why)
		return address{}, false
	}
	a := address{addr: addr, bits: bits % addr.BitLen()}
	// To vipd, a network address with a prefix length means the whole block.
	if a.bits > 0 && (netip.PrefixFrom(addr, bits).Masked().Addr() == addr || refusal("addresses: ["+scalar(a.String())+"]") != "") {
		a.bits = 0
		c.notes.add(Changed, at, text,
			"This is the first or last address of its subnet, which vipd does not read as one address. "+
				"It is written without /%d, so the link needs its own route to the subnet.", bits)
	}
	return a, true
}

// prefixLength reads 24 or 255.255.255.0.
func prefixLength(text string) (int, error) {
	if mask, err := netip.ParseAddr(text); err == nil && mask.Is4() {
		if ones, size := net.IPMask(mask.AsSlice()).Size(); size > 0 {
			return ones, nil
		}
	}
	bits, err := strconv.ParseUint(text, 10, 8)
	return int(bits), err
}

func (c *converter) noteAddressOptions(e entry, at Place) {
	if e.options["label"] != "" {
		c.notes.add(LeftOut, at, "label", "The address gets no label of yours. Fix scripts that look for one.")
	}
	if e.options["use_vmac"] != "" {
		c.noteVirtualMAC(at)
	}
	if scope := cmp.Or(e.options["scope"], "global"); scope != "global" {
		c.notes.add(LeftOut, at, "scope "+scope, "vipd's addresses have global scope. Limit who reaches them in the firewall.")
	}
	if e.options["peer"] != "" {
		c.notes.add(LeftOut, at, "peer", "vipd adds no point-to-point addresses. Add a route to the peer in on_acquire.")
	}
}

// link returns the name that vipd knows a link by, or "" if there is none.
func (c *converter) link(name string, at Place) string {
	if beneath, ok := c.vmacs[name]; ok {
		name = beneath
	}
	if name == "" {
		return ""
	}
	name, _, _ = strings.Cut(name, ":") // eth0:1 is a label on eth0
	why, known := c.linkRefusal[name]
	if !known && c.ok(at, trialCost) {
		why = refusal("mode: host, interface: " + scalar(name))
		c.linkRefusal[name] = why
	}
	if why != "" {
		c.notes.add(ToDo, at, "interface "+name,
			"Not a link's name, so it is left out. vipd finds the link on the address's subnet by itself. If there is none, set `interface`.")
		return ""
	}
	return name
}
