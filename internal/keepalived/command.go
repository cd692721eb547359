package keepalived

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"vipd/internal/config"
)

var (
	plainWord = pattern(`^[\w@%+=:,./-]+$`)
	escapes   = pattern(`(?s)\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)`)
	// searchesCommandLines matches a search that would find a shell with the line in its arguments.
	searchesCommandLines = pattern(`\bp(grep|kill) ([^|;&]* )?(-[a-zA-Z]*f|--full)`)
)

func shellWord(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func shellLine(words []string) string {
	quotedWords := make([]string, len(words))
	for i, word := range words {
		quotedWords[i] = shellWord(word)
	}
	return strings.Join(quotedWords, " ")
}

// splitCommand splits a script's text into arguments as keepalived does: both
// kinds of quote group, backslashes escape, and nothing is expanded.
func splitCommand(text string) (words []string) {
	var word []byte
	var quote byte
	started := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			code := escapes().FindString(text[i:])
			word, started = append(word, unescape(code[1:])...), true
			i += len(code) - 1
		case c == quote && quote != 0:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, started = c, true
		case quote == 0 && c == ' ':
			if started {
				words, word, started = append(words, string(word)), nil, false
			}
		default:
			word, started = append(word, c), true
		}
	}
	if started {
		words = append(words, string(word))
	}
	return words
}

// scriptText returns a statement's command. keepalived undoes escapes twice:
// here, and again as it splits the command. So \"a b\" is one argument.
func scriptText(n *node) string {
	return escapes().ReplaceAllStringFunc(n.arg(1), func(code string) string { return unescape(code[1:]) })
}

func unescape(code string) string {
	if i := strings.Index("abEfnrtv", code); i >= 0 {
		return "\a\b\x1b\f\n\r\t\v"[i : i+1]
	}
	digits, base := code, 8
	if hex, ok := strings.CutPrefix(code, "x"); ok {
		digits, base = hex, 16
	}
	if n, err := strconv.ParseUint(digits, base, 7); err == nil {
		return string(rune(n))
	}
	return code
}

// A command is a script of keepalived's. It has no line if there is none.
type command struct {
	line  string
	shell string // that the line needs; "" for a program and its arguments
	user  user
}

func (c command) negatedIf(reverse bool) command {
	if !reverse || c.line == "" {
		return c
	}
	if c.shell != "" && strings.Contains(c.line, "#") { // a comment would hide the bracket
		c.line += "\n"
	}
	c.line, c.shell = "! ("+c.line+")", cmp.Or(c.shell, "sh")
	return c
}

// alone returns the command as a whole line for sh.
func (c command) alone() string {
	if c.shell == "sh" && !searchesCommandLines().MatchString(c.line) {
		return c.line
	}
	return c.call("", c.user)
}

// call returns a simple command with more arguments, for a shell that runBy runs.
// If the command searches command lines, no shell is left that it could find.
func (c command) call(args string, runBy user) string {
	line, searches := c.line, searchesCommandLines().MatchString(c.line)
	if c.shell != "" {
		if args != "" {
			line, args = line+` "$@"`, c.shell+" "+args
		}
		if searches {
			line = throughEnvironment(c.shell, line)
		} else {
			line = shellLine([]string{c.shell, "-c", line})
		}
	}
	if line = strings.TrimSpace(line + " " + args); c.user != runBy {
		line = c.user.wrap(line)
	}
	if searches {
		return "exec " + line
	}
	return line
}

// throughEnvironment returns a simple command whose shell does not have the line in its arguments.
func throughEnvironment(shell, line string) string {
	return "env line=" + shellWord(line) + " " + shell + ` -c 'eval "$line"'`
}

// withoutOwnShell returns a whole line for sh in a form that `vipd check` does not warn of.
func withoutOwnShell(line string) string {
	if config.FindsOwnShell(line) {
		return "exec " + throughEnvironment("sh", line)
	}
	return line
}

func (c *converter) noteNoCommand(n *node) {
	c.notes.add(ToDo, n.at, n.key(), "It names no command that could run, so it is left out. Fix it and import again.")
}

// command reads a script's text. keepalived runs it with no shell, so its words are quoted.
func (c *converter) command(text string, n *node, own ownAddress) command {
	if !c.ok(n.at, 16*len(text)) { // one script can be used many times
		return command{}
	}
	words := splitCommand(text)
	if len(words) == 0 || strings.TrimFunc(words[0], unicode.IsSpace) == "" || strings.HasPrefix(words[0], "-") ||
		strings.Contains(text, "\x00") || slices.ContainsFunc(words, func(w string) bool { return strings.Contains(w, "\x00") }) {
		c.noteNoCommand(n)
		return command{}
	}
	file := c.inspect(words[0])
	c.noteSandbox(text, file, n.at)
	if line, ok := asShell(text); ok {
		return c.shellCommand(own.inShell(line), n.at)
	}
	if file.noShebang {
		shell := "sh"
		if file.needsBash {
			shell, words = "bash", append([]string{"bash"}, words...)
		}
		c.notes.add(Changed, n.at, "a script with no #! line",
			"vipd runs it with %s. Some builds of keepalived never run such a script, and count it as passing.", shell)
	}
	for i, word := range words {
		words[i] = own.quote(word)
	}
	return command{line: strings.Join(words, " ")}
}

// shellCommand keeps a line that was written for a shell. On many systems sh is
// bash, so such a line may need it.
func (c *converter) shellCommand(line string, at Place) command {
	cmd := command{line: line, shell: "sh"}
	if bashOnly().MatchString(unquoted(line)) {
		cmd.shell = "bash"
	}
	if line[0] != '<' { // keepalived gives that to a shell too
		c.notes.add(Changed, at, "shell syntax in a script",
			"keepalived 2 passes | ; && and the like as plain arguments. vipd gives the line to `%s -c`, which acts on them. Read it before you run vipd.", cmd.shell)
	}
	return cmd
}
