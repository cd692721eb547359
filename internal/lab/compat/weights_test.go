//go:build compat

package compat

import (
	"testing"

	"vipd/internal/lab"
)

func TestFailingWeightedAndHoldingChecksHandOverToTheRelease(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
			const preferred = "priority: {a: 3}\n    preempt: 100ms"
			c := startCluster(t, l, together, preferred, lab.Binary(t), release.Binary)
			upgraded, older := c.hosts[0], c.hosts[1]
			waitAllOn := func(h *lab.Host) {
				lab.Eventually(t, h.Name+" to hold all", func() bool { return len(h.Held()) == len(c.addrs) })
			}
			waitAllOn(upgraded)
			c.waitAgreed(c.hosts)
			r := c.record()
			for _, step := range []struct {
				checks string
				holder *lab.Host
			}{
				{"[{exec: 'false', fall: 1, weight: 5}]", older},
				{"[]", upgraded},
				{"[{exec: 'false', fall: 1, when: holding, grace: 0s}]", older},
			} {
				body := lab.Group(group, c.addrs...) + "    " + preferred + "\n    checks: " + step.checks + "\n"
				upgraded.Configure(lab.Config{Peers: c.hosts, Lease: lease, Body: body})
				upgraded.MustVipd("reload")
				waitAllOn(step.holder)
				r.wantHandover(step.checks, len(c.addrs))
			}
		})
	})
}
