package keepalived

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"vipd/internal/config"
)

type address struct {
	addr netip.Addr
	bits int // 0 for no subnet
	link string
	mac  config.MAC
}

func (a address) String() string {
	if a.bits == 0 {
		return a.addr.String()
	}
	return netip.PrefixFrom(a.addr, a.bits).String()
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
			if a.link == "" && a.addr.IsLinkLocalUnicast() {
				c.notes.add(ToDo, line.at, e.name, "A link-local address needs a link's name, so it is left out. Add it with its `interface`.")
				continue
			}
			c.noteAddressOptions(a, e, line.at)
			if other := c.owner[a.addr]; other != nil {
				c.notes.add(LeftOut, line.at, a.addr.String(), "It is listed again. vipd takes an address once, so it stays where it came first, in %s.", clip(other.name, 63))
				continue
			}
			if len(c.owner) == maxAddresses {
				c.err = fmt.Errorf("%s: vipd takes at most %d addresses", line.at, maxAddresses)
				return
			}
			a.mac = c.macOf(inst, a.addr, e)
			c.owner[a.addr], g.links[a.link] = g, true
			if a.bits > 0 {
				c.subnets[netip.PrefixFrom(a.addr, a.bits).Masked()] = g
			}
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
	if why := addressRefusal(addr.String()); why != "" {
		c.notes.add(LeftOut, at, text, "%s. Give its clients another address.", why)
		return address{}, false
	}
	a := address{addr: addr, bits: bits % addr.BitLen()}
	// To vipd, a network address with a prefix length means the whole block.
	if a.bits > 0 && (netip.PrefixFrom(addr, bits).Masked().Addr() == addr || addressRefusal(a.String()) != "") {
		a.bits = 0
		c.notes.add(Changed, at, text,
			"This is the first or last address of its subnet, which vipd does not read as one address. "+
				"It is written without /%d, so the link needs its own route to the subnet.", bits)
	}
	return a, true
}

func addressRefusal(text string) string {
	return refusal("interface: eth0, addresses: [" + scalar(text) + "]")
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

// addressAdvice says what to do about each option of an address that vipd has no match for.
var addressAdvice = map[string]string{
	"label":         "The address gets no label of yours. Fix scripts that look for one.",
	"peer":          "vipd adds no point-to-point addresses. Add a route to the peer under `routes`.",
	"brd":           broadcastAdvice,
	"broadcast":     broadcastAdvice,
	"preferred_lft": "vipd sets the lifetimes itself, and its IPv6 addresses are never preferred. To send from the address, set `egress: true`.",
	"noprefixroute": "A prefix length gives the link a route to the subnet, unless it has one. To have none, delete the prefix length.",
	"no_track":      "vipd puts a removed address back, and gives the group up when the address's link fails.",
	"track_group":   "keepalived reads this only for a static address.",
	"home":          flagAdvice,
	"mngtmpaddr":    flagAdvice,
	"autojoin":      flagAdvice,
}

const (
	broadcastAdvice = "The address gets no broadcast address of yours. The subnet's usual one still works."
	flagAdvice      = "vipd adds the address without this flag."
)

func (c *converter) noteAddressOptions(a address, e entry, at Place) {
	for _, option := range slices.Sorted(maps.Keys(e.options)) {
		if advice := addressAdvice[option]; advice != "" {
			c.notes.add(LeftOut, at, option, "%s", advice)
		}
	}
	if scope := cmp.Or(e.options["scope"], "global"); scope != "global" && !a.addr.IsLinkLocalUnicast() {
		c.notes.add(LeftOut, at, "scope "+scope, "vipd's addresses have global scope. Limit who reaches them in the firewall.")
	}
}

// parent returns the link beneath a virtual MAC's link, and any other link as it is.
func (c *converter) parent(name string) string {
	if link, ok := c.vmacs[name]; ok {
		return link.parent
	}
	return name
}

// link returns the name that vipd knows a link by, or "" if there is none.
func (c *converter) link(name string, at Place) string {
	if name = c.parent(name); name == "" {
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
