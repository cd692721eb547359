package api

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"vipd/cmd/vipd-kube/internal/assign"
)

const (
	addressedType = "vipd/Addressed"
	onHostsType   = "vipd/OnHosts"
	// cleanupFinalizer is put on Services by k3s's balancer and by kube-vip's cloud provider.
	// Once those are gone, it would keep a deleted Service, and its address, for ever.
	cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"
)

// Service is one version of a Service. It is never changed.
type Service struct {
	assign.Service
	// Untidy says that it has stopped being ours, and still has our conditions or that finalizer.
	Untidy bool

	ref     corev1.ObjectReference
	decided time.Time // the condition's lastTransitionTime
}

// ID tells a Service from a later one of its name.
func (s *Service) ID() string { return string(s.ref.UID) }

// readService reports false for a Service that has nothing to do with us.
func readService(obj *corev1.Service, class string) (*Service, bool) {
	s := &Service{ref: corev1.ObjectReference{
		APIVersion: "v1", Kind: "Service", Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion,
	}}
	s.Name, s.Created, s.External = obj.Namespace+"/"+obj.Name, obj.CreationTimestamp.Time, parseAddrs(obj.Spec.ExternalIPs...)
	for _, p := range obj.Spec.Ports {
		s.Ports = append(s.Ports, assign.Port{Number: p.Port, Protocol: string(p.Protocol)})
	}
	slices.SortFunc(s.Ports, func(a, b assign.Port) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
	s.readStatus(&obj.Status)

	balanced, deleted := obj.Spec.Type == corev1.ServiceTypeLoadBalancer, obj.DeletionTimestamp != nil
	ofOurClass := balanced && ptr.Deref(obj.Spec.LoadBalancerClass, "") == class
	stuck := ofOurClass && deleted && slices.Contains(obj.Finalizers, cleanupFinalizer)
	s.Ours, s.Untidy = ofOurClass && !deleted, stuck || !balanced && s.Status.Reason != ""
	if s.Ours {
		s.readRequest(obj)
	}
	return s, balanced || s.Untidy || s.External != nil
}

func (s *Service) readRequest(obj *corev1.Service) {
	for _, f := range obj.Spec.IPFamilies {
		s.Families = append(s.Families, assign.Family(f))
	}
	if s.Families == nil { // stored before Kubernetes had dual stack
		s.Families = []assign.Family{assign.IPv4}
	}
	s.AnyFamily = len(s.Families) > 1 && ptr.Deref(obj.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	s.Local = obj.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	if s.Pods = s.Name; len(obj.Spec.Selector) > 0 {
		s.Pods = obj.Namespace + " " + labels.Set(obj.Spec.Selector).String()
	}
	s.Read(obj.Annotations, obj.Labels, obj.Spec.LoadBalancerIP)
}

func (s *Service) readStatus(status *corev1.ServiceStatus) {
	for i, ingress := range status.LoadBalancer.Ingress {
		s.Status.Addresses = append(s.Status.Addresses, parseAddrs(ingress.IP)...)
		for _, p := range ingress.Ports {
			if i == 0 {
				s.Status.Ports = append(s.Status.Ports, assign.Port{Number: p.Port, Protocol: string(p.Protocol)})
			}
		}
	}
	s.Status.OnHosts = meta.IsStatusConditionTrue(status.Conditions, onHostsType)
	if c := meta.FindStatusCondition(status.Conditions, addressedType); c != nil {
		s.Status.Reason, s.Status.Message, s.decided = assign.Reason(c.Reason), c.Message, c.LastTransitionTime.Time
	}
}

// parseAddrs leaves out what is no address, such as the empty one of an ingress with a host name.
func parseAddrs(texts ...string) (addrs []netip.Addr) {
	for _, text := range texts {
		if a, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// slice is an EndpointSlice.
type slice struct {
	service cache.ObjectName
	ready   []string // the Nodes that have a ready endpoint
}

func readSlice(obj *discoveryv1.EndpointSlice) (slice, bool) {
	s := slice{service: cache.NewObjectName(obj.Namespace, obj.Labels[discoveryv1.LabelServiceName])}
	for _, e := range obj.Endpoints {
		if e.NodeName != nil && ptr.Deref(e.Conditions.Ready, true) {
			s.ready = append(s.ready, *e.NodeName)
		}
	}
	slices.Sort(s.ready)
	s.ready = slices.Compact(s.ready)
	return s, s.ready != nil
}

// Version is a moment in the history of the Services. The zero value is before all.
type Version string

// Before reports whether v is earlier than o. Versions that are not numbers have no order,
// and the API server makes none such.
func (v Version) Before(o Version) bool {
	order, err := resourceversion.CompareResourceVersion(string(v), string(o))
	return o != "" && (err != nil || order < 0)
}

// View is the Services and their endpoints at one moment.
type View struct {
	Services []*Service // sorted by name
	Version  Version
	ready    map[string][]string
}

// HasEndpoint reports whether a Node has a ready endpoint of a Service.
func (v *View) HasEndpoint(service, node string) bool { return slices.Contains(v.ready[service], node) }

// View returns nil until both the Services and their endpoints are known.
func (c *Client) View() *View {
	services, version := c.services.list()
	endpoints, listed := c.slices.list()
	if version == "" || listed == "" {
		return nil
	}
	slices.SortFunc(services, func(a, b *Service) int { return cmp.Compare(a.Name, b.Name) })
	v := &View{Services: services, Version: Version(version), ready: map[string][]string{}}
	for _, s := range endpoints {
		name := s.service.String()
		v.ready[name] = append(v.ready[name], s.ready...)
	}
	return v
}

// Latest asks for the version of the last change to any Service that exists now. The answer
// is never from a stale cache, as a View may be.
func (c *Client) Latest(ctx context.Context) (latest Version, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := c.api.CoreV1().Services("").List(ctx, options)
		if err != nil {
			return "", fmt.Errorf("list the Services: %w", err)
		}
		for i := range page.Items {
			if v := Version(page.Items[i].ResourceVersion); latest.Before(v) {
				latest = v
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return latest, nil
		}
	}
}
