package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

var leadingZero = regexp.MustCompile(`^([0-9]+\.)*0[0-9][0-9.]*$`)

// parseAddr reads a bare address in its one plain spelling.
func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil && leadingZero.MatchString(text):
		return addr, fmt.Errorf("%s has a leading zero, which some programs read as octal", quote(text))
	case err != nil:
		return addr, fmt.Errorf("%s is not an IP address", quote(text))
	case addr.Zone() != "":
		return addr, fmt.Errorf("%s has a zone (%%), which vipd cannot use", quote(text))
	case addr.Is4In6():
		return addr, fmt.Errorf("%s is an IPv4-mapped address, which is written %s", addr, addr.Unmap())
	}
	return addr, nil
}

// unusable says why no host can serve on addr, or returns "".
func unusable(addr netip.Addr) string {
	switch {
	case addr.IsUnspecified():
		return "the unspecified address"
	case addr.Is4In6():
		return "an IPv4-mapped address"
	case addr.IsLoopback():
		return "a loopback address"
	case addr.IsMulticast():
		return "a multicast address"
	case addr.IsLinkLocalUnicast():
		return "a link-local address"
	case !addr.IsGlobalUnicast():
		return "the broadcast address"
	case addr.Is4() && addr.As4()[0] == 0:
		return "in the reserved block 0.0.0.0/8"
	}
	return ""
}

// An endpoint is a host, a port or both.
type endpoint struct {
	addr netip.Addr
	name string
	port uint16
}

func (e endpoint) host() string {
	if e.addr.IsValid() {
		return e.addr.String()
	}
	return e.name
}

// everywhere reports whether a listener takes its port on every address.
func (e endpoint) everywhere() bool { return e.host() == "" || e.addr.IsUnspecified() }

// collide reports whether two listeners cannot both be open.
func collide(one, other string) bool {
	a, _ := parseEndpoint(one)
	b, _ := parseEndpoint(other)
	return a.port != 0 && a.port == b.port && (a == b || a.everywhere() || b.everywhere())
}

func (e endpoint) String() string { return net.JoinHostPort(e.host(), strconv.Itoa(int(e.port))) }

var (
	allDigits = regexp.MustCompile(`^[0-9]+$`)
	// A mistyped address must not be read as a name.
	nearAddress = regexp.MustCompile(`^[0-9.-]+$|\.[0-9]+\.?$|^([0-9]+\.){3}[^.]*$|:`)
)

// parseEndpoint reads HOST, HOST:PORT, :PORT or PORT.
func parseEndpoint(text string) (e endpoint, err error) {
	host := text
	if allDigits.MatchString(text) {
		text = ":" + text
	}
	if strings.Contains(text, "/") {
		return e, fmt.Errorf(`%s cannot contain "/"`, quote(text))
	}
	if h, p, splitErr := net.SplitHostPort(text); splitErr == nil {
		port, err := strconv.ParseUint(p, 10, 16)
		if err != nil || port == 0 {
			return e, fmt.Errorf("%s is not a port from 1 to 65535", quote(p))
		}
		host, e.port = h, uint16(port)
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	}
	switch {
	case host == "" && e.port == 0:
		err = errors.New("the address is empty")
	case host == "":
	case nearAddress.MatchString(host):
		e.addr, err = parseAddr(host)
	default:
		e.name, err = strings.ToLower(host), checkDNSName(host)
	}
	return e, err
}

func checkDNSName(name string) error {
	if len(name) > 253 {
		return fmt.Errorf("%s is too long for a DNS name", quote(name))
	}
	for label := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
		if err := dnsLabel.check(label); err != nil {
			return fmt.Errorf("%s is not a valid name: %w", quote(name), err)
		}
	}
	return nil
}

func (r *report) endpoint(v *value, hint string) (endpoint, bool) {
	if v != nil && v.kind == listKind && len(v.items) == 1 {
		v = v.items[0] // YAML reads [2001:db8::1] as a list
	}
	text, ok := r.text(v)
	if !ok {
		return endpoint{}, false
	}
	e, err := parseEndpoint(text)
	if err != nil {
		r.fail(v, hint, "%v", err)
	}
	return e, err == nil
}

// listen reads an address to serve on. With no default port, one is required.
func (r *report) listen(v *value, defaultPort uint16, hint string) string {
	if isOff(v) {
		return ""
	}
	if isWord(v, "on", "yes", "true") {
		r.fail(v, hint, "needs an address or a port")
		return ""
	}
	e, ok := r.endpoint(v, hint)
	if e.port == 0 {
		e.port = defaultPort
	}
	switch {
	case !ok:
	case e.port == 0:
		r.fail(v, hint, "has no port")
	case e.addr.IsMulticast():
		r.fail(v, hint, "%s is a multicast address", e.addr)
	default:
		return e.String()
	}
	return ""
}
