//go:build kube

package kube

import (
	"net/netip"
	"slices"
	"testing"
)

// setStatus writes a Service's address as another provider would.
func (c *cluster) setStatus(name string, addr netip.Addr) {
	c.t.Helper()
	c.edit(name, []ingress{{addr}}, "status", "loadBalancer", "ingress")
}

func TestMovingIn(t *testing.T) {
	c := newCluster(t)
	workers := c.addWorkers("w1", "w2")
	first, named := c.lab.Addrs(100, 8), c.lab.Addrs(120, 4)
	c.configure(pool("first", "nodes: [w*]", first...), pool("named", "nodes: [w*]", named...))
	c.startKubeProxy(workers...)

	// None has the address that vipd-kube would choose, except the one whose address is in demand.
	old := []struct {
		name    string
		addr    netip.Addr
		options []option
	}{
		{"lowest", first[0], nil},
		{"plain", first[7], nil},
		{"metallb-pool", named[3], []option{annotated("metallb.io/address-pool", "named")}},
		{"metallb-web", first[6], []option{annotated("metallb.io/allow-shared-ip", "key")}},
		{"metallb-dns", first[6], []option{annotated("metallb.io/allow-shared-ip", "key"), onPort(53)}},
		{"kube-vip-web", first[5], []option{annotated("kube-vip.io/loadbalancerIPs", first[5])}},
		{"kube-vip-dns", first[5], []option{annotated("kube-vip.io/loadbalancerIPs", first[5]), onPort(53)}},
		{"outside", c.lab.Addr(150), nil},
	}
	c.create("a-pending")
	for _, s := range old {
		c.create(s.name, s.options...)
		c.setStatus(s.name, s.addr)
	}
	ledger := c.watchServices()

	// The other tool's speaker still answers for one address.
	speaker, spokenFor := c.lab.Host("speaker"), first[7]
	speaker.Link(0).AddAddr(netip.PrefixFrom(spokenFor, 24))
	observer := c.lab.Observe(spokenFor)
	c.startDaemons()
	c.waitHeld(slices.Concat(first[:7], named)...)
	c.startCompanions(workers...)

	c.waitAddrs("a-pending", first[1])
	c.waitReason("outside", "AddressInNoPool")
	for _, s := range old {
		c.waitStatus(workers[0], s.name, func(st status) bool { return len(st.service(s.name).Addresses) == 1 })
		c.waitAddrs(s.name, s.addr)
	}
	wantNoChange(t, observer.Stop())
	speaker.Link(0).RemoveAddr(spokenFor)
	c.waitReached("plain", spokenFor)
	ledger.wantNeverRenumbered()

	c.kubectl("patch", "service", "outside", "--subresource=status", "--type=merge", "-p", `{"status":{"loadBalancer":{"ingress":null}}}`)
	c.waitAddrs("outside", first[2])
	c.deleteServices()

	for _, request := range []struct {
		name   string
		option option
		want   netip.Addr
	}{
		{"spec.loadBalancerIP", func(s *service) { s.Spec.LoadBalancerIP = named[2].String() }, named[2]},
		{"MetalLB's fixed address", annotated("metallb.io/loadBalancerIPs", named[2]), named[2]},
		{"MetalLB's fixed address, older prefix", annotated("metallb.universe.tf/loadBalancerIPs", named[2]), named[2]},
		{"kube-vip's fixed address", annotated("kube-vip.io/loadbalancerIPs", named[2]), named[2]},
		{"MetalLB's pool", annotated("metallb.io/address-pool", "named"), named[0]},
		{"MetalLB's pool, older prefix", annotated("metallb.universe.tf/address-pool", "named"), named[0]},
	} {
		c.run(request.name, func(t *testing.T) {
			if got := c.createAddressed("web", request.option); got != request.want {
				t.Errorf("got %s, want %s", got, request.want)
			}
		})
	}
	for name, share := range map[string]option{
		"MetalLB's shared address":               annotated("metallb.io/allow-shared-ip", "key"),
		"MetalLB's shared address, older prefix": annotated("metallb.universe.tf/allow-shared-ip", "key"),
		"kube-vip's shared address":              annotated("kube-vip.io/loadbalancerIPs", first[3]),
	} {
		c.run(name, func(t *testing.T) {
			if a, b := c.createAddressed("web", share), c.createAddressed("dns", share, onPort(53)); a != b {
				t.Errorf("got %s and %s, want one address", a, b)
			}
		})
	}
	c.run("k3s's addresses are replaced", func(*testing.T) {
		c.stopCompanions(workers...)
		c.create("web")
		c.setStatus("web", workers[0].Addr())
		c.startCompanions(workers...)
		c.waitAddrs("web", first[0])
	})
}
