package assign

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/prose"
)

const (
	kubeVIPAddresses = "kube-vip.io/loadbalancerIPs"
	k3sPoolLabel     = "svccontroller.k3s.cattle.io/lbpool"
	// kubeVIPKey lets kube-vip's Services share, since it has no keys. No key that
	// is read from an annotation starts with a space.
	kubeVIPKey = " kube-vip"
)

// Of each list, the first that a Service has counts.
var (
	groupAnnotations   = []string{"vipd/group", "metallb.io/address-pool", "metallb.universe.tf/address-pool"}
	addressAnnotations = []string{"vipd/addresses", "metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", kubeVIPAddresses}
	shareAnnotations   = []string{"vipd/share", "metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"}
)

// Read fills in what a Service asks for by its annotations, its labels and its
// spec.loadBalancerIP. Families must be set.
func (r *Request) Read(annotations, labels map[string]string, loadBalancerIP string) {
	if _, r.Group = firstOf(annotations, groupAnnotations); r.Group == "" {
		r.Group = labels[k3sPoolLabel]
	}
	source, text := firstOf(annotations, addressAnnotations)
	if text == "" {
		source, text = "spec.loadBalancerIP", loadBalancerIP
	}
	if _, r.ShareKey = firstOf(annotations, shareAnnotations); r.ShareKey == "" && source == kubeVIPAddresses {
		r.ShareKey = kubeVIPKey
	}
	var err error
	if r.Fixed, err = r.parseAddresses(text); err != nil {
		r.Unreadable = fmt.Sprintf("%s is %.100q: %v.", source, text, err)
	}
	known := []string{groupAnnotations[0], addressAnnotations[0], shareAnnotations[0]}
	if key := mistyped(annotations, known); key != "" {
		r.Unreadable = fmt.Sprintf("vipd has no annotation %s. Use one of %s.", key, prose.List(known))
	} else if key := mistyped(labels, nil); key != "" {
		r.Unreadable = fmt.Sprintf("vipd reads no label %s. Delete it, and use one of the annotations %s.", key, prose.List(known))
	}
}

// mistyped finds the first key that is meant for vipd, and is not known. To ignore it could put
// the Service at the wrong site.
func mistyped(keys map[string]string, known []string) (first string) {
	for key := range keys {
		ours := strings.HasPrefix(key, "vipd/") || strings.HasPrefix(key, "vipd.io/")
		if ours && !slices.Contains(known, key) && (first == "" || key < first) {
			first = key
		}
	}
	return first
}

func firstOf(annotations map[string]string, keys []string) (key, value string) {
	for _, key := range keys {
		if value := strings.TrimSpace(annotations[key]); value != "" {
			return key, value
		}
	}
	return "", ""
}

func (r Request) parseAddresses(text string) (addrs []netip.Addr, err error) {
	for _, word := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		a, err := netip.ParseAddr(word)
		sameFamily := func(b netip.Addr) bool { return a.Is4() == b.Is4() }
		switch {
		case err != nil || a.Zone() != "" || a.Is4In6():
			return nil, fmt.Errorf("%.50q is not an address. Write it like 192.0.2.105 or 192.0.2.105,2001:db8::105", word)
		case a.IsUnspecified():
			return nil, fmt.Errorf("%s asks for DHCP, which vipd does not use. Delete it, or name an address of a pool", a)
		case slices.ContainsFunc(addrs, sameFamily):
			return nil, fmt.Errorf("%s is a second address of its family. Name at most one of each", a)
		case !r.hasFamilyOf(a):
			return nil, fmt.Errorf("the Service lacks the family of %s. Delete the address, or change spec.ipFamilyPolicy", a)
		}
		addrs = append(addrs, a)
	}
	return addrs, nil
}
