package keepalived

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// defaultScriptUser runs keepalived's scripts on a host that has it.
const defaultScriptUser = "keepalived_script"

// A user is USER or USER:GROUP, as in the YAML. The zero value is root.
type user string

// wrap makes a simple command run as the user, from root. setpriv needs no PAM
// and no new privileges, so it works under vipd.service.
func (u user) wrap(line string) string {
	name, group, hasGroup := strings.Cut(string(u), ":")
	if name = shellWord(name); hasGroup {
		group = shellWord(group)
	} else {
		group = `"$(id -g ` + name + `)"`
	}
	return fmt.Sprintf("setpriv --reuid %s --regid %s --clear-groups %s", name, group, line)
}

// userOf returns who runs a script. The statement n, if any, has a user and a
// group as its words from number first on.
func (c *converter) userOf(n *node, first int, at Place) user {
	if u, ok := c.namedUser(n, first); ok {
		return u
	}
	if u, ok := c.namedUser(c.scriptUser, 1); ok {
		return u
	}
	if c.hasDefaultUser() {
		return defaultScriptUser
	}
	c.notes.add(Changed, at, "scripts with no user",
		"They run as root. keepalived runs them as %s on a host with that user, and /etc/passwd here has none. "+
			"If your hosts have it, set `user: %[1]s` in the group.", defaultScriptUser)
	return ""
}

var stateWords = set("master backup fault stop start")

func (c *converter) namedUser(n *node, first int) (user, bool) {
	name, group := n.arg(first), n.arg(first+1)
	if name == "" || !c.ok(n.at, trialCost) {
		return "", false
	}
	text := strings.TrimSuffix(name+":"+group, ":")
	if stateWords[strings.ToLower(name)] || refusal("mode: host, user: "+scalar(text)) != "" {
		c.notes.add(ToDo, n.at, n.key()+" ... "+strings.Join(n.words[first:], " "),
			"keepalived reads a word outside the quotes as a user, and this seems not to be one. It is left out. If it is part of a command, add it there.")
		return "", false
	}
	if text == "root" || text == "root:root" {
		return "", true
	}
	return user(text), true
}

func (im *importer) lookForDefaultUser() bool {
	data, _ := im.files.read("/etc/passwd") // with no file, there is no such user
	return strings.Contains("\n"+string(data), "\n"+defaultScriptUser+":")
}

// hookUser returns the user that all the group's hooks share. Where they share
// none it is root, and each hook changes user by itself.
func (g *group) hookUser() user {
	var users []user
	for _, h := range slices.Concat(g.onAcquire, g.onRelease, g.onStandby) {
		for _, a := range h {
			if a.line != "" {
				users = append(users, a.user)
			}
		}
	}
	if users = slices.Compact(users); len(users) != 1 {
		return ""
	}
	return users[0]
}

func (u user) String() string { return cmp.Or(string(u), "root") }
