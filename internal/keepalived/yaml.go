package keepalived

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"vipd/internal/config"
)

// The YAML is written as text, since it is for people: an encoder cannot choose
// between one line and a block by width.

var (
	plainScalar = pattern(`^[\w/][\w ./:@=+-]*$`)
	otherType   = set("null true false yes no on off")
)

// scalar quotes a string where YAML needs it.
func scalar(text string) string {
	switch {
	case plainScalar().MatchString(text) && !strings.Contains(text+" ", ": ") && !strings.HasSuffix(text, " ") && !otherType[strings.ToLower(text)]:
		return text
	case printable(text) != text || strings.Contains(text, "'") && !strings.ContainsAny(text, `"\`):
		return strconv.Quote(strings.ToValidUTF8(text, "?"))
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func duration(d time.Duration) string {
	if d%time.Second == 0 {
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}

// A field is a key with one of: a YAML value, a list of them, or a map.
type field struct {
	key, value string
	list       []string
	fields     []field
}

func flow(fields []field) string {
	var parts []string
	for _, f := range fields {
		parts = append(parts, f.key+": "+f.inline())
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func (f field) inline() string {
	switch {
	case f.list != nil:
		return "[" + strings.Join(f.list, ", ") + "]"
	case f.fields != nil:
		return flow(f.fields)
	}
	return f.value
}

type document struct{ strings.Builder }

func (d *document) line(format string, args ...any) { fmt.Fprintf(d, format+"\n", args...) }

// field writes a field on one line if it fits. lead is its indent, or that of
// the list item that it starts.
func (d *document) field(lead string, f field) {
	if text := lead + f.key + ": " + f.inline(); len(text) <= width || f.value != "" {
		d.line("%s", text)
		return
	}
	d.line("%s%s:", lead, f.key)
	indent := strings.Repeat(" ", len(lead)+2)
	for _, item := range f.list {
		d.line("%s- %s", indent, item)
	}
	for _, child := range f.fields {
		d.field(indent, child)
	}
}

// item writes a map as an item of one of a group's lists.
func (d *document) item(fields []field) {
	lead := "      - "
	for _, f := range fields {
		d.field(lead, f)
		lead = "        "
	}
}

var usualSchedulers = set("rr wrr sh")

func (s *site) yaml(key config.Key, title string) string {
	d := &document{}
	wrap(&d.Builder, "# ", title+" Use this same file on every host.")
	d.line("cluster:")
	d.line("  key: %s  # secret", key.Base64())
	var peers []string
	for _, peer := range s.peers {
		peers = append(peers, scalar(peer.String()))
	}
	if len(peers) > 0 {
		d.field("  ", field{key: "peers", list: peers})
	}
	if s.discovers() {
		d.line("  discover: true")
	}
	if s.needsBind() {
		d.line("  bind: %s  # where the adverts went", scalar(s.bind))
	}

	var announce []field
	if s.refresh > 0 && s.refresh != time.Minute {
		announce = append(announce, field{key: "refresh", value: duration(s.refresh)})
	}
	if s.rate > 0 {
		announce = append(announce, field{key: "rate", value: strconv.Itoa(s.rate)})
	}
	if announce != nil {
		d.field("", field{key: "announce", fields: announce})
	}
	var modules []string
	for _, g := range s.groups {
		for _, p := range g.ports {
			if module := "ip_vs_" + p.scheduler; !usualSchedulers[p.scheduler] && !slices.Contains(modules, module) {
				modules = append(modules, module)
			}
		}
	}
	if modules != nil {
		d.line("balancer:")
		d.field("  ", field{key: "modules", list: modules})
	}
	d.mail(s.mail)
	d.line("groups:")
	for _, g := range s.groups {
		d.group(g)
	}
	return d.String()
}

func (d *document) group(g *group) {
	const indent = "    "
	wrap(&d.Builder, "  # ", clip(g.origin, 200))
	d.line("  %s:", scalar(g.name))
	if g.nodes != nil {
		d.field(indent, field{key: "nodes", list: scalars(g.nodes)})
	}
	d.addresses(g.addresses)
	if g.routes != nil {
		d.field(indent, field{key: "routes", list: g.routes})
	}
	if g.rules != nil {
		d.field(indent, field{key: "rules", list: g.rules})
	}

	var priorities []field
	for _, p := range g.priorities {
		priorities = append(priorities, field{key: scalar(p.host), value: strconv.Itoa(p.priority)})
	}
	if priorities != nil {
		d.field(indent, field{key: "priority", fields: priorities})
	} else if g.priorityAt.Line > 0 {
		d.line("%spriority: %d  # this host's; for all, write {lb1: 150, lb2: 100}", indent, g.priority)
	}
	if g.preempts {
		d.line("%spreempt: %s  # a preferred host takes the addresses back", indent, duration(g.preemptDelay))
	}
	runBy := g.hookUser()
	if runBy != "" {
		d.line("%suser: %s", indent, scalar(runBy.String()))
	}
	if g.checks != nil {
		d.line("%schecks:", indent)
	}
	for _, k := range g.checks {
		d.item(k.fields(runBy))
	}
	if g.releaseOnFail {
		d.line("%sif_all_fail: release  # as keepalived does; hold keeps serving", indent)
	}
	d.hooks("on_acquire", g.onAcquire, g, runBy)
	d.hooks("on_release", g.onRelease, g, runBy)
	d.hooks("on_standby", g.onStandby, g, runBy)
	if g.keeps {
		d.line("%sconnections: keep  # in place of the sync daemon", indent)
	}
	if g.ports != nil {
		d.line("%sports:", indent)
	}
	for _, p := range g.ports {
		d.item(p.fields(runBy))
	}
}

func (d *document) hooks(key string, hooks []hook, g *group, runBy user) {
	if hooks != nil {
		d.line("    %s:", key)
	}
	for _, h := range hooks {
		text := withoutOwnShell(h.text(g, runBy))
		// A block has no escapes, so only printable text can stand in one.
		if flat := strings.ReplaceAll(text, "\n", ""); strings.HasPrefix(text, "case $VIPD_") && printable(flat) == flat {
			d.line("      - |\n        %s", strings.ReplaceAll(text, "\n", "\n        "))
		} else {
			d.line("      - %s", scalar(text))
		}
	}
}

// addresses writes the link and the MAC once, where all addresses share them.
func (d *document) addresses(all []address) {
	const indent = "    "
	if len(all) == 0 {
		d.line("%smode: host", indent)
		return
	}
	shared := address{link: all[0].link, mac: all[0].mac}
	for _, a := range all {
		if a.link != shared.link {
			shared.link = ""
		}
		if a.mac != shared.mac {
			shared.mac = config.MAC{}
		}
	}
	for _, f := range shared.options(address{}) {
		d.field(indent, f)
	}
	d.field(indent, field{key: "addresses", list: addressEntries(all, shared)})
}

// options returns the keys in which an address differs from its group.
func (a address) options(shared address) (fields []field) {
	if a.link != shared.link {
		fields = append(fields, field{key: "interface", value: scalar(a.link)})
	}
	if a.mac != shared.mac {
		// The quotes keep YAML 1.1 tools from reading a number in base 60.
		fields = append(fields, field{key: "mac", value: "'" + a.mac.String() + "'"})
	}
	return fields
}

func scalars(texts []string) (values []string) {
	for _, text := range texts {
		values = append(values, scalar(text))
	}
	return values
}

// addressEntries writes runs of three or more as ranges.
func addressEntries(all []address, shared address) (list []string) {
	for len(all) > 0 {
		first, n := all[0], 1
		for first.bits == 0 && n < len(all) && all[n] == (address{addr: all[n-1].addr.Next(), link: first.link, mac: first.mac}) {
			n++
		}
		text := first.String()
		if n >= 3 {
			text += "-" + all[n-1].String()
		} else {
			n = 1
		}
		text = scalar(text)
		if options := first.options(shared); options != nil {
			text = flow(append([]field{{key: "address", value: text}}, options...))
		}
		list, all = append(list, text), all[n:]
	}
	return list
}

// fields leaves out what vipd has as its default.
func (k check) fields(groupUser user) (fields []field) {
	add := func(wanted bool, key, value string) {
		if wanted {
			fields = append(fields, field{key: key, value: value})
		}
	}
	if k.kind == "exec" {
		k.target = withoutOwnShell(k.target)
	}
	add(k.target != "", k.kind, scalar(k.target))
	add(k.kind == "exec" && k.user != groupUser, "user", scalar(k.user.String()))
	add(k.weight > 0, "weight", strconv.Itoa(k.weight))
	add(k.body != "", "body", scalar(k.body))
	add(k.status != "", "status", k.status)
	add(k.serverName != "", "server_name", scalar(k.serverName))
	add(k.insecure, "insecure", "true")
	add(cmp.Or(k.interval, time.Second) != time.Second, "interval", duration(k.interval))
	add(cmp.Or(k.timeout, time.Second) != time.Second, "timeout", duration(k.timeout))
	add(cmp.Or(k.rise, 2) != 2, "rise", strconv.Itoa(k.rise))
	add(cmp.Or(k.fall, 2) != 2, "fall", strconv.Itoa(k.fall))
	return fields
}

func (p port) fields(groupUser user) []field {
	fields := []field{{key: "port", value: strconv.Itoa(int(p.number))}}
	add := func(wanted bool, key, value string) {
		if wanted {
			fields = append(fields, field{key: key, value: value})
		}
	}
	add(p.udp, "protocol", "udp")
	add(p.scheduler != "rr", "scheduler", p.scheduler)
	add(p.forward == direct, "forward", "direct")
	add(p.forward == routedBack, "masquerade", "false")
	add(p.persistence > 0, "persistence", duration(p.persistence))

	// Weights that are all alike say nothing, unless they are all zero.
	weighted := slices.ContainsFunc(p.backends, func(b backend) bool { return !b.backup && (b.weight == 0 || b.weight != p.backends[0].weight) })
	var backends []string
	for _, b := range p.backends {
		text := scalar(b.addr.String())
		if b.backup {
			text = fmt.Sprintf("{address: %s, port: %d, backup: true}", scalar(b.addr.Addr().String()), b.addr.Port())
		} else if weighted {
			text = fmt.Sprintf("{address: %s, port: %d, weight: %d}", scalar(b.addr.Addr().String()), b.addr.Port(), b.weight)
		}
		backends = append(backends, text)
	}
	fields = append(fields, field{key: "backends", list: backends})

	k := p.check
	add(k.kind == "" && !p.udp, "check", "off")
	if k.kind != "" {
		fields = append(fields, field{key: "check", fields: k.fields(groupUser)})
	}
	return fields
}
