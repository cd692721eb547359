package keepalived

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Shell patterns for VIPD_REASON.
const (
	whenStopping = "stopping"
	whenDeleted  = "not-configured"
	whenFaulty   = "unhealthy|link-down|disconnected|cannot-add|no-*|" + whenDeleted
	whenConflict = "conflict"
	always       = "*"
)

// A hook is one entry of on_acquire, on_release or on_standby. It runs the first
// arm that matches VIPD_REASON.
type hook []arm

// An arm with no command keeps the later arms from running.
type arm struct {
	when string
	command
	args         string
	withPriority bool // as the last argument; it differs between hosts
}

// hookSet gathers a group's hooks, and keeps one of those that are alike.
type hookSet struct {
	*converter
	g    *group
	seen map[hookKey]bool
}

type hookKey struct {
	list *[]hook
	arms string
}

func (s hookSet) add(list *[]hook, arms ...arm) {
	for len(arms) > 0 && arms[len(arms)-1].line == "" {
		arms = arms[:len(arms)-1]
	}
	if len(arms) > 0 && arms[len(arms)-1].when != always {
		arms = slices.DeleteFunc(arms, func(a arm) bool { return a.line == "" })
	}
	if key := (hookKey{list, fmt.Sprint(arms)}); len(arms) > 0 && !s.seen[key] {
		s.seen[key], *list = true, append(*list, arms)
	}
}

func (c *converter) hooks(g *group, blocks []*node) {
	s := hookSet{c, g, map[hookKey]bool{}}
	for _, block := range blocks {
		s.addStateScripts(block)
		s.addNotify(block)
	}
}

// script reads `KEYWORD COMMAND [USER [GROUP]]`.
func (s hookSet) script(n *node) command {
	if n == nil {
		return command{}
	}
	cmd := s.command(scriptText(n), n, ownAddress{})
	if cmd.line != "" {
		cmd.user = s.notifyUser(n)
	}
	return cmd
}

// addStateScripts converts the scripts that each have one state.
func (s hookSet) addStateScripts(block *node) {
	master, backup := block.last("notify_master"), block.last("notify_backup")
	fault, stop := block.last("notify_fault"), block.last("notify_stop")
	s.add(&s.g.onAcquire, arm{when: always, command: s.script(master)})
	s.add(&s.g.onAcquire, arm{when: whenConflict, command: s.script(block.last("notify_master_rx_lower_pri"))})

	release := []arm{{when: whenStopping, command: s.script(stop)}}
	if deleted := block.last("notify_deleted"); deleted.arg(1) != "" {
		release = append(release, arm{when: whenDeleted, command: s.script(deleted)})
	}
	var standby []arm
	if fault != nil {
		standby = append(standby, arm{when: whenFaulty, command: s.script(fault)})
	} else if backup != nil {
		s.notes.add(Changed, backup.at, "notify_backup with no notify_fault",
			"keepalived runs it when a failed host recovers. vipd has no hook for that, so it runs when the host fails.")
	}
	standby = append(standby, arm{when: always, command: s.script(backup)})
	s.add(&s.g.onRelease, append(release, standby...)...)
	s.add(&s.g.onStandby, standby...)
	s.noteTiming(cmp.Or(master, backup), cmp.Or(backup, fault, stop))
}

// addNotify converts the script that is told every state.
func (s hookSet) addNotify(block *node) {
	n := block.last("notify")
	cmd := s.script(n)
	if cmd.line == "" {
		return
	}
	name := shellWord(printable(block.arg(1)))
	tell := func(when, state string) arm {
		if block.key() == "vrrp_sync_group" {
			return arm{when, cmd, "GROUP " + name + " " + state + " 0", false}
		}
		return arm{when, cmd, "INSTANCE " + name + " " + state, true}
	}
	release := []arm{tell(whenStopping, "STOP")}
	if block.last("notify_deleted") != nil {
		release = append(release, tell(whenDeleted, "DELETED"))
	}
	standby := []arm{tell(whenFaulty, "FAULT"), tell(always, "BACKUP")}
	s.add(&s.g.onAcquire, tell(always, "MASTER"))
	s.add(&s.g.onRelease, append(release, standby...)...)
	s.add(&s.g.onStandby, standby...)
	s.noteTiming(n, n)
	if standby[0].withPriority && s.g.weighted {
		s.notes.add(Changed, n.at, "the priority that notify is told", "It is the number in the file. Weights do not change it.")
	}
}

// noteTiming says when keepalived runs a script and vipd does not, and the reverse.
func (s hookSet) noteTiming(ofHolder, ofStandby *node) {
	if ofHolder != nil {
		s.notes.add(Changed, ofHolder.at, "notify scripts on a holder",
			"A host that takes the addresses as it starts is not told BACKUP first. It is told MASTER again after a conflict, "+
				"and after vipd puts a removed address back. Scripts run one at a time, for at most 60 s each.")
	}
	if n := cmp.Or(ofHolder, ofStandby); n != nil && len(s.g.addresses) > 1 {
		s.notes.add(Changed, n.at, "notify scripts of a group with several addresses",
			"If the addresses come or go a moment apart, the scripts run for each part. So they can be told the same state twice in a row.")
	}
	if ofStandby != nil {
		s.notes.add(Changed, ofStandby.at, "notify scripts on a standby",
			"They run when a host starts as a standby, and when it gives the addresses up. None runs when a standby fails, recovers or stops.")
	}
}

// text returns the hook as a command of the group.
func (h hook) text(g *group, runBy user) string {
	var lines []string
	priority := strconv.Itoa(g.priority)
	if h[0].withPriority && g.priorityByHost != "" {
		lines, priority = []string{g.priorityByHost}, "$priority"
	}
	call := func(a arm) string {
		if a.withPriority {
			a.args += " " + priority
		}
		return a.call(a.args, runBy)
	}
	switch first := h[0]; {
	case first.when == always && first.args == "" && first.user == runBy:
		return first.alone()
	case first.when == always:
		return strings.Join(append(lines, call(first)), "\n")
	}
	lines = append(lines, "case $VIPD_REASON in")
	for _, a := range h {
		switch line := call(a); {
		case a.line == "":
			lines = append(lines, "  "+a.when+") ;;")
		case a.when == whenFaulty: // too long to share a line
			lines = append(lines, "  "+a.when+")", "    "+line+" ;;")
		default:
			lines = append(lines, "  "+a.when+") "+line+" ;;")
		}
	}
	return strings.Join(append(lines, "esac"), "\n")
}

// priorityByHost returns a shell line that sets $priority to the host's own, or
// "" if all hosts have the usual one.
func priorityByHost(views []view, usual int) string {
	var arms []string
	for _, v := range views {
		if v.priority != usual {
			arms = append(arms, fmt.Sprintf("%s) priority=%d ;; ", shellWord(v.host), v.priority))
		}
	}
	if arms == nil {
		return ""
	}
	return fmt.Sprintf("case $VIPD_NODE in %s*) priority=%d ;; esac", strings.Join(arms, ""), usual)
}
