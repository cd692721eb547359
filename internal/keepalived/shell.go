package keepalived

import (
	"strings"
)

const (
	quotedPart  = `\\.|'[^']*'|"(?:\\.|[^"\\])*"`
	redirection = `(?:\d?|&)(?:>>?|<)(?:&[\d-]|/[^|&;<>]*)?`
	maxBrackets = 4 // within each other, in a substitution
)

var (
	quoted       = pattern(quotedPart)
	substitution = "`[^`]*`|" + `\$` + strings.Repeat(`\((?:[^()]|`, maxBrackets) + strings.Repeat(`)*\)`, maxBrackets)
	// rawWord matches a word with its quotes. A substitution may hold spaces.
	rawWord = pattern(`(?:` + substitution + `|` + quotedPart + `|[^ ])+`)
	// shellSyntax matches the words that people write only for a shell.
	shellSyntax = pattern(`^(?:\|[|&]?|&&?|;;?|<<<|(?:` + redirection + `)+[&)]?|(?:` + substitution + `)[^|&;<>]*)$`)
	// operator matches what a shell would act on in any other word.
	operator = pattern("[|&;<>`]|\\$\\(")
)

// unquoted returns text with a letter in place of each quoted part.
func unquoted(text string) string { return quoted().ReplaceAllString(text, "x") }

// asShell reports whether a script's text was written for a shell, and returns
// the line for one. An operator within a word, as in a password or a URL, is
// text: it does not count, and the line has that word in quotes.
func asShell(text string) (line string, isShell bool) {
	var words []string
	raw := rawWord().FindAllString(strings.TrimSpace(text), -1)
	for i, word := range raw {
		end := ""
		if bare := unquoted(word); i < len(raw)-1 && strings.HasSuffix(bare, ";") && bare != ";;" {
			word, end, isShell = strings.TrimSuffix(word, ";"), ";", true
		}
		if bare := unquoted(word); shellSyntax().MatchString(bare) || i == 0 && bare == "[[" {
			isShell = true
		} else if operator().MatchString(bare) {
			word = shellLine(splitCommand(word))
		}
		words = append(words, word+end)
	}
	return strings.Join(words, " "), isShell
}

// An ownAddress is a real server's address, as its file spells it. In that
// server's check it becomes a variable, so that one line serves every backend.
// The zero value is found nowhere.
type ownAddress struct {
	text string
	is4  bool
}

const backendVariable = `"$VIPD_BACKEND_ADDRESS"`

var (
	addressLike     = pattern(addressText)
	quotedOrAddress = pattern(quotedPart + "|" + addressText)
)

// split returns the parts of text around the address.
func (a ownAddress) split(text string) (parts []string) {
	from := 0
	for _, span := range addressLike().FindAllStringIndex(text, -1) {
		rest, found := strings.CutPrefix(text[span[0]:span[1]], a.text)
		if endsThere := rest == "" || rest[0] == ':' && a.is4; found && endsThere {
			parts, from = append(parts, text[from:span[0]]), span[0]+len(a.text)
		}
	}
	return append(parts, text[from:])
}

// quote is shellWord, with the variable in place of the address.
func (a ownAddress) quote(word string) string {
	parts := a.split(word)
	for i, part := range parts {
		if part != "" || word == "" {
			parts[i] = shellWord(part)
		}
	}
	return strings.Join(parts, backendVariable)
}

// inShell puts the variable into a line that has its quotes already.
func (a ownAddress) inShell(line string) string {
	return quotedOrAddress().ReplaceAllStringFunc(line, func(part string) string {
		variable := backendVariable
		if mark := part[:1]; mark == "'" || mark == `"` {
			variable = mark + variable + mark
		}
		return strings.Join(a.split(part), variable)
	})
}

const addressText = `[0-9A-Fa-f:.]+`
