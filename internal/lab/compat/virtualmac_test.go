//go:build compat

package compat

import (
	"testing"
	"time"

	"vipd/internal/lab"
)

// A release that knows no virtual MACs probes the holder's own, where its kernel does not answer.
func TestTheReleaseLeavesAVirtualMACToItsStalledHolder(t *testing.T) {
	t.Parallel()
	EachRelease(t, func(t *testing.T, release Release) {
		lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
			vip, hosts, client := l.Addr(10), l.Hosts("a", "b"), l.Client()
			upgraded, older := hosts[0], hosts[1]
			older.Binary = release.Binary
			upgraded.Configure(lab.Config{Peers: hosts, Body: lab.Group(group, vip) + "    priority: 1\n    mac: auto\n"})
			older.Configure(lab.Config{Peers: hosts, Body: lab.Group(group, vip)})
			hosts.Start()
			hosts.WaitJoined()
			older.WaitStatus("the holder", func(s lab.Status) bool { return s.Holder(vip) == upgraded.Name })

			stream := client.StreamEvery(vip, 5*time.Millisecond)
			upgraded.Freeze()
			lab.Consistently(t, 2*time.Second, "the release to leave the address", func() bool { return !older.Holds(vip) })
			upgraded.Thaw()
			older.WaitStatus("the holder", func(s lab.Status) bool { return s.Holder(vip) == upgraded.Name && s.Alive() == 2 })
			upgraded.MustVipd("drain")
			stream.WaitServedBy(older)
			if traffic := stream.Lap(); traffic.Lost > 0 {
				t.Errorf("want no packet lost: %v", traffic)
			}

			upgraded.MustVipd("resume")
			older.WaitStatus("a candidate", func(s lab.Status) bool { return !s.Member(upgraded.Name).Drained })
			older.MustVipd("move", group, "--to", upgraded.Name)
			stream.WaitServedBy(upgraded)
			upgraded.PowerOff()
			stream.WaitServedBy(older)
		})
	})
}
