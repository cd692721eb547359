package keepalived

import (
	"regexp"
	"sync"
)

// pattern compiles an expression at its first use, so that the daemon does not carry the importer's.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
