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
	switch {
	case n.arg(first) != "":
		return c.namedUser(n, first)
	case c.scriptUser.arg(1) != "":
		return c.namedUser(c.scriptUser, 1)
	case c.accounts()[defaultScriptUser]:
		return defaultScriptUser
	}
	c.notes.add(Changed, at, "scripts with no user",
		"They run as root. keepalived runs them as %s on a host with that user, and /etc/passwd here has none. "+
			"If your hosts have it, set `user: %[1]s` in the group.", defaultScriptUser)
	return ""
}

var stateWords = set("master backup fault stop start")

// notifyUser returns who runs `KEYWORD COMMAND [USER [GROUP]]`. People often put
// the command's arguments where the user goes.
func (c *converter) notifyUser(n *node) user {
	name := n.arg(2)
	if name == "" || c.accounts()[name] || !stateWords[strings.ToLower(name)] && c.isUser(userAt(n, 2), n.at) {
		return c.userOf(n, 2, n.at)
	}
	c.notes.add(ToDo, n.at, n.key()+" ... "+strings.Join(n.words[2:], " "),
		"keepalived reads a word outside the quotes as a user, and this seems not to be one. It is left out. If it is part of a command, add it there.")
	return c.userOf(nil, 0, n.at)
}

func userAt(n *node, first int) user {
	return user(strings.TrimSuffix(n.arg(first)+":"+n.arg(first+1), ":"))
}

func (c *converter) isUser(u user, at Place) bool {
	return c.ok(at, trialCost) && refusal("mode: host, user: "+scalar(string(u))) == ""
}

// namedUser is root only where the statement says so.
func (c *converter) namedUser(n *node, first int) user {
	switch u := userAt(n, first); {
	case u == "root" || u == "root:root":
		return ""
	case c.isUser(u, n.at):
		return u
	}
	c.notes.add(ToDo, n.at, n.String(), "It names no valid user and group, so the YAML has the user nobody. Fix it and import again.")
	return "nobody"
}

// readAccounts returns the names of this host's users.
func (im *importer) readAccounts() map[string]bool {
	data, _ := im.files.read("/etc/passwd") // with no file, there are none
	names := map[string]bool{}
	for line := range strings.Lines(string(data)) {
		name, _, _ := strings.Cut(line, ":")
		names[name] = true
	}
	return names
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
