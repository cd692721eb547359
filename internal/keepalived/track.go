package keepalived

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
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
}

// checks converts what a group's instances and sync group track.
func (c *converter) checks(g *group, blocks []*node) {
	var strict, weighted bool
	for _, block := range blocks {
		for _, kind := range []string{"track_script", "track_process", "track_interface"} {
			for _, line := range block.items(kind) {
				for _, e := range entries(line, trackOptions) {
					k, weight := c.tracked(g, kind, e, line.at)
					if k.target == "" || !c.ok(line.at, len(k.target)+len(g.checks)) {
						continue
					}
					if weight != 0 {
						c.notes.add(Changed, line.at, fmt.Sprintf("%s, with weight %d", e.name, weight),
							"vipd has no weights. When this check fails, the address moves to a host that passes, whatever the priorities. If every host fails, it stays.")
					}
					strict, weighted = strict || weight == 0, weighted || weight != 0
					if !slices.Contains(g.checks, k) {
						g.checks = append(g.checks, k)
					}
				}
			}
		}
	}
	// A weight never takes the address from the last host. A plain check does.
	if g.releaseOnFail = strict && !weighted; strict && weighted {
		c.notes.add(Changed, g.at, "checks with and without weights",
			"If every host fails a check that has no weight, keepalived drops the address and vipd keeps it. To drop it whichever check fails, set `if_all_fail: release`.")
	}
}

// tracked converts one tracked thing. The check has no target if there is none.
func (c *converter) tracked(g *group, kind string, e entry, at Place) (k check, weight int) {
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
		k = c.script(def)
	case "track_process":
		k = c.process(def)
	default:
		link := c.link(e.name, at)
		if reverse {
			c.notes.add(LeftOut, at, "track_interface "+e.name+" reverse", "A link check passes when the link is up. For the opposite, write an exec check.")
			return check{}, 0
		}
		if !c.ok(at, len(g.addresses)) || g.usesLink(link) {
			return check{}, 0 // vipd always watches an address's own link
		}
		return check{kind: "link", target: link}, weight
	}
	if reverse && k.target != "" {
		k.target = "! (" + k.target + ")"
		k.rise, k.fall = k.fall, k.rise
	}
	return k, weight
}

func (c *converter) script(def *node) check {
	k := check{kind: "exec", rise: c.number(def.last("rise"), 1, 1, 1000), fall: c.number(def.last("fall"), 1, 1, 1000)}
	k.interval = max(10*time.Millisecond, cmp.Or(c.seconds(def.last("interval"), 0), time.Second))
	k.timeout = cmp.Or(c.seconds(def.last("timeout"), 0), k.interval)
	user := cmp.Or(def.last("user"), &node{})
	c.noteUser(user.arg(1), user.at)
	k.target = c.wholeCommand(cmp.Or(def.last("script"), def), "script")
	return k
}

// wholeCommand reads a statement whose values are all one command.
func (c *converter) wholeCommand(n *node, key string) string {
	if n.key() != key {
		return c.command("", n)
	}
	if len(n.words) > 2 {
		c.notes.add(Changed, n.at, key+" with arguments outside its quotes", "keepalived drops those arguments. vipd passes them.")
		return c.command(scriptText(n)+" "+shellLine(n.words[2:]), n)
	}
	return c.command(scriptText(n), n)
}

func (c *converter) process(def *node) check {
	n := def.last("process")
	if n.arg(1) == "" {
		return check{target: c.command("", def)}
	}
	if !c.ok(n.at, 16*len(n.String())) {
		return check{}
	}
	// The kernel keeps 15 bytes of a process's name.
	name := path.Base(n.arg(1))
	words := []string{"pgrep", "-x", regexp.QuoteMeta(strings.ToValidUTF8(name[:min(len(name), 15)], ""))}
	if def.last("full_command") != nil || len(n.words) > 2 {
		// The anchor keeps the shell that runs pgrep from matching.
		words = []string{"pgrep", "-f", "^([^ ]*/)?" + regexp.QuoteMeta(strings.Join(n.words[1:], " ")) + "( |$)"}
	}
	if strings.Contains(words[2], "\x00") {
		return check{target: c.command("", n)}
	}
	c.notes.add(Changed, def.at, def.String(), "It becomes a pgrep every second. If the process has a unit, `systemd: UNIT` is a better check.")
	return check{kind: "exec", target: shellLine(words), rise: 1, fall: 1}
}

// A hook is a shell line. keepalived's `notify` gets the host's priority as its
// last argument, which is kept apart because it differs between hosts.
type hook struct {
	line     string
	priority string
}

func (h hook) String() string { return strings.TrimSpace(h.line + " " + h.priority) }

func (c *converter) hooks(g *group, blocks []*node) {
	add := func(list *[]hook, n *node, args, priority string) {
		if n == nil || !c.ok(n.at, len(*list)) {
			return
		}
		line := c.command(scriptText(n), n)
		if h := (hook{line + args, priority}); line != "" && !slices.Contains(*list, h) {
			*list = append(*list, h)
		}
		if user := n.arg(2); slices.Contains([]string{"master", "backup", "fault", "stop", "start"}, strings.ToLower(user)) {
			c.notes.add(ToDo, n.at, n.key()+" ... "+user, "keepalived reads a word outside the quotes as a user. If it was meant as an argument, add it to the command.")
		} else {
			c.noteUser(user, n.at)
		}
	}
	for _, block := range blocks {
		add(&g.onAcquire, block.last("notify_master"), "", "")

		backup, fault, stop := block.last("notify_backup"), block.last("notify_fault"), block.last("notify_stop")
		release := cmp.Or(backup, fault, stop)
		if add(&g.onRelease, release, "", ""); release != nil {
			c.notes.add(Changed, release.at, release.key(),
				"It becomes on_release, which runs whenever this host gives the addresses up: for a failed check, a stop or a better host. It does not run when vipd starts as a standby.")
		}
		for _, n := range []*node{fault, stop} {
			if n != nil && n.arg(1) != release.arg(1) {
				c.notes.add(LeftOut, n.at, n.key(),
					"vipd has one hook for every release, and %s has it. To tell the causes apart, read $VIPD_REASON there.", release.key())
			}
		}

		if n := block.last("notify"); n != nil {
			kind, priority := "INSTANCE", strconv.Itoa(g.priority)
			if block.key() == "vrrp_sync_group" {
				kind, priority = "GROUP", "0"
			}
			args := " " + kind + " " + shellWord(printable(block.arg(1)))
			add(&g.onAcquire, n, args+" MASTER", priority)
			add(&g.onRelease, n, args+" BACKUP", priority)
			c.notes.add(Changed, n.at, "notify",
				"Its four arguments are written out, with MASTER in on_acquire and BACKUP in on_release. It never gets FAULT or STOP, and the priority is fixed.")
		}
	}
}
