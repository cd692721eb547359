package systemd

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// clip cuts s to about limit bytes, between characters, and marks the cut.
func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "..."
}

// printable escapes control characters and replaces broken UTF-8. Text from a
// peer or a hook must not forge a line or drive the reader's terminal.
func printable(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
