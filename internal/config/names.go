package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// A nameRule says what one kind of name may look like. Names travel in gossip,
// logs, metrics and hooks' environments, so they are short and plain. They start
// and end with a letter or digit, which catches stray punctuation.
type nameRule struct {
	what   string
	max    int    // bytes
	inside string // punctuation allowed between the ends
	ends   string // punctuation allowed anywhere
	ascii  bool
}

var (
	clusterName   = nameRule{what: "cluster name", max: 63, inside: "-_."}
	hostName      = nameRule{what: "host name", max: 253, inside: "-_."}
	hostGlob      = nameRule{what: "host name or glob", max: 253, inside: "-_.^", ends: "*?[]"}
	roleName      = nameRule{what: "role", max: 63, inside: "-_./"}
	groupName     = nameRule{what: "group name", max: 63, inside: "-_.", ascii: true}
	labelKey      = nameRule{what: "label name", max: 253, inside: "-_./"}
	labelValue    = nameRule{what: "label value", max: 63, inside: "-_./:@+ "}
	linkName      = nameRule{what: "interface name", max: 15, inside: "-.@+", ends: "_", ascii: true}
	unitName      = nameRule{what: "unit name", max: 255, inside: `-_.:@\`, ascii: true}
	schedulerName = nameRule{what: "scheduler name", max: 15, inside: "_", ascii: true}
	nodeName      = nameRule{what: "Node name", max: 253, inside: "-.", ascii: true}
	className     = nameRule{what: "class", max: 317, inside: "-_./", ascii: true}
	userName      = nameRule{what: "user or group name", max: 255, inside: `-.@\`, ends: "_$"}
	dnsLabel      = nameRule{what: "part of a DNS name", max: 63, inside: "-", ends: "_", ascii: true}
)

func (r nameRule) check(name string) error {
	if name == "" {
		return fmt.Errorf("the %s is empty", r.what)
	}
	if len(name) > r.max {
		return fmt.Errorf("%s %s is longer than %d bytes", r.what, quote(name), r.max)
	}
	for i, c := range name {
		switch {
		case c >= '\uFF01' && c <= '\uFF5E': // these look like ASCII, and would match nothing
			return fmt.Errorf("%s %s has the full-width character %q in place of %q", r.what, quote(name), c, c-0xFEE0)
		case (unicode.IsLetter(c) || unicode.IsDigit(c)) && (c <= unicode.MaxASCII || !r.ascii):
		case strings.ContainsRune(r.ends, c):
		case !strings.ContainsRune(r.inside, c):
			return fmt.Errorf("%s %s cannot contain %s", r.what, quote(name), describeRune(c))
		case i == 0 || i == len(name)-1:
			return fmt.Errorf("%s %s cannot start or end with %s", r.what, quote(name), describeRune(c))
		}
	}
	return nil
}

func describeRune(c rune) string {
	switch {
	case c == ' ':
		return "a space"
	case c == ',':
		return "a comma"
	case !unicode.IsPrint(c):
		return fmt.Sprintf("the unprintable character %U", c)
	case c > unicode.MaxASCII:
		return fmt.Sprintf("%q (%U)", string(c), c)
	}
	return strconv.Quote(string(c))
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{20,}={0,2}`)

// hideKeys blanks whatever could be a key or a large part of one. A key can
// appear anywhere: pasted under the wrong name, or joined to a line by bad indentation.
func hideKeys(text string) string {
	return base64Run.ReplaceAllStringFunc(text, func(run string) string {
		// Paths and long words are base64 too, but have few capitals.
		capitals := 0
		for _, c := range run {
			if unicode.IsUpper(c) {
				capitals++
			}
		}
		if capitals*8 < len(run) && (len(run) < 44 || !strings.HasSuffix(run, "=")) {
			return run
		}
		return hidden
	})
}

const hidden = "(hidden)"

// quote makes text from the file safe and short enough for a message.
func quote(text string) string {
	const most = 80
	if len(text) > 4*most {
		text = text[:4*most]
	}
	if text = hideKeys(text); len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strconv.Quote(text)
}
