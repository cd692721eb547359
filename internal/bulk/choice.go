package bulk

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/config"
	"vipd/internal/settings"
	"vipd/internal/sysctl"
)

// choice decides which addresses are held as routes.
type choice struct {
	Keeping
	table    *local.Table
	ordered  sync.Once
	firewall strongHost

	cfg      *config.Config
	inFile   map[netip.Addr]bool // those of groups with bulk: true
	families local.Families      // of those
	listed   func() election.Set // those of all groups

	obstacles map[site]error // since the last refresh
	failures  map[site]error // of the kernel's, since the last round of renewals
}

// site is a link, for one family.
type site struct {
	link int
	ipv4 bool
}

func siteOf(b election.Binding) site { return site{b.Link, isIPv4(b)} }

// refresh reads the file, and forgets what it knew of the links.
func (c *choice) refresh() {
	c.obstacles = nil
	cfg := c.Config()
	if cfg == c.cfg {
		return
	}
	c.cfg, c.inFile, c.families = cfg, map[netip.Addr]bool{}, local.Families{}
	c.listed = sync.OnceValue(func() election.Set { return settings.Addresses(cfg) })
	for _, g := range cfg.Groups {
		if !g.Bulk {
			continue
		}
		for _, a := range g.Addresses {
			c.inFile[a.Addr] = true
			c.families.Include(a.Addr)
		}
	}
}

func (c *choice) wantsRoute(b election.Binding) bool {
	return !b.Routed && c.inFile[b.Prefix.Addr()] && c.obstacle(b) == nil
}

// wantsPlain is false for an address that has left the file, since that is about to be released.
func (c *choice) wantsPlain(b election.Binding) bool {
	return !c.wantsRoute(b) && c.listed().Contains(b.Prefix.Addr())
}

var errOwnSubnet = errors.New("its link has no address of its own on that subnet")

// obstacle says why a route cannot serve b.
func (c *choice) obstacle(b election.Binding) error {
	if !b.Prefix.IsSingleIP() {
		return errOwnSubnet
	}
	at := siteOf(b)
	if err := c.failures[at]; err != nil {
		return err
	}
	err, known := c.obstacles[at]
	if !known {
		if c.obstacles == nil {
			c.obstacles = map[site]error{}
		}
		err = c.ready(at)
		c.obstacles[at] = err
	}
	return err
}

// ready sets up what routes need at a site.
func (c *choice) ready(at site) error {
	l, err := netlink.LinkByIndex(at.link)
	if err != nil {
		return fmt.Errorf("find its link: %w", err)
	}
	if _, inVRF := l.Attrs().Slave.(*netlink.VrfSlave); inVRF {
		return fmt.Errorf("%s is in a VRF", l.Attrs().Name)
	}
	if err := c.firewall.obstacle(); err != nil {
		return err
	}
	if !at.ipv4 {
		// Without this no program can bind to such an address, or send UDP replies from it.
		return sysctl.Set(c.Log, "ipv6/ip_nonlocal_bind", "1")
	}
	if err := CheckARP(l.Attrs().Name); err != nil {
		return err
	}
	return c.readyIPv4()
}

// readyIPv4 sets up what IPv4 routes need on any link.
func (c *choice) readyIPv4() error {
	c.ordered.Do(local.PutLocalTableFirst)
	return c.table.MakeLeaseLink()
}

// CheckARP returns an error if the kernel would answer no ARP for bulk addresses on a link.
func CheckARP(link string) error {
	highest, path := 0, ""
	for _, scope := range []string{"all", link} {
		p := "ipv4/conf/" + scope + "/arp_ignore"
		if value, _ := strconv.Atoi(sysctl.Read(p)); value > highest {
			highest, path = value, p
		}
	}
	// These look for the address on a link. 4 to 7 are reserved, and act as 0.
	if highest >= 1 && highest <= 3 {
		return fmt.Errorf("%s is %d, so Linux would answer no ARP for a route", sysctl.Name(path), highest)
	}
	return nil
}

// routeFailed keeps a set's sites from having routes until the next round has ended.
func (c *choice) routeFailed(set []election.Binding, what string, cause error) {
	if len(set) == 0 {
		return
	}
	if c.failures == nil {
		c.failures = map[site]error{}
	}
	cause = fmt.Errorf("%s: %w", what, cause)
	for _, b := range set {
		c.failures[siteOf(b)] = cause
	}
}

// trouble describes those of the ordinary addresses that should be routes, and cannot.
func (c *choice) trouble(plain iter.Seq[election.Binding]) error {
	if len(c.inFile) == 0 {
		return nil
	}
	var addrs []netip.Addr
	var first netip.Addr
	var cause error
	for b := range plain {
		addr := b.Prefix.Addr()
		if b.Routed || !c.inFile[addr] {
			continue
		}
		if err := c.obstacle(b); err != nil {
			if addrs = append(addrs, addr); cause == nil || addr.Less(first) {
				first, cause = addr, err
			}
		}
	}
	if cause == nil {
		return nil
	}
	return fmt.Errorf("bulk is not in effect for %s, which will move more slowly: %w", election.NewSet(addrs...), cause)
}
