package snapshot

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
	"vipd/internal/prose"
)

// NoGroup is the group of a Service that has no address of a pool.
const NoGroup = -1

// Target is what a command's argument means.
type Target struct {
	Group int
	// Addrs are the group's addresses that it means, or nil for all.
	Addrs   []netip.Addr
	Service *kube.Service // if it names one
}

// Covers reports whether t means a, which is an address of its group.
func (t Target) Covers(a netip.Addr) bool { return t.Addrs == nil || slices.Contains(t.Addrs, a) }

// Resolve reads a command's argument: a group, an address or a Service.
func (s *Snapshot) Resolve(target string) (Target, error) {
	if i, ok := s.GroupIndex(target); ok {
		return Target{Group: i}, nil
	}
	text, _, _ := strings.Cut(strings.Trim(target, "[]"), "/")
	addr, notAddress := netip.ParseAddr(text)
	var names []string
	for i, g := range s.Groups {
		if slices.ContainsFunc(g.Addresses, func(a election.AddressView) bool { return a.Addr == addr }) {
			return Target{Group: i, Addrs: []netip.Addr{addr}}, nil
		}
		if strings.EqualFold(g.Name, target) {
			return Target{Group: i}, nil
		}
		names = append(names, g.Name)
	}
	groups := cmp.Or(prose.List(names), "none")
	switch {
	case notAddress == nil:
		return Target{}, fmt.Errorf("%s is in no group of this host's file", addr)
	case !s.Config.HasPools():
		return Target{}, fmt.Errorf("%q is neither an address nor a group; the groups are %s", target, groups)
	}
	switch found := s.servicesNamed(target); len(found) {
	case 0:
		return Target{}, fmt.Errorf("%q is not an address, a group, or a Service that vipd-kube has told this host of; the groups are %s\n"+
			"  It tells only of Services of type LoadBalancer whose loadBalancerClass is kubernetes.class", target, groups)
	case 1:
		return s.targetOf(found[0]), nil
	default:
		return Target{}, fmt.Errorf("%d Services are named %s; add the namespace, as in %s", len(found), target, found[0].Name)
	}
}

// Services are those that this host was last told of. Without a pool there are none.
func (s *Snapshot) Services() []kube.Service {
	if !s.Config.HasPools() {
		return nil
	}
	return s.Kube.Services
}

func (s *Snapshot) servicesNamed(name string) (found []kube.Service) {
	for _, service := range s.Services() {
		if _, short, _ := strings.Cut(service.Name, "/"); strings.EqualFold(name, service.Name) || strings.EqualFold(name, short) {
			found = append(found, service)
		}
	}
	return found
}

func (s *Snapshot) targetOf(service kube.Service) Target {
	for i, g := range s.Config.Groups {
		pool := s.ServiceAddrs(i)
		addrs := slices.DeleteFunc(slices.Clone(service.Addresses), func(a netip.Addr) bool { return !pool.Contains(a) })
		switch {
		case len(addrs) > 0 && g.Mode == config.Host:
			return Target{Group: i, Service: &service}
		case len(addrs) > 0:
			return Target{Group: i, Addrs: addrs, Service: &service}
		}
	}
	return Target{Group: NoGroup, Service: &service}
}

// ServiceAddrs are the addresses that a group has for Services. In mode host, those are its hosts' own.
func (s *Snapshot) ServiceAddrs(group int) election.Set {
	g := s.Config.Groups[group]
	if !g.Kubernetes {
		return nil
	}
	var addrs []netip.Addr
	for _, a := range g.Addresses {
		addrs = append(addrs, a.Addr)
	}
	for i := range s.Members {
		if g.Mode == config.Host && s.Selects(i, g.Name) {
			addrs = append(addrs, s.OwnAddrs(i)...)
		}
	}
	return election.NewSet(addrs...)
}
