package keepalived

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"vipd/internal/config"
)

// maxMACs is vipd's limit.
const maxMACs = 256

// A vmac is a link that keepalived makes for use_vmac.
type vmac struct {
	parent string
	mac    config.MAC
}

// macRule says which of an instance's addresses keepalived puts on a virtual MAC.
type macRule struct {
	link     string
	is6      bool
	id       int        // virtual_router_id
	given    config.MAC // zero for VRRP's own
	own      bool       // use_vmac: those of the instance's link and family
	everyOne bool       // use_vmac_addr: the others
}

// mac returns the given MAC, or else the one of RFC 5798, section 7.3.
func (r macRule) mac(is6 bool) config.MAC {
	standard := config.MAC{0x00, 0x00, 0x5e, 0x00, 0x01, byte(r.id)}
	if is6 {
		standard[4] = 0x02
	}
	return cmp.Or(r.given, standard)
}

// readMACRule reads `use_vmac [NAME] [MAC]`, and remembers the link's name.
func (c *converter) readMACRule(inst *node) macRule {
	n := inst.last("use_vmac")
	inst.named("virtual_router_id") // it matters only to a virtual MAC
	r := macRule{
		link: inst.last("interface").arg(1), is6: isIPv6(inst),
		own: n != nil, everyOne: inst.last("use_vmac_addr") != nil,
	}
	if n == nil {
		return r
	}
	r.id = c.routerID(inst)
	name := ""
	for _, word := range n.words[1:] {
		if strings.Count(word, ":") == 4 { // the id completes it
			word += fmt.Sprintf(":%02x", r.id)
		}
		raw, err := net.ParseMAC(word)
		switch {
		case !strings.Contains(word, ":"):
			name = cmp.Or(name, word)
		case err != nil || len(raw) != len(r.given) || raw[0]&1 != 0:
			c.notes.add(ToDo, n.at, n.String(), "Not a MAC that a host can have. The YAML has VRRP's own MAC: check it.")
		default:
			r.given = config.MAC(raw)
		}
	}
	// keepalived numbers the later links of one id: vrrp.51, vrrp1.51.
	if name == "" {
		name = fmt.Sprintf("%s%.0d.%d", c.vmacPrefix, c.unnamedVMACs[r.id], r.id)
		c.unnamedVMACs[r.id]++
	}
	c.vmacs[name] = vmac{r.link, r.mac(r.is6)}
	return r
}

func (c *converter) routerID(inst *node) int {
	return c.number(cmp.Or(inst.last("virtual_router_id"), &node{at: inst.at, words: []string{"virtual_router_id"}}), 1, 1, 255)
}

// isIPv6 reports an instance's family, which is that of its first address.
func isIPv6(inst *node) bool {
	if lines := inst.items("virtual_ipaddress"); len(lines) > 0 {
		return strings.Contains(lines[0].key(), ":")
	}
	return inst.last("native_ipv6") != nil
}

// macOf returns the MAC that keepalived answers with for an address, or zero for the link's own.
func (c *converter) macOf(inst *node, addr netip.Addr, e entry) config.MAC {
	r, dev := c.macRules[inst], e.options["dev"]
	if link, named := c.vmacs[dev]; named {
		return link.mac
	}
	usual := (dev == "" || dev == r.link) && addr.Is6() == r.is6
	covered := usual && r.own || !usual && r.everyOne
	if !covered && e.options["use_vmac"] == "" {
		return config.MAC{}
	}
	r.id = c.routerID(inst)
	c.notes.add(Changed, cmp.Or(inst.last("use_vmac", "use_vmac_addr"), inst).at, "use_vmac",
		"The MAC is the same, but vipd's link for it has another name. Fix firewall rules and scripts that name keepalived's link.")
	return r.mac(addr.Is6())
}

// settleMACs takes away each MAC that vipd would refuse: one that an earlier
// group has on the same link, and those past the limit.
func (im *importer) settleMACs(s *site) {
	type use struct {
		link  string
		group *group
	}
	uses, count := map[config.MAC][]use{}, 0
	claim := func(a address, g *group) bool {
		for _, u := range uses[a.mac] {
			if u.link == a.link || u.link == "" || a.link == "" {
				return u.group == g
			}
		}
		if count == maxMACs {
			return false
		}
		uses[a.mac], count = append(uses[a.mac], use{a.link, g}), count+1
		return true
	}
	for _, g := range s.groups {
		for i, a := range g.addresses {
			if !a.mac.IsZero() && !claim(a, g) {
				g.addresses[i].mac = config.MAC{}
				im.notes.add(ToDo, g.at, "the virtual MAC "+a.mac.String(),
					"On one link a MAC belongs to one group, and vipd takes %d in all. So the addresses of %s have the holder's own MAC. "+
						"Fix static neighbour entries for them.", maxMACs, g.name)
			}
		}
	}
}
