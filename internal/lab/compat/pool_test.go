//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"vipd/internal/lab"
)

// A host of the first release cannot have kubernetes: true, so it has the pool as a plain group.
func TestAPoolFailsOverToAReleaseThatKnowsNoEndpoints(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		l := lab.New(t, lab.IPv4)
		l.Gateway()
		c := &cluster{t: t, lab: l, hosts: l.Hosts("a", "b", "c"), client: l.Client(), addrs: l.Addrs(100, 1)}
		addr, older, upgraded := c.addrs[0], c.hosts[0], c.hosts[1:]
		plain := lab.Group(group, addr) + "    mode: spread\n    priority: {a: 1}\n"
		older.Binary = release.Binary
		older.Configure(lab.Config{Peers: c.hosts, Lease: lease, Body: plain})
		upgraded.Configure(lab.Config{Peers: c.hosts, Lease: lease, Body: plain + "    kubernetes: true\n"})
		for _, h := range upgraded {
			facts := fmt.Sprintf(`{"format": 1, "services": [{"name": "default/web", "addresses": [%q], "local": true, "ready": true}]}`, addr)
			if err := os.MkdirAll(h.StateDir, 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(h.StateDir, "kubernetes.json"), []byte(facts), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		upgraded.Start()
		holder := l.WaitHolder(addr)
		older.Start()
		c.waitAgreed(c.hosts)
		if status := holder.Status(); !status.Warns("has kubernetes unset there") {
			t.Errorf("want a warning that the files differ: %q", status.Warnings)
		}

		// The older host thinks itself next by its priority, and the other by its endpoint.
		observer := l.Observe(addr)
		holder.PowerOff()
		c.waitAgreed(c.hosts.Without(holder))
		if holding := observer.Stop(); holding.Overlaps > 0 {
			t.Errorf("want never two holders: %v", holding)
		}
	})
}
