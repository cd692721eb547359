package config

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// joinedArguments matches a command line, but not a path with a space in a folder's name.
	joinedArguments = regexp.MustCompile(`^[^/]* | [-/]| [^/]*$`)
	matchesFullLine = regexp.MustCompile(`\bp(grep|kill) ([^|;&]* )?(-[a-z]*f[a-z]*|--full) `)
	// skipsShell matches what keeps such a search from finding the shell.
	skipsShell = regexp.MustCompile(`^exec |\bp(grep|kill)\b[^|;&]*([\[^$]| -[a-z]*[xuUAP]| --(exact|ignore-ancestors))`)
)

// FindsOwnShell reports whether a shell line searches processes by a pattern that
// its own "sh -c" would match. Debian's sh stays alive beside even a lone command,
// so such a check never fails.
func FindsOwnShell(line string) bool {
	return matchesFullLine.MatchString(line+" ") && !skipsShell.MatchString(line)
}

// hooks reads a list of commands.
func (r *report) hooks(v *value) []Command {
	var commands []Command
	items := v.entries()
	for _, item := range items {
		commands = append(commands, r.command(item))
	}
	// exec takes [systemctl, start, haproxy] as one command, so people write it here too.
	bare := func(item *value) bool {
		return item.kind == scalarKind && item.line == items[0].line && !strings.Contains(item.text, " ")
	}
	if len(items) > 1 && bare(items[0]) && slices.ContainsFunc(items[1:], func(item *value) bool { return bare(item) && !strings.Contains(item.text, "/") }) {
		r.warn(v, "these are %d commands; for one with its arguments, write [[a, b]], and for several, put each on its own line", len(items))
	}
	return commands
}

// command reads a shell line, or a list of a program and its arguments.
func (r *report) command(v *value) Command {
	const hint = `put quotes around a command that has ": " in it`
	var words []string
	for _, item := range v.entries() {
		if item.null && item.text != "" && v.kind == listKind || r.is(item, scalarKind, hint) {
			words = append(words, item.text)
		}
	}
	switch {
	case len(words) < len(v.entries()):
	case len(words) == 0 || strings.TrimSpace(words[0]) == "":
		r.fail(v, "give a shell line, or a list of a program and its arguments", "the command is empty")
	case slices.ContainsFunc(words, func(w string) bool { return strings.ContainsRune(w, 0) }):
		r.fail(v, "delete it", "the command has a NUL character")
	case strings.HasPrefix(words[0], "-"):
		r.fail(v, "write a command with its arguments as one string, or as a list of its own", "%s is an option, not a command", quote(words[0]))
	case v.kind == listKind:
		if joinedArguments.MatchString(words[0]) {
			r.warn(v, "the list's first entry is the program's name, spaces and all; list each argument apart, or write a shell line with no brackets")
		}
		return words
	default:
		if FindsOwnShell(words[0]) {
			r.warn(v, "pgrep -f and pkill -f can match the shell that runs this line; write the pattern like '[n]ginx', or the command as a list")
		}
		return Command{"sh", "-c", words[0]}
	}
	return nil
}
