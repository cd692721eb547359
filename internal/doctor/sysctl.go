package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/config"
)

// setting is a link's sysctl.
type setting struct {
	name  string // as the sysctl command writes it
	value int
}

func sysctl(family, link, key string) setting {
	value, _ := strconv.Atoi(read("/proc/sys/net/" + family + "/conf/" + link + "/" + key))
	return setting{fmt.Sprintf("net.%s.conf.%s.%s", family, strings.ReplaceAll(link, ".", "/"), key), value}
}

// effective4 is an IPv4 setting for which the kernel takes the greater of the
// link's value and that of "all".
func effective4(link, key string) setting {
	own, all := sysctl("ipv4", link, key), sysctl("ipv4", "all", key)
	if all.value > own.value {
		return all
	}
	return own
}

func (e *exam) badSysctl(severity Severity, s setting, want int, effect string) {
	e.add(severity, Sysctl, fmt.Sprintf("%s is %d, so %s.", s.name, s.value, effect),
		fmt.Sprintf("Run sysctl -w %s=%d, and keep that in /etc/sysctl.d.", s.name, want))
}

func (e *exam) checkSysctls() {
	for _, l := range e.usedLinks() {
		if l.v4 != nil {
			e.checkIPv4(l)
		}
		if s := sysctl("ipv6", l.Name, "disable_ipv6"); l.v6 != nil && s.value != 0 {
			e.badSysctl(Broken, s, 0, "this host cannot add "+someAddresses(l.v6))
		}
		if s := sysctl("ipv6", l.Name, "drop_unsolicited_na"); l.v6 != nil && s.value != 0 {
			e.badSysctl(Warning, s, 0, "after a move this host keeps sending to the old holder")
		}
	}
	// With IPv6 off a link has no subnet, so nothing above has found it.
	if s := sysctl("ipv6", "all", "disable_ipv6"); s.value != 0 {
		for _, g := range e.ownRecords() {
			for _, o := range g.Offers {
				if o.Reason.Code == election.NoLinkOnSubnet && slices.ContainsFunc(slices.Collect(o.Addrs.All()), netip.Addr.Is6) {
					e.badSysctl(Broken, s, 0, "this host can hold no IPv6 address")
				}
			}
		}
	}
	e.checkForwarding()
}

func (e *exam) checkIPv4(l usedLink) {
	offSubnet := slices.DeleteFunc(slices.Clone(l.v4), func(a netip.Addr) bool { return covers(l.Link, a) })
	switch s := effective4(l.Name, "arp_ignore"); {
	case s.value == 8:
		e.badSysctl(Broken, s, 1, "this host answers no ARP on "+l.Name+": clients lose its addresses, and other hosts take them")
	case s.value == 2 && len(offSubnet) > 0:
		e.badSysctl(Warning, s, 1, "this host answers ARP for "+someAddresses(offSubnet)+" only to clients in a subnet that the address carries")
	case s.value == 0:
		for _, other := range e.Links {
			if copies := copiesOn(other, l); copies != nil && other.Name != kubeLink && other.Parent != l.Index {
				e.badSysctl(Broken, s, 1, fmt.Sprintf("this host answers ARP for %s, which is on %s, even while another host holds it", someAddresses(copies), other.Name))
			}
		}
	}
	if s := effective4(l.Name, "drop_gratuitous_arp"); s.value != 0 {
		e.badSysctl(Warning, s, 0, "after a move this host keeps sending to the old holder")
	}
	routes := func(l election.Link) bool { return slices.ContainsFunc(l.Gateways, netip.Addr.Is4) }
	if out, ok := e.link(routes); ok && !routes(l.Link) {
		if s := effective4(l.Name, "rp_filter"); s.value == 1 {
			e.badSysctl(Warning, s, 2, fmt.Sprintf("with the default route on %s, clients that reach %s through a router are dropped unless a route leads back that way", out.Name, l.Name))
		}
	}
}

// copiesOn lists the IPv4 addresses of l that some program has put on another link.
func copiesOn(other election.Link, l usedLink) []netip.Addr {
	var out []netip.Addr
	for _, p := range other.Addrs {
		if other.Index != l.Index && slices.Contains(l.v4, p.Addr()) {
			out = append(out, p.Addr())
		}
	}
	return out
}

// checkForwarding finds forwarding that was turned off after the daemon turned it on.
func (e *exam) checkForwarding() {
	if e.status == nil {
		return
	}
	for _, p := range e.status.Ports {
		for _, b := range p.Backends {
			a, state := b.Address.Addr(), balance.State(b.State)
			forwarded := balance.Role(p.Role) == balance.Serving && p.Forward != config.Direct && !e.isOwn(a)
			inUse := state == balance.Up || state == balance.Unchecked
			hasFront := slices.ContainsFunc(p.Addresses, func(front netip.Addr) bool { return front.Is4() == a.Is4() })
			if !forwarded || !inUse || !hasFront {
				continue
			}
			s := sysctl("ipv6", "all", "forwarding")
			if a.Is4() {
				s = sysctl("ipv4", "all", "forwarding")
				if l, ok := e.linkTo(a); ok && s.value != 0 {
					s = sysctl("ipv4", l.Name, "forwarding")
				}
			}
			if s.value == 0 {
				e.badSysctl(Broken, s, 1, "balanced ports cannot reach backends on other hosts")
			}
		}
	}
}
