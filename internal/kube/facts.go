// Package kube is what the daemon and vipd-kube tell each other. The daemon learns of its
// Node and of the Services. vipd-kube learns of the pools. Neither side of this package
// knows the Kubernetes API.
//
// These types pass between releases, and Facts is stored. Fields may be added, and never
// renamed or removed.
package kube

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/config"
)

// Facts are what a daemon was last told. They are never changed, only replaced.
type Facts struct {
	Node     Node      `json:"node,omitzero"`
	Services []Service `json:"services"` // sorted by name
}

// Node is this host's Node. The zero value is a host that has never been told.
type Node struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels,omitempty"`
	// Missing says that the API server has no such Node.
	Missing bool `json:"missing,omitempty"`
}

// Equal reports whether two reports of a Node say the same.
func (n Node) Equal(o Node) bool {
	return n.Name == o.Name && n.Missing == o.Missing && maps.Equal(n.Labels, o.Labels)
}

// Service is one Service of type LoadBalancer.
type Service struct {
	Name      string       `json:"name"` // NAMESPACE/NAME
	Addresses []netip.Addr `json:"addresses"`
	// Local says that only a host with a ready endpoint can serve it. Ready says that this is one.
	Local bool `json:"local,omitempty"`
	Ready bool `json:"ready,omitempty"`
	// Trouble is why it lacks what it asks for, and the cure.
	Trouble string `json:"trouble,omitempty"`
}

// Report is one call from vipd-kube. A part that is nil is unknown or has not changed.
type Report struct {
	// Sent is by the host's monotonic clock. Calls that a stalled daemon has left waiting come in any order.
	Sent     time.Duration `json:"sent"`
	Node     *Node         `json:"node,omitempty"`
	Services *[]Service    `json:"services,omitempty"`
	// Troubles are vipd-kube's own, as sentences.
	Troubles []string `json:"troubles,omitempty"`
}

// After returns the facts that follow from a report.
func (f Facts) After(r Report) Facts {
	// A Node that was never seen is more likely misnamed in the file than deleted.
	if r.Node != nil && (!r.Node.Missing || r.Node.Name == f.Node.Name) {
		f.Node = *r.Node
	}
	if r.Services != nil {
		f.Services = *r.Services
	}
	return f
}

// Endpoints sorts the addresses of the Local Services into those that this host can serve,
// and those that it cannot. A shared address needs an endpoint of each such Service.
func (f Facts) Endpoints() election.EndpointsListed {
	var ready, lacking []netip.Addr
	for _, s := range f.Services {
		if s.Local && s.Ready {
			ready = append(ready, s.Addresses...)
		} else if s.Local {
			lacking = append(lacking, s.Addresses...)
		}
	}
	e := election.EndpointsListed{Lacking: election.NewSet(lacking...)}
	e.Ready = election.NewSet(slices.DeleteFunc(ready, e.Lacking.Contains)...)
	return e
}

const excludeLabel = "node.kubernetes.io/exclude-from-external-load-balancers"

// Excludes returns why a pool does not select this host, or "" if it does.
func (n Node) Excludes(pool config.Group, cfg *config.Config) string {
	if why := pool.FileHosts().Explain(cfg.Node); why != "" {
		return why
	}
	// What was told of another Node, as on a cloned host, says nothing of this one.
	told := n.Name == cfg.Kubernetes.Node
	switch value, labelled := n.Labels[excludeLabel]; {
	case !told && len(pool.Hosts.Selector) > 0: // with no labels, a master would match !control-plane
		return "vipd-kube has not told it the labels of Node " + cfg.Kubernetes.Node + ", so check vipd-kube and kubernetes.node there"
	case !told:
		return ""
	case n.Missing:
		return "its Node " + n.Name + " has been deleted"
	case labelled && value != "false":
		return "its Node has the label " + excludeLabel
	}
	labels := map[string]string{}
	maps.Copy(labels, cfg.Node.Labels)
	maps.Copy(labels, n.Labels)
	return pool.Hosts.Selector.Explain(labels)
}
