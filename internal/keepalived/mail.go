package keepalived

import (
	"cmp"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxRecipients = 100 // what every server must take (RFC 5321, 4.5.3.1.8)

var (
	mailHost = pattern(`^\w[\w.-]{0,252}$`)
	// bareMailbox is more than net/mail takes, such as root with no domain.
	bareMailbox = pattern(`^[^\s<>,]+$`)
)

// mailing is how keepalived sends its mail.
type mailing struct {
	at      Place
	command string
}

// mail converts the mail settings. Call it before anything reports its leftovers.
func (c *converter) mail() {
	settings := map[string]*node{}
	var to []string
	for _, defs := range c.root.all("global_defs") {
		for _, key := range []string{
			"notification_email", "notification_email_from", "smtp_server", "smtp_helo_name", "smtp_connect_timeout",
			"smtp_alert", "smtp_alert_vrrp", "smtp_alert_checker",
		} {
			settings[key] = cmp.Or(defs.last(key), settings[key])
		}
		for _, line := range defs.items("notification_email") {
			to = append(to, c.mailboxes(line.at, line.words)...)
		}
	}
	alert, ofBackends := c.alerts(settings)
	list, server := settings["notification_email"], settings["smtp_server"]
	switch first := cmp.Or(list, alert); {
	case list == nil && (alert == nil || alert.key() == "real_server"):
	case len(to) == 0 || server == nil:
		c.notes.add(LeftOut, first.at, first.key(), "keepalived sends no mail without both notification_email and smtp_server. To get mail from vipd, add an entry to notify.")
	case alert == nil:
		c.notes.add(LeftOut, list.at, list.key(), "Nothing has smtp_alert, so keepalived sends no mail. To get mail from vipd, add smtp_alert to global_defs and import again.")
	case len(to) > maxRecipients:
		c.notes.add(ToDo, list.at, list.key(), "More than %d addresses, so mail is left out. Use a mailing list, and import again.", maxRecipients)
	default:
		if url, ok := c.smtpURL(server, settings["smtp_helo_name"]); ok {
			c.site.mail = mailing{list.at, c.mailCommand(url, to, settings)}
			c.noteMail(list.at, ofBackends)
		}
	}
}

// alerts returns a statement that makes keepalived send mail, or nil, and whether some is about backends.
func (c *converter) alerts(settings map[string]*node) (alert *node, ofBackends bool) {
	on := func(choices ...*node) bool {
		n := cmp.Or(choices...)
		if n != nil && !n.isOff() {
			alert = cmp.Or(alert, n)
		}
		return n != nil && !n.isOff()
	}
	for _, block := range c.root.all("vrrp_instance", "vrrp_sync_group") {
		on(block.last("smtp_alert"), settings["smtp_alert_vrrp"], settings["smtp_alert"])
	}
	for _, service := range c.root.all("virtual_server") {
		ofBackends = on(service.last("smtp_alert"), settings["smtp_alert_checker"], settings["smtp_alert"]) || ofBackends
		for _, backend := range service.byKey["real_server"] { // for which it is on by default
			ofBackends = on(backend.last("smtp_alert"), settings["smtp_alert_checker"], settings["smtp_alert"], backend) || ofBackends
		}
	}
	return alert, ofBackends
}

// mailboxes reads a line of addresses, or one address with a name. The name is dropped.
func (c *converter) mailboxes(at Place, words []string) (boxes []string) {
	if named, err := mail.ParseAddress(strings.Trim(strings.Join(words, " "), `"`)); err == nil {
		words = []string{named.Address}
	}
	for _, word := range words {
		switch word = strings.Trim(word, `,;"`); {
		case word == "":
		case bareMailbox().MatchString(word) && printable(word) == word && len(word) <= 254:
			boxes = append(boxes, word)
		default:
			c.notes.add(ToDo, at, word, "Not a mail address, so it is left out. Fix it and import again.")
		}
	}
	return boxes
}

// smtpURL is a word for the shell. curl greets the server with the URL's path.
func (c *converter) smtpURL(server, helo *node) (url string, ok bool) {
	host, port := server.arg(1), cmp.Or(server.arg(2), "25")
	addr, notAddress := netip.ParseAddr(host)
	number, notNumber := strconv.ParseUint(port, 10, 16)
	validHost := notAddress == nil && addr.Zone() == "" || mailHost().MatchString(host)
	if !validHost || notNumber != nil || number == 0 {
		c.notes.add(ToDo, server.at, server.key(), "Not a host with an optional port after it, so mail is left out. Fix it and import again.")
		return "", false
	}
	url = "smtp://" + net.JoinHostPort(host, port) + "/"
	if mailHost().MatchString(helo.arg(1)) {
		return shellWord(url + helo.arg(1)), true
	}
	if helo != nil {
		c.notes.add(ToDo, helo.at, helo.key(), "Not a host name, so each host greets the server with its own.")
	}
	return shellWord(url) + `"$(uname -n)"`, true
}

func (c *converter) mailCommand(url string, to []string, settings map[string]*node) string {
	from := `"keepalived@$(uname -n)"`
	if n := settings["notification_email_from"]; n != nil {
		if boxes := c.mailboxes(n.at, n.words[1:]); len(boxes) > 0 {
			from = shellWord(boxes[0])
		}
	}
	timeout := cmp.Or(c.seconds(settings["smtp_connect_timeout"], 0), 30*time.Second)
	lines := []string{
		"from=" + from,
		`printf '%s\r\n' "From: $from" "Date: $(date -R)" \`,
		"  " + shellWord("To: "+strings.Join(to, ", ")) + ` \`,
		`  "Subject: [$VIPD_NODE] vipd: $VIPD_KIND $VIPD_GROUP" \`,
		`  'Content-Type: text/plain; charset=utf-8' '' "$VIPD_TEXT" |`,
		fmt.Sprintf(`curl -q -gsS --noproxy '*' --connect-timeout %g -T - \`, timeout.Seconds()),
	}
	for _, box := range to {
		lines = append(lines, "  --mail-rcpt "+shellWord(box)+` \`)
	}
	return strings.Join(append(lines, `  --mail-from "$from" `+url), "\n")
}

func (c *converter) noteMail(at Place, ofBackends bool) {
	c.notes.add(ToDo, at, "notify", "It sends the mail with curl, so install that on every host. Then try it with `vipd notify-test`.")
	c.notes.add(Changed, at, "mail",
		"The cluster sends one mail for each move in any group, and one for each new problem. keepalived sent one from each host that changed its state. The subject and the text differ.")
	if ofBackends {
		c.notes.add(Changed, at, "mail about real servers", "vipd sends mail when a port has no backend left, or uses its backup. It sends none for a single backend.")
	}
}

// mergeMail takes the first host's settings. With a command of its own, each host would send every mail.
func (im *importer) mergeMail(sites []*site) (first mailing) {
	sites = slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return s == nil || s.mail.command == "" })
	for _, s := range sites {
		if first = cmp.Or(first, s.mail); s.mail.command != first.command {
			im.notes.add(Changed, s.mail.at, "mail settings that differ between hosts", "All hosts use those of %s.", sites[0].host)
		}
	}
	return first
}

func (d *document) mail(m mailing) {
	if m.command != "" {
		d.line("notify:\n  - exec: |\n      %s", strings.ReplaceAll(m.command, "\n", "\n      "))
	}
}
