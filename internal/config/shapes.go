package config

import (
	"slices"
	"strings"
)

// A shape lists the keys of one kind of map.
type shape struct {
	where string
	keys  []string
}

var (
	topShape      = shape{"at the top level", []string{"cluster", "node", "groups", "announce", "bgp", "balancer", "control", "metrics", "dns", "kubernetes", "notify", "log"}}
	clusterShape  = shape{"under cluster", []string{"key", "key_file", "peers", "discover", "name", "bind", "port", "failover", "lease", "voters", "fence"}}
	nodeShape     = shape{"under node", []string{"name", "role", "labels"}}
	announceShape = shape{"under announce", []string{"refresh", "rate", "table"}}
	bgpShape      = shape{"under bgp", []string{"asn", "router_id", "hold_time", "peers"}}
	routerShape   = shape{"in an entry of bgp.peers", []string{
		"address", "interface", "asn", "port", "password_file", "multihop", "bfd", "role", "nodes", "selector",
	}}
	balancerShape = shape{"under balancer", []string{"engine", "modules"}}
	controlShape  = shape{"under control", []string{"group"}}
	metricsShape  = shape{"under metrics", []string{"listen"}}
	dnsShape      = shape{"under dns", []string{"listen", "zone", "ttl"}}
	kubeShape     = shape{"under kubernetes", []string{"kubeconfig", "node", "class"}}
	logShape      = shape{"under log", []string{"level"}}
	targetShape   = shape{"in an entry of notify", []string{"webhook", "headers", "exec"}}
	groupShape    = shape{"in a group", []string{
		"role", "nodes", "selector", "addresses", "interface", "mode", "priority", "preempt",
		"checks", "primary", "quorum", "if_all_fail", "on_acquire", "on_release", "on_standby", "user",
		"mac", "bulk", "routes", "rules", "egress", "ports", "connections", "kubernetes", "routed", "bgp",
	}}
	attributesShape = shape{"under a group's bgp", []string{"communities", "local_pref", "prepend"}}
	addressShape    = shape{"in an entry of addresses", []string{"address", "interface", "mac"}}
	routeShape      = shape{"in an entry of routes", []string{"to", "via", "interface", "table", "metric", "source"}}
	ruleShape       = shape{"in an entry of rules", []string{"from", "to", "table", "priority"}}
	httpKeys        = []string{"status", "ca_file", "server_name", "insecure", "cert_file", "key_file", "token_file", "headers", "body"}
	checkShape      = shape{"in a check", append([]string{
		"tcp", "http", "exec", "systemd", "link", "interval", "timeout", "rise", "fall", "user", "weight", "when", "grace",
	}, httpKeys...)}
	portShape    = shape{"in an entry of ports", []string{"port", "protocol", "backends", "scheduler", "check", "persistence", "forward", "masquerade"}}
	membersShape = shape{"under backends", []string{"role", "nodes", "selector", "port"}}
	backendShape = shape{"in an entry of backends", []string{"address", "port", "weight", "backup"}}

	shapes = []shape{
		topShape, clusterShape, nodeShape, announceShape, balancerShape, controlShape, metricsShape, dnsShape, kubeShape, logShape,
		groupShape, addressShape, routeShape, ruleShape, checkShape, portShape, membersShape, backendShape, targetShape,
		bgpShape, routerShape, attributesShape,
	}
)

// otherWords maps what other tools call a thing, without separators, to vipd's keys.
var otherWords = map[string][]string{
	"vip": {"addresses"}, "vips": {"addresses"}, "ip": {"addresses", "address"}, "ips": {"addresses"},
	"virtualipaddress": {"addresses"}, "cidr": {"addresses"}, "range": {"addresses"}, "address": {"addresses", "bind", "listen"},
	"secret": {"key"}, "password": {"key", "password_file"}, "token": {"key", "token_file"}, "encrypt": {"key"},
	"join": {"peers"}, "seeds": {"peers"}, "members": {"peers", "nodes"}, "hosts": {"peers", "nodes"},
	"hostname": {"name"}, "tags": {"labels"}, "labels": {"selector"}, "nodeselector": {"selector"},
	"dev": {"interface"}, "device": {"interface"}, "iface": {"interface"}, "interface": {"bind"},
	"https": {"http"}, "url": {"http", "webhook"}, "script": {"exec"}, "command": {"exec"}, "unit": {"systemd"},
	"cert": {"cert_file"}, "certificate": {"cert_file"}, "clientcert": {"cert_file"}, "clientcertificate": {"cert_file"},
	"key": {"key_file"}, "clientkey": {"key_file"}, "bearertoken": {"token_file"}, "bearertokenfile": {"token_file"},
	"httpheaders": {"headers"}, "expect": {"body"}, "contains": {"body"},
	"healthcheck": {"checks", "check"}, "healthchecks": {"checks"}, "notify": {"on_acquire"},
	"algorithm": {"scheduler"}, "lbalgo": {"scheduler"}, "proto": {"protocol"}, "servers": {"backends"},
	"k8s": {"kubernetes"}, "kube": {"kubernetes"}, "loadbalancerclass": {"class"}, "nodename": {"node"},
	"gateway": {"via", "address"}, "gw": {"via"}, "nexthop": {"via"}, "src": {"source", "from"}, "dst": {"to"}, "destination": {"to"},
	"lookup": {"table"}, "pref": {"priority"}, "preference": {"priority"}, "virtualroutes": {"routes"}, "virtualrules": {"rules"},
	"vmac": {"mac"}, "usevmac": {"mac"}, "virtualmac": {"mac"}, "multicast": {"discover"}, "discovery": {"discover"},
	"onbackup": {"on_standby"}, "scriptuser": {"user"}, "runas": {"user"}, "snat": {"masquerade"}, "sorry": {"backup"},
	"as": {"asn"}, "myasn": {"asn"}, "localas": {"asn"}, "peerasn": {"asn"}, "peeras": {"asn"}, "remoteas": {"asn"},
	"neighbors": {"peers"}, "neighbours": {"peers"}, "routers": {"peers"}, "neighbor": {"address", "peers"}, "peeraddress": {"address"},
	"peerport": {"port"}, "ebgpmultihop": {"multihop"}, "ttl": {"multihop"}, "bfdprofile": {"bfd"}, "md5": {"password_file"},
	"community": {"communities"}, "largecommunities": {"communities"}, "localpreference": {"local_pref"}, "aspathprepend": {"prepend"},
	"witness": {"voters"}, "witnesses": {"voters"}, "arbiter": {"voters"}, "fencing": {"fence", "quorum"}, "majority": {"quorum"},
	"logging": {"log"}, "notifications": {"notify"}, "alerts": {"notify"}, "domain": {"zone"}, "port": {"listen"}, "bind": {"listen"},
}

var dropSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// suggest returns the key that the user most likely meant, or "", and a hint.
func (s shape) suggest(key string) (meant, hint string) {
	key = strings.ToLower(key)
	if before, _, found := strings.Cut(strings.ReplaceAll(key, "=", ":"), ":"); found && slices.Contains(s.keys, before) {
		return before, `write "` + before + `: value", with a colon and a space`
	}
	if before, _, found := strings.Cut(key, "."); found && slices.Contains(s.keys, before) {
		return before, `write "` + before + `:", and the rest indented on the next line`
	}
	meant = nearest(key, s.keys)
	for _, word := range otherWords[dropSeparators.Replace(key)] {
		if slices.Contains(s.keys, word) {
			meant = word
		}
	}
	var homes []string
	for _, other := range shapes {
		if slices.Contains(other.keys, key) {
			homes = append(homes, other.where)
		}
	}
	belongs := key + " belongs " + joinWords(homes, "or")
	switch {
	case meant != "" && len(homes) > 0:
		return meant, "did you mean " + meant + "? (" + belongs + ")"
	case meant != "":
		return meant, "did you mean " + meant + "?"
	case len(homes) > 0:
		return "", belongs + ", so check its indentation"
	}
	return "", "the keys " + s.where + " are " + joinWords(s.keys, "and")
}

// nearest returns the choice that word is a typo of, or "".
func nearest(word string, choices []string) string {
	if len(word) > 64 {
		return ""
	}
	word = dropSeparators.Replace(word)
	best, least := "", min(1+len(word)/5, 3)+1
	for _, choice := range choices {
		if d := editDistance(word, dropSeparators.Replace(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			d[i][j] = min(d[i-1][j]+1, d[i][j-1]+1, d[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}

// fields is a map that has been checked against its shape.
type fields struct {
	byKey map[string]*value
	// excused are keys whose absence another problem already explains.
	excused map[string]bool
	broken  bool
}

func (f fields) get(key string) *value { return f.byKey[key] }

// lacks reports whether key is missing and nothing has been said about that.
func (f fields) lacks(key string) bool { return !f.broken && f.byKey[key] == nil && !f.excused[key] }

func (r *report) fields(v *value, s shape) fields {
	f := fields{byKey: map[string]*value{}, excused: map[string]bool{}}
	if v == nil {
		return f
	}
	if !r.is(v, mapKind, "the keys "+s.where+" are "+joinWords(s.keys, "and")) {
		f.broken = true
		return f
	}
	for _, item := range v.items {
		if r.hopeless() {
			break
		}
		key := strings.ToLower(item.key)
		switch {
		case slices.Contains(s.keys, key):
			f.byKey[key] = item
		case v.path == "" && strings.HasPrefix(key, "x-"): // a place to define anchors
		default:
			meant, hint := s.suggest(key)
			f.excused[meant] = true
			r.add(item.position, v.prefix()+"unknown key "+quote(item.key), hint)
		}
	}
	return f
}
