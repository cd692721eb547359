package config

import (
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

// DefaultPort is that of gossip.
const DefaultPort = 7947

// DefaultName is that of a cluster whose file gives none.
const DefaultName = "vipd"

const (
	maxLabels = 128
	maxRoles  = 64
	maxPeers  = 4096
)

// A reader builds a Config from the merged files.
type reader struct {
	report
	cfg     Config
	secure  bool // for the daemon, which must never wait on a pipe
	offline bool // read no key file

	claimed      map[netip.Addr]claim
	addressCount int
	hostPorts    map[portKey]*value
	macs         map[MAC][]macUse
	macCount     int
	routes       map[routeKey]*value
	ruleCount    int
	routing      routingKeys
	voting       votingKeys
}

func (r *reader) read(root *value) {
	top := r.fields(root, topShape)
	r.readCluster(root, top)
	r.readNode(root, r.fields(top.get("node"), nodeShape))
	r.readAnnounce(r.fields(top.get("announce"), announceShape))
	r.readBalancer(r.fields(top.get("balancer"), balancerShape))
	r.readControl(r.fields(top.get("control"), controlShape))
	metrics := r.fields(top.get("metrics"), metricsShape).get("listen")
	r.cfg.Metrics.Listen = r.listen(metrics, 0, "write it like 9100, 127.0.0.1:9100 or [::1]:9100")
	r.checkGossipPort(metrics, r.cfg.Metrics.Listen)
	r.readDNS(r.fields(top.get("dns"), dnsShape))
	r.readKubernetes(r.fields(top.get("kubernetes"), kubeShape))
	r.readNotify(top.get("notify"))
	r.readLog(r.fields(top.get("log"), logShape))
	// A witness needs no group.
	if top.lacks("groups") && len(r.voting.list.entries()) == 0 {
		r.err.starter = true
		r.add(root.position, "there is no groups section", "list the virtual addresses under groups, or write groups: {} for a host with none")
	}
	r.readBGP(top.get("bgp"))
	r.readGroups(top.get("groups"))
	r.checkRouting()
	r.checkVoters()
}

func (r *reader) readCluster(root *value, top fields) {
	f := r.fields(top.get("cluster"), clusterShape)
	c := &r.cfg.Cluster
	if c.Name = r.name(f.get("name"), clusterName); c.Name == "" {
		c.Name = DefaultName
	}
	c.Port = r.port(f.get("port"), DefaultPort)
	c.Failover = r.duration(f.get("failover"), 300*time.Millisecond, 20*time.Millisecond, time.Hour)
	if v := f.get("failover"); c.Failover >= 20*time.Second && bareNumber.MatchString(v.text) {
		r.warn(v, "a bare number is seconds, so this is %s; for milliseconds write %sms", formatDuration(c.Failover), v.text)
	}
	c.Lease = r.seconds(f.get("lease"), 10*time.Second, 2*time.Second, day)
	r.readBind(f.get("bind"))
	r.readPeers(f.get("peers"))
	c.Discover = r.boolean(f.get("discover"))
	r.readVoters(f)

	if f.lacks("key") && f.lacks("key_file") && !top.excused["cluster"] {
		at := root.position
		if v := top.get("cluster"); v != nil {
			at = v.position
		}
		r.err.starter = true
		r.add(at, "cluster.key is missing", hintKey)
	}
	r.readKeys(f.get("key"), f.get("key_file"))
}

func (r *reader) readPeers(v *value) {
	const hint = "write each peer like 192.0.2.11, lb1.example.com:7947 or [2001:db8::11]:7947, and several as a list: [a, b]"
	c := &r.cfg.Cluster
	if len(v.entries()) > maxPeers {
		r.fail(v, "a few are enough: hosts learn of the rest", "has more than %d entries", maxPeers)
		return
	}
	for _, item := range v.entries() {
		e, ok := r.endpoint(item, hint)
		peer := Peer{Addr: e.addr, Name: e.name, Port: e.port}
		if peer.Port == 0 {
			peer.Port = c.Port
		}
		switch {
		case !ok:
		case e.host() == "":
			r.fail(item, hint, "%s has no host", quote(item.text))
		case isOff(item):
			r.fail(item, "for a cluster of one, write peers: []", "%s would be looked up as a host name", quote(item.text))
		case e.addr.IsValid() && !canGossip(e.addr):
			r.fail(item, "give a host's own address", "%s is %s", e.addr, unusable(e.addr))
		case !slices.Contains(c.Peers, peer):
			c.Peers = append(c.Peers, peer)
		}
	}
}

// canGossip allows loopback, and IPv4 link-local, which needs no zone.
func canGossip(addr netip.Addr) bool {
	return unusable(addr) == "" || addr.IsLoopback() || addr.Is4() && addr.IsLinkLocalUnicast()
}

func (r *reader) readBind(v *value) {
	const hint = "give one of this host's addresses, an interface or a subnet; the port is cluster.port"
	text, ok := r.text(v)
	bind := &r.cfg.Cluster.Bind
	switch {
	case !ok:
	case strings.Contains(text, "/"):
		subnet, err := netip.ParsePrefix(text)
		if err != nil || subnet.Addr().Is4In6() {
			r.fail(v, hint, "%s is not a subnet", quote(text))
		}
		bind.Subnet = subnet.Masked()
	case strings.Contains(text, ":") || text[0] >= '0' && text[0] <= '9' && nearAddress.MatchString(text):
		addr, err := parseAddr(text)
		if err != nil {
			r.fail(v, hint, "%v", err)
		} else if !canGossip(addr) {
			r.fail(v, hint, "%s is %s, so other hosts cannot reach it", addr, unusable(addr))
		}
		bind.Addr = addr
	case r.validName(v, text, linkName, hint):
		bind.Interface = text
	}
}

func (r *reader) readNode(root *value, f fields) {
	n := &r.cfg.Node
	if n.Name = r.name(f.get("name"), hostName); f.get("name") == nil {
		name, err := os.Hostname()
		if err == nil {
			err = hostName.check(name)
		}
		if n.Name = name; err != nil {
			r.add(root.position, "this host's name cannot be used: "+err.Error(), "set node.name")
		}
	}
	if n.Roles = r.names(f.get("role"), roleName); len(n.Roles) > maxRoles {
		r.fail(f.get("role"), "", "has more than %d roles", maxRoles)
	}
	n.Labels = map[string]string{}
	labels := f.get("labels")
	if !r.is(labels, mapKind, "write it like {site: tor1, rack: r4}") {
		return
	}
	if len(labels.items) > maxLabels {
		r.fail(labels, "", "has more than %d labels", maxLabels)
		return
	}
	for _, v := range labels.items {
		switch {
		case !r.validLabelKey(v):
		case v.kind == scalarKind && !v.null && v.text == "":
			n.Labels[v.key] = ""
		default:
			n.Labels[v.key] = r.labelValue(v)
		}
	}
}

func (r *report) validLabelKey(v *value) bool {
	hint := ""
	if strings.ContainsAny(v.key, ":=") {
		hint = `write "name: value", with a colon and a space`
	}
	return r.validName(v, v.key, labelKey, hint)
}

// labelValue keeps even the word null as it was typed.
func (r *report) labelValue(v *value) string {
	if isWord(v, "null") {
		return v.text
	}
	return r.name(v, labelValue)
}

func (r *reader) readAnnounce(f fields) {
	a := &r.cfg.Announce
	if v := f.get("refresh"); !isOff(v) {
		a.Refresh = r.duration(v, time.Minute, 0, day)
		if a.Refresh > 0 && a.Refresh < 100*time.Millisecond {
			r.fail(v, "use at least 100ms, or off", "%s is too short", a.Refresh)
		}
	}
	if v := f.get("rate"); !isWord(v, "unlimited") {
		a.Rate = r.integer(v, 0, 0, 1_000_000)
	}
	a.Table = DefaultAnnounceTable
	if v := f.get("table"); v != nil {
		a.Table, r.routing.table = r.table(v), v
	}
}

const modulePrefix = "ip_vs_"

func (r *reader) readBalancer(f fields) {
	b := &r.cfg.Balancer
	b.Engine = keyword(&r.report, f.get("engine"), EngineAuto, EngineAuto, EngineIPVS, EngineNftables)
	for _, item := range f.get("modules").entries() {
		text, ok := r.text(item)
		// The kernel takes "-" and "_" in a module's name as the same.
		text = strings.ReplaceAll(strings.ToLower(text), "-", "_")
		short, full := strings.CutPrefix(text, modulePrefix)
		switch {
		case !ok:
		case text == "ip_vs":
			b.Modules = append(b.Modules, text)
		case !r.validName(item, short, schedulerName, "write it like [ip_vs_lc, ip_vs_sed]"):
		case !full && strings.Contains(short, "_"):
			r.fail(item, "vipd loads only modules named ip_vs_*", "%s is not an IPVS module", quote(text))
		default:
			b.Modules = append(b.Modules, modulePrefix+short)
		}
	}
	if b.Modules = sortedSet(b.Modules); len(b.Modules) > 0 && b.Engine == EngineNftables {
		r.warn(f.get("modules"), "the nftables engine does not use IPVS modules")
	}
}

func (r *reader) readDNS(f fields) {
	d := &r.cfg.DNS
	d.Listen = r.listen(f.get("listen"), 53, "write it like 53, 192.0.2.11 or [::1]:5353")
	d.TTL = r.seconds(f.get("ttl"), 5*time.Second, 0, day)
	if zone, ok := r.text(f.get("zone")); ok {
		if err := checkDNSName(zone); err != nil {
			r.fail(f.get("zone"), "write it like vip.example.com", "%v", err)
		}
		d.Zone = strings.ToLower(strings.TrimSuffix(zone, "."))
		if f.lacks("listen") {
			r.warn(f.get("zone"), "has no effect without dns.listen")
		}
	}
	if d.Listen != "" && f.lacks("zone") {
		r.fail(f.get("listen"), "add one, such as zone: vip.example.com", "needs dns.zone")
	}
	if collide(d.Listen, r.cfg.Metrics.Listen) {
		r.fail(f.get("listen"), "give each its own port", "is the same as metrics.listen")
	}
	r.checkGossipPort(f.get("listen"), d.Listen)
}

// checkGossipPort refuses a listener that is sure to conflict with the gossip socket.
func (r *reader) checkGossipPort(v *value, listen string) {
	gossip := endpoint{addr: r.cfg.Cluster.Bind.Addr, port: r.cfg.Cluster.Port}
	if e, _ := parseEndpoint(listen); e.port == gossip.port && (e.everywhere() || e == gossip) {
		r.fail(v, "choose another port, or change cluster.port", "%d is the port that the hosts gossip on", e.port)
	}
}

func (r *reader) readLog(f fields) {
	level := "warn"
	if v := f.get("level"); !isWord(v, "warning") {
		level = keyword(&r.report, v, "info", "debug", "info", "warn", "error")
	}
	r.cfg.LogLevel = map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError,
	}[level]
}
