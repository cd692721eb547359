package keepalived

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// firstRulePriority is what keepalived gives a family's first rule that has no
// priority. Each later one gets one less.
const firstRulePriority = 16384

// kernelMetric6 is what keepalived's IPv6 routes get by default. vipd's own default is lower.
const kernelMetric6 = "1024"

// The words of a route and of a rule that take a value, with the key that vipd has for each.
var (
	routeKeys = map[string]string{
		"to": "to", "via": "via", "gw": "via", "dev": "interface", "oif": "interface", "table": "table",
		"metric": "metric", "priority": "metric", "preference": "metric", "src": "source",
		"scope": "", "protocol": "", "proto": "", // the kernel works out the first, and vipd sets the second
	}
	ruleKeys = map[string]string{
		"from": "from", "to": "to", "table": "table", "lookup": "table",
		"priority": "priority", "preference": "priority", "order": "priority", "protocol": "",
	}
	ruleActions = set("table lookup goto nop blackhole unreachable prohibit l3mdev")
	// keepalivedOnly are words that neither vipd nor ip has, or needs.
	keepalivedOnly = set("no_track add append prepend unicast inet inet6")
)

// A routing is a route or a rule, by vipd's keys.
type routing map[string]string

func (r routing) String() string {
	var fields []field
	for _, key := range []string{"from", "to", "via", "interface", "table", "metric", "source", "priority"} {
		if r[key] != "" {
			fields = append(fields, field{key: key, value: scalar(r[key])})
		}
	}
	return flow(fields)
}

// routes converts the virtual_routes and virtual_rules of a group's instances.
func (c *converter) routes(g *group, instances []*node) {
	seen := map[string]string{}
	hooks := hookSet{c, g, map[hookKey]bool{}}
	for _, inst := range instances {
		for _, line := range inst.items("virtual_routes") {
			r, plain := c.route(line)
			c.trackLink(g, line)
			identity := fmt.Sprint(r["to"], is6(line), cmp.Or(r["table"], "254"), " ", cmp.Or(r["metric"], "0"))
			switch first := seen[identity]; {
			case !plain || !c.accepts(g, "routes", r, line):
				hooks.addIP("route", "replace", line)
			case first == "":
				seen[identity], g.routes = r.String(), append(g.routes, r.String())
			case first != r.String():
				c.notes.add(ToDo, line.at, line.String(), "The group already has a route there with this metric, so it is left out. Add it with another metric.")
			}
		}
		for _, line := range inst.items("virtual_rules") {
			if !slices.ContainsFunc(line.words, func(word string) bool { return ruleActions[word] }) {
				c.notes.add(LeftOut, line.at, line.String(), "The rule has no table or other action, so keepalived skips it too.")
				continue
			}
			line = c.withPriority(line)
			if r, plain := c.rule(line); !plain || !c.accepts(g, "rules", r, line) {
				hooks.addIP("rule", "add", line)
			} else if text := r.String(); seen[text] == "" {
				seen[text], g.rules = text, append(g.rules, text)
			}
		}
	}
}

// trackLink watches the link that a route names, as keepalived does.
func (c *converter) trackLink(g *group, route *node) {
	i := slices.IndexFunc(route.words, func(word string) bool { return routeKeys[word] == "interface" })
	if i < 0 || slices.Contains(route.words, "no_track") || slices.Contains(route.words, "nexthop") {
		return
	}
	if link := c.link(route.arg(i+1), route.at); link != "" && !g.watches(link) {
		g.addCheck(check{kind: "link", target: link})
	}
}

// accepts reports whether vipd takes r under that key of a group.
func (c *converter) accepts(g *group, key string, r routing, line *node) bool {
	via, _ := netip.ParseAddr(r["via"])
	trial := fmt.Sprintf("addresses: [%s], interface: eth0, %s: [%s]", scalar(g.addresses[0].addr.String()), key, r)
	return c.ok(line.at, trialCost+len(trial)) && c.owner[via] != g && refusal(trial) == ""
}

func is6(line *node) bool {
	return slices.ContainsFunc(line.words, func(word string) bool {
		host, _, _ := strings.Cut(word, "/")
		addr, _ := netip.ParseAddr(host)
		return addr.Is6() || word == "inet6" || word == "default6"
	})
}

// everywhere is all of a line's family.
func everywhere(line *node) string {
	if is6(line) {
		return "::/0"
	}
	return "0.0.0.0/0"
}

// readRouting reads a line's words. plain is false if vipd has no key for one of them.
func (c *converter) readRouting(line *node, keys map[string]string) (r routing, plain bool) {
	r = routing{}
	words := slices.DeleteFunc(slices.Clone(line.words), func(word string) bool { return keepalivedOnly[word] })
	for i := 0; i < len(words); i++ {
		key, takesValue := keys[words[i]]
		if takesValue {
			i++
		} else {
			key = "to" // which a route may leave out
		}
		if i == len(words) || key != "" && r[key] != "" {
			return r, false
		}
		r[key] = words[i]
	}
	for _, key := range []string{"from", "to"} {
		if network, err := netip.ParsePrefix(r[key]); err == nil {
			r[key] = network.Masked().String()
		} else if wholeFamily[r[key]] {
			r[key] = everywhere(line)
		}
	}
	r["table"] = cmp.Or(c.tables()[r["table"]], r["table"])
	return r, true
}

var wholeFamily = set("default default6 all any")

func (c *converter) route(line *node) (routing, bool) {
	r, plain := c.readRouting(line, routeKeys)
	r["interface"] = c.parent(r["interface"])
	if via, _ := netip.ParseAddr(r["via"]); via.IsValid() && via.IsUnspecified() {
		r["via"] = ""
	}
	if is6(line) && cmp.Or(r["metric"], "0") == "0" {
		r["metric"] = kernelMetric6
	}
	if r["to"] == "0.0.0.0/0" || r["to"] == "::/0" && r["via"] != "" {
		r["to"] = "default"
	}
	return r, plain
}

func (c *converter) rule(line *node) (routing, bool) {
	r, plain := c.readRouting(line, ruleKeys)
	if r["from"] == "" && r["to"] == "" {
		r["from"] = everywhere(line)
	}
	return r, plain
}

// withPriority returns a rule with the priority that keepalived gives it.
func (c *converter) withPriority(line *node) *node {
	if slices.ContainsFunc(line.words, func(word string) bool { return ruleKeys[word] == "priority" }) {
		return line
	}
	priority := firstRulePriority - c.rulesNumbered[is6(line)]
	c.rulesNumbered[is6(line)]++
	return &node{at: line.at, words: append(slices.Clone(line.words), "priority", strconv.Itoa(priority))}
}

// addIP has ip add and delete a route or rule that vipd has no keys for.
func (s hookSet) addIP(object, verb string, line *node) {
	if !s.ok(line.at, 16*len(line.String())) {
		return
	}
	if !wellFormed(line) {
		s.notes.add(ToDo, line.at, line.String(), "Not a %s that ip would take, so it is left out. If it stands for one, add that to the group's `%[1]ss`.", object)
		return
	}
	ip := "ip "
	if is6(line) {
		ip = "ip -6 "
	}
	words := shellLine(s.ipWords(line))
	add, remove := ip+object+" "+verb+" "+words, ip+object+" del "+words+" 2>/dev/null"
	if verb == "add" { // either hook can run twice
		add = remove + "; " + add
	}
	s.add(&s.g.onAcquire, arm{when: always, command: command{line: add, shell: "sh"}})
	s.add(&s.g.onRelease, arm{when: always, command: command{line: remove + " || true", shell: "sh"}})
	s.notes.add(Changed, line.at, "a "+object+" that `"+object+"s` cannot express",
		"`ip` adds it in on_acquire and deletes it in on_release. So it comes after the announcement, is not put back if something removes it, and stays after a crash.")
}

// wellFormed is false for a line with a template's marks, or with a name in place of an address.
func wellFormed(line *node) bool {
	for i, word := range line.words {
		_, err := netip.ParseAddr(line.arg(i + 1))
		needsAddress := (routeKeys[word] == "via" || word == "src") && !keepalivedOnly[line.arg(i+1)]
		if !plainWord().MatchString(word) || needsAddress && err != nil {
			return false
		}
	}
	return true
}

// ipWords spells a line as ip does.
func (c *converter) ipWords(line *node) (words []string) {
	twoRouters := slices.Contains(line.words, "or")
	var routers []string
	for i := 0; i < len(line.words); i++ {
		switch word := line.words[i]; {
		case keepalivedOnly[word]:
		case twoRouters && (word == "or" || routeKeys[word] == "via"):
			i++
			routers = append(routers, "nexthop", "via", line.arg(i))
		case word == "dev" || word == "oif":
			i++
			words = append(words, word, c.parent(line.arg(i)))
		default:
			words = append(words, cmp.Or(ipSpelling[word], word))
		}
	}
	return append(words, routers...)
}

var ipSpelling = map[string]string{"gw": "via", "default6": "default", "ip_proto": "ipproto"}

// readTables returns the numbers of the routing tables that have names on this host.
func (im *importer) readTables() map[string]string {
	numbers := map[string]string{}
	more, _ := fs.Glob(im.files, "etc/iproute2/rt_tables.d/*.conf") // the pattern is good
	for _, name := range append(more, "etc/iproute2/rt_tables") {
		data, _ := im.files.read("/" + name) // a name with no number is left to ip
		for line := range strings.Lines(string(data)) {
			if words := strings.Fields(line); len(words) > 1 {
				if number, err := strconv.ParseUint(words[0], 0, 32); err == nil {
					numbers[words[1]] = strconv.FormatUint(number, 10)
				}
			}
		}
	}
	numbers["default"], numbers["main"] = "253", "254"
	return numbers
}
