//go:build compat

package compat

import (
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestAQuorumRefusesToServeBesideTheRelease(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
			l.Gateway()
			vip, hosts, client := l.Addr(10), l.Hosts("a", "b", "old"), l.Client()
			upgraded, older := hosts[:2], hosts[2]
			withQuorum := lab.Config{Peers: hosts, Cluster: "voters: [a, b, old]", Body: lab.Group(group, vip) + "    quorum: true\n"}
			survey := l.Survey(lab.Hosts{client}, hosts, packetEvery, vip)
			upgraded.Configure(withQuorum)
			upgraded.Start()
			client.WaitServed(vip)

			older.Binary = release.Binary
			older.Configure(lab.Config{Peers: hosts, Body: lab.Group(group, vip)})
			older.Start()
			refusing := func() bool { return !slices.ContainsFunc(upgraded, func(h *lab.Host) bool { return h.Holds(vip) }) }
			lab.Eventually(t, "the new hosts to refuse", refusing)
			for _, h := range upgraded {
				h.WaitStatus("the reason", func(s lab.Status) bool {
					return strings.Contains(s.JSON, "unfenced-host") && s.Warns(group, older.Name, "release")
				})
			}
			lab.Consistently(t, quietPeriod, "the new hosts refuse", refusing)

			older.Configure(withQuorum)
			upgrade(t, older)
			older.MustVipd("drain")
			lab.Eventually(t, "a new host to serve", func() bool { return upgraded.Named(client.Ask(vip)) != nil })
			if service := survey.Service(); len(service.Overlaps()) > 0 {
				t.Errorf("two hosts served at once:\n%v", service)
			}
		})
	})
}
