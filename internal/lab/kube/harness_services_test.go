//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/lab"
)

// webPort is the UDP port of a Service, unless it is given another.
const webPort = 80

type option func(*service)

func annotated(key string, value any) option {
	return func(s *service) { s.Metadata.Annotations[key] = fmt.Sprint(value) }
}

func inGroup(name string) option { return annotated("vipd/group", name) }

func labelled(key, value string) option {
	return func(s *service) { s.Metadata.Labels = pairs{key: value} }
}

func onPort(number uint16) option { return func(s *service) { s.Spec.Ports[0].Port = number } }

func ofClass(class string) option { return func(s *service) { s.Spec.LoadBalancerClass = class } }

func families(policy string, names ...string) option {
	return func(s *service) { s.Spec.IPFamilyPolicy, s.Spec.IPFamilies = policy, names }
}

func localTraffic(s *service) { s.Spec.ExternalTrafficPolicy = "Local" }

func newService(name string, options ...option) service {
	s := service{
		Metadata: metadata{Name: name, Annotations: pairs{}},
		Spec:     serviceSpec{Type: "LoadBalancer", Ports: []port{{"UDP", webPort}}},
	}
	for _, apply := range options {
		apply(&s)
	}
	return s
}

// create makes a Service of type LoadBalancer in the namespace default.
func (c *cluster) create(name string, options ...option) {
	c.t.Helper()
	c.lab.Notef("create the Service %s", name)
	c.api.do(http.MethodPost, servicesPath, newService(name, options...), nil)
}

// createAddressed is create for a Service that must get one address. It returns that.
func (c *cluster) createAddressed(name string, options ...option) netip.Addr {
	c.t.Helper()
	c.create(name, options...)
	addrs := c.waitService(name, "an address", func(s service) bool { return len(s.addrs()) > 0 }).addrs()
	if len(addrs) != 1 {
		c.t.Fatalf("%s has %v, want one address", name, addrs)
	}
	return addrs[0]
}

func (c *cluster) service(name string) (s service) {
	c.t.Helper()
	c.api.do(http.MethodGet, servicesPath+"/"+name, nil, &s)
	return s
}

// services lists all except the API server's own.
func (c *cluster) services() []service {
	c.t.Helper()
	var list struct{ Items []service }
	c.api.do(http.MethodGet, servicesPath+"?fieldSelector=metadata.name!=kubernetes", nil, &list)
	return list.Items
}

// edit sets one field of a Service. A nil value removes it.
func (c *cluster) edit(name string, value any, path ...string) {
	c.t.Helper()
	c.lab.Notef("set %s of the Service %s to %v", strings.Join(path, "."), name, value)
	target := servicesPath + "/" + name
	if path[0] == "status" {
		target += "/status"
	}
	c.api.do(http.MethodPatch, target, mergePatch(value, path...), nil)
}

func (c *cluster) annotate(name, key string, value any) {
	c.t.Helper()
	c.edit(name, value, "metadata", "annotations", key)
}

func (c *cluster) deleteService(name string) {
	c.t.Helper()
	c.lab.Notef("delete the Service %s", name)
	c.api.remove(servicesPath + "/" + name)
}

func (c *cluster) deleteServices() {
	c.t.Helper()
	for _, s := range c.services() {
		c.deleteService(s.Metadata.Name)
	}
	c.api.remove(slicesPath + "?fieldSelector=metadata.name!=kubernetes")
}

func (c *cluster) waitService(name, what string, ok func(service) bool) service {
	c.t.Helper()
	return waitFor(c.t, fmt.Sprintf("the Service %s to have %s", name, what), func() service { return c.service(name) }, ok)
}

// waitAddrs waits until the Service's status has exactly these addresses.
func (c *cluster) waitAddrs(name string, want ...netip.Addr) {
	c.t.Helper()
	want = slices.SortedFunc(slices.Values(want), netip.Addr.Compare)
	c.waitService(name, fmt.Sprint(want), func(s service) bool { return slices.Equal(s.addrs(), want) })
}

// waitReason waits until the Service's condition and one of its Events give the reason.
func (c *cluster) waitReason(name, reason string) (service, event) {
	c.t.Helper()
	s := c.waitService(name, "the reason "+reason, func(s service) bool { return s.addressed().Reason == reason })
	look := func() []event {
		var list struct{ Items []event }
		// kubectl describe finds Events by the object's UID.
		c.api.do(http.MethodGet, eventsPath+"?fieldSelector=involvedObject.uid="+s.Metadata.UID+",reason="+reason, nil, &list)
		return list.Items
	}
	return s, waitFor(c.t, fmt.Sprintf("an Event %s about %s", reason, name), look, func(e []event) bool { return len(e) > 0 })[0]
}

// waitPending is waitReason for a Service that must have no address.
func (c *cluster) waitPending(name, reason string) event {
	c.t.Helper()
	s, e := c.waitReason(name, reason)
	if len(s.addrs()) > 0 || s.addressed().Status != "False" {
		c.t.Fatalf("want %s to be pending: %+v", name, s.Status)
	}
	return e
}

// setEndpoints gives the Service a ready endpoint on each of the machines, and
// leaves it one that is not ready on each of unready.
func (c *cluster) setEndpoints(name string, ready lab.Hosts, unready ...*lab.Host) {
	c.t.Helper()
	c.lab.Notef("%s has ready endpoints on %v", name, ready)
	for _, family := range c.service(name).Spec.IPFamilies {
		slice := endpointSlice{
			Metadata:    metadata{Name: name + "-" + strings.ToLower(family), Labels: pairs{"kubernetes.io/service-name": name}},
			AddressType: family,
			Ports:       []port{{"UDP", lab.EchoPort}},
		}
		for _, h := range slices.Concat(ready, unready) {
			e := endpoint{Addresses: []netip.Addr{h.Addr4()}, NodeName: h.Name}
			if family == "IPv6" {
				e.Addresses[0] = h.Addr6()
			}
			e.Conditions.Ready = slices.Contains(ready, h)
			slice.Endpoints = append(slice.Endpoints, e)
		}
		err := c.api.try(http.MethodPatch, slicesPath+"/"+slice.Metadata.Name, slice, nil)
		if refusedWith(err, http.StatusNotFound) {
			err = c.api.try(http.MethodPost, slicesPath, slice, nil)
		}
		must(c.t, err)
	}
}

// waitReached gives the Service the pod as its endpoint, and waits until the pod
// answers the client at each of the addresses.
func (c *cluster) waitReached(name string, addrs ...netip.Addr) {
	c.t.Helper()
	c.setEndpoints(name, lab.Hosts{c.pod})
	for _, addr := range addrs {
		c.waitAnswer(web(addr), c.pod)
	}
}

func (c *cluster) waitAnswer(target netip.AddrPort, from *lab.Host) {
	c.t.Helper()
	waitFor(c.t, fmt.Sprintf("%s to answer the client at %s", from, target),
		func() string { return c.client.AskPort(target) },
		func(name string) bool { return name == from.Name })
}

// waitRules waits until each node's kube-proxy sends addr to the pod.
func (c *cluster) waitRules(addr netip.Addr, nodes ...*lab.Host) {
	c.t.Helper()
	for _, h := range nodes {
		waitFor(c.t, fmt.Sprintf("kube-proxy on %s to have rules for %s", h, addr),
			func() string { return h.Run("nft", "list", "table", "ip", "kube-proxy").Stdout },
			func(rules string) bool {
				return strings.Contains(rules, fmt.Sprintf("%s . udp . %d : goto", addr, webPort))
			})
	}
}

func web(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, webPort) }
