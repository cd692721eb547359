package config

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	curlyQuotes  = "“”„‘’«»"
	dashes       = "‐‑‒–—―−"
	hintCurly    = `use straight quotes: " or '`
	hintEncoding = "save the file as UTF-8"
	hintIndent   = "check the indentation here and on the line above: the keys of one section line up"
	hintTemplate = "fill in the template first"
)

// lineFaults explain a syntax error by the look of its line. The first match wins.
var lineFaults = []struct {
	looks       *regexp.Regexp
	cause, hint string
}{
	{fence, "this is a Markdown code fence", "delete the fences and any text outside them"},
	{regexp.MustCompile(`^(<{7}|={7}|>{7})`), "this is a merge conflict marker", "resolve the conflict"},
	{regexp.MustCompile(`^\s*(vrrp_\w+|global_defs|virtual_server)\b`), "this is a keepalived file", "convert it with 'vipd import keepalived FILE'"},
	{regexp.MustCompile(`\{\{|\{%`), "this is a template's placeholder", hintTemplate},
	{regexp.MustCompile(`^[^#]*\x{FFFD}`), "this line is not valid UTF-8", hintEncoding},
	{regexp.MustCompile(`^[^#]*[` + curlyQuotes + `]`), "this line has curly quotes", hintCurly},
	{regexp.MustCompile(`^\s*[•·` + dashes + `]\s`), "this list entry starts with a typographic dash or bullet", `use "- "`},
	{regexp.MustCompile(`^[^#]*[：，]`), "this line has a full-width colon or comma", `use ": " or ","`},
	{regexp.MustCompile(`^\s*(//|;)`), "this is not a YAML comment", `start a comment with "#"`},
	{regexp.MustCompile(`^\s*>`), `this line is quoted with ">", as in mail`, `delete the ">" from each line`},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=`), `this line uses "="`, `write "key: value"`},
	{regexp.MustCompile(`^\s*[A-Za-z_][\w-]*:[^\s:]`), "there is no space after the colon", `write "key: value"`},
	{regexp.MustCompile(`^\s*-[^\s-]`), "there is no space after the dash", `write "- value"`},
	{regexp.MustCompile(`^\s*[\w-]+:.*[\]}"']\s*[,;.]\s*(#.*)?$`), "there is stray punctuation at the end of this line", "delete it"},
	{regexp.MustCompile("^[^#]*(:\\s|-\\s|[\\[,])\\s*`"), "this value is in backticks", "delete them, or use straight quotes"},
}

// syntaxError turns the parser's error into one that names the likely cause.
func (r *report) syntaxError(file string, lines []string, err error) {
	bad, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		r.add(position{file, 1}, "this is not valid YAML", err.Error())
		return
	}
	last := len(lines)
	for last > 1 && !isContent(lines[last-1]) {
		last--
	}
	line := min(max(bad.Mark.Line, 1), last)
	opened := line
	if bad.ContextMark.Line > 0 {
		opened = min(bad.ContextMark.Line, last)
	}
	if strings.Contains(bad.ContextMsg, "simple key") {
		line = opened
	}
	if r.tabs(file, lines, line) {
		return
	}

	// A line with no colon continues into the next, and the parser fails there.
	suspects := []int{line}
	above := line - 1
	for above > 0 && !isContent(lines[above-1]) {
		above--
	}
	if above > 0 && strings.Contains(bad.Message, "mapping values") {
		suspects = append(suspects, above)
	}
	if !strings.Contains(bad.ContextMsg, "flow") {
		for _, n := range suspects {
			for _, f := range lineFaults {
				if f.looks.MatchString(lines[n-1]) {
					r.add(position{file, n}, f.cause, f.hint)
					return
				}
			}
		}
	}

	cause, hint := "this is not valid YAML: "+bad.Message, hintIndent
	switch text := lines[line-1]; {
	case strings.Contains(bad.ContextMsg, "quoted scalar") && strings.Contains(bad.Message, "unexpected"):
		line, cause, hint = opened, "a quote opens here and never closes", "close it, or see whether the file is cut off"
	case strings.Contains(bad.ContextMsg, "quoted scalar"):
		hint = "use single quotes around a value with a backslash"
	case strings.Contains(bad.ContextMsg, "flow") && bad.Mark.Line > last:
		line, cause, hint = opened, "a bracket is never closed", "close it, or see whether the file is cut off"
	case strings.Contains(bad.ContextMsg, "flow"):
		hint = "look for a missing or extra comma or bracket from " + position{file, opened}.from(position{file: file}) +
			" on, and put quotes around a value that has brackets or commas of its own"
	case strings.Contains(bad.Message, "unknown anchor"), strings.Contains(bad.ContextMsg, "alias"):
		cause, hint = `a value that starts with "*" must name an anchor defined above it`, "put quotes around a glob"
	case strings.Contains(bad.ContextMsg, "simple key"):
		cause, hint = "this line has no colon", `write "key: value", or see whether the file is cut off`
	case len(suspects) > 1 && !strings.Contains(lines[above-1], ":") && !strings.HasPrefix(strings.TrimSpace(lines[above-1]), "- "):
		line, cause, hint = above, "this line has no colon", `write "key:", or start a comment with "#"`
	case strings.Count(text, ": ") > 1, strings.Contains(bad.Message, "cannot start any token"), strings.Contains(bad.ContextMsg, "tag"),
		strings.Contains(bad.ContextMsg, "block mapping") && bad.Mark.Column > indentation(text)+1:
		hint = "look for stray punctuation, or put quotes around the whole value"
	}
	r.add(position{file, line}, cause, hint)
}

// tabs reports the lines that are indented with a tab, if one of them is where the
// parser stopped. Tabs in JSON and inside a block of script are valid.
func (r *report) tabs(file string, lines []string, stopped int) bool {
	tabbed := func(line string) bool {
		return strings.Contains(line[:len(line)-len(strings.TrimLeft(line, " \t-"))], "\t")
	}
	if !tabbed(lines[stopped-1]) || strings.HasPrefix(lines[0], "{") {
		return false
	}
	for i, line := range lines {
		if tabbed(line) && !r.hopeless() {
			r.add(position{file, i + 1}, "this line is indented with a tab", "YAML needs spaces")
		}
	}
	return true
}
