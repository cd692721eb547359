package assign

import (
	"fmt"
	"net/netip"
	"slices"
)

// ledger says which Services use each address. It only grows during a plan: an address that
// a Service is about to lose is free only once its status shows that.
type ledger map[netip.Addr][]*Service

func (l ledger) add(s *Service, addrs ...netip.Addr) {
	for _, a := range addrs {
		if !slices.Contains(l[a], s) {
			l[a] = append(l[a], s)
		}
	}
}

// A rule says why two Services cannot use one address, or "" if they can.
type rule func(s, other *Service, a netip.Addr) string

// obstacle finds another user of a with which s cannot share it.
func (l ledger) obstacle(s *Service, a netip.Addr, against rule) (other *Service, why string) {
	for _, other := range l[a] {
		if other == s {
			continue
		}
		if why := against(s, other, a); why != "" {
			return other, why
		}
	}
	return nil, ""
}

// samePort is the only rule for a host's own address.
func samePort(s, other *Service, _ netip.Addr) string {
	for _, p := range s.Ports {
		if slices.Contains(other.Ports, p) {
			return fmt.Sprintf("both use port %v", p)
		}
	}
	return ""
}

// cannotJoin is the rule for a Service that wants another's address.
func cannotJoin(s, other *Service, a netip.Addr) string {
	switch {
	case s.ShareKey == "" || s.ShareKey != other.ShareKey:
		return "they do not have the same annotation vipd/share"
	case s.Local && other.Local && s.Pods != other.Pods:
		return "both have externalTrafficPolicy: Local, and they select different pods"
	}
	return samePort(s, other, a)
}

// cannotStay is the rule for two Services that have one address already. It is milder, since
// kube-vip lets Services share by spec.loadBalancerIP alone.
func cannotStay(s, other *Service, a netip.Addr) string {
	sameKey := s.ShareKey != "" && s.ShareKey == other.ShareKey
	if sameKey || s.mayWant(a) && other.mayWant(a) {
		return samePort(s, other, a)
	}
	return cannotJoin(s, other, a)
}

// mayWant reports whether s asks for a, or for something that cannot be read.
func (s *Service) mayWant(a netip.Addr) bool {
	return s.Unreadable != "" || slices.Contains(s.Fixed, a)
}
