//go:build vm

package e2e

import (
	"errors"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"vipd/internal/config"
	"vipd/internal/lab"
)

func TestVMBulkAddressesAreBalanced(t *testing.T) {
	w := newWorld(t, config.EngineIPVS).withBulk()
	hosts, backend, client := w.Hosts("a", "b"), w.Host("x"), w.Client()
	talkers := lab.Hosts{backend}.Talk(port)
	w.start(hosts, "connections: keep, ports: [{port: 80, backends: [$x]}]")
	w.waitBackends(hosts, 2)
	if routes := hosts[0].BulkRoutes(); len(routes) != len(w.vips) {
		t.Fatalf("got the routes %v, want one for each address", routes)
	}
	open := w.connect(3, w.vips, client)
	hosts[0].MustVipd("move", "web", "--to", "b")
	w.waitHolder(hosts[1])
	lab.Hear(talkers, open...)
}

// This one is here to share the guest.
func TestVMBulkAddressesInAVRFAreOrdinary(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	inside := l.Segment()
	h, client := l.Host("a", l.LAN, inside), l.Client()
	red := &netlink.Vrf{LinkAttrs: netlink.LinkAttrs{Name: "red"}, Table: 10}
	h.Sysctl("net.ipv6.conf.eth1.keep_addr_on_down", "1")
	kernel := h.Netlink()
	if err := errors.Join(kernel.LinkAdd(red), kernel.LinkSetUp(red), kernel.LinkSetMaster(h.Link(1).Device(), red)); err != nil {
		t.Fatal(err)
	}
	group := lab.Group("many", l.LAN.Addr4(100), l.LAN.Addr6(100), inside.Addr4(100), inside.Addr6(100))
	h.Configure(lab.Config{Failover: 3 * time.Second, Lease: 30 * time.Second, Body: group + "    bulk: true"})
	h.Start()
	h.WaitStatus("a warning", func(st lab.Status) bool { return st.Warns("bulk is not in effect", "eth1 is in a VRF") })
	lab.Eventually(t, "all to be held", func() bool { return len(h.Held()) == 4 })
	if routes := h.BulkRoutes(); len(routes) != 2 {
		t.Errorf("got the routes %v, want only those outside the VRF", routes)
	}
	client.FlushNeighbours()
	client.WaitServed(l.LAN.Addr4(100))
	client.WaitServed(l.LAN.Addr6(100))
}
