//go:build kube

package kube

import "testing"

func TestLoadBalancerClass(t *testing.T) {
	const class = "example.com/vipd"
	c := newCluster(t)
	worker, addrs := c.addNode("w1", nil), c.lab.Addrs(100, 4)
	group := pool("services", "selector: "+notMaster, addrs...)
	c.configure(group)
	c.start()
	// A later Service has been served, so vipd-kube has seen these.
	wantUntouched := func(names ...string) {
		t.Helper()
		for _, name := range names {
			if s := c.service(name); len(s.addrs()) > 0 || len(s.Status.Conditions) > 0 {
				t.Errorf("%s is another provider's, but has the status %+v", name, s.Status)
			}
		}
	}

	c.create("classed", ofClass(class))
	c.create("foreign", ofClass("example.com/other"))
	c.create("plain")
	c.waitAddrs("plain", addrs[0])
	wantUntouched("classed", "foreign")
	c.deleteService("plain")

	c.configureClass(class, group)
	worker.MustVipd("reload")
	c.waitAddrs("classed", addrs[0])
	c.create("plain")
	c.create("second", ofClass(class))
	c.waitAddrs("second", addrs[1])
	wantUntouched("plain", "foreign")
}
