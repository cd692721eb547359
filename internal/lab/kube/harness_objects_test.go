//go:build kube

package kube

import (
	"net/netip"
	"slices"
)

// This file has the fields of Kubernetes objects that the tests use.

const (
	nodesPath    = "/api/v1/nodes"
	servicesPath = "/api/v1/namespaces/default/services"
	eventsPath   = "/api/v1/namespaces/default/events"
	slicesPath   = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
	leasePath    = "/apis/coordination.k8s.io/v1/namespaces/vipd/leases/vipd-kube"
)

// pairs is a set of labels or annotations.
type pairs map[string]string

type metadata struct {
	Name        string   `json:"name"`
	UID         string   `json:"uid,omitempty"`
	Labels      pairs    `json:"labels,omitempty"`
	Annotations pairs    `json:"annotations,omitempty"`
	Finalizers  []string `json:"finalizers,omitempty"`
}

type nodeObject struct {
	Metadata metadata `json:"metadata"`
	Status   struct {
		Addresses []nodeAddress `json:"addresses"`
	} `json:"status"`
}

type nodeAddress struct {
	Type    string     `json:"type"`
	Address netip.Addr `json:"address"`
}

type service struct {
	Metadata metadata    `json:"metadata"`
	Spec     serviceSpec `json:"spec"`
	Status   struct {
		LoadBalancer struct {
			Ingress []ingress `json:"ingress"`
		} `json:"loadBalancer"`
		Conditions []condition `json:"conditions"`
	} `json:"status,omitzero"`
}

type serviceSpec struct {
	Type                  string   `json:"type"`
	Ports                 []port   `json:"ports"`
	IPFamilies            []string `json:"ipFamilies,omitempty"`
	IPFamilyPolicy        string   `json:"ipFamilyPolicy,omitempty"`
	ExternalTrafficPolicy string   `json:"externalTrafficPolicy,omitempty"`
	LoadBalancerClass     string   `json:"loadBalancerClass,omitempty"`
	LoadBalancerIP        string   `json:"loadBalancerIP,omitempty"`
}

type port struct {
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
}

type ingress struct {
	IP netip.Addr `json:"ip"`
}

type condition struct{ Type, Status, Reason, Message string }

// addrs returns the addresses in the Service's status, sorted.
func (s service) addrs() []netip.Addr {
	var addrs []netip.Addr
	for _, entry := range s.Status.LoadBalancer.Ingress {
		addrs = append(addrs, entry.IP)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// addressed returns the condition vipd/Addressed, or the zero condition.
func (s service) addressed() condition {
	for _, c := range s.Status.Conditions {
		if c.Type == "vipd/Addressed" {
			return c
		}
	}
	return condition{}
}

type endpointSlice struct {
	Metadata    metadata   `json:"metadata"`
	AddressType string     `json:"addressType"`
	Ports       []port     `json:"ports"`
	Endpoints   []endpoint `json:"endpoints"`
}

type endpoint struct {
	Addresses  []netip.Addr `json:"addresses"`
	NodeName   string       `json:"nodeName"`
	Conditions struct {
		Ready bool `json:"ready"`
	} `json:"conditions"`
}

type event struct{ Type, Reason, Message string }

type lease struct {
	Spec struct{ HolderIdentity string }
}
