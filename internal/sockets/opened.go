package sockets

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// Opened counts the TCP connections that have ever begun in this network namespace, at
// either end. It reports false if the kernel does not say.
func Opened() (count uint64, ok bool) {
	counters, err := os.ReadFile("/proc/thread-self/net/snmp")
	if err != nil {
		return 0, false
	}
	// A line of names is followed by a line of values.
	_, rest, _ := bytes.Cut(counters, []byte("\nTcp:"))
	first, rest, _ := bytes.Cut(rest, []byte("\nTcp:"))
	second, _, _ := bytes.Cut(rest, []byte("\n"))
	names, values := strings.Fields(string(first)), strings.Fields(string(second))
	found := 0
	for i, name := range names[:min(len(names), len(values))] {
		if n, err := strconv.ParseUint(values[i], 10, 64); err == nil && (name == "ActiveOpens" || name == "PassiveOpens") {
			count, found = count+n, found+1
		}
	}
	return count, found == 2
}
