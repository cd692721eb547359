package daemon

import (
	"fmt"
	"strings"
	"time"

	"vipd/election"
)

// sentence makes one line with a capital and a full stop. A first word that may
// be a name or a key keeps its case.
func sentence(text string) string {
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

// list joins a few items as prose.
func list(items []string) string {
	const most = 16
	switch n := len(items); {
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), n-most)
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

// brief writes addresses for a log line or a warning.
func brief(addrs election.Set) string {
	const most = 10
	if len(addrs) <= most {
		return addrs.String()
	}
	return fmt.Sprintf("%s and %d more", addrs[:most], addrs[most:].Len())
}

func rounded(d time.Duration) time.Duration {
	if d < 10*time.Millisecond {
		return d.Round(100 * time.Microsecond)
	}
	return d.Round(time.Millisecond)
}

func nullable(name string) *string {
	if name == "" {
		return nil
	}
	return &name
}
