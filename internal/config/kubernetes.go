package config

import (
	"cmp"
	"slices"
	"strings"
)

// Kubernetes is for vipd-kube. The daemon never contacts the API.
type Kubernetes struct {
	Kubeconfig string
	Node       string // this host's Node, in lower case
	Class      string // the loadBalancerClass to serve; empty is the Services with none
}

// HasPools reports whether some group is a pool for Services.
func (c *Config) HasPools() bool {
	return slices.ContainsFunc(c.Groups, func(g Group) bool { return g.Kubernetes })
}

func (r *reader) readKubernetes(f fields) {
	r.cfg.Kubernetes = Kubernetes{
		Kubeconfig: r.filePath(f.get("kubeconfig")),
		// A kubelet puts its host's name in lower case too.
		Node:  strings.ToLower(cmp.Or(r.name(f.get("node"), nodeName), r.cfg.Node.Name)),
		Class: r.name(f.get("class"), className),
	}
}

// checkPool refuses what cannot work for the addresses of Services.
func (r *reader) checkPool(g Group, f fields) {
	if g.Mode == Together || g.Mode == PerNode {
		r.fail(f.get("mode"), "use spread or host, or anycast if it is routed; to prefer one host for all addresses, give it a higher priority",
			"a group with kubernetes: true cannot have mode %s, since each Service's address must be free to move by itself", g.Mode)
	}
	if len(g.Ports) > 0 {
		r.fail(f.get("ports"), "delete them, or move them to another group", "a group with kubernetes: true has no ports, since kube-proxy forwards those of its Services")
	}
}

// FileHosts are the hosts that g may select, by the file alone. A pool's selector is left
// out, since it needs the labels of a Node.
func (g Group) FileHosts() Hosts {
	if g.Kubernetes {
		return Hosts{Roles: g.Hosts.Roles, Nodes: g.Hosts.Nodes}
	}
	return g.Hosts
}
