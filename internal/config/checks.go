package config

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func defaultCheck() Check {
	return Check{Kind: CheckTCP, Interval: time.Second, Timeout: time.Second, Rise: 2, Fall: 2}
}

// check reads a group's check, or with a port the check of that port's backends.
func (r *report) check(v *value, g Group, port *Port) Check {
	const hint = "a check is one of tcp: HOST:PORT, http: URL, exec: COMMAND, systemd: UNIT or link: NAME"
	c := defaultCheck()
	if !r.is(v, mapKind, hint) {
		return c
	}
	f := r.fields(v, checkShape)
	c.Interval = r.duration(f.get("interval"), c.Interval, 10*time.Millisecond, day)
	c.Timeout = r.duration(f.get("timeout"), c.Timeout, time.Millisecond, day)
	c.Rise = r.integer(f.get("rise"), c.Rise, 1, 1000)
	c.Fall = r.integer(f.get("fall"), c.Fall, 1, 1000)

	var kinds []string
	for _, kind := range []CheckKind{CheckTCP, CheckHTTP, CheckExec, CheckSystemd, CheckLink} {
		if f.get(string(kind)) != nil {
			c.Kind, kinds = kind, append(kinds, string(kind))
		}
	}
	r.readEffect(&c, f, g.Mode, port != nil)
	if user := r.user(f.get("user")); c.Kind == CheckExec {
		c.User = cmp.Or(user, g.User)
	} else if f.get("user") != nil && len(kinds) > 0 {
		r.fail(f.get("user"), "delete it", "is only for an exec check")
	}
	target := f.get(string(c.Kind))
	switch {
	case len(kinds) > 1:
		r.fail(v, `start each check with its own "- "`, "one check has %s", joinWords(kinds, "and"))
		return c
	case len(kinds) == 0 && len(f.excused) > 0:
		return c
	case len(kinds) == 0 && (port == nil || port.Protocol != TCP):
		r.fail(v, hint, "the check does not say what to test")
		return c
	case len(kinds) == 0: // the TCP port's default check, retimed
	case c.Kind == CheckTCP:
		c.Target = r.tcpTarget(target, port != nil)
	case c.Kind == CheckHTTP:
		r.httpCheck(&c, f, port != nil)
		return c
	case c.Kind == CheckExec:
		c.Command = r.command(target)
	case port != nil:
		r.fail(target, "use tcp, http or exec here, or move it to the group's checks", "this kind of check sees only this host, not a backend")
	case c.Kind == CheckSystemd:
		c.Target = r.name(target, unitName)
	case c.Kind == CheckLink:
		c.Target = r.name(target, linkName)
	}
	for _, key := range httpKeys {
		if f.get(key) != nil {
			r.fail(f.get(key), "delete it", "is only for an http check")
		}
	}
	return c
}

const (
	maxWeight    = 1_000_000
	defaultGrace = 10 * time.Second
)

// readEffect reads when a check runs, and what its failure does to the host.
func (r *report) readEffect(c *Check, f fields, mode Mode, ofBackend bool) {
	weight, when, grace := f.get("weight"), f.get("when"), f.get("grace")
	if ofBackend {
		for _, v := range []*value{weight, when, grace} {
			if v != nil {
				r.fail(v, "delete it", "is only for a group's check, not a port's")
			}
		}
		return
	}
	if weight != nil && weight.kind == scalarKind && strings.HasPrefix(weight.text, "-") {
		r.fail(weight, "write it with no minus sign", "is what the host's priority loses while the check fails")
	} else {
		c.Weight = r.integer(weight, 0, 1, maxWeight)
	}
	before := r.failures
	if c.Holding = keyword(r, when, "always", "always", "holding") == "holding"; c.Holding {
		c.Grace = r.duration(grace, defaultGrace, 0, day)
	}
	switch {
	case r.failures > before:
	case grace != nil && !c.Holding:
		r.fail(grace, "add when: holding, or delete it", "is only for a check with when: holding")
	case c.Holding && c.Weight > 0:
		r.fail(weight, "delete one of the two", "a check with when: holding cannot have a weight, since no standby runs it")
	case mode == Host && c.Holding:
		r.fail(when, "delete it, or choose another mode", noHolderInModeHost)
	case mode == Host && c.Weight > 0:
		r.fail(weight, "delete it, or choose another mode", "a group in mode host does not rank its hosts")
	}
}

func (r *report) tcpTarget(v *value, ofBackend bool) string {
	hint := "write it like 127.0.0.1:6443"
	if ofBackend {
		hint = "give only the port, as in tcp: 514"
	}
	e, ok := r.endpoint(v, hint)
	switch {
	case !ok:
	case e.port == 0:
		r.fail(v, hint, "has no port")
	case ofBackend && e.host() != "":
		r.fail(v, hint, "names a host, but this check goes to each backend")
	case !ofBackend && e.host() == "":
		e.addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return e.String()
}

func (r *report) httpCheck(c *Check, f fields, ofBackend bool) {
	c.Status = r.statuses(f.get("status"))
	c.CAFile = r.filePath(f.get("ca_file"))
	c.Insecure = r.boolean(f.get("insecure"))
	if name, ok := r.text(f.get("server_name")); ok {
		if _, err := netip.ParseAddr(name); err != nil {
			if err := checkDNSName(name); err != nil {
				r.fail(f.get("server_name"), "give the name on the server's certificate", "%v", err)
			}
		}
		c.ServerName = name
	}
	if c.Insecure && c.CAFile != "" {
		r.warn(f.get("ca_file"), "has no effect with insecure: true")
	}
	wantsTLS := c.CAFile != "" || c.Insecure
	r.credentialFiles(c, f)
	c.Headers = r.headers(f.get("headers"))
	c.Body = r.body(f.get("body"))

	v := f.get("http")
	text, ok := r.text(v)
	if !ok {
		return
	}
	hint := "write it like http://127.0.0.1:8080/healthz"
	if ofBackend {
		hint = "leave the host out, as in /healthz, :8080/healthz or https:///healthz"
		switch {
		case text[0] != '/' && text[0] != ':':
		case wantsTLS || c.ServerName != "" || c.CertFile != "":
			text = "https://" + text
		default:
			text = "http://" + text
		}
	}
	// The URL may have a password in it, so no message quotes it.
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Opaque != "" || strings.Contains(text, " ") {
		r.fail(v, hint, "is not an http or https URL")
		return
	}
	switch e, err := parseEndpoint(u.Host); {
	case u.Host != "" && err != nil:
		r.fail(v, hint, "%v", err)
	case ofBackend && u.Hostname() != "":
		r.fail(v, hint, "names a host, but this check goes to each backend")
	case !ofBackend && e.host() == "":
		r.fail(v, hint, "the URL has no host")
	case u.Scheme == "http" && wantsTLS:
		r.warn(v, "the URL is not https, so ca_file and insecure have no effect")
	}
	r.checkCredentials(c, f, u)
	if ofBackend && u.Path == "" {
		u.Path = "/"
	}
	c.Target = u.String()
}

// body keeps spaces and punctuation, which are part of the text to look for.
func (r *report) body(v *value) string {
	if !r.is(v, scalarKind, `give one text, and put single quotes around JSON: '"status":"ok"'`) {
		return ""
	}
	text := strings.TrimRight(v.text, "\n") // YAML ends a block of text with one
	switch {
	case strings.TrimSpace(text) == "":
		r.fail(v, "give it a value or delete the line", "is empty")
	case len(text) > MaxBody:
		r.fail(v, "give a part of it", "is longer than the %d KiB that a check reads", MaxBody>>10)
	}
	return text
}

var statusCodes = regexp.MustCompile(`^(?:([1-5])[xX]{2}|([1-5][0-9]{2})(?: *- *([1-5][0-9]{2}))?)$`)

func (r *report) statuses(v *value) []int {
	var codes []int
	for _, item := range v.entries() {
		text, ok := r.text(item)
		if !ok {
			continue
		}
		var from, to int
		m := statusCodes.FindStringSubmatch(strings.Map(plainDash, text))
		switch {
		case m == nil:
		case m[1] != "":
			from = int(m[1][0]-'0') * 100
			to = from + 99
		default:
			from, _ = strconv.Atoi(m[2])
			if to = from; m[3] != "" {
				to, _ = strconv.Atoi(m[3])
			}
		}
		if m == nil || to < from {
			r.fail(item, "write it like 200, [200, 401], 200-399 or 2xx", "%s is not an HTTP status", quote(text))
			continue
		}
		for code := from; code <= to; code++ {
			if at, found := slices.BinarySearch(codes, code); !found {
				codes = slices.Insert(codes, at, code)
			}
		}
	}
	return codes
}
