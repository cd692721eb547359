// Package problem is what vipd status reports as wrong. A problem is a value from
// the place where it arises: programs read its kind and subject, and only people
// read its text.
package problem

import (
	"fmt"
	"net/netip"
	"strings"
)

// Problem is one thing that is wrong.
type Problem struct {
	Kind Kind `json:"kind"`
	// Subject is what it is about, in the form that its kind has. Several subjects
	// are joined by commas. It is empty if the problem is about the host as a whole.
	Subject string `json:"subject"`
	// Text holds no clock, so that it reads the same for as long as its cause lasts.
	Text string `json:"text"`
}

// New returns a problem with a formatted text.
func New(kind Kind, subject, format string, args ...any) Problem {
	return Problem{Kind: kind, Subject: subject, Text: fmt.Sprintf(format, args...)}
}

// OfNames is the subject for some hosts. A name holds no comma.
func OfNames(names []string) string { return strings.Join(names, ",") }

// OfAddresses is the subject for some addresses. Each is written out.
func OfAddresses(addrs ...netip.Addr) string {
	texts := make([]string, len(addrs))
	for i, a := range addrs {
		texts[i] = a.String()
	}
	return OfNames(texts)
}

// OfGroupOn is the subject for a group on one host.
func OfGroupOn(group, host string) string { return group + "/" + host }

// OfPort is the subject for a balanced port.
func OfPort(group string, port uint16, protocol string) string {
	return fmt.Sprintf("%s/%d/%s", group, port, protocol)
}

// Addresses reads a subject that OfAddresses made.
func (p Problem) Addresses() []netip.Addr {
	var addrs []netip.Addr
	for text := range strings.SplitSeq(p.Subject, ",") {
		if a, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// Group reads the group from a subject that is a group, or that OfGroupOn or OfPort made.
func (p Problem) Group() string {
	group, _, _ := strings.Cut(p.Subject, "/")
	return group
}
