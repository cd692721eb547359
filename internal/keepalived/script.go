package keepalived

import (
	"path"
	"regexp"
	"strings"
)

// scriptHead is how much of a script the importer looks at.
const scriptHead = 64 << 10

// A script is what a look at a program's file showed.
type script struct {
	unread    bool
	noShebang bool
	needsBash bool
	needs     []sandboxNeed
}

// A sandboxNeed is something that vipd.service does not let a command do.
type sandboxNeed struct {
	sign       func() *regexp.Regexp
	what, cure string
}

const (
	wordStart  = "(?m)(?:^|[\\s;&|(`/'\"])"
	readOnly   = `["']?/(?:etc|usr|boot|root|home)/`
	outsideCmd = "Put `systemd-run --wait` before the command, which runs it outside the sandbox."
)

var (
	bashOnly = pattern(`(?m)(?:^|\s)(?:\[\[|source|function|declare|let) |/dev/(?:tcp|udp)/|&>|<<<|[<>]\(|(?:^|\s)(?:\(\(|\$')|\[ [^]]* == `)
	comments = pattern(`(?m)^\s*#.*`)

	sandboxNeeds = []sandboxNeed{
		{pattern(wordStart + `(?:u?mount|modprobe|insmod|rmmod|nsenter|unshare|ip netns|drbdadm|drbdsetup|vgchange|lvchange|chown) `),
			"use mounts, modules, devices, namespaces or chown", outsideCmd},
		{pattern(`> *` + readOnly + `|` + wordStart + `(?:sed -i|cp|mv|ln|rm|touch|tee|mkdir)(?: [^\n;&|]*)? ` + readOnly + `\S* *(?:$|[;&|])`),
			"write under /etc, /usr or a home folder", "Run `systemctl edit vipd`, and name the folder in ReadWritePaths=."},
		{pattern(wordStart + `(?:sudo|su) `),
			"gain rights with sudo or su", "Set `user` to the user that it needs, and delete the sudo or su."},
		{pattern(wordStart + `(?:nohup|setsid|start-stop-daemon) `),
			"leave a process running after vipd restarts", "Make that process a unit, and start it with systemctl."},
	}
)

func needsOf(text string) (needs []sandboxNeed) {
	for _, need := range sandboxNeeds {
		if need.sign().MatchString(text) {
			needs = append(needs, need)
		}
	}
	return needs
}

// inspect looks at a program's file, once. One that PATH finds is taken to be the system's own.
func (im *importer) inspect(program string) script {
	if !path.IsAbs(program) {
		return script{}
	}
	s, known := im.scripts[program]
	if known {
		return s
	}
	data, err := im.files.program(path.Clean(program), scriptHead)
	im.work += len(data)
	switch text := string(data); {
	case err != nil:
		s.unread = !systemFolders[path.Dir(program)]
	case !strings.Contains(text, "\x00"): // not a binary
		code := comments().ReplaceAllString(text, "")
		s = script{noShebang: !strings.HasPrefix(text, "#!"), needsBash: bashOnly().MatchString(code), needs: needsOf(code)}
	}
	im.scripts[program] = s
	return s
}

var systemFolders = set("/bin /sbin /usr/bin /usr/sbin")

// noteSandbox reports what a command may be unable to do under vipd.service.
func (c *converter) noteSandbox(line string, s script, at Place) {
	for _, need := range append(needsOf(line), s.needs...) {
		c.notes.add(ToDo, at, "a command that needs more than vipd.service allows",
			"It seems to %s, which the unit's sandbox prevents. %s", need.what, need.cure)
	}
	if s.unread {
		c.notes.add(Changed, at, "scripts that cannot be run or read here",
			"See that each host can run them: keepalived skips a script that it cannot run, and in vipd it fails. "+
				"In the sandbox of vipd.service they cannot write under /etc, /usr or a home folder, mount, load modules, "+
				"gain rights with sudo, or leave a process running. If one must, put `systemd-run --wait` before it.")
	}
}
