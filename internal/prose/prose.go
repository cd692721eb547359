// Package prose writes values as English, the same way in logs, warnings and errors.
package prose

import (
	"fmt"
	"strings"
	"time"

	"vipd/election"
)

// Sentence makes one line with a capital and a full stop. A first word that may
// be a name or a key keeps its case.
func Sentence(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	for _, word := range []string{"the ", "this ", "cannot ", "listen ", "list ", "a "} {
		if strings.HasPrefix(text, word) {
			text = strings.ToUpper(text[:1]) + text[1:]
		}
	}
	if strings.HasSuffix(text, "?") {
		return text
	}
	return strings.TrimSuffix(text, ".") + "."
}

// List joins a few items as prose.
func List(items []string) string {
	const most = 16
	switch n := len(items); {
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), n-most)
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

// Addresses writes the first few ranges of a set, for a log line or a warning.
func Addresses(addrs election.Set) string {
	const most = 10
	if len(addrs) <= most {
		return addrs.String()
	}
	return fmt.Sprintf("%s and %d more", addrs[:most], addrs[most:].Len())
}

// Rounded drops the digits of a duration that tell a reader nothing.
func Rounded(d time.Duration) time.Duration {
	if d < 10*time.Millisecond {
		return d.Round(100 * time.Microsecond)
	}
	return d.Round(time.Millisecond)
}
