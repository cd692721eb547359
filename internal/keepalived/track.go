package keepalived

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A check is a vipd check. Zero values are left to vipd's defaults.
type check struct {
	kind, target      string
	interval, timeout time.Duration
	rise, fall        int
	status            string // YAML
	serverName        string
	insecure          bool
	body              string
	weight            int
	user              user
}

// checks converts what a unit and its instances track.
func (c *converter) checks(g *group, unit *node, blocks []*node) {
	type use struct {
		name string
		check
	}
	seen := map[use]bool{}
	gain, loss := 0, 0
	for _, block := range blocks {
		for _, kind := range []string{"track_script", "track_process", "track_interface"} {
			for _, line := range block.items(kind) {
				for _, e := range entries(line, trackOptions) {
					k, change := c.tracked(g, kind, e, line.at)
					if k.weight > 0 && block.key() == "vrrp_sync_group" && g.priority == ownerPriority {
						c.notes.add(Changed, line.at, fmt.Sprintf("%s, with a weight", e.name),
							"On a sync group at priority 255, keepalived drops the weight and gives the addresses up when this fails. So the check has no weight.")
						k.weight, change = 0, 0
					}
					if k.target == "" || !c.ok(line.at, len(k.target)) || seen[use{e.name, k}] {
						continue
					}
					if why := ignoresWeights(kind, unit, block); k.weight > 0 && why != "" {
						c.notes.add(LeftOut, line.at, fmt.Sprintf("%s, with a weight", e.name),
							"It moves nothing in keepalived %s, so it is left out. To make it count, add it to the group's checks.", why)
						continue
					}
					seen[use{e.name, k}] = true
					g.addCheck(k)
					gain, loss = gain+max(change, 0), loss+max(-change, 0)
				}
			}
		}
	}
	unit.last(groupWeights...)
	if g.weighted {
		c.noteWeights(g, gain, loss)
	}
}

func (g *group) addCheck(k check) {
	g.checks = append(g.checks, k)
	// A weight never takes the address from the last host. A plain check does.
	g.weighted, g.releaseOnFail = g.weighted || k.weight > 0, g.releaseOnFail || k.weight == 0
	if k.kind == "link" {
		g.checkedLinks[k.target] = true
	}
}

func (g *group) watches(link string) bool { return g.links[link] || g.checkedLinks[link] }

// groupWeights let the instances of a sync group have weighted scripts of their own.
var groupWeights = []string{"sync_group_tracking_weight", "global_tracking"}

// ignoresWeights says when keepalived ignores a block's weighted things of one
// kind, or returns "". In a sync group it also logs that it ignores the weight of
// an interface, but then applies it.
func ignoresWeights(kind string, unit, block *node) string {
	if block.key() != "vrrp_instance" {
		return ""
	}
	switch priority, _ := strconv.Atoi(block.last("priority").arg(1)); {
	case priority == ownerPriority:
		return "at priority 255"
	case kind == "track_script" && block != unit && unit.last(groupWeights...) == nil:
		return "on an instance of a sync group"
	}
	return ""
}

// noteWeights is told how far the weights can raise and lower the priority.
func (c *converter) noteWeights(g *group, gain, loss int) {
	var longest time.Duration
	for _, k := range g.checks {
		if k.weight > 0 {
			longest = max(longest, cmp.Or(k.interval, time.Second))
		}
	}
	subject, inKeepalived := "weights", "keepalived waits only for about three adverts."
	if !g.preempts {
		subject, inKeepalived = "weights with nopreempt", "In keepalived the addresses stay."
	} else if g.preemptDelay > 0 {
		subject, inKeepalived = "weights with preempt_delay", "keepalived waits for the delay."
	}
	c.notes.add(Changed, g.at, subject,
		"A holder whose weighted check fails gives way once it has been outranked for %g s: the longest `interval` of its weighted checks, plus 0.5 s. %s",
		(longest + 500*time.Millisecond).Seconds(), inKeepalived)
	if g.priority+gain > 254 || g.priority-loss < 1 {
		c.notes.add(Changed, g.at, "weights that pass priority 1 or 254",
			"keepalived stops the priority there, and vipd does not. So hosts that were equal at the limit keep their order.")
	}
}

// tracked converts one tracked thing. The check has no target if there is none.
// change is what keepalived adds to the priority in one of the thing's two states.
//
// Adding N while a check passes ranks hosts just as taking N away while it fails
// does. So the sign of a weight does not matter to vipd.
func (c *converter) tracked(g *group, kind string, e entry, at Place) (k check, change int) {
	var def *node
	if kind != "track_interface" {
		keyword := map[string]string{"track_script": "vrrp_script", "track_process": "vrrp_track_process"}[kind]
		if def = c.defined[[2]string{keyword, e.name}]; def == nil {
			c.notes.add(LeftOut, at, kind+" "+e.name, "No %s has this name, so keepalived skips it too. If it is a typo, fix it and import again.", keyword)
			return check{}, 0
		}
		if !c.ok(at, trialCost+stepCost*len(def.body)) {
			return check{}, 0
		}
		defer c.leftovers(def)
	}
	n := def.last("weight")
	weight, reverse := c.number(n, 0, -254, 254), n.arg(2) == "reverse"
	if text, ok := e.options["weight"]; ok {
		weight = c.number(&node{at: at, words: []string{"weight", text}}, weight, -254, 254)
	}
	reverse = (reverse || e.options["reverse"] != "") && e.options["noreverse"]+e.options["no_reverse"] == ""

	switch kind {
	case "track_script":
		k = c.scriptCheck(def, reverse)
	case "track_process":
		k = c.process(def, reverse)
	default:
		k = c.linkCheck(g, e.name, weight, reverse, at)
	}
	if k.weight, change = max(weight, -weight), weight; reverse {
		k.rise, k.fall, change = k.fall, k.rise, -weight
	}
	return k, change
}

// linkCheck is an exec check where it is to be reversed.
func (c *converter) linkCheck(g *group, name string, weight int, reverse bool, at Place) check {
	switch link := c.link(name, at); {
	case link == "":
	case g.links[link] && (weight != 0 || reverse):
		c.notes.add(Changed, at, "track_interface "+link, "The group has an address on this link, so a host gives the group up when it fails, whatever the weight.")
	case g.links[link]: // vipd always watches it
	case reverse:
		up := command{line: "ip link show dev " + shellWord(link) + " | grep -q LOWER_UP", shell: "sh"}
		return check{kind: "exec", target: up.negatedIf(reverse).alone(), rise: 1, fall: 1}
	default:
		return check{kind: "link", target: link}
	}
	return check{}
}

// bashConnect matches bash's way to open a TCP connection.
var bashConnect = pattern(`^< */dev/tcp/([\w.:-]+)/(\d+)$`)

// scriptCheck is an exec check where it is to be reversed.
func (c *converter) scriptCheck(def *node, reverse bool) check {
	k := check{kind: "exec", rise: c.number(def.last("rise"), 1, 1, 1000), fall: c.number(def.last("fall"), 1, 1, 1000)}
	k.interval = max(10*time.Millisecond, cmp.Or(c.seconds(def.last("interval"), 0), time.Second))
	k.timeout = cmp.Or(c.seconds(def.last("timeout"), 0), k.interval)
	cmd, named := c.wholeCommand(cmp.Or(def.last("script"), def), "script", ownAddress{}), def.last("user")
	if m := bashConnect().FindStringSubmatch(cmd.line); m != nil && !reverse {
		if target := net.JoinHostPort(m[1], m[2]); refusal("mode: host, checks: [{tcp: "+scalar(target)+"}]") == "" {
			k.kind, k.target = "tcp", target
			return k
		}
	}
	if k.target = cmd.negatedIf(reverse).alone(); k.target != "" {
		k.user = c.userOf(named, 1, def.at)
	}
	return k
}

// wholeCommand reads a statement whose values are all one command.
func (c *converter) wholeCommand(n *node, key string, own ownAddress) command {
	if n.key() != key {
		c.noteNoCommand(n)
		return command{}
	}
	text := scriptText(n)
	if len(n.words) > 2 {
		c.notes.add(Changed, n.at, key+" with arguments outside its quotes", "keepalived drops those arguments. vipd passes them.")
		text += " " + shellLine(n.words[2:])
	}
	return c.command(text, n, own)
}

func (c *converter) process(def *node, reverse bool) check {
	n := def.last("process")
	if n.arg(1) == "" {
		c.noteNoCommand(def)
		return check{}
	}
	if !c.ok(n.at, 16*len(n.String())) {
		return check{}
	}
	// The kernel keeps 15 bytes of a process's name.
	name := path.Base(n.arg(1))
	words := []string{"pgrep", "-x", regexp.QuoteMeta(strings.ToValidUTF8(name[:min(len(name), 15)], ""))}
	if def.last("full_command") != nil || len(n.words) > 2 {
		words = []string{"pgrep", "-f", "^([^ ]*/)?" + regexp.QuoteMeta(strings.Join(n.words[1:], " ")) + "( |$)"}
	}
	if strings.Contains(words[2], "\x00") {
		c.noteNoCommand(n)
		return check{}
	}
	c.notes.add(Changed, def.at, def.String(), "It becomes a pgrep every second. If the process has a unit, `systemd: UNIT` is a better check.")
	return check{kind: "exec", target: command{line: shellLine(words)}.negatedIf(reverse).alone(), rise: 1, fall: 1}
}
