package health

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"vipd/internal/config"
	"vipd/internal/proc"
)

// Aim fills a port's check in for one backend. An exec check keeps the backend
// in Target, and gets it as VIPD_BACKEND_ADDRESS and VIPD_BACKEND_PORT.
func Aim(check config.Check, backend netip.AddrPort) config.Check {
	at := func(port string) string {
		return net.JoinHostPort(backend.Addr().String(), cmp.Or(port, strconv.Itoa(int(backend.Port()))))
	}
	switch check.Kind {
	case config.CheckTCP:
		if check.Target == "" || strings.HasPrefix(check.Target, ":") {
			check.Target = at(strings.TrimPrefix(check.Target, ":"))
		}
	case config.CheckHTTP:
		if u, err := url.Parse(check.Target); err == nil && u.Hostname() == "" {
			u.Scheme, u.Host = cmp.Or(u.Scheme, "http"), at(u.Port())
			check.Target = u.String()
		}
	case config.CheckExec:
		check.Target = backend.String()
	}
	return check
}

// Describe names a check on one short line, with any URL password hidden.
func Describe(check config.Check) string {
	what := check.Target
	switch check.Kind {
	case config.CheckExec:
		what = proc.Describe(hidePasswords(check.Command))
	case config.CheckHTTP:
		what = hidePasswords([]string{what})[0]
	}
	return proc.Line(string(check.Kind)+" "+what, 120)
}

// hidePasswords hides the password of each URL in the texts. It does not parse
// them, because a URL may stand inside a shell line.
func hidePasswords(texts []string) []string {
	hidden := make([]string, len(texts))
	for i, text := range texts {
		parts := strings.Split(text, "://")
		for j, part := range parts[1:] {
			authority := part
			if end := strings.IndexAny(part, "/?# "); end >= 0 {
				authority = part[:end]
			}
			if colon, at := strings.Index(authority, ":"), strings.LastIndex(authority, "@"); 0 <= colon && colon < at {
				parts[j+1] = part[:colon] + ":xxxxx" + part[at:]
			}
		}
		hidden[i] = strings.Join(parts, "://")
	}
	return hidden
}
