package keepalived

import (
	"cmp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"
)

// checkers are in order of how much of a backend vipd can test with them.
var checkers = []string{"HTTP_GET", "SSL_GET", "MISC_CHECK", "DNS_CHECK", "TCP_CHECK", "SMTP_CHECK", "PING_CHECK", "UDP_CHECK"}

// portCheck returns the one check that a vipd port has for all its backends.
func (c *converter) portCheck(vs *node, servers []realServer, udp bool) check {
	for _, key := range []string{"delay_loop", "connect_timeout", "retry", "delay_before_retry", "virtualhost"} {
		vs.named(key) // defaults for checkers, which there may be none of
		for _, s := range servers {
			s.node.named(key)
		}
	}
	var chosen check
	differ := false
	for i, s := range servers {
		k := c.backendCheck(vs, s)
		if udp && k.kind == "tcp" && k.target == "" { // a UDP port has no default check to stand for this
			k.target = strconv.Itoa(int(s.addr.Port()))
		}
		differ = differ || i > 0 && k != chosen
		chosen = cmp.Or(chosen, k)
	}
	if differ {
		c.notes.add(ToDo, vs.at, "checks of "+vs.String(),
			"They differ between real servers, and a vipd port has one for all. The YAML has the first: see that it suits every backend.")
	}
	return chosen
}

func (c *converter) backendCheck(vs *node, s realServer) check {
	found := s.node.all(checkers...)
	if len(found) == 0 {
		return check{}
	}
	n := slices.MinFunc(found, func(a, b *node) int { return slices.Index(checkers, a.key()) - slices.Index(checkers, b.key()) })
	for _, other := range found {
		if other != n {
			c.notes.add(LeftOut, other.at, "a second check of a real server", "A vipd port has one check. To run several, join them in an exec check.")
		}
	}
	if !c.ok(n.at, stepCost*len(n.body)) {
		return check{}
	}
	// A checker inherits from its real server, and that from its virtual server.
	inherited := func(keys ...string) *node { return cmp.Or(n.last(keys...), s.node.last(keys...), vs.last(keys...)) }

	port := ""
	if number := c.number(n.last("connect_port"), 0, 0, 65535); number != 0 && number != int(s.addr.Port()) {
		port = strconv.Itoa(number)
	}
	if ip := n.last("connect_ip"); ip != nil && ip.arg(1) != s.node.arg(1) {
		c.notes.add(LeftOut, ip.at, "connect_ip", "The check goes to the backend's own address. To ask another, use an exec check.")
	}
	k := check{rise: 1, interval: c.seconds(inherited("delay_loop"), 0)}
	k.timeout = cmp.Or(c.seconds(inherited("connect_timeout"), 0), 5*time.Second)
	retries, pause := 1, time.Second
	switch n.key() {
	case "HTTP_GET", "SSL_GET":
		pause = 3 * time.Second
		c.httpCheck(&k, n, port, inherited("virtualhost"))
	case "TCP_CHECK":
		k.kind, k.target = "tcp", port
	case "SMTP_CHECK":
		k.kind, k.target = "tcp", port
		c.notes.add(Changed, n.at, n.key(), "It becomes a TCP connection, with no HELO.")
	case "MISC_CHECK":
		retries = 0
		cmd := c.wholeCommand(cmp.Or(n.last("misc_path"), n), "misc_path", ownAddress{s.node.arg(1), s.addr.Addr().Is4()})
		k.kind, k.target, k.user = "exec", cmd.alone(), c.userOf(n.last("user"), 1, n.at)
		k.timeout = cmp.Or(c.seconds(n.last("misc_timeout"), 0), k.interval, time.Minute)
	case "DNS_CHECK":
		retries, pause = 3, k.interval
		query := shellLine([]string{"-q", printable(cmp.Or(n.last("name").arg(1), ".")), "-t", printable(cmp.Or(n.last("type").arg(1), "SOA"))})
		k.kind = "exec"
		k.target = `dig +tries=1 @"$VIPD_BACKEND_ADDRESS" -p ` + cmp.Or(port, `"$VIPD_BACKEND_PORT"`) + " " + query + " | grep -q 'status: NOERROR'"
		c.notes.add(ToDo, n.at, n.key(), "It becomes an exec check that runs dig. Install dig on every host.")
	case "PING_CHECK":
		k.kind, k.target = "exec", `ping -c 1 "$VIPD_BACKEND_ADDRESS"`
		c.notes.add(ToDo, n.at, n.key(), "It becomes an exec check that runs ping. Install ping on every host.")
	default:
		c.notes.add(LeftOut, n.at, n.key(), "vipd has no UDP check. Check a TCP port of the same service, or use an exec check with $VIPD_BACKEND_ADDRESS.")
		return check{}
	}
	if !c.ok(n.at, len(k.target)+len(k.status)+len(k.body)) || k.kind == "exec" && k.target == "" {
		return check{}
	}
	k.interval = max(10*time.Millisecond, cmp.Or(k.interval, time.Minute))
	// keepalived retries on a timer of its own. fall keeps the time that takes.
	retries = c.number(inherited("retry", "nb_get_retry"), retries, 0, 1000)
	retrying := time.Duration(retries) * cmp.Or(c.seconds(inherited("delay_before_retry"), pause), k.interval)
	k.fall = min(1000, 1+int((retrying+k.interval-1)/k.interval))
	c.leftovers(n)
	return k
}

func (c *converter) httpCheck(k *check, n *node, port string, host *node) {
	urls := append(n.all("url"), &node{})
	url := urls[0]
	if len(urls) > 2 {
		c.notes.add(LeftOut, urls[1].at, "a second url", "A vipd port has one check. To ask for several, use an exec check with curl.")
	}
	k.kind, k.target = "http", "/"+strings.TrimPrefix(strings.ReplaceAll(url.last("path").arg(1), " ", "%20"), "/")
	if port != "" {
		k.target = ":" + port + k.target
	}
	k.serverName, _, _ = strings.Cut(cmp.Or(url.last("virtualhost"), host).arg(1), ":")
	if n.key() == "SSL_GET" { // keepalived does not verify the certificate
		k.target, k.insecure = "https://"+k.target, true
	} else if k.serverName != "" {
		k.target = "http://" + k.target
	}
	var codes []string
	for _, status := range url.all("status_code") {
		for _, code := range status.words[1:] {
			codes = append(codes, scalar(code))
		}
	}
	if k.status = strings.Join(codes, ", "); len(codes) > 1 {
		k.status = "[" + k.status + "]"
	}
	k.body = c.body(url)
	c.leftovers(url)
}

// body returns the text that a url's regex looks for, if it is plain text.
func (c *converter) body(url *node) string {
	n, changed := url.last("regex"), url.last("regex_no_match", "regex_options", "regex_min_offset", "regex_max_offset")
	if n == nil || !c.ok(n.at, 16*len(n.arg(1))) {
		return ""
	}
	pattern, err := syntax.Parse(strings.TrimSuffix(strings.TrimPrefix(n.arg(1), ".*"), ".*"), syntax.Perl)
	if err == nil && changed == nil && pattern.Op == syntax.OpLiteral && pattern.Flags&syntax.FoldCase == 0 {
		return string(pattern.Rune)
	}
	c.notes.add(LeftOut, n.at, "regex", "Only a regex that is plain text, with no options, becomes a `body`. %s", bodyAdvice)
	return ""
}

const bodyAdvice = "Give the check a `body` that the answer must contain, or use an exec check with curl and $VIPD_BACKEND_ADDRESS."
