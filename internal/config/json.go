package config

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"net/url"
	"strings"
)

// These types are the output of `vipd check --json`, which scripts depend on: add
// to them, and never rename. They mirror the file, with each key in one form.
type (
	configJSON struct {
		Cluster  clusterJSON          `json:"cluster"`
		Node     nodeJSON             `json:"node"`
		Announce announceJSON         `json:"announce"`
		Balancer balancerJSON         `json:"balancer"`
		Control  controlJSON          `json:"control,omitzero"`
		Metrics  metricsJSON          `json:"metrics"`
		DNS      dnsJSON              `json:"dns"`
		Log      logJSON              `json:"log"`
		Groups   map[string]groupJSON `json:"groups"`
		// Kubernetes is left out unless the file uses it.
		Kubernetes kubernetesJSON `json:"kubernetes,omitzero"`
		Notify     []targetJSON   `json:"notify,omitempty"`
		BGP        *bgpJSON       `json:"bgp,omitempty"`
	}
	clusterJSON struct {
		Name     string   `json:"name"`
		Key      []Key    `json:"key"`
		Peers    []string `json:"peers"`
		Discover bool     `json:"discover,omitempty"`
		Bind     string   `json:"bind,omitempty"`
		Port     uint16   `json:"port"`
		Failover string   `json:"failover"`
		Lease    string   `json:"lease"`
		// Voters and Fence are left out unless the file uses them.
		Voters []string `json:"voters,omitempty"`
		Fence  string   `json:"fence,omitempty"`
	}
	nodeJSON struct {
		Name   string            `json:"name"`
		Role   []string          `json:"role"`
		Labels map[string]string `json:"labels"`
	}
	announceJSON struct {
		Refresh string `json:"refresh"`
		Rate    int    `json:"rate"`
		// Table is left out unless the file uses it.
		Table uint32 `json:"table,omitempty"`
	}
	balancerJSON struct {
		Engine  Engine   `json:"engine"`
		Modules []string `json:"modules"`
	}
	controlJSON struct {
		Group string `json:"group"`
	}
	metricsJSON struct {
		Listen string `json:"listen"`
	}
	dnsJSON struct {
		Listen string `json:"listen"`
		Zone   string `json:"zone,omitempty"`
		TTL    string `json:"ttl"`
	}
	kubernetesJSON struct {
		Kubeconfig string `json:"kubeconfig,omitempty"`
		Node       string `json:"node"`
		Class      string `json:"class,omitempty"`
	}
	logJSON struct {
		Level string `json:"level"`
	}
	hostsJSON struct {
		Role     []string `json:"role,omitempty"`
		Nodes    []string `json:"nodes,omitempty"`
		Selector string   `json:"selector,omitempty"`
	}
	groupJSON struct {
		hostsJSON
		Mode      Mode         `json:"mode"`
		Addresses []netip.Addr `json:"addresses"`
		// AddressOptions has what a bare address cannot show.
		AddressOptions map[netip.Addr]addressJSON `json:"address_options,omitempty"`
		Interface      string                     `json:"interface,omitempty"`
		Priority       int                        `json:"priority"`
		Preempt        string                     `json:"preempt"`
		Checks         []checkJSON                `json:"checks"`
		Primary        bool                       `json:"primary,omitempty"`
		Quorum         bool                       `json:"quorum,omitempty"`
		IfAllFail      IfAllFail                  `json:"if_all_fail"`
		OnAcquire      []Command                  `json:"on_acquire"`
		OnRelease      []Command                  `json:"on_release"`
		OnStandby      []Command                  `json:"on_standby,omitempty"`
		User           string                     `json:"user,omitempty"`
		MAC            string                     `json:"mac,omitempty"`
		Bulk           bool                       `json:"bulk,omitempty"`
		Routes         []routeJSON                `json:"routes,omitempty"`
		Rules          []ruleJSON                 `json:"rules,omitempty"`
		Egress         bool                       `json:"egress"`
		Ports          []portJSON                 `json:"ports"`
		Connections    Connections                `json:"connections,omitempty"`
		Kubernetes     bool                       `json:"kubernetes,omitempty"`
		Routed         bool                       `json:"routed,omitempty"`
		BGP            attributesJSON             `json:"bgp,omitzero"`
	}
	addressJSON struct {
		Interface string       `json:"interface,omitempty"`
		Subnet    netip.Prefix `json:"subnet,omitzero"`
		MAC       string       `json:"mac,omitempty"`
	}
	routeJSON struct {
		To        netip.Prefix `json:"to"`
		Via       netip.Addr   `json:"via,omitzero"`
		Interface string       `json:"interface,omitempty"`
		Table     uint32       `json:"table"`
		Metric    uint32       `json:"metric,omitempty"`
		Source    netip.Addr   `json:"source,omitzero"`
	}
	ruleJSON struct {
		From     netip.Prefix `json:"from"`
		To       netip.Prefix `json:"to"`
		Table    uint32       `json:"table"`
		Priority uint32       `json:"priority"`
	}
	checkJSON struct {
		TCP        string  `json:"tcp,omitempty"`
		HTTP       string  `json:"http,omitempty"`
		Exec       Command `json:"exec,omitempty"`
		Systemd    string  `json:"systemd,omitempty"`
		Link       string  `json:"link,omitempty"`
		Interval   string  `json:"interval"`
		Timeout    string  `json:"timeout"`
		Rise       int     `json:"rise"`
		Fall       int     `json:"fall"`
		User       string  `json:"user,omitempty"`
		Weight     int     `json:"weight,omitempty"`
		When       string  `json:"when,omitempty"`
		Grace      string  `json:"grace,omitempty"`
		Status     []int   `json:"status,omitempty"`
		CAFile     string  `json:"ca_file,omitempty"`
		ServerName string  `json:"server_name,omitempty"`
		Insecure   bool    `json:"insecure,omitempty"`

		CertFile  string            `json:"cert_file,omitempty"`
		KeyFile   string            `json:"key_file,omitempty"`
		TokenFile string            `json:"token_file,omitempty"`
		Headers   map[string]Secret `json:"headers,omitempty"`
		Body      string            `json:"body,omitempty"`
	}
	portJSON struct {
		Port        uint16   `json:"port"`
		Protocol    Protocol `json:"protocol"`
		Backends    any      `json:"backends"` // membersJSON or []backendJSON
		Scheduler   string   `json:"scheduler"`
		Check       any      `json:"check"` // checkJSON or "none"
		Persistence string   `json:"persistence"`
		Forward     Forward  `json:"forward"`
		Masquerade  *bool    `json:"masquerade,omitempty"`
	}
	membersJSON struct {
		hostsJSON
		Port uint16 `json:"port"`
	}
	backendJSON struct {
		Address netip.Addr `json:"address"`
		Port    uint16     `json:"port"`
		Weight  int        `json:"weight"`
		Backup  bool       `json:"backup,omitempty"`
	}
)

// JSON returns the settings in effect under the file's own keys, with the
// cluster's keys, the webhooks and the values of headers hidden.
func (c *Config) JSON() ([]byte, error) {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	err := enc.Encode(c.view())
	return out.Bytes(), err
}

func (c *Config) view() configJSON {
	v := configJSON{
		Cluster: clusterJSON{
			Name:     c.Cluster.Name,
			Key:      list(c.Cluster.Keys),
			Peers:    convert(c.Cluster.Peers, func(p Peer) string { return p.text(c.Cluster.Port) }),
			Discover: c.Cluster.Discover,
			Bind:     c.Cluster.Bind.String(),
			Port:     c.Cluster.Port,
			Failover: formatDuration(c.Cluster.Failover),
			Lease:    formatDuration(c.Cluster.Lease),
			Voters:   c.Cluster.Voters,
		},
		Node:     nodeJSON{Name: c.Node.Name, Role: list(c.Node.Roles), Labels: c.Node.Labels},
		Announce: announceJSON{Refresh: orOff(c.Announce.Refresh != 0, formatDuration(c.Announce.Refresh)), Rate: c.Announce.Rate},
		Balancer: balancerJSON{Engine: c.Balancer.Engine, Modules: list(c.Balancer.Modules)},
		Control:  controlJSON(c.Control),
		Metrics:  metricsJSON{Listen: orOff(c.Metrics.Listen != "", c.Metrics.Listen)},
		DNS:      dnsJSON{Listen: orOff(c.DNS.Listen != "", c.DNS.Listen), Zone: c.DNS.Zone, TTL: formatDuration(c.DNS.TTL)},
		Log:      logJSON{Level: strings.ToLower(c.LogLevel.String())},
		Groups:   map[string]groupJSON{},
		Notify:   convert(c.Notify, Target.view),
		BGP:      c.BGP.view(),
	}
	if len(c.Cluster.Voters) > 0 || c.Cluster.Fence != defaultFence {
		v.Cluster.Fence = formatDuration(c.Cluster.Fence)
	}
	if c.HasRouted() || c.Announce.Table != DefaultAnnounceTable {
		v.Announce.Table = c.Announce.Table
	}
	if c.HasPools() || c.Kubernetes.Kubeconfig != "" {
		v.Kubernetes = kubernetesJSON(c.Kubernetes)
	}
	for _, g := range c.Groups {
		v.Groups[g.Name] = g.view()
	}
	return v
}

// text leaves out the port where it is the cluster's.
func (p Peer) text(clusterPort uint16) string {
	e := endpoint{p.Addr, p.Name, p.Port}
	if p.Port == clusterPort {
		return e.host()
	}
	return e.String()
}

// String returns the setting as the file spells it, or "" for the default.
func (b Bind) String() string {
	switch {
	case b.Addr.IsValid():
		return b.Addr.String()
	case b.Subnet.IsValid():
		return b.Subnet.String()
	}
	return b.Interface
}

func (h Hosts) view() hostsJSON {
	return hostsJSON{Role: h.Roles, Nodes: h.Nodes, Selector: h.Selector.String()}
}

func (g Group) view() groupJSON {
	v := groupJSON{
		hostsJSON:      g.Hosts.view(),
		Mode:           g.Mode,
		Addresses:      convert(g.Addresses, func(a Address) netip.Addr { return a.Addr }),
		AddressOptions: map[netip.Addr]addressJSON{},
		Interface:      g.Interface,
		Priority:       g.Priority,
		Preempt:        "never",
		Checks:         convert(g.Checks, Check.view),
		Primary:        g.Primary,
		Quorum:         g.Quorum,
		Bulk:           g.Bulk,
		IfAllFail:      g.IfAllFail,
		OnAcquire:      list(g.OnAcquire),
		OnRelease:      list(g.OnRelease),
		OnStandby:      g.OnStandby,
		User:           g.User.String(),
		MAC:            g.MAC,
		Routes:         convert(g.Routes, func(r Route) routeJSON { return routeJSON(r) }),
		Rules:          convert(g.Rules, func(r Rule) ruleJSON { return ruleJSON(r) }),
		Egress:         g.Egress,
		Ports:          convert(g.Ports, Port.view),
		Kubernetes:     g.Kubernetes,
		Routed:         g.Routed,
		BGP:            g.BGP.view(),
	}
	if g.Connections != Reset {
		v.Connections = g.Connections
	}
	if g.Preempts {
		v.Preempt = formatDuration(g.Preempt)
	}
	for _, a := range g.Addresses {
		var options addressJSON
		if a.Interface != g.Interface {
			options.Interface = a.Interface
		}
		if a.Bits != 0 {
			options.Subnet = netip.PrefixFrom(a.Addr, a.Bits).Masked()
		}
		if !a.MAC.IsZero() {
			options.MAC = a.MAC.String()
		}
		if options != (addressJSON{}) {
			v.AddressOptions[a.Addr] = options
		}
	}
	return v
}

func (c Check) view() checkJSON {
	v := checkJSON{
		Exec: c.Command, User: c.User.String(), Weight: c.Weight,
		Interval: formatDuration(c.Interval), Timeout: formatDuration(c.Timeout), Rise: c.Rise, Fall: c.Fall,
		Status: c.Status, CAFile: c.CAFile, ServerName: c.ServerName, Insecure: c.Insecure,
		CertFile: c.CertFile, KeyFile: c.KeyFile, TokenFile: c.TokenFile, Headers: c.Headers, Body: c.Body,
	}
	if c.Holding {
		v.When, v.Grace = "holding", formatDuration(c.Grace)
	}
	switch c.Kind {
	case CheckTCP:
		v.TCP = c.Target
	case CheckHTTP:
		if u, err := url.Parse(c.Target); err == nil {
			v.HTTP = u.Redacted()
		}
	case CheckSystemd:
		v.Systemd = c.Target
	case CheckLink:
		v.Link = c.Target
	}
	return v
}

func (p Port) view() portJSON {
	v := portJSON{
		Port: p.Port, Protocol: p.Protocol, Scheduler: p.Scheduler, Forward: p.Forward,
		Backends:    membersJSON{p.Members.view(), p.MemberPort},
		Check:       "none",
		Persistence: orOff(p.Persistence != 0, formatDuration(p.Persistence)),
	}
	if len(p.Backends) > 0 {
		v.Backends = convert(p.Backends, func(b Backend) backendJSON { return backendJSON{b.Addr.Addr(), b.Addr.Port(), b.Weight, b.Backup} })
	}
	if p.KeepsClient {
		v.Masquerade = new(false)
	}
	if p.Check != nil {
		v.Check = p.Check.view()
	}
	return v
}

func orOff(on bool, text string) string {
	if on {
		return text
	}
	return "off"
}

// list and convert never return nil, which JSON would write as null.
func list[T any](items []T) []T { return append([]T{}, items...) }

func convert[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}
