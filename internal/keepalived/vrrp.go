package keepalived

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A converter turns one host's tree into its site.
type converter struct {
	*importer
	root *node
	site *site

	defined       map[[2]string]*node // named top-level blocks, by keyword and name
	linkRefusal   map[string]string
	defaultLink   string
	scriptUser    *node
	syncDaemon    *node
	strict        *node                   // vrrp_strict
	subnets       map[netip.Prefix]*group // of the virtual addresses
	paths         map[advertPath][]netip.Addr
	rulesNumbered map[bool]int // by whether they are IPv6

	vmacs        map[string]vmac // by keepalived's name for the link
	macRules     map[*node]macRule
	vmacPrefix   string
	unnamedVMACs map[int]int // by virtual_router_id

	owner    map[netip.Addr]*group
	backends int
	err      error // the first limit that was passed
}

func (c *converter) convert() error {
	for _, block := range c.root.all("global_defs", "vrrp_instance") {
		c.syncDaemon = cmp.Or(c.syncDaemon, block.last(syncKeywords...))
	}
	c.mail()
	c.globals()
	for _, n := range c.root.all("vrrp_script", "vrrp_track_process", "virtual_server_group") {
		c.defined[[2]string{n.key(), n.arg(1)}] = n
	}
	instances := c.root.all("vrrp_instance")
	if len(instances) > maxAddresses {
		return fmt.Errorf("the file has %d instances, and vipd takes at most %d addresses", len(instances), maxAddresses)
	}
	syncOf := map[string]*node{}
	for _, sync := range c.root.all("vrrp_sync_group") {
		for _, line := range sync.items("group") {
			for _, name := range line.words {
				syncOf[name] = cmp.Or(syncOf[name], sync)
			}
		}
	}
	// A unit is a sync group or a lone instance: what moves as one.
	var units []*node
	members, exists := map[*node][]*node{}, map[string]bool{}
	for _, inst := range instances {
		unit := cmp.Or(syncOf[inst.arg(1)], inst)
		if members[unit] == nil {
			units = append(units, unit)
		}
		members[unit] = append(members[unit], inst)
		exists[inst.arg(1)], c.macRules[inst] = true, c.readMACRule(inst)
	}
	for _, sync := range c.root.all("vrrp_sync_group") {
		for _, line := range sync.items("group") {
			for _, name := range line.words {
				if !exists[name] || syncOf[name] != sync {
					c.notes.add(LeftOut, line.at, name, "No such instance is free to join this sync group. If it is a typo, fix it and import again.")
				}
			}
		}
	}
	for _, unit := range units {
		if c.ok(unit.at, 0) {
			c.group(unit, members[unit])
		}
	}
	if len(c.site.groups) > maxGroups {
		return fmt.Errorf("the file makes %d groups, and vipd takes at most %d", len(c.site.groups), maxGroups)
	}
	c.choosePeers()
	c.virtualServers(len(instances) == 0)
	c.keepConnections()
	c.leftovers(c.root)
	return c.err
}

// ok charges work to the import's budget, and reports whether to continue.
func (c *converter) ok(at Place, size int) bool {
	if c.err == nil {
		c.err = c.spend(at, size)
	}
	return c.err == nil
}

// trialCost is what a call of refusal is charged.
const trialCost = 512

func (c *converter) globals() {
	for _, defs := range c.root.all("global_defs") {
		c.defaultLink = cmp.Or(defs.last("default_interface").arg(1), c.defaultLink)
		c.scriptUser = cmp.Or(defs.last("script_user"), c.scriptUser)
		c.strict = cmp.Or(defs.last("vrrp_strict"), c.strict)
		c.vmacPrefix = cmp.Or(defs.last("vmac_prefix").arg(1), c.vmacPrefix)
		c.refresh(defs.last("vrrp_garp_master_refresh"))
		for _, n := range defs.all("vrrp_garp_interval", "vrrp_gna_interval") {
			// Gaps under a millisecond are how sample files spell "none".
			if gap := c.seconds(n, 0); gap >= time.Millisecond {
				c.site.rate = least(c.site.rate, max(1, int(time.Second/gap)))
			}
		}
		c.leftovers(defs)
	}
}

func (c *converter) refresh(n *node) {
	if every := c.seconds(n, 0); every >= time.Second {
		c.site.refresh = least(c.site.refresh, every)
	}
}

// least is min, where zero means unset.
func least[T int | time.Duration](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// group converts a unit. For a lone instance, unit is that instance.
func (c *converter) group(unit *node, instances []*node) {
	g := &group{name: unit.arg(1), at: unit.at, origin: unit.String(), links: map[string]bool{}, checkedLinks: map[string]bool{}}
	blocks := instances
	if unit != instances[0] {
		var names []string
		for _, inst := range instances {
			names = append(names, inst.arg(1))
		}
		g.origin += ": " + some(names)
		blocks = append(slices.Clone(instances), unit)
	}
	for _, inst := range instances {
		c.addresses(g, inst)
		c.peers(inst)
		c.refresh(inst.last("garp_master_refresh"))
	}
	if len(g.addresses) == 0 {
		c.notes.add(LeftOut, unit.at, unit.String(),
			"It has no usable address. A vipd group needs one, so its checks, routes and scripts are left out too.")
		return
	}
	if len(g.links) > 1 {
		c.notes.add(Changed, g.at, "addresses on several links",
			"If every host has a dead link, one still serves the addresses on its other links, and is told MASTER. keepalived serves none. "+
				"For that, add a `link` check for each link, and `if_all_fail: release`.")
	}
	c.election(g, instances)
	c.checks(g, unit, blocks)
	c.routes(g, instances)
	c.hooks(g, blocks)
	for _, inst := range instances {
		c.advertLink(g, inst)
		c.noteStrictMode(inst)
	}
	for _, block := range blocks {
		c.leftovers(block)
	}
	c.site.groups = append(c.site.groups, g)
}

// ownerPriority marks the host that has the addresses as its own.
const ownerPriority = 255

func (c *converter) election(g *group, instances []*node) {
	g.preempts = true
	for i, inst := range instances {
		n := inst.last("priority")
		priority := c.number(n, 100, 1, 255)
		if i > 0 && priority != g.priority {
			c.notes.add(Changed, g.at, "priorities within a sync group", "They differ, and a vipd group has one. It is the highest.")
		}
		if priority > g.priority {
			if g.priority, g.priorityAt = priority, (Place{}); n != nil {
				g.priorityAt = n.at
			}
		}
		if priority == ownerPriority {
			c.notes.add(Changed, n.at, "priority 255",
				"vipd has no address owner. It never takes an address that a host has as its own, so keep the address out of the host's network settings.")
		}
		state := inst.last("state")
		startsMaster := strings.EqualFold(state.arg(1), "MASTER") || state == nil && priority == ownerPriority
		delayed := inst.last("preempt_delay")
		if delay := c.seconds(delayed, 0); !startsMaster {
			g.preemptDelay = max(g.preemptDelay, delay)
		} else if delay > 0 {
			c.notes.add(LeftOut, delayed.at, "preempt_delay",
				"keepalived clears it too, on a host that starts as MASTER. To have a delay, set the group's `preempt`.")
		}
		if n := inst.last("nopreempt", "preempt"); n.key() == "nopreempt" {
			if g.preempts = false; startsMaster {
				c.notes.add(Changed, n.at, "nopreempt with state MASTER",
					"keepalived still pre-empts. vipd does as written: a working address stays where it is.")
			}
		}
	}
}

// noteStrictMode reports the part of strict mode that is not about adverts.
func (c *converter) noteStrictMode(inst *node) {
	if n := cmp.Or(inst.last("strict_mode"), c.strict); n != nil && !n.isOff() {
		c.notes.add(Changed, n.at, n.key(),
			"With it keepalived ignores preempt_delay, and below priority 255 can drop packets to the addresses. "+
				"vipd keeps the delay and accepts the packets. Drop them in the firewall if it must not.")
	}
}

// advertLink reports where vipd does not watch the link that VRRP ran on as keepalived did.
func (c *converter) advertLink(g *group, inst *node) {
	n, untracked := inst.last("interface"), inst.last("dont_track_primary")
	if n == nil {
		return
	}
	switch link := c.link(n.arg(1), n.at); {
	case untracked != nil && g.links[link]:
		c.notes.add(Changed, untracked.at, untracked.key(),
			"The group has an address on %s, and vipd always watches such a link. So a host gives the group up when it fails.", link)
	case untracked == nil && link != "" && !g.watches(link):
		c.notes.add(Changed, n.at, "interface "+link,
			"It carries adverts but no address, so vipd does not watch it. To release the addresses when it fails, add the check `link: %s`.", link)
	}
}

// number reads a statement's whole number. Where there is none, or it is out of
// range, keepalived continues with the default, and so does this.
func (c *converter) number(n *node, fallback, lowest, highest int) int {
	if n == nil {
		return fallback
	}
	v, err := strconv.Atoi(n.arg(1))
	if err != nil || v < lowest || v > highest {
		c.notes.add(ToDo, n.at, n.String(), "Not a whole number from %d to %d. The default is used: check the YAML.", lowest, highest)
		return fallback
	}
	return v
}

func (c *converter) seconds(n *node, fallback time.Duration) time.Duration {
	if n == nil {
		return fallback
	}
	v, err := strconv.ParseFloat(n.arg(1), 64)
	if err != nil || math.IsNaN(v) || v < 0 || v > 86400 {
		c.notes.add(ToDo, n.at, n.String(), "Not a number of seconds from 0 to 86400. The default is used: check the YAML.")
		return fallback
	}
	return time.Duration(math.Round(v*1000)) * time.Millisecond
}

// An entry is an item of a list block, with its options.
type entry struct {
	name    string
	options map[string]string
}

// The options of each kind of entry, and whether they take a value.
var (
	peerOptions    = map[string]bool{"min_ttl": true, "max_ttl": true}
	trackOptions   = map[string]bool{"weight": true, "reverse": false, "noreverse": false, "no_reverse": false}
	addressOptions = map[string]bool{
		"dev": true, "brd": true, "broadcast": true, "scope": true, "label": true, "peer": true, "preferred_lft": true,
		"track_group": true, "use_vmac": false, "home": false, "nodad": false, "-nodad": false, "mngtmpaddr": false,
		"noprefixroute": false, "autojoin": false, "no_track": false,
	}
)

// entries splits a line of a list block, which may hold several.
func entries(line *node, options map[string]bool) (found []entry) {
	for i := 0; i < len(line.words); i++ {
		word := line.words[i]
		takesValue, isOption := options[word]
		if !isOption || i == 0 {
			found = append(found, entry{word, map[string]string{}})
			continue
		}
		value := word
		if takesValue {
			i++
			value = line.arg(i)
		}
		found[len(found)-1].options[word] = value
	}
	return found
}
